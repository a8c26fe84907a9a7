"""A CUDA device."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import cupy
import numpy as np

import hal
from hal.backend import (
    Arguments,
    Array,
    BlockingQueue,
    Candidate,
    Launch,
    Lock,
    Program,
    Registry,
    Replay,
    WorkGroups,
    ceil_div,
)
from hal_cuda import interchange, nvrtc, tensor_cores
from hal_cuda.driver import current, streaming, usable_architecture
from hal_cuda.queue import CudaQueue

_DLPACK_CUDA = 2
_CAPTURE_TRIES = 3
_SPOILT_CAPTURE = range(900, 909)  # Errors' codes, in the runtime's numbering and in the driver's.
WORK_GROUPS = WorkGroups(max_size=1024, local_bytes=48 * 1024)  # The same on every card.

_log = logging.getLogger("hal")


class CudaProgram(Program):
    def __init__(self, kernel: Any, shared_bytes: int = 0) -> None:
        self._kernel, self._shared_bytes = kernel, shared_bytes
        if shared_bytes:
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        self._block = kernel.max_threads_per_block  # The prelude makes this the size to use.

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        # CuPy checks nothing, and passes an array of one element by value.
        structures = [
            np.frombuffer(raw, f"V{len(raw)}") for raw in (window.packed, arguments.values)
        ]
        grid = (ceil_div(window.size, self._block),)  # Only the first axis reaches past 65,535.
        with current(queue.device):
            self._kernel(
                grid,
                (self._block,),
                (*structures, *arguments.buffers),
                stream=queue.native,
                shared_mem=self._shared_bytes,
            )


class CudaDevice(hal.Device):
    """Its native buffers are `cupy.cuda.MemoryPointer`s."""

    prelude = nvrtc.PRELUDE
    prefers_channels_last = prefers_bfloat16 = True
    optimal_thread_count = 4

    def __init__(self, info: hal.DeviceInfo, registry: Registry) -> None:
        super().__init__(info, registry)
        self.dlpack_device = (_DLPACK_CUDA, info.index)
        self.architecture = usable_architecture(info)
        with current(self):
            card = cupy.cuda.runtime.getDeviceProperties(info.index)
        self.work_groups = replace(WORK_GROUPS, units=card["multiProcessorCount"])
        self._shared_limit = card["sharedMemPerBlockOptin"]
        self._uses_tensor_cores = (
            tensor_cores.are_asked_for() and self.architecture >= tensor_cores.FIRST_ARCHITECTURE
        )
        self._transfers, self._strangers = CudaQueue(self), BlockingQueue(self)
        self._capturing = Lock()  # Waiting for the whole device would spoil a capture.

    def allocate(self, nbytes: int) -> Any:
        # Not from CuPy's pool, which hands out memory that another stream may still be using.
        with current(self):
            return cupy.cuda.MemoryPointer(cupy.cuda.Memory(nbytes), 0)

    def free(self, handle: Any) -> None:
        """CuPy frees the memory with its last reference."""

    def write(self, handle: Any, offset: int, data: Array) -> None:
        with current(self):
            (handle + offset).copy_from_host_async(
                data.ctypes.data, data.size, self._transfers.native
            )
        self._transfers.synchronize()

    def read(self, handle: Any, offset: int, into: Array) -> None:
        with current(self):
            (handle + offset).copy_to_host_async(
                into.ctypes.data, into.size, self._transfers.native
            )
        self._transfers.synchronize()

    def copy_from(
        self, source: hal.Device, theirs: Any, offset: int, ours: Any, nbytes: int
    ) -> None:
        if not isinstance(source, CudaDevice):
            super().copy_from(source, theirs, offset, ours, nbytes)
            return
        with current(self):
            cupy.cuda.runtime.memcpyPeerAsync(
                *(ours.ptr, self.info.index, theirs.ptr + offset, source.info.index),
                *(nbytes, self._transfers.native.ptr),
            )
        self._transfers.synchronize()

    def synchronize(self) -> None:
        with self._capturing, current(self):
            cupy.cuda.runtime.deviceSynchronize()

    def queue(self) -> hal.Queue:
        return CudaQueue(self)

    def current(self, queue: hal.Queue) -> AbstractContextManager[None]:
        return streaming(queue)

    def compile(self, source: str, entry: str) -> Program:
        with current(self):
            cubin = nvrtc.build(source, f"sm_{self.architecture}")
            kernel = cupy.RawModule(path=str(cubin)).get_function(entry)
            # Shared memory beyond 48 KB cannot be declared, but has to be given at each launch.
            wanted = re.search(r"^#define HAL_SHARED_BYTES (\d+)$", source, re.MULTILINE)
            given = int(wanted[1]) if wanted else 0
            if given and (total := given + kernel.shared_size_bytes) > self._shared_limit:
                raise hal.UnsupportedError(
                    f"it needs {total:,} bytes of shared memory, but {self.info.name} allows "
                    f"{self._shared_limit:,}"
                )
            return CudaProgram(kernel, given)

    def tensor_kernels(self) -> list[Candidate]:
        return tensor_cores.TensorCores().candidates() if self._uses_tensor_cores else []

    def record(self, launches: Sequence[Launch]) -> Replay:
        """One CUDA graph, or plain launches if other threads keep spoiling its capture.

        Any library does that by waiting for the whole device.
        """
        enqueue = super().record(launches)
        for _ in range(_CAPTURE_TRIES):
            try:
                return self._capture(enqueue)
            except hal.DeviceError as error:
                if getattr(error.__cause__, "status", None) not in _SPOILT_CAPTURE:
                    raise
        _log.warning("%s cannot capture a graph, and launches kernels one by one", self.info.spec)
        return enqueue

    def _capture(self, enqueue: Replay) -> Replay:
        """The graph holds no memory: the kernels that were recorded do."""
        capture = CudaQueue(self)
        with self._capturing, current(self):
            capture.native.begin_capture()
            try:
                enqueue(capture)
            finally:
                graph = capture.native.end_capture()

        def replay(queue: hal.Queue) -> None:
            with current(self):
                graph.launch(queue.native)

        return replay

    def uploader(self, tensor: hal.Tensor, queue: hal.Queue) -> Callable[[Array], None]:
        """Through pinned memory, which the card reads while the host goes on to launch."""
        if not tensor.size:
            return tensor.write
        with current(self):
            pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(tensor.nbytes), 0)
        staging = np.frombuffer(pinned, tensor.dtype, tensor.size).reshape(tensor.shape)
        tensor.allocation.use_on(queue)

        def upload(array: Array) -> None:
            staging[...] = array
            with current(self):
                target = tensor.allocation.handle + tensor.offset
                target.copy_from_host_async(pinned.ptr, tensor.nbytes, queue.native)

        return upload

    def address(self, handle: Any) -> int:
        return int(handle.ptr)

    def from_dlpack(self, source: Any) -> hal.Tensor:
        return interchange.import_dlpack(self, source)

    def to_dlpack(self, tensor: hal.Tensor, **options: Any) -> Any:
        if options.pop("copy", None):  # CuPy refuses to copy within a device.
            tensor = tensor.copy()
        # CuPy makes the consumer's stream wait for whichever stream is current.
        with streaming(self.default_queue):
            return interchange.export(tensor, self._strangers).__dlpack__(**options)

    def cuda_array_interface(self, tensor: hal.Tensor) -> dict[str, Any]:
        with streaming(self.default_queue):
            interface = interchange.export(tensor, self._strangers).__cuda_array_interface__
        return {**interface, "data": (interface["data"][0], not tensor.allocation.writable)}
