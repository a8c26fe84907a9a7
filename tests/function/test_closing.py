import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from models import model, node

FEEDS = {"x": np.ones((1, 2, 5, 5), np.float32)}


@pytest.fixture
def proto():
    nodes = [node("Conv", "x w", "conv"), node("Relu", "conv")]
    return model(nodes, {"x": [1, 2, 5, 5]}, weights={"w": np.ones((3, 2, 3, 3), np.float32)})


def test_closed_function_refuses_every_use(device, proto):
    with hal.load(proto, device) as function:
        y = function.evaluate({"x": device.tensor(FEEDS["x"])})["y"]
    function.close()
    assert function.closed
    assert set(y.numpy().flat) == {18}
    for use in (
        lambda: function.evaluate(FEEDS),
        lambda: function.evaluate_into(bytes(200), bytearray(108)),
        lambda: function.read("y"),
        lambda: function.field("y"),
        function.reset,
    ):
        with pytest.raises(hal.StateError, match=r"Function 'test'.* is closed"):
            use()


def test_close_waits_for_a_running_evaluation(device, proto):
    entered, go_on, order = threading.Event(), threading.Event(), []

    class Slow:
        def __array__(self, dtype=None, copy=None):
            entered.set()
            go_on.wait(60)
            order.append("evaluating")
            return FEEDS["x"]

    function = hal.load(proto, device)
    with ThreadPoolExecutor(2) as threads:
        evaluation = threads.submit(function.evaluate, {"x": Slow()})
        entered.wait(60)
        threads.submit(lambda: (function.close(), order.append("closed")))
        while not function.closed:
            go_on.wait(0.001)
        with pytest.raises(hal.StateError, match="is closed"):
            function.evaluate(FEEDS)
        go_on.set()
    assert set(evaluation.result()["y"].flat) == {18}
    assert order == ["evaluating", "closed"]


@pytest.mark.many_kernels
@pytest.mark.slow
def test_a_thousand_rounds_leave_no_memory_in_use(device, proto):
    gc.collect()
    device.trim()
    start, closed = device.memory_stats().in_use, []
    gc.disable()  # It is `close` that must free the memory.
    try:
        for _ in range(1000):
            with hal.load(proto, device) as function:
                function.evaluate({"x": device.tensor(FEEDS["x"])})
                assert device.memory_stats().in_use > start
            closed.append(function)
        assert device.memory_stats().in_use == start
    finally:
        gc.enable()
