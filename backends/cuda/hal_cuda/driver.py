"""Finding CUDA's devices, and making one of them or a stream current."""

from collections.abc import Iterator
from contextlib import contextmanager

import cupy
from cupy.cuda import runtime

import hal
from hal.backend import Driver

_OUT_OF_MEMORY = 2  # In the runtime's numbering and in the driver's.

_DRIVER = Driver(
    "CUDA",
    (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError),
    lambda error: getattr(error, "status", None) == _OUT_OF_MEMORY,
)


@contextmanager
def current(device: hal.Device) -> Iterator[None]:
    """Calls go to this device. Which one is current belongs to the thread, and is put back."""
    with _DRIVER.calling(), cupy.cuda.Device(device.info.index):
        yield


@contextmanager
def streaming(queue: hal.Queue) -> Iterator[None]:
    """CuPy's calls go to this queue and its device. The thread's own stream is put back."""
    with current(queue.device):
        own = cupy.cuda.get_current_stream()
        try:
            with queue.native:
                yield
        finally:
            own.use()  # Leaving a stream's `with` forgets one that was chosen by `use`.


def list_devices() -> list[hal.DeviceInfo]:
    with _DRIVER.calling():
        try:
            count = runtime.getDeviceCount()
        except runtime.CUDARuntimeError as error:
            raise hal.DeviceError(
                f"CUDA finds no GPU ({error}). Install an NVIDIA driver at least as new as "
                f"CuPy's CUDA, and check that nvidia-smi lists the card"
            ) from None
        cards = [runtime.getDeviceProperties(index) for index in range(count)]
    return [
        hal.DeviceInfo(
            backend="cuda",
            index=index,
            name=card["name"].decode(),
            memory=card["totalGlobalMem"],
            is_gpu=True,
        )
        for index, card in enumerate(cards)
    ]
