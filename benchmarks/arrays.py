"""Every function of `hal.array`, beside NumPy and PyTorch. All allocate their results."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import hal
from benchmarks.results import OURS, Setting
from benchmarks.timing import BRISK, UNTHREADED, Contest
from hal import array as xp
from hal.base.dtypes import Array

Use: TypeAlias = Callable[[Any, Any, Any], Any]
"""A call of one function, given a library's namespace and two square matrices."""

_LARGE, _SMALL, _SMALL_CALLS = 1536, 32, 100

COMPUTES_NOTHING = {
    *("result_type", "can_cast", "isdtype", "finfo", "iinfo"),
    *("empty", "empty_like", "from_dlpack", "real", "imag", "conj"),
}
_VIEWS: dict[str, Use] = {
    "broadcast_to": lambda xp, x, y: xp.broadcast_to(x, (2, *x.shape)),
    "expand_dims": lambda xp, x, y: xp.expand_dims(x, axis=1),
    "flip": lambda xp, x, y: xp.flip(x, axis=0),
    "permute_dims": lambda xp, x, y: xp.permute_dims(x, (1, 0)),
    "reshape": lambda xp, x, y: xp.reshape(x, (-1, 8)),
    "squeeze": lambda xp, x, y: xp.squeeze(x[None], axis=0),
    "broadcast_arrays": lambda xp, x, y: xp.broadcast_arrays(x, y[0])[1],
    "matrix_transpose": lambda xp, x, y: xp.matrix_transpose(x),
    "moveaxis": lambda xp, x, y: xp.moveaxis(x, 0, 1),
    "unstack": lambda xp, x, y: xp.unstack(x[:4])[1],
    "asarray": lambda xp, x, y: xp.asarray(x),
}
"""These cost the same at any size, and so are timed only on small tensors."""
_CREATIONS: dict[str, Use] = {
    "arange": lambda xp, x, y: xp.arange(x.shape[0] ** 2, dtype=x.dtype),
    "linspace": lambda xp, x, y: xp.linspace(0, 1, x.shape[0] ** 2, dtype=x.dtype),
    "eye": lambda xp, x, y: xp.eye(x.shape[0], dtype=x.dtype),
    "full": lambda xp, x, y: xp.full(x.shape, 3, dtype=x.dtype),
    "ones": lambda xp, x, y: xp.ones(x.shape, dtype=x.dtype),
    "zeros": lambda xp, x, y: xp.zeros(x.shape, dtype=x.dtype),
}
_SPECIAL: dict[str, Use] = {
    "astype": lambda xp, x, y: xp.astype(x, xp.int32),
    "clip": lambda xp, x, y: xp.clip(x, -1, 1),
    "concat": lambda xp, x, y: xp.concat((x, y), axis=1),
    "stack": lambda xp, x, y: xp.stack((x, y)),
    "full_like": lambda xp, x, y: xp.full_like(x, 3),
    "meshgrid": lambda xp, x, y: xp.meshgrid(x[0], y[0])[0] + 0,  # PyTorch's are views.
    "nonzero": lambda xp, x, y: xp.nonzero(x > 1)[1],
    "repeat": lambda xp, x, y: xp.repeat(x, 2, axis=0),
    "roll": lambda xp, x, y: xp.roll(x, 5, axis=1),
    "searchsorted": lambda xp, x, y: xp.searchsorted(xp.sort(y[0]), x),
    "take_along_axis": lambda xp, x, y: xp.take_along_axis(x, xp.astype(y > 0, xp.int64), axis=1),
    "tensordot": lambda xp, x, y: xp.tensordot(x, y, axes=1),
    "tile": lambda xp, x, y: xp.tile(x, (2, 1)),
    "unique_all": lambda xp, x, y: xp.unique_all(xp.round(x[:64] * 9))[0],
    "unique_counts": lambda xp, x, y: xp.unique_counts(xp.round(x[:64] * 9))[1],
    "unique_inverse": lambda xp, x, y: xp.unique_inverse(xp.round(x[:64] * 9))[1],
    "unique_values": lambda xp, x, y: xp.sort(xp.unique_values(xp.round(x[:64] * 9))),
    "where": lambda xp, x, y: xp.where(x > y, x, y),
    "matmul, matrix by vector": lambda xp, x, y: xp.matmul(x, y[0]),
    "matmul, vector by matrix": lambda xp, x, y: xp.matmul(x[0], y),
    "add, a row": lambda xp, x, y: xp.add(x, y[0]),
    "add, a column": lambda xp, x, y: xp.add(x, y[:, :1]),
    "add, a transpose": lambda xp, x, y: xp.add(x, y.T),
    "multiply, a number": lambda xp, x, y: xp.multiply(x, 3),
}
_FACTORISED = 256  # The most rows and columns of a matrix that LAPACK takes.
_LINALG: dict[str, Use] = {
    **{
        name: partial(lambda name, xp, x, y: getattr(xp.linalg, name)(x), name)
        for name in ("diagonal", "trace", "vector_norm", "matrix_norm")
    },
    **{
        name: partial(lambda name, xp, x, y: getattr(xp.linalg, name)(_definite(xp, x)), name)
        for name in ("cholesky", "svdvals", "eigvalsh", "det", "inv", "pinv", "matrix_rank")
    },
    # Libraries differ in the signs of these functions' vectors.
    "eigh": lambda xp, x, y: xp.linalg.eigh(_definite(xp, x))[0],
    "qr": lambda xp, x, y: xp.abs(xp.linalg.qr(_definite(xp, x))[1]),
    "svd": lambda xp, x, y: xp.linalg.svd(_definite(xp, x))[1],
    "slogdet": lambda xp, x, y: xp.linalg.slogdet(_definite(xp, x))[1],
    "solve": lambda xp, x, y: xp.linalg.solve(_definite(xp, x), y[:_FACTORISED, :_FACTORISED]),
    "cross": lambda xp, x, y: xp.linalg.cross(x[:3], y[:3], axis=-2),
    "outer": lambda xp, x, y: xp.linalg.outer(x[0], y[0]),
    "matrix_power": lambda xp, x, y: xp.linalg.matrix_power(x, 3),
}
_ALONG_ONE_AXIS = ("cumulative_sum", "cumulative_prod", "sort", "argsort", "diff")
_DOMAINS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(["acos", "asin", "atanh"], lambda x: np.tanh(x / 2)),
    **dict.fromkeys(["log", "log2", "log10", "log1p", "sqrt", "pow"], lambda x: abs(x) + 0.01),
    "acosh": lambda x: abs(x) + 1,
    **dict.fromkeys(["prod", "cumulative_prod"], lambda x: np.exp(x / 1000)),
    "floor_divide": lambda x: np.round(x * 100) + 0.5,
    "remainder": lambda x: np.round(x * 100) + 0.5,
    "all": lambda x: abs(x) + 1,  # No element settles the result early.
    "any": lambda x: x * 0,
}


