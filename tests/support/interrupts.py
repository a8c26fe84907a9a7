"""Real signals at random moments of a call. Run it as a script, with a scene and a number of tries.

It prints how many calls were interrupted. A lock that was left held ends it with every stack.
"""

import faulthandler
import itertools
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hal
from models import model, node

X = np.float32([1, 2])
ADDER = model([node("Add", "x before")], {"x": [2], "before": [2]})
elsewhere = ThreadPoolExecutor(1)


def on_either_thread(call):
    """First on another, since a reentrant lock would let this one through."""
    elsewhere.submit(call).result()
    call()


def evaluating():
    """Each scene yields the call to interrupt, and then checks what is left."""
    while True:
        function = hal.load(ADDER)

        def add(function=function):
            assert function.evaluate({"x": X, "before": X})["y"].tolist() == [2, 4]

        add()
        for _ in range(5):
            yield add
            on_either_thread(add)
        yield add
        on_either_thread(function.close)


def counting():
    """With state and tensors, so that memory is taken and given back."""
    function = hal.load(ADDER, state={"y": "before"})

    def count():
        return function.evaluate({"x": function.device.tensor(X)})["y"].numpy()

    while True:
        before = count()
        yield count
        steps = (elsewhere.submit(count).result() - before) / X
        assert steps.tolist() in ([1, 1], [2, 2])
        function.device.trim()
        assert function.device.memory_stats().cached == 0


def planning():
    nodes = [node("Neg", "x", "a"), node("Concat", "a x", axis=0)]
    function = hal.load(model(nodes, {"x": ["n"]}))

    for size in itertools.cycle(range(2, 30)):

        def mirror(size=size):
            y = function.evaluate({"x": np.ones(size, np.float32)})["y"]
            assert y.tolist() == [-1] * size + [1] * size

        yield mirror
        on_either_thread(mirror)


def extending():
    while True:
        probe = hal.device().load_extension("probe.so")

        def call(probe=probe):
            assert probe.run("shaped", [3]).tolist() == [0, 0, 0]

        for _ in range(20):
            yield call
            on_either_thread(call)
        on_either_thread(probe.close)


def interrupt(scene, tries):
    def handle(number, frame):
        if is_armed:  # A signal may be delivered after its timer was stopped.
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handle)
    calls, seconds, caught = scene(), [], 0
    for call in itertools.islice(calls, 9):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    longest = min(seconds)
    faulthandler.dump_traceback_later(280, exit=True)
    while caught < tries:
        call = next(calls)
        try:
            is_armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, longest))
            call()
            is_armed = False
        except KeyboardInterrupt as error:
            is_armed = False
            sys.last_value = error  # As at a prompt, its frames stay alive.
            caught += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
    next(calls)
    elsewhere.submit(hal.shutdown).result()
    return caught


if __name__ == "__main__":
    print(interrupt(globals()[sys.argv[1]], int(sys.argv[2])))
