from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from memory import in_use


def test_count_starts_at_one(device):
    block = device.new_block(100)
    assert (block.size, block.offset, block.ref_count, block.initialized) == (100, 0, 1, False)
    assert [block.retain(), block.release(), block.release()] == [2, 1, 0]


@pytest.mark.parametrize(
    "use",
    [
        lambda block: block.data(),
        lambda block: block.mutable_data(),
        lambda block: block.retain(),
        lambda block: block.release(),
        lambda block: block.view(0, 4),
        lambda block: block.size,
        lambda block: hal.Tensor(block, hal.Layout.dense(2, "float32")),
    ],
)
def test_released_block_refuses_every_use(device, use):
    block = device.new_block(16)
    block.release()
    with pytest.raises(hal.StateError, match="released"):
        use(block)


def test_data_raises_until_something_writes(device):
    block = device.new_block(16)
    view = block.view(8, 8)
    with pytest.raises(hal.StateError, match="not initialized"):
        block.data()
    assert view.mutable_data() is block.data()
    assert block.initialized


def test_view_keeps_parent_alive(device):
    before = in_use(device)
    block = device.tensor(np.arange(8, dtype="int32")).block
    view = block.view(8, 24).view(4, 8)
    block.release()
    assert (view.offset, view.ref_count) == (12, 1)
    assert hal.Tensor(view, hal.Layout.dense(2, "int32")).numpy().tolist() == [3, 4]
    assert in_use(device) > before
    view.release()
    assert in_use(device) == before


def test_tensor_and_kernel_hold_memory_apart_from_the_count(device):
    x = device.tensor(np.float32([-1, 2]))
    kernel = device.kernel("relu", x)
    x.block.release()
    del x
    device.tensor(np.float32([7, 7]))
    kernel.run()
    assert kernel.outputs[0].numpy().tolist() == [0, 2]


@pytest.mark.parametrize(("offset", "size"), [(-1, 4), (13, 4), (0, 17)])
def test_view_outside_the_block_is_refused(device, offset, size):
    with pytest.raises(hal.BoundsError, match="16 bytes"):
        device.new_block(16).view(offset, size)


def test_forgotten_block_in_a_cycle_returns_to_the_pool(device):
    before = in_use(device)
    cycle = [device.new_block(1 << 20)]
    cycle.append(cycle)
    assert in_use(device) == before + (1 << 20) <= device.memory_stats().peak
    del cycle
    assert in_use(device) == before
    assert device.memory_stats().cached >= 1 << 20


def test_counting_is_atomic(device):
    block = device.new_block(4)
    with ThreadPoolExecutor(4) as threads:
        counts = set(threads.map(lambda _: block.retain(), range(2000)))
    assert counts == set(range(2, 2002))


def test_running_out_of_memory_raises_and_leaves_the_device_usable(device):
    with pytest.raises(MemoryError, match="cannot allocate") as caught:
        device.new_block(device.info.memory * 2)
    assert isinstance(caught.value, hal.HalError)
    assert device.tensor([1, 2]).numpy().tolist() == [1, 2]
