"""A function's named tensors, and their types."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hal.base import DType, DTypeError, ShapeError
from hal.core import Shape

Extent: TypeAlias = int | str | None
"""A dynamic extent is its name, or None if it has none."""


@dataclass(frozen=True)
class FieldType:
    """A shape, read as a grid with a small tensor at each point. An absent axis has extent 1.

    In memory, it is the C order of `tensor_shape + field_shape`.
    """

    dtype: DType
    tensor_shape: tuple[Extent, ...]
    """Up to two axes: tensor rows and tensor columns."""
    field_shape: tuple[Extent, ...]
    """Up to three axes: the last of layers, rows and columns."""

    @property
    def dimensions(self) -> int:
        return len(self.field_shape)

    @property
    def layers(self) -> Extent:
        return (1, 1, 1, *self.field_shape)[-3]

    @property
    def rows(self) -> Extent:
        return (1, 1, *self.field_shape)[-2]

    @property
    def columns(self) -> Extent:
        return (1, *self.field_shape)[-1]

    @property
    def tensor_order(self) -> int:
        return len(self.tensor_shape)

    @property
    def tensor_rows(self) -> Extent:
        return (1, 1, *self.tensor_shape)[-2]

    @property
    def tensor_columns(self) -> Extent:
        return (1, *self.tensor_shape)[-1]

    @property
    def buffer_size(self) -> int | None:
        """In bytes, or None if an extent is dynamic."""
        shape = _fixed((*self.tensor_shape, *self.field_shape))
        return None if shape is None else math.prod(shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Field:
    """A named tensor of a model."""

    name: str
    dtype: DType
    shape: tuple[Extent, ...] | None
    """None if even the rank is unknown."""

    @property
    def type(self) -> FieldType:
        """NCHW is an (N, C) tensor over an (H, W) field. Rank 2 or less is a field of scalars."""
        if self.shape is None:
            raise ShapeError(
                f'"{self.name}" has no declared rank, and so no type yet; '
                f"ask for function.field(name, shapes=...)"
            )
        if len(self.shape) > 5:
            raise ShapeError(f'"{self.name}" has {len(self.shape)} axes; a field type holds 5')
        tensor_order = 2 if len(self.shape) > 2 else 0
        return FieldType(self.dtype, self.shape[:tensor_order], self.shape[tensor_order:])

    @property
    def fixed_shape(self) -> Shape | None:
        """The shape, if nothing in it is dynamic."""
        return None if self.shape is None else _fixed(self.shape)

    @property
    def shape_text(self) -> str:
        return f"({', '.join('?' if one is None else str(one) for one in self.shape or ())})"

    def fits(self, shape: Shape) -> bool:
        if self.shape is None or self.shape == shape:
            return True
        return len(shape) == len(self.shape) and all(
            extent == declared
            for extent, declared in zip(shape, self.shape, strict=True)
            if isinstance(declared, int)
        )

    def check(self, shape: Shape, dtype: DType) -> None:
        """Raise unless a tensor of this shape and dtype may be fed to the field."""
        if dtype != self.dtype and dtype.newbyteorder("=") != self.dtype:
            raise DTypeError(
                f'input "{self.name}" is {dtype}; the model takes {self.dtype}. '
                f"Convert it with x.astype(np.{np.dtype(self.dtype).type.__name__})."
            )
        if not self.fits(shape):
            hint = ""
            if len(shape) == 4 and self.fits((shape[0], shape[3], *shape[1:3])):
                hint = " It looks channels-last: pass x.transpose(0, 3, 1, 2)."
            elif self.fits((1, *shape)):
                hint = " It lacks the batch axis: pass x[None]."
            raise ShapeError(
                f'input "{self.name}" has shape {shape}; the model takes {self.shape_text}.{hint}'
            )


def _fixed(extents: tuple[Extent, ...]) -> Shape | None:
    known = tuple(extent for extent in extents if isinstance(extent, int))
    return known if len(known) == len(extents) else None
