"""Sharing memory with other libraries, by way of CuPy's arrays."""

from typing import Any

import cupy

import hal
from hal.backend import BlockingQueue
from hal_cuda.driver import current, streaming


def import_dlpack(device: hal.Device, source: Any) -> hal.Tensor:
    """The producer makes the default queue wait for its own work."""
    place = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else None
    if place != device.dlpack_device:
        raise hal.ArgumentError(
            f"this {type(source).__name__} does not offer memory of {device.info.spec} through "
            f"DLPack; copy it with device.tensor(array)"
        )
    with current(device):
        # A CuPy array knows no stream but the current one, which is about to change.
        device.default_queue.native.wait_event(cupy.cuda.get_current_stream().record())
        try:
            with streaming(device.default_queue):
                array = cupy.from_dlpack(source)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise hal.ArgumentError(
                f"cannot share this {type(source).__name__}: {error}"
            ) from error
    if array.data.ptr % array.itemsize:  # Reading it would be a fault, which CUDA never forgets.
        raise hal.ArgumentError("an unaligned array cannot be shared; pass a copy of it")
    layout = hal.Layout.of_foreign(array.shape, array.dtype, array.strides)
    start, nbytes = array.data.ptr - layout.offset * array.itemsize, layout.bounds[1]
    tensor = hal.Tensor(device.borrow_block(_pointer(device, start, nbytes, array), nbytes), layout)
    tensor.allocation.use_on(device.default_queue)
    return tensor


def export(tensor: hal.Tensor, strangers: BlockingQueue) -> Any:
    """A CuPy array over the tensor's memory, ready for work on the default queue.

    The consumer's streams are unknown from here on, so `strangers` stands for all of them.
    """
    device, allocation = tensor.device, tensor.allocation
    if allocation.writable:
        allocation.begin_write()
    for queue in allocation.queues:
        if queue not in (device.default_queue, strangers):
            device.default_queue.wait(queue.record())
    allocation.use_on(strangers)
    start, end = tensor.bounds
    pointer = _pointer(device, allocation.handle.ptr + start, end - start, allocation)
    return cupy.ndarray(
        tensor.shape, tensor.dtype, pointer + (tensor.offset - start), tensor.strides
    )


def _pointer(device: hal.Device, address: int, nbytes: int, owner: object) -> Any:
    memory = cupy.cuda.UnownedMemory(address, nbytes, owner, device.info.index)
    return cupy.cuda.MemoryPointer(memory, 0)
