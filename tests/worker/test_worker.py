import gc
import logging
import threading
import traceback
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import hal
from models import model, node
from processes import run_python, run_script


def until_cancelled(context):
    return context.cancel.wait(60)


def explode(context):
    raise context.arg


def test_work_gets_its_context_in_a_thread_of_its_own(device):
    def work(context):
        return context, hal.device(), threading.current_thread().name

    worker = hal.Worker(work, device, "argument", 0.01, name="reader").start()
    context, current, thread = worker.result()
    assert context.device is current is context.queue.device is device
    assert context.queue is not device.default_queue
    assert (context.device_id, context.arg) == (device.info.index, "argument")
    assert (context.initial_delay, thread, worker.done) == (0.01, "reader", True)


def test_workers_run_kernels_on_queues_of_their_own(device):
    def work(context):
        kernel = context.device.kernel("add", *[context.device.tensor(context.arg)] * 2)
        kernel.run(queue=context.queue)
        return kernel.outputs[0]

    workers = [hal.Worker(work, device, np.full(999, k, np.float32)).start() for k in range(4)]
    assert [set(one.result().numpy()) for one in workers] == [{0}, {2}, {4}, {6}]
    assert len({one.context.queue for one in workers}) == 4


def test_worker_cancelled_during_its_delay_never_works(device):
    begun = []
    worker = hal.Worker(begun.append, device, initial_delay=60).start()
    with pytest.raises(hal.TimedOutError, match="still running"):
        worker.result(0.01)
    worker.cancel()
    with pytest.raises(hal.CancelledError, match="before its work began"):
        worker.result(30)
    assert not begun


def test_worker_cancelled_before_its_start_never_works():
    begun, stop = [], hal.CancelEvent()
    stop.set()
    with pytest.raises(hal.CancelledError):
        hal.Worker(begun.append, "cpu", follow=stop).start().result()
    assert not begun


def test_leaving_the_block_cancels_and_work_that_began_gives_its_value():
    with hal.Worker(until_cancelled, "cpu") as worker:
        pass
    assert worker.done
    assert worker.result(0) is True


def test_cancel_reaches_workers_that_follow():
    first = hal.Worker(until_cancelled, "cpu").start()
    second = hal.Worker(until_cancelled, "cpu", follow=[first.context.cancel]).start()
    third = hal.Worker(until_cancelled, "cpu", follow=second.context.cancel).start()
    first.cancel()
    assert [one.result(30) for one in (third, second, first)] == [True] * 3


@pytest.mark.parametrize("kind", [KeyError, TimeoutError, SystemExit, KeyboardInterrupt])
def test_error_arrives_unchanged(device, kind, caplog):
    error = kind("mine")
    with pytest.raises(kind) as raised:
        hal.Worker(explode, device, error).start().result()
    assert raised.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "explode"
    assert not caplog.records


@pytest.mark.parametrize("forgotten_while_running", [False, True])
def test_error_that_nobody_collects_is_logged_once(caplog, forgotten_while_running):
    def work(context):
        context.cancel.wait(60)
        explode(context)

    worker = hal.Worker(work, "cpu", error := ValueError("lost"), name="orphan").start()
    (thread,) = [one for one in threading.enumerate() if one.name == "orphan"]
    cancel = worker.context.cancel
    if forgotten_while_running:
        worker = None
    cancel.set()
    thread.join()
    del worker
    (record,) = caplog.records
    assert (record.levelno, record.worker, record.exc_info[1]) == (logging.ERROR, "orphan", error)


def test_failed_worker_that_is_dropped_frees_what_its_work_held(monkeypatch):
    def work(context):
        held = np.zeros(1)
        context.arg.extend([weakref.ref(held), threading.current_thread()])
        raise ValueError

    monkeypatch.setattr(logging.getLogger("hal.worker"), "disabled", True)  # Records hold errors.
    gc.disable()
    try:
        with hal.Worker(work, "cpu", seen := []):
            pass
        held, thread = seen
        thread.join()
        assert held() is None
    finally:
        gc.enable()


