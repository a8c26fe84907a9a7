"""What an operator declares: a shape rule, a reference, a portable body, and how to check it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hal.base import ArgumentError, Array, allocating, widened
from hal.core.case import Case
from hal.core.geometry import Border
from hal.core.layout import Layout
from hal.core.rounding import Rounding
from hal.core.sensitivity import rounding_errors

T = TypeVar("T")
Scalar: TypeAlias = bool | int | float | np.generic | tuple[int, ...]
"""A kernel argument that is no tensor. A tuple becomes an array of indices."""


@dataclass(frozen=True, kw_only=True)
class Body:
    """Portable C that computes the outputs at one point."""

    source: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ("out",)
    index: tuple[str, ...] | None = None
    """Names for the point's last axes. None makes the body elementwise: inputs are values."""
    scalars: Mapping[str, Scalar] = field(default_factory=dict)
    """Values that are passed at launch."""
    constants: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)
    """Values that are compiled in."""
    fill: float | None = None
    """What an input reads outside its shape. None promises that the body never does."""


@dataclass(frozen=True, kw_only=True)
class Operator(ABC):
    """A computation on tensors, with its options.

    A subclass is a frozen dataclass whose fields are the options. Each method takes one argument
    for each input; optional inputs come last and are left out when absent.
    """

    name: ClassVar[str]
    is_elementwise: ClassVar[bool] = False
    """Whether inputs broadcast and a point reads only itself. Such operators can be fused."""
    makes_images: ClassVar[bool] = False
    """Whether the output is NCHW, so that a plan may store it in the order a device likes."""
    is_exact: ClassVar[bool] = False
    """Whether the operator only moves or selects values, and so has no tolerance."""

    @abstractmethod
    def infer(self, *inputs: Any, **unused: Any) -> Layout | tuple[Layout, ...]:
        """Check the inputs' layouts, and return a dense layout for each output."""

    @abstractmethod
    def reference(self, *inputs: Any, **unused: Any) -> Array | tuple[Array, ...]:
        """The truth, in NumPy. Floats arrive as float64, and results are cast to their dtypes."""

    def portable(self, *inputs: Any, **unused: Any) -> Body | None:
        """The body for inputs of these layouts, which `infer` has accepted."""
        return None

    def border(self, *inputs: Any, **unused: Any) -> Border | None:
        """How far a point reads around itself, or None if that depends on the data."""
        return Border()

    def operations(self, *inputs: Any, **unused: Any) -> int | None:
        """The multiplications and additions of the plain algorithm, if those bound its speed."""
        return None

    @classmethod
    def cases(cls) -> Iterable[Case]:
        """What `hal.validate` checks each of the operator's kernels on."""
        return ()

    def tolerance(self, rounding: Rounding, *inputs: Any, **unused: Any) -> ArrayLike:
        """How far a kernel may be from the reference, at each element, before it stores a float.

        The inputs are as for `reference`. The default measures how far rounding moves that.
        """

        def result(*arrays: Array) -> list[Array]:
            return [_as_tuple(self.reference(*arrays))[rounding.position]]

        return rounding_errors(result, inputs, [rounding.exact], rounding.dtype)[0]

    def output_layouts(self, inputs: Sequence[Layout]) -> tuple[Layout, ...]:
        try:
            inferred = self.infer(*inputs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # It comes from inside the rule, not from calling it.
            raise ArgumentError(f"{self.name} cannot take {len(inputs)} inputs: {error}") from None
        return _as_tuple(inferred)

    def exact(self, *inputs: Array) -> tuple[Array, ...]:
        """Run the reference on host arrays, and leave its floats as float64."""
        with allocating(f"the reference of {self.name}"), np.errstate(all="ignore"):
            return _as_tuple(self.reference(*map(widened, inputs)))

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        """The reference's results, in the outputs' dtypes."""
        layouts = self.output_layouts([Layout.like(array) for array in inputs])
        with np.errstate(all="ignore"):
            return tuple(
                np.asarray(result, layout.dtype)
                for result, layout in zip(self.exact(*inputs), layouts, strict=True)
            )


def _as_tuple(results: T | tuple[T, ...]) -> tuple[T, ...]:
    return results if isinstance(results, tuple) else (results,)
