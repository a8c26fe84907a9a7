"""What a user's NumPy function expects of a kernel."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.base import Array, DType, ShapeError, as_array, as_dtype, compute_type, is_float, widened
from hal.core import Layout, Rounding
from hal.core.sensitivity import rounding_errors
from hal.validation.expectation import Expectation


class Oracle:
    """A reference function with its arguments, and the outputs that it gives for them."""

    def __init__(
        self,
        reference: Callable[..., Any],
        arguments: Mapping[str, Any],
        outputs: Sequence[str],
        dtypes: Mapping[str, DTypeLike],
    ) -> None:
        self._reference, self._outputs = reference, outputs
        self._arguments = {name: _widened(value) for name, value in arguments.items()}
        arrays = [x for x in arguments.values() if isinstance(x, np.ndarray)]
        self._floats = [x.dtype for x in arrays if is_float(x.dtype)]
        results = self._call(*map(copy.copy, self._arguments.values()))
        usual = [
            self._floats[0] if self._floats and is_float(y.dtype) else y.dtype for y in results
        ]
        self.layouts = [
            Layout.dense(y.shape, as_dtype(dtypes.get(name, dtype)))
            for name, y, dtype in zip(outputs, results, usual, strict=True)
        ]
        self._exact = self._converted(results)

    def expectations(self, tolerance: float | None) -> list[Expectation]:
        """`tolerance` is a fraction of an output's largest value, in place of a measure."""
        measured, expected = functools.cache(self._errors), []
        computed = compute_type([*self._floats, np.dtype(np.float32)])
        for position, (exact, layout) in enumerate(zip(self._exact, self.layouts, strict=True)):
            real = layout.dtype if (has_floats := is_float(layout.dtype)) else computed
            rounding = Rounding(np.asarray(exact, float), real)
            error = measured(real)[position] if tolerance is None else tolerance * rounding.largest
            total = rounding.in_total(error) if has_floats else np.broadcast_to(error, exact.shape)
            expected.append(Expectation(exact, total))
        return expected

    def _errors(self, dtype: DType) -> list[Array]:
        values = list(self._arguments.values())
        return rounding_errors(
            lambda *x: self._converted(self._call(*x)), values, self._exact, dtype
        )

    def _call(self, *values: Any) -> list[Array]:
        if isinstance(self._reference, np.ufunc):  # A ufunc takes no operand by keyword.
            returned = self._reference(*values)
        else:
            returned = self._reference(**dict(zip(self._arguments, values, strict=True)))
        results = list(map(as_array, returned if isinstance(returned, tuple) else (returned,)))
        if len(results) != len(self._outputs):
            raise ShapeError(f"the reference must return {', '.join(self._outputs)}, as a tuple")
        return results

    def _converted(self, results: Sequence[Array]) -> list[Array]:
        """Floats stay unrounded. An integer output takes a value as C's assignment does."""
        with np.errstate(invalid="ignore"):
            return [
                y.astype(float if is_float(layout.dtype) else layout.dtype)
                for y, layout in zip(results, self.layouts, strict=True)
            ]


def _widened(value: Any) -> Any:
    if isinstance(value, np.floating):
        return np.float64(value)
    return widened(value) if isinstance(value, np.ndarray) else value
