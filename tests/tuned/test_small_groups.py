"""The processors' convolutions that hold whole groups in the lanes of a vector."""

import pytest

import hal
from arrays import assert_close, sample


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("group", "channels"), [(2, 18), (8, 40), (16, 48)])
def test_any_split_of_the_filters_gives_the_references_result(
    compiling_device, random, dtype, group, channels
):
    device, options = compiling_device, {"groups": channels // group, "stride": 2, "padding": 1}
    if device.work_groups and device.work_groups.is_gpu_like:
        pytest.skip("it has no vectors")
    x = sample(random, (2, 9, 17, channels)).astype(dtype).transpose(0, 3, 1, 2)
    w = sample(random, (channels, group, 3, 3)).astype(dtype)
    kernel = device.kernel("conv2d", device.tensor(x), device.tensor(w), **options)
    assert kernel.name.endswith("grouped") == (group < 16 or not device.work_groups)
    for part in kernel.window.split(1, 3):
        kernel.run(part)
    right = hal.ops.conv2d(*map(hal.device("reference").tensor, (x, w)), **options)
    assert_close(kernel.outputs[0], right)
