"""Each runs in a process of its own, where there is nothing of other tests to shut down."""

from pathlib import Path

import onnx

import hal
from models import model, node
from processes import install_plugin, run_script


def test_shutdown_ends_everything_and_frees_its_memory(compiling_device, tmp_path):
    onnx.save(model([node("Relu", "x")], {"x": [1000]}), tmp_path / "relu.onnx")
    probe = Path(__file__).parents[1] / "extension/probe.c"
    hal.build_extension(probe, tmp_path / "probe.so", backend="cpu")
    script = """
        import threading, numpy as np, pytest, hal
        function, feeds = hal.load("relu.onnx"), {"x": np.ones(1000, np.float32)}
        extension = function.device.load_extension("probe.so")
        extension.run("allocate", [4096, 1])

        def serve(context):
            while not context.cancel.is_set():
                function.evaluate(feeds)
                context.arg.set()
            return function.evaluate(feeds)["y"].sum()

        worker = hal.Worker(serve, arg=(serving := threading.Event())).start()
        serving.wait()
        hal.shutdown()
        for use in (lambda: function.evaluate(feeds), lambda: extension.run("count")):
            pytest.raises(hal.StateError, use)
        stats = function.device.memory_stats()
        again = hal.load("relu.onnx").evaluate(feeds)["y"].sum()
        print(worker.result(0), stats.in_use, stats.cached, again)
    """
    assert (
        run_script(tmp_path, script, HAL_DEVICE=compiling_device.info.spec) == "1000.0 0 0 1000.0"
    )


def test_worker_may_call_shutdown(tmp_path):
    script = """
        import hal
        other = hal.Worker(lambda context: context.cancel.wait(), "cpu").start()
        print(hal.Worker(lambda context: hal.shutdown() or other.done, "cpu").start().result())
    """
    assert run_script(tmp_path, script) == "True"


def test_two_workers_may_call_shutdown_together(tmp_path):
    script = """
        import threading, hal
        both = threading.Barrier(2)
        work = lambda context: (both.wait(), hal.shutdown(), "ended")[-1]
        print(*(one.result(60) for one in [hal.Worker(work, "cpu").start() for _ in range(2)]))
    """
    assert run_script(tmp_path, script) == "ended ended"


def test_failure_to_close_one_thing_leaves_no_other_open(tmp_path):
    probe = Path(__file__).parents[1] / "extension/probe.c"
    hal.build_extension(probe, tmp_path / "probe.so", backend="cpu")
    script = """
        import logging, pytest, hal
        extensions = [hal.device("cpu").load_extension("probe.so") for _ in range(3)]
        logging.getLogger("hal.extension").addFilter(lambda record: 1 / 0)
        pytest.raises(ZeroDivisionError, hal.shutdown)
        print([one.closed for one in extensions])
    """
    assert run_script(tmp_path, script) == "[True, True, True]"


def test_any_plugins_extension_is_closed_once_by_its_owner_or_shutdown_or_exit(tmp_path):
    plugin = """
        import dataclasses, hal, hal.backend

        @dataclasses.dataclass
        class Toy(hal.Extension):
            name: str
            functions, run = (), print

            def close(self):
                print(self.name)

        @hal.backend.hookimpl
        def hal_load_extension(device, path):
            return Toy(path.name)
    """
    install_plugin(tmp_path, "toy", plugin)
    for name in ("owned", "kept", "forgotten", "late"):
        (tmp_path / name).touch()
    script = """
        import weakref, hal
        load = hal.device("reference").load_extension
        with load("owned") as owned:
            owned = weakref.ref(owned)
        kept = load("kept")
        load("forgotten")
        hal.shutdown(), hal.shutdown()
        load("late")
        print(owned())
    """
    assert run_script(tmp_path, script).split() == ["owned", "forgotten", "kept", "None", "late"]