class Form(NamedTuple):
    label: str
    side: int
    is_other_dtype: bool = False
    is_strided: bool = False
    """Whether each call first slices both matrices, to take every other column of wider ones."""


_FORMS = [
    Form("", _LARGE),
    Form(", strided", _LARGE, is_strided=True),
    Form("", _LARGE, is_other_dtype=True),
    Form(", small", _SMALL),
    Form(", small, strided", _SMALL, is_strided=True),
]


def uses(name: str) -> dict[str, Use]:
    """The calls of a function that are timed. Most follow from its signature."""
    if name in _LINALG:
        return {name: _LINALG[name]}
    known = _VIEWS | _CREATIONS | _SPECIAL
    found = {label: use for label, use in known.items() if label.partition(",")[0] == name}
    parameters = inspect.signature(getattr(xp, name)).parameters
    if name in found:
        return found
    if name == "take":
        return {f"take, axis {k}": partial(_take, axis=k) for k in (0, 1)}
    if "x2" in parameters:
        return {name: lambda xp, x, y: getattr(xp, name)(x, y), **found}
    if "axis" not in parameters:
        return {name: lambda xp, x, y: getattr(xp, name)(x)}
    axes = (0, 1) if name in _ALONG_ONE_AXIS else (None, 0, 1)
    return {f"{name}, axis {k}": partial(_along, name, axis=k) for k in axes}


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    names = [name for name in (*xp.__all__, *_LINALG) if name not in COMPUTES_NOTHING]
    for form in _FORMS:
        normal = np.random.default_rng(0).normal(size=(2, form.side, form.side << form.is_strided))
        for name in (one for one in names if one in (setting.works or names)):
            if (name in _VIEWS and form.side == _LARGE) or (name in _CREATIONS and form.is_strided):
                continue
            operands = _operands(name, normal, form)
            for label, use in uses(name).items():
                yield _contest(
                    device, f"{label}, {operands.dtype}{form.label}", use, operands, form
                )


def _operands(name: str, normal: Array, form: Form) -> Array:
    if name.startswith("bitwise"):
        return (abs(normal) * 5).astype(np.int64 if form.is_other_dtype else np.int32)
    if name.startswith("logical") and not form.is_other_dtype:
        return normal > 0
    values = _DOMAINS.get(name, np.asarray)(normal)
    return values.astype(np.float64 if form.is_other_dtype else np.float32)


def _contest(device: hal.Device, work: str, use: Use, operands: Array, form: Form) -> Contest:
    import torch
    from array_api_compat import torch as torch_namespace

    calls = range(_SMALL_CALLS if form.side == _SMALL else 1)

    def contestant(namespace: Any, x: Any, y: Any) -> Callable[[], Any]:
        def run() -> Any:
            for _ in calls:
                result = use(namespace, x, y)
            return result

        def run_on_slices() -> Any:
            for _ in calls:
                result = use(namespace, x[:, ::2], y[:, ::2])
            return result

        return run_on_slices if form.is_strided else run

    ours = contestant(xp, *map(device.tensor, operands))

    def finished() -> Any:
        result = ours()
        result.device.synchronize()
        return result

    contestants = {
        OURS: finished,
        "NumPy": contestant(np, *operands.copy()),
        "PyTorch": contestant(torch_namespace, *map(torch.tensor, operands)),
    }
    if work.startswith("unique_all"):  # PyTorch cannot tell where a value is first.
        del contestants["PyTorch"]
    size, pace = ("small", UNTHREADED) if form.side == _SMALL else ("large", BRISK)
    guests = ("PyTorch",) * work.startswith("positive,")  # It returns its operand, and no copy.
    return Contest(work, contestants, 1e-3, guests=guests, pace=pace, group=size)


def _definite(xp: Any, x: Any) -> Any:
    """A symmetric matrix that is close to the identity."""
    corner = x[:_FACTORISED, :_FACTORISED]
    return (corner + corner.mT) / 999 + xp.eye(corner.shape[0], dtype=x.dtype)


def _along(name: str, xp: Any, x: Any, y: Any, axis: int | None) -> Any:
    return getattr(xp, name)(x, axis=axis, **({"stable": True} if name == "argsort" else {}))


_shuffles: dict[tuple[Any, int], Any] = {}


def _take(xp: Any, x: Any, y: Any, axis: int) -> Any:
    if (key := (xp, x.shape[axis])) not in _shuffles:
        _shuffles[key] = xp.asarray(np.random.default_rng(0).permutation(key[1]))
    return xp.take(x, _shuffles[key], axis=axis)
