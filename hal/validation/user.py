"""Checking a user's kernel against the user's NumPy function."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.core.device import Device
from hal.core.dtypes import Array, as_array, as_dtype, widened
from hal.core.errors import ArgumentError, ShapeError
from hal.core.kernel import Kernel
from hal.core.layout import Layout
from hal.core.rounding import Rounding
from hal.core.tensor import Tensor
from hal.kernels.user import PortableKernel
from hal.plugin import selection
from hal.validation.expectation import Expectation
from hal.validation.experiment import Experiment
from hal.validation.guards import ARRANGEMENTS
from hal.validation.outcomes import Check, Validation


def validate_kernel(
    kernel: PortableKernel,
    reference: Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    devices: Sequence[selection.DeviceSpec] | None = None,
    dtypes: Mapping[str, DTypeLike] | None = None,
    tolerance: float | None = None,
) -> Validation:
    """Check a portable kernel in several memory layouts, by default on every device present.

    `arguments` has arrays for the inputs, and the scalars. `reference` gets them by keyword, floats
    as float64, and returns the output or a tuple of them. A float output has the dtype of the first
    float input, unless `dtypes` has one under its name. `tolerance` is a fraction of the largest
    exact value; by default it is that of 64 roundings.
    """
    _check(kernel, arguments, dtypes := dtypes or {}, tolerance)
    signature = kernel.signature
    arrays = {name: _native(arguments[name]) for name in signature.inputs}
    scalars = {name: arguments[name] for name in signature.scalars}
    returned = reference(**{name: np.array(widened(x)) for name, x in arrays.items()}, **scalars)
    results = list(map(as_array, returned if isinstance(returned, tuple) else (returned,)))
    if len(results) != len(signature.outputs):
        raise ShapeError(f"the reference must return {', '.join(signature.outputs)}, as a tuple")

    floats = [x for x in arrays.values() if x.dtype.kind == "f"]
    layouts, expected = [], []
    for name, result in zip(signature.outputs, results, strict=True):
        usual = floats[0] if floats and result.dtype.kind == "f" else result
        layouts.append(Layout.dense(result.shape, dtypes.get(name, usual.dtype)))
        expected.append(_expectation(result, layouts[-1], tolerance))

    def configure(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Kernel:
        tensors = zip((*signature.inputs, *signature.outputs), (*inputs, *outputs), strict=True)
        return kernel.configure(**dict(tensors), **scalars)

    def checks(device: Device) -> list[Check]:
        experiment = Experiment(device, configure, [*arrays.values()], layouts, lambda: expected)
        return [
            Check(device.info.spec, kernel.name, one, partial(experiment.check, one))
            for one in ARRANGEMENTS
        ]

    opened = selection.several(selection.devices() if devices is None else devices)
    return Validation(tuple(check.run() for device in opened for check in checks(device)))


def _check(
    kernel: PortableKernel,
    arguments: Mapping[str, Any],
    dtypes: Mapping[str, DTypeLike],
    tolerance: float | None,
) -> None:
    if not isinstance(kernel, PortableKernel):
        raise ArgumentError(f"validate_kernel takes a portable kernel, not {kernel!r}")
    if not isinstance(arguments, Mapping) or not isinstance(dtypes, Mapping):
        raise ArgumentError("validate_kernel takes arguments and dtypes as dicts, by name")
    if set(arguments) != set(needed := (*kernel.signature.inputs, *kernel.signature.scalars)):
        raise ArgumentError(
            f"{kernel.name} takes {', '.join(needed)}; it got {', '.join(arguments) or 'none'}"
        )
    if unknown := dtypes.keys() - kernel.signature.outputs:
        raise ArgumentError(f"{kernel.name} has no output {min(unknown)!r}")
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < 1):
        raise ArgumentError(f"tolerance is a fraction from 0 to below 1, not {tolerance!r}")


def _native(value: Any) -> Array:
    array = as_array(value)
    return np.asarray(array, as_dtype(array.dtype))


def _expectation(result: Array, layout: Layout, tolerance: float | None) -> Expectation:
    if layout.dtype.kind != "f":
        return Expectation(result, np.zeros(result.shape))
    rounding = Rounding(np.asarray(result, np.float64), layout.dtype)
    own = rounding.usual if tolerance is None else tolerance * rounding.largest
    return Expectation(rounding.exact, rounding.in_total(own))
