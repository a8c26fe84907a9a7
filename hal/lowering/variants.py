"""A step as a kernel's problem, and the kernel's launches as data."""

from collections.abc import Callable
from typing import Any

from hal.core import Block, Device, Kernel, Layout, Operator, Problem, Stage, Tensor
from hal.core.pool import Placeholder
from hal.core.program import BoundArguments, Launch, LaunchTemplate
from hal.graph import Step, Symbol


def problem_of(step: Step, tensor: Callable[[Symbol], Tensor], workspace: Any) -> Problem[Operator]:
    epilogue = tuple(
        Stage(one.operator, tuple(None if x is None else tensor(x) for x in one.inputs))
        for one in step.epilogue
    )
    inputs, outputs = tuple(map(tensor, step.inputs)), tuple(map(tensor, step.outputs))
    return Problem(step.operator, inputs, outputs, epilogue, workspace)


class Scratch(dict[tuple[Layout, ...], tuple[Tensor, ...]]):
    """A problem's workspace that makes placeholders."""

    def __init__(self, device: Device) -> None:
        self._device, self.sizes = device, list[int]()

    def __missing__(self, layouts: tuple[Layout, ...]) -> tuple[Tensor, ...]:
        return self.setdefault(layouts, tuple(map(self._tensor, layouts)))

    def _tensor(self, layout: Layout) -> Tensor:
        self.sizes.append(layout.nbytes)
        return Tensor(Block(Placeholder(self._device, -len(self.sizes)), 0, layout.nbytes), layout)


def templates_of(kernel: Kernel) -> tuple[LaunchTemplate, ...] | None:
    if (launches := kernel.launches if kernel.window.size else ()) is None:
        return None
    templates = [template for launch in launches if (template := _template(launch))]
    return tuple(templates) if len(templates) == len(launches) else None


def _template(launch: Launch) -> LaunchTemplate | None:
    """None if it writes memory of its own, which callers could not share."""
    if not isinstance(launch.arguments, BoundArguments) or not all(
        one.frozen or isinstance(one, Placeholder) for one in launch.arguments.allocations
    ):
        return None
    return LaunchTemplate.of(launch, lambda x: x.place if isinstance(x, Placeholder) else x)
