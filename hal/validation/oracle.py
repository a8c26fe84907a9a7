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


def expected_by(
    reference: Callable[..., Any],
    arguments: Mapping[str, Any],
    outputs: Sequence[str],
    dtypes: Mapping[str, DTypeLike],
    tolerance: float | None,
) -> tuple[list[Layout], list[Expectation]]:
    """Each output's layout and values. A `tolerance`, of the largest value, replaces a measure."""

    def call(*values: Any) -> list[Array]:
        if isinstance(reference, np.ufunc):  # A ufunc takes no operand by keyword.
            returned = reference(*values)
        else:
            returned = reference(**dict(zip(arguments, values, strict=True)))
        results = list(map(as_array, returned if isinstance(returned, tuple) else (returned,)))
        if len(results) != len(outputs):
            raise ShapeError(f"the reference must return {', '.join(outputs)}, as a tuple")
        return results

    values = list(map(_widened, arguments.values()))
    results, layouts = call(*map(copy.copy, values)), []
    arrays = [x for x in arguments.values() if isinstance(x, np.ndarray)]
    floats = [x.dtype for x in arrays if is_float(x.dtype)]
    for name, y in zip(outputs, results, strict=True):
        usual = floats[0] if floats and is_float(y.dtype) else y.dtype
        layouts.append(Layout.dense(y.shape, as_dtype(dtypes.get(name, usual))))
    exacts = _converted(results, layouts)

    @functools.cache
    def measured(dtype: DType) -> list[Array]:
        return rounding_errors(lambda *x: _converted(call(*x), layouts), values, exacts, dtype)

    computed, expected = compute_type([*floats, np.dtype(np.float32)]), []
    for position, (exact, layout) in enumerate(zip(exacts, layouts, strict=True)):
        real = layout.dtype if (has_floats := is_float(layout.dtype)) else computed
        rounding = Rounding(np.asarray(exact, float), real)
        error = measured(real)[position] if tolerance is None else tolerance * rounding.largest
        total = rounding.in_total(error) if has_floats else np.broadcast_to(error, exact.shape)
        expected.append(Expectation(exact, total))
    return layouts, expected


def _converted(results: Sequence[Array], layouts: Sequence[Layout]) -> list[Array]:
    """Floats stay unrounded. An integer output takes a value as C's assignment does."""
    with np.errstate(invalid="ignore"):
        return [
            y.astype(float if is_float(layout.dtype) else layout.dtype)
            for y, layout in zip(results, layouts, strict=True)
        ]


def _widened(value: Any) -> Any:
    if isinstance(value, np.floating):
        return np.float64(value)
    return widened(value) if isinstance(value, np.ndarray) else value
