"""Finding OpenCL's devices."""

import contextlib
import functools

import numpy as np
import pyopencl as cl

import hal
from hal.backend import DTYPES, Driver

# Not OUT_OF_RESOURCES, by which drivers also report a kernel's fault.
_SHORTAGES = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)

DRIVER = Driver("OpenCL", (cl.Error,), lambda error: getattr(error, "code", None) in _SHORTAGES)


@functools.cache
def native_devices() -> list[cl.Device]:
    """Those of every platform, in one list."""
    found: list[cl.Device] = []
    # Having no platform is an error to OpenCL, and so is a platform having no device.
    with DRIVER.calling(), contextlib.suppress(cl.LogicError):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    if not found:
        raise hal.DeviceError(
            "no OpenCL driver offers a device. Install your GPU's, or PoCL for the processor: "
            "`apt install pocl-opencl-icd`, or compute-hal's extra [pocl]"
        )
    return found


def describe(index: int, native: cl.Device) -> hal.DeviceInfo:
    # float16 is only loaded and stored, which needs no extension.
    has_double = "cl_khr_fp64" in native.extensions.split()
    return hal.DeviceInfo(
        backend="opencl",
        index=index,
        name=native.name.strip(),
        memory=native.global_mem_size,
        dtypes=tuple(dtype for dtype in DTYPES if has_double or dtype != np.float64),
        is_gpu=bool(native.type & cl.device_type.GPU),
    )
