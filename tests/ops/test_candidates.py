"""Every candidate against the reference, and not only the one that would be picked."""

import numpy as np
import pytest

import hal
from arrays import arranged, assert_close
from cases import CASES, arrays_for, every_kernel

REFERENCE = hal.device("reference")


def result(kernel):
    kernel.run()
    return kernel.outputs[0].numpy()


def test_every_operator_has_a_case():
    assert {name for name, _, _ in CASES} == set(REFERENCE.registry.operators)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("name", "inputs", "options"), CASES)
def test_candidates_agree_with_the_reference(compiling_device, name, inputs, options, dtype):
    arrays = arrays_for(inputs, dtype)
    truth = result(REFERENCE.kernel(name, *map(REFERENCE.tensor, arrays), **options))
    tensors = [arranged(compiling_device, array, "reversed") for array in arrays]
    kernels = list(every_kernel(compiling_device, name, tensors, options))
    assert f"{name}.portable" in [kernel.name for kernel in kernels]
    for kernel in kernels:
        assert_close(result(kernel), truth)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_truncates_and_never_traps(device, dtype):
    lowest = np.iinfo(dtype).min
    arrays = np.array([[7, -7, 7, 7, lowest], [2, 2, -2, 0, -1]], dtype)
    assert result(device.kernel("div", *map(device.tensor, arrays))).tolist() == [
        3,
        -3,
        -3,
        0,
        lowest,
    ]
