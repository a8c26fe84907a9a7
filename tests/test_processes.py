"""Ctrl-C, exit and fork, each in a process of its own, and what a long life leaves behind."""

import gc
import signal
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest

import hal
from hal.backend import Symbol
from hal.core.layout import _plain_dense
from memory import in_use
from models import model, node
from processes import run_python, run_script

# Each would take hours, so the deadline measures no speed.
ENDLESS = {
    "many kernels": (
        [node("MatMul", f"t{k} x", f"t{k + 1}") for k in range(3000)],
        {"x": (4096, 4096), "t0": (4096, 4096)},
    ),
    "one kernel": (
        [
            node("Expand", "x shape", "wide"),
            node("MaxPool", "wide", "y", kernel_shape=[1, 8000], pads=[0, 4000] * 2),
        ],
        {"x": (1, 1, 1, 1)},
    ),
}
INTERRUPTED = """
    import os, signal, threading, numpy as np, hal
    from hal.runtime.plan import Plan

    def start(self, *arguments, start=Plan.start):
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        start(self, *arguments)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    function, Plan.start = hal.load("endless.onnx", "cpu"), start
    try:
        function.evaluate({one.name: np.zeros(one.shape, one.dtype) for one in function.inputs})
    except KeyboardInterrupt:
        function.close()
        x = function.device.tensor(np.eye(2, dtype=np.float32))
        print(hal.ops.matmul(x, x).numpy().trace(), flush=True)
        raise
"""


@pytest.mark.parametrize("work", ENDLESS)
def test_ctrl_c_ends_a_long_run_and_leaves_the_device_usable(tmp_path, work):
    nodes, inputs = ENDLESS[work]
    weights = {"shape": np.array([1, 1, 2**15, 2**15])}
    onnx.save(model(nodes, inputs, nodes[-1].output[0], weights), tmp_path / "endless.onnx")
    script = textwrap.dedent(INTERRUPTED)
    done = run_python(tmp_path, "-c", script, HAL_NUM_THREADS=2, timeout=120)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "2.0\n"), done.stderr


@pytest.mark.parametrize("ending", ["pass", "raise SystemExit(3)"])
@pytest.mark.many_kernels
def test_exit_with_everything_alive_is_clean(compiling_device, tmp_path, ending):
    onnx.save(model([node("MatMul", "x x")], {"x": [256, 256]}), tmp_path / "square.onnx")
    hal.build_extension(
        Path(__file__).parent / "extension/probe.c", tmp_path / "p.so", backend="cpu"
    )
    script = f"""
        import threading, numpy as np, hal
        device, feeds = hal.device(), {{"x": np.ones((256, 256), np.float32)}}
        function, extension = hal.load("square.onnx"), device.load_extension("p.so")
        block, x = device.new_block(1 << 20), device.tensor(feeds["x"])
        block.retain(), extension.run("allocate", [4096, 1])

        def serve(stop, began):
            while not stop.is_set():
                function.evaluate(feeds)
                began.release()

        began = threading.Semaphore(0)
        hal.Worker(lambda context: serve(context.cancel, began)).start()
        hal.Worker(print, initial_delay=3600).start()
        began.acquire()
        queued = [device.kernel(name, x) for name in ("erf", "floor", "softplus")]
        for kernel in queued:
            kernel.run()
        {ending}
    """
    spec = compiling_device.info.spec
    done = run_python(tmp_path, "-X", "dev", "-c", textwrap.dedent(script), HAL_DEVICE=spec)
    assert (done.returncode, done.stdout) == (0 if ending == "pass" else 3, "")
    assert done.stderr == "clean_up in p.so: cleaned up\n"


def test_forked_children_evaluate_old_and_new_shapes_while_the_parent_does(tmp_path):
    onnx.save(model([node("MatMul", "x x")], {"x": ["n", "n"]}), tmp_path / "square.onnx")
    script = """
        import multiprocessing, numpy as np, hal
        function = hal.load("square.onnx", "cpu")

        def corner(size):
            return int(function.evaluate({"x": np.ones((size, size), np.float32)})["y"][0, 0])

        def keep_busy(context):
            while not context.cancel.is_set():
                corner(np.random.randint(1, 99))

        corner(64)
        with hal.Worker(keep_busy, "cpu"), multiprocessing.get_context("fork").Pool(4) as pool:
            print(*pool.map(corner, [64, 5, 200, 64, 7, 33], chunksize=1))
    """
    assert run_script(tmp_path, script) == "64 5 200 64 7 33"


def test_evaluations_with_changing_shapes_leave_nothing_behind(device):
    nodes = [node("Conv", "x w", "c", pads=[1] * 4), node("Resize", "c _ scales")]
    weights = {"w": np.ones((2, 2, 3, 3), np.float32), "scales": np.float32([1, 1, 2, 2])}
    function = hal.load(model(nodes, {"x": [1, 2, "h", "w"]}, weights=weights), device)

    def after(heights):
        for height in [130, *heights, *range(2, 20)]:  # The same arena and plans are kept.
            function.evaluate({"x": np.ones((1, 2, height, 5), np.float32)})
        _plain_dense.cache_clear()  # It is bounded, and all functions share it.
        nbytes = in_use(device)
        kinds = (hal.Block, hal.Event, hal.Kernel, hal.Layout, hal.Queue, Symbol)
        alive = sum(issubclass(type(one), kinds) for one in gc.get_objects())
        return nbytes, device.program_count, alive

    assert after(range(10, 30)) == after(range(30, 130))


def test_an_exit_handler_can_still_read_a_tensor(compiling_device, tmp_path):
    script = """
        import atexit
        atexit.register(lambda: print((x + x).numpy()))
        import hal
        x = hal.device().tensor([1, 2])
    """
    done = run_python(
        tmp_path, "-c", textwrap.dedent(script), HAL_DEVICE=compiling_device.info.spec
    )
    assert (done.stdout, done.stderr) == ("[2 4]\n", "")
