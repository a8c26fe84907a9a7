"""Choosing a step's kernel for symbolic sizes, and writing its launches down as data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hal.base import ErrorBoundary, UnsupportedError, blaming
from hal.builder.constants import Constants
from hal.core import Block, Device, Kernel, Layout, Operator, Problem, Stage, Tensor, dispatch
from hal.core.pool import Placeholder
from hal.core.program import BoundArguments, Launch, LaunchTemplate
from hal.graph import Step, Storage, Symbol
from hal.lowering.assembling import Variant
from hal.symbolic.expression import Assuming, Sizes, is_concrete


def problem_of(step: Step, tensor: Callable[[Symbol], Tensor], workspace: Any) -> Problem[Operator]:
    epilogue = tuple(
        Stage(one.operator, tuple(None if x is None else tensor(x) for x in one.inputs))
        for one in step.epilogue
    )
    inputs, outputs = tuple(map(tensor, step.inputs)), tuple(map(tensor, step.outputs))
    return Problem(step.operator, inputs, outputs, epilogue, workspace)


def lower(step: Step, slots: Mapping[Storage, int], constants: Constants, sizes: Sizes) -> Variant:
    device, scratch = constants.device, _Scratch(constants.device)

    def tensor(x: Symbol) -> Tensor:
        if x.storage.is_constant and is_concrete(x.layout):
            return constants.tensor(x)
        # A layout remembers its order and bounds, which would escape this variant's guards.
        layout = x.layout if is_concrete(x.layout) else replace(x.layout)
        place = constants.allocation(x.storage) if x.storage.is_constant else slots[x.storage]
        return Tensor(Block(Placeholder(device, place), 0, x.storage.nbytes), layout)

    with blaming(step.label), ErrorBoundary(device.info.spec), Assuming(sizes) as assumed:
        with suppress(UnsupportedError, dispatch.NeedsTensors):  # The real problem will tell.
            problem = problem_of(step, tensor, scratch)
            tuned = constants.winners and constants.winners.build(problem)
            kernel = tuned or dispatch.build(problem, None)
            if (launches := _templates(kernel)) is not None:
                return Variant(assumed.guards, launches, tuple(scratch.sizes))
        return Variant(assumed.guards)


class _Scratch(dict[tuple[Layout, ...], tuple[Tensor, ...]]):
    """A problem's workspace that makes placeholders."""

    def __init__(self, device: Device) -> None:
        self._device, self.sizes = device, list[int]()

    def __missing__(self, layouts: tuple[Layout, ...]) -> tuple[Tensor, ...]:
        return self.setdefault(layouts, tuple(map(self._tensor, layouts)))

    def _tensor(self, layout: Layout) -> Tensor:
        self.sizes.append(layout.nbytes)
        return Tensor(Block(Placeholder(self._device, -len(self.sizes)), 0, layout.nbytes), layout)


def _templates(kernel: Kernel) -> tuple[LaunchTemplate, ...] | None:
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
