"""How far rounding can move each element of a NumPy function's results.

This is Monte Carlo arithmetic: the function runs on arrays that disturb every float as it is
computed. So terms that cancel show, and so does a result that is sensitive to its input.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hal.base import Array, DType, compute_type, is_float
from hal.core.rounding import USUAL_ROUNDINGS, Rounding

_Reference: TypeAlias = Callable[..., Sequence[Array]]

_SEEDS, _FAINT_SEEDS = 8, 2  # Each runs with both signs, to meet a step from either side.
_ROUNDINGS = 32  # The most by which a run moves a value. OpenCL allows some functions as many.
# Under fainter noise a smooth result moves less, even a square root. A tie or chaos does not.
_FAINT, _FAINT_MOVE = 2**-16, 2**-7
_SUMS = {np.matmul, np.vecdot, np.dot, np.inner, np.tensordot, np.einsum, np.convolve, np.correlate}
_RUNNING = ("reduce", "accumulate")


def rounding_errors(
    function: _Reference, arguments: Sequence[Any], exact: Sequence[Array], dtype: DType
) -> list[Array]:
    """How far a kernel for floats of `dtype` may be from `exact`, which `function` gave."""
    real = compute_type([dtype])
    # Noise always has float32's size, so that the function's own rounding cannot drown it.
    gain = float(np.finfo(np.float32).eps / np.finfo(real).eps)

    def furthest(volume: float, seeds: int) -> list[Array]:
        moves = [np.zeros(one.shape) for one in exact]
        for seed, sign in itertools.product(range(seeds), (1, -1)):
            noise = _Noise(np.random.default_rng(seed), real, sign * volume * gain)
            for move, ours, theirs in zip(
                moves, noise.run(function, arguments), exact, strict=False
            ):
                if ours.shape == theirs.shape:
                    np.maximum(move, _finite(np.subtract(ours, theirs, dtype=float)), out=move)
        return moves

    def error(values: Array, loud: Array, faint: Array) -> Array:
        moved = np.where(faint <= loud * _FAINT_MOVE, loud / gain, 0)
        if not is_float(values.dtype):
            return moved
        own = Rounding(values, real).computed(values, USUAL_ROUNDINGS)
        return np.asarray(own + (moved if loud.any() else _unseen(values, real)))

    with np.errstate(all="ignore"):
        return list(map(error, exact, furthest(1, _SEEDS), furthest(_FAINT, _FAINT_SEEDS)))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), np.abs(values), 0)


def _unseen(values: Array, real: DType) -> Array:
    """The error of floats that were not made from the arguments, and so follow from their indices.

    An index is a term like any other: its rounding moves a value along the slope around it.
    """
    swept = np.zeros(values.shape)
    for axis, extent in enumerate(values.shape):
        if extent > 2:
            steps = np.moveaxis(_finite(np.diff(values, axis=axis)), axis, 0)
            steps = np.concatenate([steps[1:2], steps, steps[-2:-1]])
            swept += extent * np.moveaxis(np.minimum(steps[1:], steps[:-1]), 0, axis)
    rounding = Rounding(values, real)
    return np.asarray(np.minimum(rounding.computed(swept, _ROUNDINGS), rounding.usual))


@dataclass(frozen=True)
class _Noise:
    random: "np.random.Generator"  # Quoted, since its import would delay every start.
    real: DType
    volume: float

    def run(self, function: _Reference, arguments: Sequence[Any]) -> list[Array]:
        """No results, if the function has none for disturbed arguments."""
        token = _noise.set(self)
        try:
            given = [self.rounded(copy.copy(x)) for x in arguments]
            return [np.asarray(one) for one in function(*given)]
        except Exception:
            return []
        finally:
            _noise.reset(token)

    def rounded(self, value: Any, error: ArrayLike = 0) -> Any:
        """A float moves either way, by half of its error or more. A zero has only that given."""
        if not _is_float(value):
            return _traced(value)
        value = np.asarray(value, float)
        own = np.where(value != 0, Rounding(value, self.real).computed(value, _ROUNDINGS), 0)
        share = self.random.uniform(-0.5, 0.5, value.shape)
        move = (share + np.copysign(0.5, share)) * self.volume * _finite(own + np.asarray(error))
        return _traced(np.asarray(np.where(move != 0, value + move, value)))

    def operand(self, value: Any) -> Any:
        if type(value) is np.ndarray and is_float(value.dtype):
            value = self.rounded(value, _unseen(value, self.real))
        return _plain(value)

    def summed(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """The result of a function that adds up its operands' elements, or their products."""

        def of(each: Callable[[Array], Array]) -> Any:
            return function(*(each(x) if isinstance(x, np.ndarray) else x for x in operands))

        if not _is_float(result := function(*operands)):
            return _traced(result)
        rounding, length = Rounding(result, self.real), np.max(of(np.ones_like), initial=1)
        return self.rounded(result, rounding.summed(of(np.abs), length))


_noise: ContextVar[_Noise] = ContextVar("noise")


class _Noisy(np.ndarray[Any, Any]):
    """An array whose results are rounded by the current noise, and are noisy in turn."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        noise, outs = _noise.get(), options.get("out", ())
        given = {name: _plain(value) for name, value in options.items()}
        function = partial(getattr(ufunc, method), **given)
        if method == "at":
            return function(*_plain(operands))
        operands = tuple(map(noise.operand, operands))
        if not outs and (ufunc in _SUMS or (ufunc is np.add and method in _RUNNING)):
            return noise.summed(function, operands)
        result = noise.rounded(function(*operands))
        if len(outs) != 1:
            return result
        outs[0][...] = result
        return outs[0]

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function in _SUMS and "out" not in options:
            noise = _noise.get()
            return noise.summed(partial(function, **options), [*map(noise.operand, operands)])
        return _traced(super().__array_function__(function, types, operands, options))


def _is_float(value: Any) -> bool:
    if isinstance(value, np.ndarray) and value.dtype == object:  # As inside np.vectorize.
        return all(isinstance(one, float) for one in value.flat)
    return isinstance(value, float | np.ndarray | np.generic) and is_float(np.result_type(value))


def _traced(value: Any) -> Any:
    return value.view(_Noisy) if isinstance(value, np.ndarray) else value


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return np.asarray(value) if isinstance(value, _Noisy) else value
