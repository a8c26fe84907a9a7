"""Every operator's portable body against its reference, even where a tuned kernel would win."""

import numpy as np
import pytest

import hal
from arrays import arranged, assert_close, sample

IMAGES, PER_CHANNEL = (2, 4, 7, 9), (4, 1, 1)
SLIDING = {"kernel_size": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": ((1, 0), (2, 1))}
OTHER_FORM = {"transposed": True, "patch_order": "hwc"}
CASES = [
    *((name, [IMAGES], {}) for name in ("copy", "exp", "relu")),
    *((name, [IMAGES, PER_CHANNEL], {}) for name in ("add", "sub", "mul", "div")),
    ("clip", [IMAGES, (), PER_CHANNEL], {}),
    ("batch_norm", [IMAGES, *[PER_CHANNEL] * 4], {"epsilon": 9.0}),
    *((f"reduce_{how}", [IMAGES], {"axes": (0, 2, -1)}) for how in ("sum", "mean", "max")),
    ("reduce_sum", [(2, 1000)], {"axes": (1,)}),
    ("max_pool2d", [IMAGES], {**SLIDING, "ceil_mode": True}),
    ("average_pool2d", [IMAGES], {**SLIDING, "ceil_mode": True, "count_include_pad": True}),
    ("average_pool2d", [IMAGES], SLIDING),
    ("concat", [IMAGES, (2, 0, 7, 9), (2, 1, 7, 9)], {"axis": 1}),
    ("pad", [(3, 4), ()], {"padding": ((1, -1), (-2, 3))}),
    ("gather", [IMAGES, np.array([[0, -7, 6], [7, -8, 2]])], {"axis": 2}),
    ("matmul", [(2, 1, 3, 5), (4, 5, 6)], {}),
    ("conv2d", [IMAGES, (6, 2, 3, 2), (6,)], {"groups": 2, "stride": 2, "padding": (1, 2)}),
    *(("im2col", [IMAGES], {**SLIDING, **form, "bias": True}) for form in ({}, OTHER_FORM)),
    ("col2im", [(2, 24, 30)], {**SLIDING, "output_size": (7, 9)}),
    ("col2im", [(2, 30, 24)], {**SLIDING, **OTHER_FORM, "output_size": (7, 9)}),
    *(("reshape_weights", [IMAGES, (2,)], form) for form in ({}, OTHER_FORM)),
]


def results(device, name, arrays, options):
    """From the portable body, and from the reference."""
    reference = hal.device("reference")
    inputs = [arranged(device, array, "reversed") for array in arrays]
    kernels = (
        device.kernel(name, *inputs, algorithm="portable", **options),
        reference.kernel(name, *map(reference.tensor, arrays), **options),
    )
    for kernel in kernels:
        kernel.run()
    return [kernel.outputs[0].numpy() for kernel in kernels]


def test_every_operator_has_a_case():
    assert {name for name, _, _ in CASES} == set(hal.device("reference").registry.operators)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("name", "inputs", "options"), CASES)
def test_body_agrees_with_the_reference(compiling_device, random, name, inputs, options, dtype):
    arrays = [sample(random, one, dtype) if isinstance(one, tuple) else one for one in inputs]
    assert_close(*results(compiling_device, name, arrays, options))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_truncates_and_never_traps(compiling_device, dtype):
    lowest = np.iinfo(dtype).min
    arrays = np.array([[7, -7, 7, 7, lowest], [2, 2, -2, 0, -1]], dtype)
    for quotients in results(compiling_device, "div", arrays, {}):
        assert quotients.tolist() == [3, -3, -3, 0, lowest]
