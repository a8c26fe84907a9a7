"""What is particular to CUDA and CuPy. It needs a GPU, and a PyTorch that can use it."""

import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
import torch

import hal
from hal.cli.demo_network import INPUT_SHAPE, build_network
from hal_cuda.device import CudaProgram
from processes import run_script

SPIN_CYCLES = 200_000_000  # About a tenth of a second.

late_copy = hal.native_kernel(
    "late_copy",
    {
        "cuda": f"""
            for (long long start = clock64(); clock64() - start < {SPIN_CYCLES};);
            HAL_FOR(0, i) args.out.data[i] = args.x.data[i];
        """
    },
    inputs=("x",),
)


@pytest.fixture(scope="module")
def cuda():
    return hal.device("cuda")


@pytest.fixture
def image(random):
    return {"image": random.standard_normal(INPUT_SHAPE, "float32")}


def scores(function, feeds):
    return np.asarray(*function.evaluate(feeds).values())


def test_cuda_is_the_default(cuda):
    assert hal.device() is cuda


def test_run_returns_before_the_work_ends_and_events_time_it(cuda):
    kernel = late_copy.configure(x=cuda.tensor([1]), out=cuda.empty(1, int))
    start = cuda.default_queue.record()
    kernel.run()
    end = cuda.default_queue.record()
    assert not end.done
    assert end.seconds_since(start) > 0
    assert end.done


def test_memory_in_use_on_one_stream_is_not_handed_to_another(cuda):
    x, out = cuda.tensor(np.ones(100)), cuda.empty(100, float)
    late_copy.configure(x=x, out=out).run(queue=cuda.queue())
    del x
    cuda.tensor(np.zeros(100))
    assert out.numpy().all()


def test_plan_replays_as_one_graph_that_outlives_the_garbage(cuda, image, monkeypatch):
    function = hal.load(build_network(), cuda)
    expected = scores(function, image)
    gc.collect()
    cuda.trim()
    clutter = [cuda.tensor(np.full(1 << size, np.nan, "float32")) for size in range(6, 20)]
    monkeypatch.delattr(CudaProgram, "launch")
    np.testing.assert_array_equal(scores(function, image), expected)
    assert all(np.isnan(x.numpy()).all() for x in clutter)
    ((plan, _),) = function._executor._instances._idle[0].plans.values()
    assert len(plan._replay.__self__._replays) == 1


@pytest.mark.parametrize("is_foreign", [False, True])
def test_capture_survives_other_threads_allocating_and_waiting(cuda, image, is_foreign):
    expected, stop = scores(hal.load(build_network(), cuda), image), threading.Event()

    def disturb():
        while not stop.is_set():
            cuda.tensor(np.ones(1 << 16))
            cuda.trim()
            if is_foreign:
                with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):  # It met a capture.
                    cupy.cuda.runtime.deviceSynchronize()

    with ThreadPoolExecutor(1) as threads:
        disturbing = threads.submit(disturb)
        try:
            results = [scores(hal.load(build_network(), cuda), image) for _ in range(10)]
        finally:
            stop.set()
        disturbing.result()
    np.testing.assert_array_equal(results, [expected] * 10)


def test_callers_current_stream_is_neither_used_nor_changed(cuda):
    def work():
        with cupy.cuda.Stream(non_blocking=True) as own:
            own.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
            kernel.run()
            assert cupy.cuda.get_current_stream() == own
            own.end_capture()

    kernel = cuda.kernel("relu", cuda.tensor([-1.0, 2.0]))
    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(work).result()
    assert kernel.outputs[0].numpy().tolist() == [0, 2]


def test_stream_that_the_caller_chose_by_use_stays_current(cuda):
    def work():
        own = cupy.cuda.Stream(non_blocking=True).use()
        for share in (cupy.from_dlpack, cupy.asarray, cuda.from_dlpack):
            share(cuda.tensor([1]))
            assert cupy.cuda.get_current_stream() == own

    with ThreadPoolExecutor(1) as fresh_thread:
        fresh_thread.submit(work).result()


def test_polling_an_event_ends_after_a_fault(tmp_path):
    script = """
        import os, hal
        cuda = hal.device("cuda")
        body = 'for (long long t = clock64(); clock64() - t < 200000000;); asm("trap;");'
        hal.native_kernel("fault", {"cuda": body})(out=cuda.empty(1))
        event = cuda.default_queue.record()
        try:
            while not event.done:
                pass
            event.synchronize()
        except hal.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    """
    assert "CUDA failed" in run_script(tmp_path, script)


