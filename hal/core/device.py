"""Backends and their devices."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hal.base import DTYPES, Array, DType, ErrorBoundary, Lock, as_array, cached_property
from hal.base.errors import ArgumentError, FileError, UnsupportedError
from hal.core import dispatch
from hal.core.block import Block
from hal.core.extension import Extension, hold_until_closed
from hal.core.kernel import Kernel
from hal.core.layout import Layout
from hal.core.pool import Allocation, MemoryStats, Pool
from hal.core.problem import Candidate, Problem
from hal.core.program import Launch, Program, Replay, TableLaunch, note_failure
from hal.core.queue import BlockingQueue, Queue
from hal.core.registry import Registry
from hal.core.target import Target
from hal.core.tensor import Tensor
from hal.core.trace import current_trace
from hal.symbolic.expression import specialized
from hal.symbolic.integers import as_integer

API_VERSION = 1
"""The version of the contract between hal and a backend. Earlier ones stay accepted."""


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """A device that is present, whether it is open or not."""

    backend: str
    index: int = 0
    name: str
    memory: int
    """In bytes."""
    dtypes: tuple[DType, ...] = DTYPES
    is_gpu: bool = False

    @cached_property
    def spec(self) -> str:
        """What `hal.device` takes to open it."""
        return f"{self.backend}:{self.index}"


@dataclass(frozen=True, kw_only=True)
class WorkGroups:
    """How a device that starts a work-item for each of a window's iterations groups them."""

    max_size: int
    local_bytes: int
    span: int = 1
    """The points along a window's last axis that one work-item should take: 1 on a GPU."""
    units: int = 1
    """The compute units, each of which needs a group of its own to be busy."""

    @property
    def is_gpu_like(self) -> bool:
        """Whether a group's work-items run in parallel, so that barriers and local memory pay."""
        return self.span == 1


class Backend(ABC):
    """Lists and opens the devices of one kind. Making one is cheap and imports no driver."""

    name: ClassVar[str]
    api_version: ClassVar[int]
    """The `API_VERSION` that the backend was written for, as a literal."""
    extension_flags: ClassVar[tuple[str, ...]] = ()
    """What `hal.build_extension` adds to the compiler's command for this backend."""

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """The devices present. If there are none, raise a `HalError` that gives the remedy."""

    @abstractmethod
    def open(self, info: DeviceInfo, registry: Registry) -> Device:
        """Open one of them. hal does so once in a process, and keeps the device."""