def test_lasting_tensor_does_not_collect_the_queues_of_workers(device):
    def work(context):
        context.device.kernel("copy", context.arg).run(queue=context.queue)
        return threading.current_thread()

    x = device.tensor(np.zeros(1, np.float32))
    for _ in range(30):
        hal.Worker(work, device, x).start().result().join()
    assert len(x.allocation.queues) < 5


def test_log_carries_progress(caplog):
    def work(context):
        context.log.progress(3, 4)
        context.log.warning("%d left", 1, extra={"batch": 3})

    caplog.set_level(logging.INFO, "hal.worker")
    worker = hal.Worker(work, "cpu", name="reader").start()
    worker.result()
    assert caplog.messages == ["reader: 75% done", "1 left"]
    assert [one.progress for one in (*caplog.records, worker)] == [0.75] * 3
    assert caplog.records[1].batch == 3
    with pytest.raises(hal.ArgumentError, match="between 0 and 4"):
        worker.context.log.progress(5, 4)
    with pytest.raises(hal.ArgumentError, match="between 0 and None"):
        worker.context.log.progress(1, None)


def test_misuse_is_refused():
    for delay in (-1, float("nan"), float("inf"), "soon"):
        with pytest.raises(hal.ArgumentError, match="initial_delay"):
            hal.Worker(print, "cpu", initial_delay=delay)
    with pytest.raises(hal.ArgumentError, match="work is a function"):
        hal.Worker(None, "cpu")
    with pytest.raises(hal.DeviceError, match="not present"):
        hal.Worker(print, "abacus")
    worker = hal.Worker(lambda context: worker.result(), "cpu")
    with pytest.raises(hal.StateError, match="not been started"):
        worker.result()
    with pytest.raises(hal.StateError, match="wait for itself"):
        worker.start().result()
    with pytest.raises(hal.StateError, match="started already"):
        worker.start()


def test_exit_cancels_workers_and_reports_their_errors(tmp_path):
    script = """
        import logging, sys, hal
        logging.basicConfig(stream=sys.stdout)
        late = hal.Worker(lambda context: print("begun"), "cpu", initial_delay=600).start()
        busy = hal.Worker(lambda context: context.cancel.wait() / 0, "cpu").start()
    """
    printed = run_script(tmp_path, script)
    assert printed.count("ZeroDivisionError") == 1
    assert "begun" not in printed


def test_forked_child_does_not_wait_for_its_parents_worker(tmp_path):
    script = """
        import os, hal
        worker = hal.Worker(lambda context: context.cancel.wait(), "cpu").start()
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            try:
                worker.result()
            except hal.StateError as error:
                print(error)
    """
    assert "forked from" in run_script(tmp_path, script)


@pytest.mark.many_kernels
@pytest.mark.slow
def test_prefetch_example_classifies_in_order_and_reports_a_bad_image(compiling_device, tmp_path):
    brightest = [node("GlobalAveragePool", "x", "mean"), node("Flatten", "mean")]
    onnx.save(model(brightest, {"x": ["batch", 3, 224, 224]}), tmp_path / "colour.onnx")
    names = [f"{number}.png" for number in range(30)]
    for number, name in enumerate(names):
        Image.new("RGB", (30, 20), ("red", "lime", "blue")[number % 3]).save(tmp_path / name)
    command = [Path(__file__).parents[2] / "examples/prefetch.py", "colour.onnx", *names]

    done = run_python(tmp_path, *command, HAL_DEVICE=compiling_device.info.spec)
    assert done.stdout.splitlines() == [f"{n}.png: {n % 3}" for n in range(30)], done.stderr
    assert "classify: 100% done" in done.stderr

    (tmp_path / "20.png").write_text("not an image")
    done = run_python(tmp_path, *command, HAL_DEVICE=compiling_device.info.spec)
    assert done.returncode == 1
    assert "20.png" in done.stderr.splitlines()[-1]