def test_driver_running_out_of_memory_leaves_the_device_usable(cuda):
    cuda.trim()
    # The pool would allow this much, but the context itself takes more than the difference.
    with pytest.raises(hal.OutOfMemoryError, match="cannot allocate"):
        cuda.new_block(cupy.cuda.runtime.memGetInfo()[0] + (1 << 27))
    assert hal.ops.matmul(*[cuda.tensor([[2.0]])] * 2).numpy() == 4


def test_import_shares_memory_and_waits_for_the_producers_stream(cuda):
    kernel_of = lambda x: cuda.kernel("add", x, x)  # noqa: E731
    kernel_of(cuda.empty((3, 2)).transpose())  # Compiling would outlast the producer.
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.zeros(3, 2, device="cuda")
        torch.cuda._sleep(SPIN_CYCLES)
        source += 1
        shared = cuda.from_dlpack(source.T)
    kernel = kernel_of(shared)
    kernel.run()
    assert shared.block.data().ptr == source.data_ptr()
    assert kernel.outputs[0].numpy().tolist() == [[2, 2, 2]] * 2


def test_import_takes_a_reversed_cupy_view_and_holds_it(cuda):
    shared = cuda.from_dlpack(cupy.arange(6)[::-2])
    gc.collect()
    cupy.zeros(6, int)
    assert shared.numpy().tolist() == [5, 3, 1]


def test_import_refuses_an_unaligned_array(cuda):
    unaligned = cupy.ndarray(2, "float32", cupy.cuda.alloc(16) + 1)
    with pytest.raises(hal.ArgumentError, match="unaligned"):
        cuda.from_dlpack(unaligned)


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("consumer", ["torch", "cupy", "interface"])
def test_export_shares_memory_and_makes_the_consumer_wait(cuda, consumer, own_stream):
    x, out = cuda.tensor(np.ones(64, "float32")), cuda.tensor(np.zeros(64, "float32"))
    (torch.ones(1, device="cuda") + 1).cpu(), (cupy.ones(32, "float32") + 1).get()
    late_copy.configure(x=x, out=out).run(queue=cuda.queue())
    if consumer == "torch":
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            shared = torch.from_dlpack(out[1::2])
            address, result = shared.data_ptr(), (shared + 1).tolist()
    else:
        with cupy.cuda.Stream(non_blocking=True) if own_stream else cupy.cuda.Stream.null:
            shared = (cupy.from_dlpack if consumer == "cupy" else cupy.asarray)(out[1::2])
            address, result = shared.data.ptr, (shared + 1).tolist()
    assert address == out.block.data().ptr + 4
    assert result == [2] * 32


def test_export_copies_on_request(cuda):
    x = cuda.tensor([1, 2])
    cupy.from_dlpack(x, copy=True).fill(0)
    assert cupy.from_dlpack(x, copy=True).tolist() == [1, 2]


def test_exported_memory_is_not_reused_while_the_consumer_works(cuda):
    with torch.cuda.stream(torch.cuda.Stream()):
        shared = torch.from_dlpack(cuda.tensor(np.ones(1000, "float32")))
        shared.sum().item()
        torch.cuda._sleep(SPIN_CYCLES)
        total = shared.sum()
        del shared
        cuda.tensor(np.zeros(1000, "float32"))
        assert total.item() == 1000


def test_host_memory_is_refused_by_dlpack(cuda):
    with pytest.raises(hal.ArgumentError, match=r"device\.tensor"):
        cuda.from_dlpack(np.zeros(1))
    with pytest.raises(hal.ArgumentError, match="cannot share"):
        hal.device("cpu").from_dlpack(cuda.tensor([1]))


@pytest.mark.parametrize(("before", "expected"), [("cpu", "[1]"), ("cuda", "forked")])
def test_fork_works_until_cuda_is_used_and_then_raises(tmp_path, before, expected):
    script = f"""
        import os, hal
        hal.device({before!r}).candidates
        if not os.fork():
            try:
                print(hal.device("cuda").tensor([1]).numpy(), flush=True)
            except hal.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert expected in run_script(tmp_path, script)


def test_only_the_card_in_use_has_a_context(tmp_path):
    script = """
        import cupy, hal
        from hal_cuda.driver import has_context
        cards = range(cupy.cuda.runtime.getDeviceCount())
        last = hal.device(f"cuda:{cards[-1]}")
        last.tensor([1]).copy().numpy()
        last.trim()
        print([card for card in cards if has_context(card)] == [cards[-1]])
    """
    assert run_script(tmp_path, script) == "True"


def test_worker_has_its_card_and_stream_current():
    def work(context):
        return cupy.cuda.Device().id, cupy.cuda.get_current_stream().ptr

    worker = hal.Worker(work, "cuda").start()
    assert worker.result() == (worker.context.device_id, worker.context.queue.native.ptr)
