"""The pool, on a device whose queues finish only when the test says so."""

import pytest

import hal
from hal.backend import HostDevice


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
