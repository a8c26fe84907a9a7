"""A CUDA device."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

import hal
from hal.backend import (
    Array,
    BlockingQueue,
    Candidate,
    Launch,
    Program,
    Registry,
    Replay,
    WorkGroups,
    checked_at_first_use,
)
from hal_cuda import nvrtc, tensor_cores
from hal_cuda.driver import CudaDriver
from hal_cuda.graphs import Recording
from hal_cuda.program import CudaProgram
from hal_cuda.queue import CudaQueue

_DLPACK_CUDA = 2
_WIDEST_LOAD = 16
WORK_GROUPS = WorkGroups(max_size=1024, local_bytes=48 * 1024)  # The same on every card.


class CudaDevice(hal.Device):
    """A card. Its native buffers are `cupy.cuda.MemoryPointer`s, unless it is simulated."""

    prelude = nvrtc.PRELUDE
    prefers_channels_last = prefers_bfloat16 = True
    optimal_thread_count = 4

    def __init__(self, info: hal.DeviceInfo, registry: Registry, driver: CudaDriver) -> None:
        super().__init__(info, registry)
        self.driver, self.is_simulated = driver, driver.is_simulated
        with driver.calling():
            card, version = driver.cards()[info.index], driver.version()
        if cause := nvrtc.obstacle(card.architecture, version):
            raise hal.DeviceError(f"{info.name} cannot be used: {cause}")
        self.driver_version = "CUDA {}.{}, NVRTC {}.{}".format(*version, *nvrtc.version())
        self.dlpack_device = None if driver.is_simulated else (_DLPACK_CUDA, info.index)
        self.architecture = card.architecture
        self.work_groups = replace(WORK_GROUPS, units=card.units)
        self._shared_limit = card.shared_limit
        self._transfers, self._strangers = self.queue(), BlockingQueue(self)

    def _calling(self) -> AbstractContextManager[None]:
        return self.driver.current(self.info.index)

    def allocate(self, nbytes: int) -> Any:
        with self._calling():
            return self.driver.allocate(nbytes)

    def free(self, handle: Any) -> None:
        """The driver frees the memory with its last reference."""

    def write(self, handle: Any, offset: int, data: Array) -> None:
        with self._calling():
            self.driver.upload(handle, offset, data, self._transfers.native)
            self._transfers.native.synchronize()

    def read(self, handle: Any, offset: int, into: Array) -> None:
        with self._calling():
            self.driver.download(handle, offset, into, self._transfers.native)
            self._transfers.native.synchronize()

    def copy_from(
        self, source: hal.Device, theirs: Any, offset: int, ours: Any, nbytes: int
    ) -> None:
        if not isinstance(source, CudaDevice):
            super().copy_from(source, theirs, offset, ours, nbytes)
            return
        with self._calling():
            self.driver.copy(
                ours.ptr, theirs.ptr + offset, source.info.index, nbytes, self._transfers.native
            )
            self._transfers.native.synchronize()

    def synchronize(self) -> None:
        with self._calling():
            self.driver.synchronize()

    def queue(self) -> hal.Queue:
        with self._calling():
            return CudaQueue(self, self.driver, self.driver.stream())

    @contextmanager
    def current(self, queue: hal.Queue) -> Iterator[None]:
        with self._calling(), self.driver.streaming(queue.native):
            yield

    def compile(self, source: str, entry: str) -> Program:
        with self._calling():
            kernel = self.driver.load(source, entry, self.architecture)
            # Shared memory beyond 48 KB cannot be declared, but has to be given at each launch.
            wanted = re.search(r"^#define HAL_SHARED_BYTES (\d+)$", source, re.MULTILINE)
            given = int(wanted[1]) if wanted else 0
            if given and (total := given + kernel.shared_size_bytes) > self._shared_limit:
                raise hal.UnsupportedError(
                    f"it needs {total:,} bytes of shared memory, but {self.info.name} allows "
                    f"{self._shared_limit:,}"
                )
            return CudaProgram(self.driver, kernel, source, given)

    def tensor_kernels(self) -> list[Candidate]:
        offered = tensor_cores.TensorCores(self.architecture).candidates()
        return list(checked_at_first_use(self, offered, "hal_cuda"))

    def record(self, launches: Sequence[Launch]) -> Replay:
        table, spans = bytearray(), list[Any]()

        def placed(words: bytes) -> slice:
            table.extend(bytes(-len(table) % 8) + words)
            return slice(len(table) - len(words), len(table))

        for program, window, arguments in launches:
            addresses = np.array([one.ptr for one in arguments.buffers], np.uint64).tobytes()
            spans.append((program, *map(placed, (window.packed, arguments.values, addresses))))
        return functools.partial(Recording(self.driver, spans), bytes(table))

    def record_template(self, launches: Sequence[Any]) -> Recording | None:
        spans = [
            (program, window, values, slice(start, start + 8 * program.buffer_count))
            for program, window, values, start in launches
        ]
        return Recording(self.driver, spans) if all(x.buffer_count for x, *_ in spans) else None

    def uploader(self, tensor: hal.Tensor, queue: hal.Queue) -> Callable[[Array], None]:
        """On the caller's own stream. The driver stages the copy through its pinned memory."""

        def upload(array: Array) -> None:
            data = np.ascontiguousarray(array, tensor.dtype).reshape(tensor.size).view(np.uint8)
            with self._calling():
                self.driver.upload(tensor.allocation.handle, tensor.offset, data, queue.native)
                queue.native.synchronize()

        return upload if tensor.size else tensor.write

    def address(self, handle: Any) -> int:
        return int(handle.ptr)

    def from_dlpack(self, source: Any) -> hal.Tensor:
        """The producer makes the default queue wait for its own work."""
        if self.is_simulated:
            return super().from_dlpack(source)
        place = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else None
        if place != self.dlpack_device:
            raise hal.ArgumentError(
                f"this {type(source).__name__} does not offer memory of {self.info.spec} through "
                f"DLPack; copy it with device.tensor(array)"
            )
        try:
            with self._calling():
                array = self.driver.import_array(source, self.default_queue.native)
        except hal.HalError:
            raise
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise hal.ArgumentError(
                f"cannot share this {type(source).__name__}: {error}"
            ) from error
        layout = hal.Layout.of_foreign(array.shape, array.dtype, array.strides)
        tensor = self.tensor_at(array.data.ptr, layout, array)
        tensor.allocation.use_on(self.default_queue)
        return tensor

    def tensor_at(self, address: int, layout: hal.Layout, owner: object = None) -> hal.Tensor:
        """A tensor in a block aligned for the widest load, so its offset tells its alignment."""
        itemsize = layout.dtype.itemsize
        if address % itemsize:  # Reading it would be a fault, which CUDA never forgets.
            raise hal.ArgumentError("an unaligned array cannot be shared; pass a copy of it")
        lowest = address - layout.offset * itemsize
        slack = lowest % _WIDEST_LOAD
        nbytes = slack + layout.bounds[1]
        with self._calling():
            pointer = self.driver.borrow(lowest - slack, nbytes, owner)
        shifted = replace(layout, offset=layout.offset + slack // itemsize)
        return hal.Tensor(self.borrow_block(pointer, nbytes), shifted)

    def to_dlpack(self, tensor: hal.Tensor, **options: Any) -> Any:
        if self.is_simulated:
            return super().to_dlpack(tensor, **options)
        if options.pop("copy", None):  # CuPy refuses to copy within a device.
            tensor = tensor.copy()
        # CuPy makes the consumer's stream wait for whichever stream is current.
        with self.current(self.default_queue):
            return self._export(tensor).__dlpack__(**options)

    def cuda_array_interface(self, tensor: hal.Tensor) -> dict[str, Any]:
        if self.is_simulated:
            return super().cuda_array_interface(tensor)
        with self.current(self.default_queue):
            interface = self._export(tensor).__cuda_array_interface__
        return {**interface, "data": (interface["data"][0], not tensor.allocation.writable)}

    def _export(self, tensor: hal.Tensor) -> Any:
        """An array over the tensor's memory, ready for work on the default queue.

        The consumer's streams are unknown from here on, so `_strangers` stands for all of them.
        """
        allocation = tensor.allocation
        if allocation.writable:
            allocation.begin_write()
        for queue in allocation.queues:
            if queue not in (self.default_queue, self._strangers):
                self.default_queue.wait(queue.record())
        allocation.use_on(self._strangers)
        start, end = tensor.bounds
        memory = self.driver.borrow(allocation.handle.ptr + start, end - start, allocation)
        return cupy.ndarray(
            tensor.shape, tensor.dtype, memory + (tensor.offset - start), tensor.strides
        )
