"""The pool, on a device whose queues finish only when the test says so."""

import gc
import sys
import weakref

import numpy as np
import pytest

import hal
from containers import enter
from hal.backend import HostDevice, host_memory


class ManualEvent(hal.Event):
    def __init__(self, queue):
        self.queue = queue

    @property
    def done(self):
        return self.queue.is_drained

    def synchronize(self):
        self.queue.is_drained = True

    def seconds_since(self, earlier):
        return 0.0


class ManualQueue(hal.Queue):
    is_drained = False

    def record(self):
        return ManualEvent(self)


class SmallDevice(HostDevice):
    room = 8192

    def allocate(self, nbytes):
        if nbytes > self.room:
            raise MemoryError
        self.room -= nbytes
        return super().allocate(nbytes)

    def free(self, handle):
        self.room += handle.size


@pytest.fixture
def small():
    return SmallDevice(hal.DeviceInfo(backend="small", name="", memory=SmallDevice.room), None)


def test_freed_buffer_is_reused(small):
    handle = small.new_block(1000).mutable_data()
    again = small.new_block(1010)
    assert not again.initialized
    assert again.mutable_data() is handle


def test_buffer_waits_for_every_queue_that_used_it(small):
    block, queues = small.new_block(1024), [ManualQueue(small), ManualQueue(small)]
    for queue in queues:
        block.allocation.use_on(queue)
    block.release()
    for queue in queues:
        assert small.memory_stats() == hal.MemoryStats(in_use=1024, cached=0, peak=1024)
        queue.synchronize()
    assert small.memory_stats() == hal.MemoryStats(in_use=0, cached=1024, peak=1024)


def test_peak_counts_a_buffer_that_is_reused_at_once(small):
    small.new_block(2048)
    small.new_block(1024)
    both = [small.new_block(2048), small.new_block(1024)]
    assert small.memory_stats() == hal.MemoryStats(sum(x.size for x in both), 0, 3072)


def test_cache_is_given_up_before_memory_runs_out(small):
    small.new_block(6144)
    kept = small.new_block(7168)
    with pytest.raises(hal.OutOfMemoryError, match="7,168 are in use"):
        small.new_block(2048)
    kept.release()
    small.trim()
    assert small.room == SmallDevice.room


def test_trim_waits_only_for_the_queues_of_freed_buffers(small, monkeypatch):
    monkeypatch.setattr(small, "synchronize", None)
    kept, busy = small.new_block(1024), ManualQueue(small)
    kept.allocation.use_on(busy)
    small.new_block(2048).allocation.use_on(ManualQueue(small))
    small.trim()
    assert (small.room, busy.is_drained) == (SmallDevice.room - 1024, False)


def test_cache_stays_near_the_peak_as_sizes_change(small):
    small.room = 1 << 30
    for nbytes in range(256, 8192, 256):
        small.new_block(nbytes)
    stats = small.memory_stats()
    assert stats.cached <= 2 * stats.peak


def test_handle_outlives_a_block_that_dies_in_a_cycle(small, monkeypatch):
    finalised = []

    class Handle:
        def __del__(self):
            finalised.append(self)

    monkeypatch.setattr(small, "allocate", lambda nbytes: Handle())
    cycle = [small.new_block(1024)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (small.memory_stats().cached, finalised) == (1024, [])


def test_host_lets_borrowed_memory_go_with_its_tensor(small):
    lent = weakref.ref(array := np.zeros(4))
    small.adopt(array)
    del array
    assert lent() is None


@pytest.mark.skipif(sys.platform == "win32", reason="it has no control groups")
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/a",
            {"memory.max": 256 << 20, "a/memory.max": "max", "memory.stat": f"anon {200 << 20}"},
        ),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": 256 << 20,
                "memory/memory.stat": f"total_cache {50 << 20}\ntotal_rss {200 << 20}",
            },
        ),
    ],
)
def test_allocation_keeps_to_what_the_container_has_left(tmp_path, monkeypatch, membership, files):
    enter(monkeypatch, tmp_path, membership, files)
    assert host_memory() == 256 << 20
    device = SmallDevice(hal.DeviceInfo(backend="small", name="", memory=host_memory()), None)
    device.room = 1 << 30
    assert device.new_block(32 << 20).ref_count == 1
    with pytest.raises(hal.OutOfMemoryError, match="the container allows 268,435,456 bytes"):
        device.new_block(64 << 20)
