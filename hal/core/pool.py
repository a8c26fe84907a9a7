"""Device memory and its reuse."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from hal.base import ErrorBoundary, Lock, OutOfMemoryError, StateError, cached_property
from hal.core.doubt import Doubt
from hal.core.queue import Event, Queue
from hal.symbolic.integers import ceil_div

if TYPE_CHECKING:
    from hal.core.device import Device
    from hal.core.tensor import Tensor

_SMALLEST_BUFFER = 256  # Never zero: OpenCL refuses empty buffers.
_SMALL = 1 << 16  # A kernel fills so many bytes in the time that collecting takes.
_MOST_DOUBTS = 256  # A loop that never reads its state would gather them for ever.


@dataclass(frozen=True)
class MemoryStats:
    """Bytes of device memory, after rounding to the pool's sizes."""

    in_use: int
    cached: int
    peak: int


@dataclass(eq=False)
class _Buffer:
    handle: Any
    capacity: int
    """Zero for borrowed memory, which is neither counted, cached nor freed."""
    queues: set[Queue] = field(default_factory=set)
    last_uses: list[Event] = field(default_factory=list)
    address: int = 0


class Allocation:
    """One buffer while it is in use. It returns to the pool with the last reference to this."""

    nbytes = 0
    """The size that was asked for, which the buffer's capacity may exceed."""
    initialized = False
    """Whether the buffer has been written, by work that has no unchecked `Doubt`."""
    doubts: frozenset[Doubt] = frozenset()
    writable = True
    frozen = False
    """Whether the contents never change. Borrowed read-only memory still can."""
    fits: Literal["bfloat16", "7 bits"] | None = None
    """What its weights are known to fit: float32 in bfloat16, or int8 between -64 and 64."""
    writes = 0
    """How many writes to the buffer have begun."""

    def __init__(self, pool: Pool, buffer: _Buffer) -> None:
        self._pool = pool
        self._buffer = buffer
        self.device = pool.device
        self.handle = buffer.handle

    @cached_property
    def derived(self) -> dict[Hashable, Tensor]:
        """Other forms of frozen contents, such as packed weights."""
        return {}

    @cached_property
    def address(self) -> int:
        """0 on a device whose buffers have none."""
        self._buffer.address = self.device.address(self.handle) or 0
        return self._buffer.address

    @property
    def is_borrowed(self) -> bool:
        return not self._buffer.capacity

    def put_in_doubt(self, doubts: Iterable[Doubt]) -> None:
        self.doubts, self.initialized = self.doubts.union(doubts), False
        if len(self.doubts) > _MOST_DOUBTS:
            self.settle()

    def settle(self) -> None:
        """Raise if the work that wrote it has found an error."""
        if doubts := self.doubts:
            for doubt in doubts:
                doubt.settle()
            self.initialized, self.doubts = True, frozenset()

    def begin_read(self) -> None:
        if not self.initialized:
            self.settle()
        if not self.initialized:
            raise StateError("this memory is not initialized: nothing has written to it yet")

    def begin_write(self) -> None:
        self.writes += 1
        if not self.writable:
            self.check_writable()
        self.initialized = not self.doubts

    def check_writable(self) -> None:
        if not self.writable:
            state = "frozen" if self.frozen else "read-only"
            raise StateError(f"this memory is {state} and cannot be written; write to a copy")

    def use_on(self, queue: Queue) -> None:
        """Note that work on `queue` may touch the buffer from now on."""
        self._buffer.queues.add(queue)

    def forget_queues(self) -> None:
        """The lender of this memory has been made to wait for them, so the pool need not."""
        self._buffer.queues.clear()

    @property
    def queues(self) -> tuple[Queue, ...]:
        """The queues that have used the buffer."""
        return tuple(self._buffer.queues)

    def synchronize(self) -> None:
        for queue in self.queues:
            with ErrorBoundary(self.device.info.spec):
                queue.synchronize()

    def __del__(self) -> None:
        # The collector can run this at any point of any thread, so it takes no lock.
        if self._buffer.capacity or not self._pool.launches_block:
            self._pool.retired[self._buffer.capacity].append(self._buffer)


class Placeholder(Allocation):
    """Stands for memory while a kernel is chosen for symbolic sizes. Nothing can run on it."""

    is_borrowed = False

    def __init__(self, device: Device, place: int | Allocation) -> None:
        self.device, self.handle, self.place = device, None, place
        self.initialized, self.writable, self.frozen = True, True, False

    def __del__(self) -> None:
        """There is no buffer to give back."""


class Deferred(Allocation):
    """Frozen contents that `upload` puts on the device, once something needs their memory."""

    initialized, writable, frozen, is_borrowed = True, False, True, False

    def __init__(self, device: Device, nbytes: int, upload: Callable[[], Allocation]) -> None:
        self.device, self.nbytes, self._upload, self._lock = device, nbytes, upload, Lock()

    def __getattr__(self, name: str) -> Any:
        if name not in ("handle", "_buffer"):
            raise AttributeError(name)
        with self._lock:
            if "_uploaded" not in vars(self):
                self._uploaded = self._upload()
            self.handle, self._buffer = self._uploaded.handle, self._uploaded._buffer
        return vars(self)[name]

    def __del__(self) -> None:
        """The uploaded allocation gives the buffer back."""