class Device(ABC):
    """An open device. Every method may be called from any thread.

    A backend implements the five abstract methods, which the core calls with checked arguments.
    If it also sets `prelude` and implements `compile`, it runs every portable kernel.
    """

    prelude: str | None = None
    """C text that adapts portable source to this device's language; None if it cannot compile."""
    work_groups: WorkGroups | None = None
    """If given, the device is offered the core's tuned kernels, and its prelude follows grid.h."""
    prefers_channels_last = False
    """Whether a plan should store images as NHWC."""
    prefers_bfloat16 = False
    """Whether the device gains by `precision="bfloat16"`. If not, such a model stays in float32."""
    cache_bytes: int | None = None
    """If given, a plan takes a large batch in micro-batches, so that a step's tensors fit this."""
    dlpack_device: tuple[int, int] | None = None
    """DLPack's device type and number, if tensors can be shared."""
    is_simulated = False
    """If so, no time that is measured on it means anything."""
    driver_version = ""
    """The driver's and the compiler's version. A change has a GPU's tuned kernels checked again."""
    optimal_thread_count = 1
    """How many threads that each evaluate a model keep the device busiest."""
    _launches_block = False

    def __init__(self, info: DeviceInfo, registry: Registry) -> None:
        self.info = info
        self.registry = registry
        self.largest_buffer = info.memory
        """In bytes."""
        # Mangled, so that a backend's own attributes cannot take their place.
        self.__pool = Pool(self, self._launches_block)
        self.__programs: dict[tuple[str, str], Program] = {}
        self.__compiling: defaultdict[tuple[str, str], Lock] = defaultdict(Lock)
        self.__lock = Lock()
        self.__default_queue: Queue | None = None
        self._spare_queues: deque[Queue] = deque()

    # What a backend must implement

    @abstractmethod
    def allocate(self, nbytes: int) -> Any:
        """A native buffer of at least one byte, aligned for any dtype. May raise `MemoryError`."""

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Give back a buffer from `allocate`, which no queued work uses any more."""

    @abstractmethod
    def write(self, handle: Any, offset: int, data: Array) -> None:
        """Copy host bytes into a buffer, and return when they have arrived."""

    @abstractmethod
    def read(self, handle: Any, offset: int, into: Array) -> None:
        """Fill host bytes from a buffer, and return when they have arrived."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queues of this device."""

    # What a backend may override

    def compile(self, source: str, entry: str) -> Program:
        """Compile complete source, prelude included. The core keeps the result."""
        raise UnsupportedError(f"{self.info.spec} cannot compile kernels")

    def queue(self) -> Queue:
        """A new in-order queue."""
        return BlockingQueue(self)

    def current(self, queue: Queue) -> AbstractContextManager[object]:
        """While entered, other code in this thread finds the driver set to the device and queue."""
        return nullcontext()

    def record(self, launches: Sequence[Launch]) -> Replay:
        """Prepare launches that will be enqueued together many times."""

        def replay(queue: Queue) -> None:
            for program, window, arguments in launches:
                try:
                    program.launch(window, arguments, queue)
                except Exception as error:
                    note_failure(error, arguments)
                    raise

        return replay

    def record_template(
        self, launches: Sequence[TableLaunch]
    ) -> Callable[[bytes, Queue], None] | None:
        """Prepare launches whose arguments lie in a table, if buffers have an `address`.

        The result enqueues them from any thread, and is done with its table when it returns. The
        next table may have other sizes, scalars and addresses. An empty window is skipped.
        """
        return None

    def targets(self, names: Sequence[str]) -> Sequence[Target]:
        """The named targets for `hal compile`, the best first. With no names, this device's own.

        With no targets, a compiled model holds source, which `compile` gets when it is loaded.
        """
        if names:
            raise UnsupportedError(f"{self.info.spec} compiles only for itself, and has no targets")
        return ()

    def uploader(self, tensor: Tensor, queue: Queue) -> Callable[[Array], None]:
        """A function that writes host arrays to a contiguous tensor, before later work on `queue`.

        It is called again only once the queue has finished, so it may reuse a staging buffer.
        """
        return tensor.write

    def downloader(self, tensor: Tensor, queue: Queue) -> Callable[[], Array]:
        """A function that gives a host copy of a contiguous tensor, after the work on `queue`."""
        return tensor.numpy

    def address(self, handle: Any) -> int | None:
        """A buffer's address, if buffers have one. It reveals overlap between borrowed buffers."""
        return None

    def host_bytes(self, handle: Any) -> Array | None:
        """A buffer as an array of bytes, if it is the host's memory."""
        return None

    def copy_from(self, source: Device, theirs: Any, offset: int, ours: Any, nbytes: int) -> None:
        """Fill the start of a buffer from another device's, and return when the bytes are there."""
        if (memory := self.host_bytes(ours)) is not None:
            source.read(theirs, offset, memory[:nbytes])
        elif (memory := source.host_bytes(theirs)) is not None:
            self.write(ours, 0, memory[offset : offset + nbytes])
        else:
            source.read(theirs, offset, memory := np.empty(nbytes, np.uint8))
            self.write(ours, 0, memory)

    def adopt(self, array: Array) -> Tensor:
        """A frozen tensor from an array that will never change, and whose memory it may share."""
        return self.tensor(array).freeze()

    def from_dlpack(self, source: Any) -> Tensor:
        """A tensor that shares the memory of another library's array on this device."""
        raise UnsupportedError(f"{self.info.spec} has no DLPack; copy with device.tensor(array)")

    def tensor_at(self, address: int, layout: Layout) -> Tensor:
        """A tensor in another library's memory on this device, which the caller keeps alive."""
        raise UnsupportedError(f"{self.info.spec} cannot take memory by its address")

    def to_dlpack(self, tensor: Tensor, **options: Any) -> Any:
        """The capsule for `tensor.__dlpack__(**options)`."""
        raise UnsupportedError(f"{self.info.spec} has no DLPack; copy with .numpy()")

    def cuda_array_interface(self, tensor: Tensor) -> dict[str, Any]:
        """The value of `tensor.__cuda_array_interface__`."""
        raise AttributeError(f"a tensor on {self.info.spec} has no __cuda_array_interface__")

    # Memory

    def new_block(self, nbytes: int) -> Block:
        """Uninitialized memory from the pool."""
        nbytes = specialized(as_integer(nbytes, "nbytes", minimum=0))
        return _whole(self.__pool.allocator(nbytes)(), nbytes)

    def allocator(self, nbytes: int) -> Callable[[], Allocation]:
        """A quick source of buffers that work on the default queue will be the first to write."""
        return self.__pool.allocator(nbytes, self.default_queue)

    def borrow_block(self, handle: Any, nbytes: int) -> Block:
        """A block over a native buffer from elsewhere, which `handle` must keep alive."""
        return _whole(self.__pool.borrow(handle), as_integer(nbytes, "nbytes", minimum=0))

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float32,
        *,
        order: Sequence[int] | None = None,
    ) -> Tensor:
        """An uninitialized tensor. `order` lists its axes from slowest to fastest in memory."""
        layout = Layout.dense(shape, dtype, order)
        return trace.empty(self, layout) if (trace := current_trace()) else self.new_tensor(layout)

    def new_tensor(self, layout: Layout) -> Tensor:
        """An uninitialized tensor with a dense layout."""
        return Tensor(self.new_block(layout.nbytes), layout)

    def tensor(self, array: ArrayLike) -> Tensor:
        """A dense copy of a host array, with its axes in the same order in memory."""
        array = as_array(array)
        if trace := current_trace():
            return trace.constant(self, array)
        tensor = self.new_tensor(Layout.like(array))
        tensor.write(array)
        return tensor

    def memory_stats(self) -> MemoryStats:
        return self.__pool.stats()

    def trim(self) -> None:
        """Give the pool's cached memory back to the system."""
        self.__pool.trim()

    # Kernels

    @property
    def default_queue(self) -> Queue:
        with self.__lock:
            if self.__default_queue is None:
                with ErrorBoundary(self.info.spec):
                    self.__default_queue = self.queue()
            return self.__default_queue

    @cached_property
    def candidates(self) -> Sequence[Candidate]:
        """Every way to run an operator here, the preferred first."""
        return sorted(self.registry.candidates(self), key=lambda one: (-one.priority, one.name))

    def kernel(
        self,
        operator: str,
        /,
        *inputs: Tensor | None,
        out: Tensor | Sequence[Tensor] | None = None,
        algorithm: str | None = None,
        **options: Any,
    ) -> Kernel:
        """Check and configure an operator. Without `out`, the results are in `.outputs`."""
        problem = dispatch.make_problem(self, operator, inputs, out, options)
        return self.configure(problem, algorithm)

    def configure(self, problem: Problem[Any], algorithm: str | None = None) -> Kernel:
        """Check a problem, and build the best candidate that takes it."""
        with ErrorBoundary(self.info.spec):
            problem.check(self)
            return dispatch.build(problem, algorithm)

    def program(self, source: str, entry: str) -> Program:
        """Compile source after the prelude, once. Different programs compile in parallel."""
        key = (source, entry)
        if key not in self.__programs:
            with self.__lock:
                compiling = self.__compiling[key]
            with compiling, ErrorBoundary(self.info.spec):
                if key not in self.__programs:
                    program = self.compile(whole := f"{self.prelude}\n{source}", entry)
                    program.text, self.__programs[key] = (whole, entry), program
        return self.__programs[key]

    @property
    def program_count(self) -> int:
        """How many programs this process has compiled or loaded from the cache."""
        return len(self.__programs)

    def load_extension(self, path: str | os.PathLike[str]) -> Extension:
        """Load a native library. It is trusted code, and runs with this process's rights."""
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"an extension is loaded by its path, not by {path!r:.60}")
        if not Path(path).is_file():
            raise FileError(f"the extension {path} does not exist")
        with ErrorBoundary(self.info.spec, f"loading {path}"):
            extension = self.registry.load_extension(self, Path(path).absolute())
        if extension is None:
            raise UnsupportedError(f"no plugin can load the extension {path} on {self.info.spec}")
        hold_until_closed(extension)
        return extension

    def __repr__(self) -> str:
        return f"<Device {self.info.spec}: {self.info.name}>"


def _whole(allocation: Allocation, nbytes: int) -> Block:
    allocation.nbytes = nbytes
    return Block(allocation, 0, nbytes)
