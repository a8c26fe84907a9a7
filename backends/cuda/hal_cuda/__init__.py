"""The CUDA backend, on CuPy. Nothing here imports it until devices are listed."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import hal
from hal.backend import Backend, Candidate, Registry, hookimpl
from hal_cuda.extension import CudaExtension


class CudaBackend(Backend):
    name = "cuda"
    api_version = 1

    def devices(self) -> list[hal.DeviceInfo]:
        if not find_spec("cupy"):
            raise hal.DeviceError(
                "CuPy is not installed. With an NVIDIA GPU, install compute-hal's extra "
                "[cuda13] if nvidia-smi shows CUDA 13 and the card has compute capability 7.5 or "
                "more, and otherwise [cuda12], as for a GTX 10xx, a P100 or a V100"
            )
        try:
            from hal_cuda.driver import list_devices
        except OSError as error:
            if error.filename is None:
                raise
            raise hal.DeviceError(
                f"CuPy cannot make its cache: {error}. Set CUPY_CACHE_DIR to a writable folder"
            ) from error

        return list_devices()

    def open(self, info: hal.DeviceInfo, registry: Registry) -> hal.Device:
        from hal_cuda.device import CudaDevice

        return CudaDevice(info, registry)


@hookimpl
def hal_backends() -> Iterable[Backend]:
    return [CudaBackend()]


@hookimpl
def hal_kernels(device: hal.Device) -> Iterable[Candidate]:
    if device.info.backend != CudaBackend.name:
        return ()
    from hal_cuda.device import CudaDevice

    return device.tensor_kernels() if isinstance(device, CudaDevice) else ()


@hookimpl
def hal_load_extension(device: hal.Device, path: Path) -> hal.Extension | None:
    return CudaExtension(device, path) if device.info.backend == CudaBackend.name else None
