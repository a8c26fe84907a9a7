from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from arrays import assert_close, sample


@pytest.fixture
def x(device, random):
    return device.tensor(sample(random, (2, 3, 6, 6)))


def test_kernel_describes_itself(device, x):
    kernel = device.kernel("im2col", x, kernel_size=(3, 5), padding=((1, 1), (0, 2)))
    assert kernel.name.startswith("im2col.")
    assert [axis.end for axis in kernel.window] == [2, 45, 24]
    assert kernel.window[0].step == 1
    assert kernel.border_size == hal.Border(top=1, bottom=1, left=0, right=4)
    assert kernel.is_parallelisable


def test_each_run_reads_the_current_weights(device, x):
    w = device.tensor(np.ones((1, 3, 1, 1), "float32"))
    kernel = device.kernel("conv2d", x, w)
    kernel.run()
    w.write(np.full(w.shape, 2, "float32"))
    kernel.run()
    assert_close(kernel.outputs[0], 2 * x.numpy().sum(1, keepdims=True))


def test_window_outside_the_kernel_is_refused(device, x):
    kernel = device.kernel("relu", x)
    for window in (hal.Window.over((3, 3, 6, 6)), hal.Window((0, 1, 1))):
        with pytest.raises(hal.BoundsError, match="not a part"):
            kernel.run(window)
    assert not kernel.outputs[0].block.initialized


def test_multi_pass_kernel_refuses_a_sub_window(device, x):
    kernel = device.kernel("conv2d", x, x, algorithm="columns")
    assert not kernel.is_parallelisable
    with pytest.raises(hal.ArgumentError, match="not parallelisable"):
        kernel.run(kernel.window.split(0, 2)[0])


def test_unwritten_input_is_refused(device):
    with pytest.raises(hal.StateError, match="not initialized"):
        device.kernel("relu", device.empty(3)).run()


def test_event_orders_two_queues(device, x):
    first, second = device.queue(), device.queue()
    double = device.kernel("add", x, x)
    square = device.kernel("mul", *double.outputs * 2)
    start = first.record()
    double.run(queue=first)
    second.wait(first.record())
    square.run(queue=second)
    end = second.record()
    end.synchronize()
    assert end.done
    assert end.seconds_since(start) >= 0
    assert_close(square.outputs[0], 4 * x.numpy() ** 2)


def test_threads_run_parts_of_one_kernel(device, random):
    x, w = (device.tensor(sample(random, shape)) for shape in [(4, 8, 20, 20), (16, 8, 3, 3)])
    kernel = device.kernel("conv2d", x, w)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(kernel.run, kernel.window.split(0, 4)))
    np.testing.assert_array_equal(kernel.outputs[0], hal.ops.conv2d(x, w))


def test_other_devices_tensor_or_queue_is_refused():
    cpu, reference = hal.device("cpu"), hal.device("reference")
    with pytest.raises(hal.ArgumentError, match=r"tensor on reference:0.*\.to\("):
        cpu.kernel("relu", reference.tensor([1.0]))
    with pytest.raises(hal.ArgumentError, match="queue of cpu:0"):
        cpu.kernel("relu", cpu.tensor([1.0])).run(queue=reference.queue())


def test_unknown_operator_or_option_lists_the_known(device, x):
    with pytest.raises(hal.ArgumentError, match=r"no operator 'im2row'.*im2col"):
        device.kernel("im2row", x)
    with pytest.raises(hal.ArgumentError, match=r"strides.*options of im2col.*dilation"):
        device.kernel("im2col", x, kernel_size=1, strides=2)
    with pytest.raises(hal.ArgumentError, match="cannot take 2 inputs"):
        device.kernel("im2col", x, x, kernel_size=1)


def test_interleaved_views_do_not_overlap(device):
    x = device.tensor(np.float32([-1, 0, 2, 0]))
    device.kernel("relu", x[::2], out=x[1::2]).run()
    assert x.numpy().tolist() == [-1, 0, 2, 2]


def test_shifted_or_repeating_output_is_refused(device):
    x = device.tensor(np.zeros(4, "float32"))
    with pytest.raises(hal.ArgumentError, match="overlaps"):
        device.kernel("relu", x[1:], out=x[:-1])
    with pytest.raises(hal.ArgumentError, match="repeats"):
        device.kernel("relu", x, out=device.empty(1).broadcast_to((4,)))


def test_overlap_is_seen_between_two_imports_of_one_array():
    cpu, array = hal.device("cpu"), np.zeros((4, 4))
    with pytest.raises(hal.ArgumentError, match="overlaps"):
        hal.ops.matmul(cpu.from_dlpack(array), cpu.tensor(array), out=cpu.from_dlpack(array))
