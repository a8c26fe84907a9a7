"""Checking a user's kernel against the user's NumPy function."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.base import Array, DType, as_array, as_dtype, as_native, compute_type, is_float, widened
from hal.base.errors import ArgumentError, BoundsError, ShapeError, StateError
from hal.core import Device, Kernel, Layout, Rounding, Tensor, Window
from hal.core.sensitivity import rounding_errors
from hal.kernels.native import NativeKernel
from hal.kernels.user import PortableKernel
from hal.plugin import selection
from hal.validation.expectation import Expectation
from hal.validation.experiment import ARRANGEMENTS, Experiment
from hal.validation.outcomes import Check, Fault, Validation, require


def validate_kernel(
    kernel: PortableKernel | NativeKernel,
    reference: Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    devices: Sequence[selection.DeviceSpec] | None = None,
    dtypes: Mapping[str, DTypeLike] | None = None,
    tolerance: float | None = None,
    outliers: float = 0,
    window: Window | Sequence[int] | None = None,
) -> Validation:
    """Check a kernel in several memory layouts, by default on every device present.

    `arguments` has arrays for the inputs, and the scalars. `reference` gets them by keyword, floats
    as float64, and returns the output or a tuple of them. A float output has the dtype of the first
    float input, unless `dtypes` has one under its name.

    Each element is judged by its own size and by how far rounding moves it in `reference`, which is
    called several times to find out. `tolerance` replaces that by a fraction of the largest exact
    value. `outliers` is the share of an output's elements that may be further off, as some are in a
    chaotic kernel. `window` is what a call would get first.

    An output that the body indexes starts as its array in `arguments`, which `reference` then gets
    too. Without one it starts at 0 if the body reads it, and otherwise must be written whole. Such
    a kernel is also run one point at a time, to find a missing atomic or barrier.
    """
    _check(kernel, arguments, dtypes := dtypes or {}, window)
    fractions = {"tolerance": 0 if tolerance is None else tolerance, "outliers": outliers}
    for name, value in fractions.items():
        if not (isinstance(value, Real) and 0 <= float(value) < 1):
            raise ArgumentError(f"{name} is a fraction from 0 to below 1, not {value!r}")
    names = [name for name in (*kernel.inputs, *kernel.outputs) if name in arguments]
    arrays = {name: as_native(arguments[name]) for name in names}
    scalars = {name: value for name, value in arguments.items() if name not in arrays}
    stated = {name: arrays[name].dtype for name in kernel.outputs if name in arrays}
    given, dtypes = arrays | scalars, {**stated, **dtypes}
    layouts, expected = _expected_by(reference, given, kernel.outputs, dtypes, tolerance)
    initial = {
        number: arrays.get(name, np.zeros(layout.shape)).astype(layout.dtype)
        for number, (name, layout) in enumerate(zip(kernel.outputs, layouts, strict=True))
        if name in arrays or name in kernel.updated
    }
    atomic = kernel.atomic if isinstance(kernel, PortableKernel) else ()
    is_repeatable = not atomic or all(not is_float(y.dtype) for y in layouts)
    sources = [arrays[name] for name in kernel.inputs]

    def named(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[str, Any]:
        tensors = zip((*kernel.inputs, *kernel.outputs), (*inputs, *outputs), strict=True)
        return {**dict(tensors), **scalars}

    def configure(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Kernel:
        return kernel.configure(window, **named(inputs, outputs))

    def watch(device: Device) -> None:
        """A race shows here whether or not the device's own order would have let it."""
        assert isinstance(kernel, PortableKernel)
        inputs = list(map(device.tensor, sources))
        outputs = [
            device.tensor(initial[k]) if k in initial else device.new_tensor(layout)
            for k, layout in enumerate(layouts)
        ]
        try:
            kernel.build(window, named(inputs, outputs), finds_races=True).run()
        except (BoundsError, StateError) as fault:
            raise Fault(str(fault)) from None

    def attempt(device: Device, arrangement: str) -> None:
        experiment = Experiment(
            device, configure, sources, layouts, lambda: expected, outliers, initial, is_repeatable
        )
        experiment.check(arrangement, ("odd", "aligned"))
        require(
            not all(np.isnan(one.exact).all() for one in expected),
            "it compared no element: the reference's result is empty, or all NaN",
        )

    def checks(device: Device) -> list[Check]:
        """Each layout needs the one before, so that a fault is told once."""
        spec, chain = device.info.spec, list[Check]()
        if isinstance(kernel, PortableKernel) and kernel.scattered:
            chain.append(Check(spec, kernel.name, "races", partial(watch, device)))
        for one in ARRANGEMENTS:
            action = partial(attempt, device, one)
            chain.append(Check(spec, kernel.name, one, action, needs=chain[-1:], has_work=True))
        return chain

    opened = selection.several(selection.devices() if devices is None else devices)
    return Validation(tuple(check.outcome for device in opened for check in checks(device)))


def _check(
    kernel: PortableKernel | NativeKernel,
    arguments: Mapping[str, Any],
    dtypes: Mapping[str, DTypeLike],
    window: object,
) -> None:
    if not isinstance(kernel, PortableKernel | NativeKernel):
        raise ArgumentError(f"validate_kernel takes a portable or a native kernel, not {kernel!r}")
    if not isinstance(arguments, Mapping) or not isinstance(dtypes, Mapping):
        raise ArgumentError("validate_kernel takes arguments and dtypes as dicts, by name")
    has_axis = isinstance(kernel, PortableKernel) and bool(kernel.identity)
    needed, optional = (*kernel.inputs, *kernel.scalars), {*kernel.scattered, *["axis"] * has_axis}
    if set(arguments) - optional != set(needed):
        raise ArgumentError(
            f"{kernel.name} takes {', '.join(needed)}; it got {', '.join(arguments) or 'none'}"
        )
    if unknown := dtypes.keys() - kernel.outputs:
        raise ArgumentError(f"{kernel.name} has no output {min(unknown)!r}")
    if window is not None and isinstance(window, Window) != isinstance(kernel, NativeKernel):
        raise ArgumentError("only a native kernel takes a hal.Window, and the others a shape")


def _expected_by(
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

    @cache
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
