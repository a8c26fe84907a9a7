"""An OpenCL device."""

import os
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import pyopencl as cl

import hal
from hal.backend import (
    Array,
    Candidate,
    Launch,
    Program,
    Registry,
    Replay,
    WorkGroups,
    elementary_functions,
    read_source,
)
from hal_opencl import vector_kernels
from hal_opencl.driver import DRIVER
from hal_opencl.program import OpenClProgram
from hal_opencl.queue import OpenClQueue

_GPU_GROUP_SIZE = 256
# On a processor, a group is a thread's unit of work, and a work-item's points a vectorised loop.
_CPU_GROUP_SIZE, _CPU_SPAN = 8, 1024


class OpenClDevice(hal.Device):
    prelude = read_source("hal_opencl", "source/prelude.h")
    prefers_channels_last = True

    def __init__(self, info: hal.DeviceInfo, registry: Registry, native: cl.Device) -> None:
        super().__init__(info, registry)
        self.native = native
        if "cl_khr_int64_base_atomics" in native.extensions.split():
            self.prelude = read_source("hal_opencl", "source/prelude.h", "source/atomics64.h")
        self.driver_version = f"{native.platform.version} {native.driver_version}"
        self.largest_buffer = native.max_mem_alloc_size
        self.prefers_bfloat16 = info.is_gpu  # bfloat16 halves what goes through memory.
        self._uses_vectors = _uses_vectors(info)
        self._lanes = min(max(native.native_vector_width_float, 4), 16)
        if self._uses_vectors:
            own = read_source("hal_opencl", "source/processor.h")
            self.prelude = f"{self.prelude}\n#define HAL_LANES {self._lanes}\n{own}"
        if self._uses_vectors and np.dtype(np.float64) in info.dtypes:
            self.prelude = "\n".join([self.prelude, *elementary_functions(replaces_library=False)])
        self.work_groups = WorkGroups(
            max_size=min(native.max_work_group_size, native.max_work_item_sizes[0]),
            local_bytes=native.local_mem_size,
            span=_CPU_SPAN if self._uses_vectors else 1,
            units=native.max_compute_units,
        )
        with DRIVER.calling():
            self.context = cl.Context([native])
            self._transfers = cl.CommandQueue(self.context)
        self._queues: list[weakref.ref[hal.Queue]] = []

    def allocate(self, nbytes: int) -> cl.Buffer:
        with DRIVER.calling():
            buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)
        # A driver may commit the memory only at its first use. A shortage must show now.
        self.write(buffer, 0, np.zeros(1, np.uint8))
        return buffer

    def free(self, handle: cl.Buffer) -> None:
        with DRIVER.calling():
            handle.release()

    def write(self, handle: cl.Buffer, offset: int, data: Array) -> None:
        with DRIVER.calling():
            # A blocking write promises only that `data` may be reused, not that it has arrived.
            cl.enqueue_copy(self._transfers, handle, data, dst_offset=offset).wait()

    def read(self, handle: cl.Buffer, offset: int, into: Array) -> None:
        with DRIVER.calling():
            cl.enqueue_copy(self._transfers, into, handle, src_offset=offset)

    def copy_from(
        self, source: hal.Device, theirs: cl.Buffer, offset: int, ours: cl.Buffer, nbytes: int
    ) -> None:
        if source is not self:
            super().copy_from(source, theirs, offset, ours, nbytes)
            return
        with DRIVER.calling():
            queue = self._transfers
            cl.enqueue_copy(queue, ours, theirs, byte_count=nbytes, src_offset=offset).wait()

    def synchronize(self) -> None:
        for reference in list(self._queues):
            if queue := reference():
                queue.synchronize()

    def queue(self) -> hal.Queue:
        queue = OpenClQueue(self, self.context)
        self._queues.append(weakref.ref(queue, self._queues.remove))
        return queue

    def current(self, queue: hal.Queue) -> AbstractContextManager[None]:
        """OpenCL has no current device, but a forked child must not reach the driver."""
        return DRIVER.calling()

    def compile(self, source: str, entry: str) -> Program:
        group_size = _CPU_GROUP_SIZE if self._uses_vectors else _GPU_GROUP_SIZE
        with DRIVER.calling():
            return OpenClProgram(self.context, source, entry, group_size)

    def record(self, launches: Sequence[Launch]) -> Replay:
        bound = []
        with DRIVER.calling():
            for program, window, arguments in launches:
                assert isinstance(program, OpenClProgram)
                bound.append(program.bind(window, arguments))

        def replay(queue: hal.Queue) -> None:
            with DRIVER.calling():
                for enqueue in bound:
                    enqueue(queue)

        return replay

    def vector_kernels(self) -> list[Candidate]:
        return vector_kernels.candidates(4 * self._lanes) if self._uses_vectors else []


def _uses_vectors(info: hal.DeviceInfo) -> bool:
    style = os.environ.get("HAL_OPENCL_KERNELS", "").strip().lower()
    if style not in ("", "tiled", "vector"):
        raise hal.ConfigError(f'HAL_OPENCL_KERNELS must be "tiled" or "vector", not {style!r}')
    return style == "vector" if style else not info.is_gpu
