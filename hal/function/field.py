"""A function's inputs and outputs."""

from dataclasses import dataclass

import numpy as np

from hal.core.dtypes import DType
from hal.core.errors import DTypeError, ShapeError
from hal.core.layout import Shape


@dataclass(frozen=True)
class Field:
    """A named tensor, as the model declares it."""

    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None
    """A dynamic extent is its name, or None if it has none. None itself if the rank is unknown."""

    def check(self, shape: Shape, dtype: DType) -> None:
        """Raise unless a tensor of this shape and dtype may be fed to the field."""
        if dtype.newbyteorder("=") != self.dtype:
            raise DTypeError(
                f'input "{self.name}" is {dtype}; the model takes {self.dtype}. '
                f"Convert it with x.astype(np.{np.dtype(self.dtype).type.__name__})."
            )
        if not self._fits(shape):
            hint = ""
            if len(shape) == 4 and self._fits((shape[0], shape[3], *shape[1:3])):
                hint = " It looks channels-last: pass x.transpose(0, 3, 1, 2)."
            elif self._fits((1, *shape)):
                hint = " It lacks the batch axis: pass x[None]."
            raise ShapeError(
                f'input "{self.name}" has shape {shape}; the model takes {self._shape_text}.{hint}'
            )

    def _fits(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            extent == declared
            for extent, declared in zip(shape, self.shape, strict=True)
            if isinstance(declared, int)
        )

    @property
    def _shape_text(self) -> str:
        return (
            f"({', '.join('?' if extent is None else str(extent) for extent in self.shape or ())})"
        )
