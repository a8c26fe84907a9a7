import numpy as np
import pytest

import hal
from arrays import arranged

STEP = "args.out.data[i * args.out.stride[0]] = twice(args.a * args.x.data[i * args.x.stride[0]]);"
TWICE = "real twice(real value) { return 2 * value; }"

scale = hal.native_kernel(
    "scale",
    {
        "cpu": f"for (long i = HAL_WINDOW.axes[0].start; i < HAL_WINDOW.axes[0].end; ++i) {STEP}",
        "opencl": f"long i = get_global_id(0); if (i < args.x.shape[0]) {STEP}",
        "cuda": f"long i = blockIdx.x * blockDim.x + threadIdx.x; if (i < args.x.shape[0]) {STEP}",
    },
    headers={"cpu": f"static {TWICE}", "opencl": TWICE, "cuda": f"__device__ {TWICE}"},
    inputs=("x",),
    scalars=("a",),
)

SUM_OF_GROUP = """
    HAL_LOCAL int values[HAL_GROUP_SIZE];
    values[HAL_LOCAL_ID] = args.x.data[HAL_ITEM_ID];
    HAL_BARRIER();
    if (HAL_LOCAL_ID) return;
    int sum = 0;
    for (int k = 0; k < HAL_GROUP_SIZE; ++k) sum += values[k];
    args.out.data[HAL_GROUP_ID] = sum;
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binder_converts_scalars_and_passes_strides(compiling_device, dtype):
    x = np.arange(1000, dtype=dtype)
    out = arranged(compiling_device, np.zeros_like(x), "gapped")
    scale(out=out, x=arranged(compiling_device, x, "reversed"), a=0.25)
    np.testing.assert_array_equal(out, x / 2)


def test_window_and_group_size_are_the_authors(compiling_device):
    serial = """
        HAL_FOR(0, group) {
          args.out.data[group] = 0;
          for (int k = 0; k < 32; ++k) args.out.data[group] += args.x.data[group * 32 + k];
        }
    """
    bodies = {"cpu": serial, "opencl": SUM_OF_GROUP, "cuda": SUM_OF_GROUP}
    sums = hal.native_kernel("sums", bodies, inputs="x", group_size=32)
    x, out = np.arange(96, dtype="int32"), compiling_device.empty(3, "int32")
    sums(
        hal.Window((0, 3), (0, 32, 1 if compiling_device.work_groups else 32)),
        x=compiling_device.tensor(x),
        out=out,
    )
    np.testing.assert_array_equal(out, x.reshape(3, 32).sum(axis=1))


def test_misuse_is_refused(compiling_device):
    x, backend = compiling_device.tensor([1.0]), compiling_device.info.backend
    with pytest.raises(hal.ArgumentError, match="takes out, x, a; it got out, x"):
        scale(out=x, x=x)
    with pytest.raises(hal.ArgumentError, match="overlaps"):
        scale(out=x, x=x, a=1.0)
    with pytest.raises(hal.UnsupportedError, match=f"no body for {backend}, only for metal"):
        hal.native_kernel("elsewhere", {"metal": ""})(out=x)
    with pytest.raises(hal.CompileError, match="misspelt"):
        hal.native_kernel("bad", {backend: "args.out.data[0] = misspelt;"})(out=x)
