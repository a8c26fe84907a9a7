"""What an operator declares: a shape rule, a reference and a portable body."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import ArgumentError, OutOfMemoryError
from hal.core.geometry import Border
from hal.core.layout import Layout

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

    @abstractmethod
    def infer(self, *inputs: Any, **unused: Any) -> Layout | tuple[Layout, ...]:
        """Check the inputs' layouts, and return a dense layout for each output."""

    @abstractmethod
    def reference(self, *inputs: Any, **unused: Any) -> Array | tuple[Array, ...]:
        """The truth, in NumPy. Floats arrive as float64, and results are cast to their dtypes."""

    def portable(self, *inputs: Any, **unused: Any) -> Body | None:
        """The body for inputs of these layouts, which `infer` has accepted."""
        return None

    def border(self, *inputs: Any, **unused: Any) -> Border:
        """How far a point reads around itself."""
        return Border()

    def output_layouts(self, inputs: Sequence[Layout]) -> tuple[Layout, ...]:
        try:
            inferred = self.infer(*inputs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise  # It comes from inside the rule, not from calling it.
            raise ArgumentError(f"{self.name} cannot take {len(inputs)} inputs: {error}") from None
        return inferred if isinstance(inferred, tuple) else (inferred,)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        """Run the reference on host arrays."""
        layouts = self.output_layouts([Layout.like(array) for array in inputs])
        try:
            widened = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
            with np.errstate(all="ignore"):
                computed = self.reference(*widened)
                results = computed if isinstance(computed, tuple) else (computed,)
                return tuple(
                    np.asarray(result, layout.dtype)
                    for result, layout in zip(results, layouts, strict=True)
                )
        except MemoryError as error:
            raise OutOfMemoryError(
                f"the reference of {self.name} is out of memory: {error}"
            ) from None
