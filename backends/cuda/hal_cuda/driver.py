"""Finding CUDA's devices, and making one of them or a stream current."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cupy.cuda import runtime

import hal
from hal.backend import BFLOAT16, DTYPES, Driver
from hal_cuda import nvrtc

_OUT_OF_MEMORY = 2  # In the runtime's numbering and in the driver's.

_DRIVER = Driver(
    "CUDA",
    (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError),
    lambda error: getattr(error, "status", None) == _OUT_OF_MEMORY,
)


@contextmanager
def current(device: hal.Device) -> Iterator[None]:
    """Calls go to this device. Which one is current belongs to the thread, and is put back.

    But a thread starts on card 0, and choosing a card makes a context there, which takes hundreds
    of megabytes. So a card that the process has never used is not gone back to.
    """
    with _DRIVER.calling():
        previous = runtime.getDevice()
        runtime.setDevice(device.info.index)
        try:
            yield
        finally:
            if runtime.getDevice() != previous and has_context(previous):
                runtime.setDevice(previous)


def has_context(index: int) -> bool:
    """Whether this process uses a card. Asking makes no context."""
    library, card, flags, is_active = _library(), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    status = library.cuDeviceGet(ctypes.pointer(card), index) or library.cuDevicePrimaryCtxGetState(
        card, ctypes.pointer(flags), ctypes.pointer(is_active)
    )
    if status:
        raise hal.DeviceError(f"CUDA failed with the error {status} when asked about cuda:{index}")
    return bool(is_active.value)


@functools.cache
def _library() -> ctypes.CDLL:
    """The driver, for what CuPy does not wrap."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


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
            dtypes=() if nvrtc.obstacle(_architecture(card)) else (*DTYPES, BFLOAT16),
            is_gpu=True,
        )
        for index, card in enumerate(cards)
    ]


def usable_architecture(info: hal.DeviceInfo) -> int:
    """The card's compute capability, such as 90. It raises if no kernel would compile for that."""
    with _DRIVER.calling():
        architecture = _architecture(runtime.getDeviceProperties(info.index))
    if cause := nvrtc.obstacle(architecture):
        raise hal.DeviceError(f"{info.name} cannot be used: {cause}")
    return architecture


def _architecture(properties: dict[str, Any]) -> int:
    return int(10 * properties["major"] + properties["minor"])
