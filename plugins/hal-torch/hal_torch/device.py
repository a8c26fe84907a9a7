"""Buffers that are PyTorch tensors of bytes."""

import torch

import hal
from hal.backend import Array


class TorchDevice(hal.Device):
    prefers_channels_last = True

    def allocate(self, nbytes: int) -> torch.Tensor:
        try:
            return torch.empty(nbytes, dtype=torch.uint8, device="cpu")
        except RuntimeError as error:
            raise MemoryError(error) from None

    def free(self, handle: torch.Tensor) -> None:
        """PyTorch frees the buffer with its last reference."""

    def write(self, handle: torch.Tensor, offset: int, data: Array) -> None:
        handle.numpy()[offset : offset + data.size] = data

    def read(self, handle: torch.Tensor, offset: int, into: Array) -> None:
        into[:] = handle.numpy()[offset : offset + into.size]

    def synchronize(self) -> None:
        """On the processor, PyTorch has finished when a call returns."""


def view(tensor: hal.Tensor) -> torch.Tensor:
    """The same memory as a PyTorch tensor, which cannot have negative strides."""
    storage = tensor.allocation.handle.untyped_storage()
    empty = torch.empty(0, dtype=getattr(torch, tensor.dtype.name), device="cpu")
    start = tensor.offset // tensor.dtype.itemsize
    return empty.set_(storage, start, tensor.shape, tensor.layout.element_strides)