class Pool:
    """Hands out a device's buffers, and keeps freed ones for the next request. Thread-safe.

    A buffer is *retired* when its allocation dies, *draining* until the queues that used it have
    passed that moment, and then *cached*. The cache is kept below the peak of memory in use.
    A buffer leaves one stage before it enters the next, so Ctrl-C can at worst lose it.
    Where launches block, no work outlasts an allocation, and borrowed memory is let go with it.
    """

    def __init__(self, device: Device, launches_block: bool) -> None:
        self.device, self.launches_block = device, launches_block
        self._held: set[_Buffer] = set()
        """The buffers in use or retired, lest the collector finalise a handle with its tensor."""
        self.retired = defaultdict[int, deque[_Buffer]](
            deque, {0: deque()}
        )  # 0 has borrowed memory.
        self._draining: dict[_Buffer, None] = {}
        self._cache: dict[int, list[_Buffer]] = {}  # By capacity, the least recently freed first.
        self._in_use = self._peak = 0
        self._lock, self._boundary = Lock(), ErrorBoundary(device.info.spec)

    def allocator(self, nbytes: int, queue: Queue | None = None) -> Callable[[], Allocation]:
        """A source of buffers. If work on `queue` writes them first, they count as initialized.

        That work follows all that the queue has had, so a buffer that it alone used needs no event.
        """
        capacity = min(_round_up(nbytes), max(self.device.largest_buffer, nbytes))
        retired, alone, is_written = self.retired[capacity], {queue}, queue is not None

        def allocate() -> Allocation:
            try:
                buffer = retired.pop()
            except IndexError:
                buffer = self._unused(capacity, nbytes)
            if not buffer.queues <= alone:
                retired.append(buffer)
                buffer = self._unused(capacity, nbytes)
            allocation = Allocation(self, buffer)
            allocation.initialized = is_written
            if buffer.address:
                allocation.address = buffer.address
            return allocation

        return allocate

    def borrow(self, handle: Any) -> Allocation:
        """An allocation over memory that `handle` keeps alive."""
        buffer = _Buffer(handle, capacity=0)
        with self._lock, self._boundary:
            self._collect()
            if not self.launches_block:
                self._held.add(buffer)
        allocation = Allocation(self, buffer)
        allocation.initialized = True
        return allocation

    def stats(self) -> MemoryStats:
        with self._lock, self._boundary:
            self._collect()
            return MemoryStats(self._in_use, self._cached, self._peak)

    def trim(self) -> None:
        with self._boundary:
            with self._lock:
                self._collect()
                last_uses = [event for buffer in self._draining for event in buffer.last_uses]
            for event in last_uses:
                event.synchronize()
            with self._lock:
                self._collect()
                self._shrink(0)

    def _unused(self, capacity: int, nbytes: int) -> _Buffer:
        """A cached buffer, or else a new one."""
        if nbytes > (largest := self.device.largest_buffer):
            raise OutOfMemoryError(
                f"{self.device.info.spec} cannot allocate {nbytes:,} bytes: "
                f"its largest buffer has {largest:,}"
            )
        with self._lock, self._boundary:
            # Collecting would move retired buffers out of the allocators' quick reach.
            if not (self.launches_block and capacity <= _SMALL and self._cache.get(capacity)):
                self._collect()
            if self._cache.get(capacity):
                buffer = self._take(capacity)
            else:
                self._shrink(self._peak)
                buffer = _Buffer(self._allocate_anew(capacity, nbytes), capacity)
            self._in_use += capacity
            self._peak = max(self._peak, self._in_use)
            self._held.add(buffer)
        return buffer

    def _allocate_anew(self, capacity: int, nbytes: int) -> Any:
        info, cause = self.device.info, ""
        for _attempt in range(2):
            # Some drivers promise memory that is not there, and fail only when it is touched.
            if self._in_use + self._cached + capacity <= info.memory:
                try:
                    return self.device.allocate(capacity)
                except MemoryError as error:
                    cause = f" ({error})" if str(error) else ""
            self.trim()
        raise OutOfMemoryError(
            f"{info.spec} cannot allocate {nbytes:,} bytes: "
            f"it has {info.memory:,}, and {self._in_use:,} are in use here{cause}"
        )

    def _collect(self) -> None:
        for retired in filter(None, self.retired.copy().values()):
            with suppress(IndexError):  # Another thread may take the last one at any time.
                while True:
                    self._held.discard(buffer := retired.popleft())
                    buffer.last_uses = [queue.record() for queue in buffer.queues]
                    self._draining[buffer] = None
        for buffer in list(self._draining):
            if not all(event.done for event in buffer.last_uses):
                continue
            del self._draining[buffer]
            if capacity := buffer.capacity:
                self._cache[capacity] = alike = self._cache.pop(capacity, [])
                alike.append(_Buffer(buffer.handle, capacity, address=buffer.address))
                self._in_use -= capacity

    @property
    def _cached(self) -> int:
        return sum(capacity * len(buffers) for capacity, buffers in self._cache.items())

    def _take(self, capacity: int) -> _Buffer:
        buffer = self._cache[capacity].pop()
        if not self._cache[capacity]:
            del self._cache[capacity]
        return buffer

    def _shrink(self, limit: int) -> None:
        excess = self._cached - limit
        for capacity, buffers in list(self._cache.items()):
            while buffers and excess > 0:
                self.device.free(self._take(capacity).handle)
                excess -= capacity


def _round_up(nbytes: int) -> int:
    """Eight sizes to the octave, so that similar requests share buffers and waste an eighth."""
    step = max(_SMALLEST_BUFFER, 1 << max(nbytes.bit_length() - 4, 0))
    return max(ceil_div(nbytes, step), 1) * step
