"""What a kernel is asked to compute, and the candidates that offer to."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from hal.base import ArgumentError, DTypeError, ShapeError, is_float, type_name
from hal.core.case import Case
from hal.core.layout import Layout, Strided
from hal.core.operator import Operator
from hal.core.overlap import check_writable
from hal.core.tensor import Tensor

if TYPE_CHECKING:
    from hal.core.device import Device
    from hal.core.kernel import Kernel

Op_co = TypeVar("Op_co", bound=Operator, covariant=True)


@dataclass(frozen=True)
class Stage:
    """An elementwise operator applied to a result. `None` marks the result among its inputs."""

    operator: Operator
    inputs: tuple[Tensor | None, ...] = (None,)

    def applied_to(self, result: Tensor) -> tuple[Tensor, ...]:
        return tuple(result if tensor is None else tensor for tensor in self.inputs)

    def through(self, view: Callable[[Tensor], Tensor]) -> Stage:
        """This stage on a view of each of its operands."""
        return Stage(self.operator, tuple(None if x is None else view(x) for x in self.inputs))


@dataclass(frozen=True)
class Problem(Generic[Op_co]):
    """An operator with its tensors. `Device.configure` checks it before any candidate sees it."""

    operator: Op_co
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    epilogue: tuple[Stage, ...] = ()
    """Applied in turn to each element of the only output."""
    workspace: dict[tuple[Layout, ...], tuple[Tensor, ...]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """Where `scratch` keeps its tensors. Problems whose kernels never run at once may share it."""

    @property
    def out(self) -> Tensor:
        return self.outputs[0]

    @property
    def device(self) -> Device:
        return self.out.device

    @property
    def layouts(self) -> list[Layout]:
        """The layouts of the inputs."""
        return [tensor.layout for tensor in self.inputs]

    def scratch(self, *layouts: Layout) -> tuple[Tensor, ...]:
        """All the tensors that a kernel needs between its passes. A run finds garbage in them."""
        with suppress(KeyError):
            return self.workspace[layouts]
        return self.workspace.setdefault(layouts, tuple(map(self.device.new_tensor, layouts)))

    def check(self, device: Device) -> None:
        operands = [x for stage in self.epilogue for x in stage.inputs if x is not None]
        check_tensors(self.operator.name, device, *self.inputs, *self.outputs, *operands)
        _check_results(self.operator, self.inputs, self.outputs)
        for stage in self.epilogue:
            inputs = stage.applied_to(self.out)
            if not can_fuse(stage.operator, inputs):
                raise ArgumentError("an epilogue takes elementwise operators on one float dtype")
            _check_results(stage.operator, inputs, self.outputs)
        if self.operator.is_elementwise:
            check_writable(self.outputs, operands, pointwise=self.inputs)
        else:
            check_writable(self.outputs, [*self.inputs, *operands])


class KernelOperator(Operator):
    """An operator whose kernel is more than a body for each point, and is still written once."""

    @abstractmethod
    def build(self, problem: Problem[Any]) -> Kernel:
        """The kernel, on any device that compiles, and for extents that may be symbolic."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to run an operator on a device. The highest priority that does not decline wins."""

    operator: str
    name: str
    build: Callable[[Problem[Any]], Kernel]
    declines: Callable[[Problem[Any]], str | None] = lambda problem: None
    """Why this candidate cannot take a problem, or None if it can."""
    distrusts: Callable[[Problem[Any]], str | None] | None = None
    """Why the kernel failed its first-use check here, if it did. `hal.validate` still runs it."""
    suits: Callable[[Problem[Any]], bool] = lambda problem: True
    """Whether the method pays for a problem. Candidates that suit are tried first."""
    priority: int = 100
    """Portable kernels have 0."""
    algorithm: str = "direct"
    """`algorithm=` selects candidates by this or by their name."""
    fuses: bool = False
    """Whether `build` applies the problem's epilogue. If not, the core runs it afterwards."""
    error_factor: float = 1
    """What its algorithm multiplies the operator's tolerance by. A sum in any order has 1."""
    error_reach: int = 0
    """For images: a pixel's error may be that of any other within this many rows and columns."""
    cases: Sequence[Case] = field(default=(), compare=False)
    """More for `hal.validate`, if it declines the operator's own or has paths that they miss."""
    symbolic: bool = False
    """Whether the candidate takes symbolic extents, whose tensors have no memory yet.

    Its launches then serve many shapes. Otherwise it is asked again for each.
    """
    takes_bfloat16: bool = False
    """If not, it declines every problem with such a tensor."""
    tilings: Mapping[str, Callable[[Problem[Any]], Kernel]] = field(
        default_factory=dict, compare=False
    )
    """Variants of `build` with other tile shapes, by name. Only `hal tune` tries them."""


def can_fuse(operator: Operator, inputs: Sequence[Strided]) -> bool:
    """Whether the operator can be a stage of an epilogue."""
    dtype = inputs[0].dtype
    return operator.is_elementwise and is_float(dtype) and all(x.dtype == dtype for x in inputs)


def check_tensors(name: str, device: Device, *tensors: object) -> None:
    """Raise unless every argument of the kernel `name` is a tensor on `device`."""
    for tensor in tensors:
        if (found := device_of(name, tensor)) is not device:
            raise ArgumentError(
                f"{name} runs on {device.info.spec}, but got a tensor on {found.info.spec}; "
                f"move it with .to(device)"
            )


def device_of(name: str, tensor: object) -> Device:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(
            f"{name} takes tensors, not {type_name(tensor)}; make one with device.tensor(array)"
        )
    return tensor.device


def _check_results(
    operator: Operator, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]
) -> None:
    name, results = operator.name, operator.output_layouts([tensor.layout for tensor in inputs])
    if len(results) != len(outputs):
        raise ArgumentError(f"{name} has {len(results)} outputs, but out= gives {len(outputs)}")
    for result, output in zip(results, outputs, strict=True):
        if output.shape != result.shape:
            raise ShapeError(f"{name} gives shape {result.shape}, but out has {output.shape}")
        if output.dtype != result.dtype:
            raise DTypeError(f"{name} gives {result.dtype}, but out is {output.dtype}")
