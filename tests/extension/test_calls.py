import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from hal.extension.native import _parameters
from memory import in_use
from processes import run_script

UNTIL_RETURN, UNTIL_CLOSE = 0, 1


class OnRecord(logging.Handler):
    def __init__(self, action):
        super().__init__()
        self.emit = lambda record: "counting" in record.getMessage() and action()


@pytest.fixture
def while_counting(caplog):
    """Has an action run inside the library's call."""
    caplog.set_level(logging.INFO, "hal.extension")
    logger = logging.getLogger("hal.extension")
    yield lambda action: logger.addHandler(OnRecord(action))
    logger.handlers.clear()


def test_function_is_called_by_name_or_index(probe):
    assert probe.functions[:2] == ("count", "describe")
    assert [probe.run("count").item(), probe.run(0).item(), probe.run(np.int8(0)).item()] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize(
    ("params", "dtype"),
    [
        (np.float32([2, 3]), np.float32),
        (np.array([2, 3], ">f4"), np.float32),
        (np.float64([2, 0, 3])[::2], np.float64),
        ([2, 3], np.float64),
    ],
)
def test_result_has_the_precision_of_the_parameters(probe, params, dtype):
    result = probe.run("shaped", params)
    assert (result.dtype, result.tolist()) == (dtype, [[0, 0, 0], [0, 0, 0]])


def test_result_may_be_a_scalar_or_absent(probe):
    assert probe.run("shaped").shape == ()
    nothing = probe.run("allocate", np.float32([16, UNTIL_RETURN]))
    assert (nothing.shape, nothing.dtype) == ((0,), np.float32)


def test_tensor_arrives_with_its_offset_dtype_shape_and_strides(probe):
    x = probe.device.tensor(np.zeros((4, 6), np.int16))[1:, ::-2]
    assert probe.run("describe", [], [x]).tolist() == [22, 5, 3, 3, 12, -4]


def test_call_gets_the_native_queue_and_can_log(probe, caplog):
    queue, info = probe.device.queue(), probe.device.info
    pointer = getattr(queue.native, "int_ptr", None) or getattr(queue.native, "ptr", 0)
    assert probe.run("natives", queue=queue).tolist() == [pointer, info.index]
    message = f"natives in probe.so: {info.backend}"
    assert caplog.record_tuples == [("hal.extension", logging.WARNING, message)]


def test_output_tensor_is_written(compiling_device, build_probe):
    backend = compiling_device.info.backend
    if backend == "cuda":
        pytest.skip("the probe has no CUDA kernel")
    flags = ["-DOPENCL", "-include", "CL/cl.h"] if backend == "opencl" else []
    y = compiling_device.empty(1000)
    with compiling_device.load_extension(build_probe(*flags, backend=backend)) as extension:
        extension.run("fill", np.float32([1]), [y])
        extension.run("fill", np.float32([5]), [y[998:]])
        assert y.numpy().tolist() == [1] * 998 + [5] * 2
        with pytest.raises(hal.StateError, match="frozen"):
            extension.run("fill", np.float32([5]), [y.freeze()])


def test_code_and_message_become_an_error(probe):
    with pytest.raises(hal.ExtensionError, match="code 42: café is closed") as raised:
        probe.run("refuse")
    assert raised.value.code == 42
    assert probe.run("count") == 1


def test_memory_lasts_as_long_as_was_asked(probe):
    before = in_use(probe.device)
    probe.run("allocate", [4096, UNTIL_RETURN])
    assert in_use(probe.device) == before
    probe.run("allocate", [4096, UNTIL_CLOSE])
    assert in_use(probe.device) == before + 4096
    probe.close()
    assert in_use(probe.device) == before


@pytest.mark.parametrize(
    ("function", "params", "error", "words"),
    [
        (9, [], hal.BoundsError, "no function 9"),
        (-1, [], hal.BoundsError, "no function -1"),
        (0.5, [], hal.HalError, "index"),
        ("cont", [], hal.ArgumentError, "no function 'cont'.*count"),
        ("allocate", [1], hal.ArgumentError, "takes 2 parameters, not 1"),
        ("describe", [], hal.ArgumentError, "takes 1 input and 0 output tensors"),
        ("count", np.float16([0]), hal.DTypeError, "not float16"),
        ("count", ["0"], hal.DTypeError, "float32 or float64"),
        ("count", [[0]], hal.ShapeError, "flat"),
        ("allocate", [2.0**60, UNTIL_RETURN], hal.OutOfMemoryError, "cannot allocate"),
        ("allocate", [16, 9], hal.ArgumentError, "lifetime 9"),
        ("ranked", [-1], hal.ShapeError, "rank -1"),
        ("ranked", [70], hal.ShapeError, "rank 70"),
        ("shaped", [-3], hal.HalError, "-3"),
        ("shaped", [2.0**56], hal.OutOfMemoryError, "too large a result"),
    ],
)
def test_bad_call_names_its_cause(probe, function, params, error, words):
    with pytest.raises(error, match=words):
        probe.run(function, params)
    assert probe.run("count") == 1


def test_bad_tensors_and_queues_are_refused(probe):
    other = hal.device("reference")
    with pytest.raises(hal.ArgumentError, match="reference"):
        probe.run("describe", [], [other.tensor([1.0])])
    with pytest.raises(hal.ArgumentError, match="ndarray"):
        probe.run("describe", [], [np.zeros(1)])
    with pytest.raises(hal.ArgumentError, match="list of tensors"):
        probe.run("describe", [], probe.device.tensor([1.0]))
    with pytest.raises(hal.StateError, match="not initialized"):
        probe.run("describe", [], [probe.device.empty(3)])
    with pytest.raises(hal.ArgumentError, match="needs a queue"):
        probe.run("count", queue=other.queue())


def test_output_may_be_an_input_but_overlap_nothing_else(cpu, build_probe):
    x = cpu.tensor(np.zeros(4, np.float32))
    with cpu.load_extension(build_probe()) as probe:
        probe.run("fill", np.float32([5]), [x, x])
        with pytest.raises(hal.ArgumentError, match="overlaps"):
            probe.run("fill", np.float32([6]), [x[:3], x[1:]])
        with pytest.raises(hal.ArgumentError, match="repeats elements"):
            probe.run("fill", np.float32([6]), [x[:1].broadcast_to([4])])
    assert x.numpy().tolist() == [5] * 4


def test_ctrl_c_during_a_call_arrives_once_it_has_returned(build_probe, tmp_path):
    script = f"""
        import signal, hal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        probe = hal.device("cpu").load_extension({str(build_probe())!r})
        for _ in range(50):
            try:
                print(probe.run("interrupted"))
            except KeyboardInterrupt:
                count = probe.run("count").item()
        print(count)
    """
    assert run_script(tmp_path, script) == "50.0"


def test_two_loads_keep_separate_state(probe):
    with probe.device.load_extension(probe.path) as second:
        counts = [one.run("count").item() for one in (probe, probe, second, probe, second)]
    assert counts == [1, 2, 1, 3, 2]


def test_calls_into_one_load_take_turns(probe):
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda _: probe.run("count", [0.002]).item(), range(20))
    assert sorted(counts) == list(range(1, 21))


def test_close_waits_for_a_call_in_another_thread(probe, while_counting, caplog):
    while_counting((entered := threading.Event()).set)
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(probe.run, "count", [0.3])
        assert entered.wait(60)
        probe.close()
        assert caplog.messages[-1].endswith("cleaned up after counting")
        assert call.result() == 1
    with pytest.raises(hal.StateError, match="is closed"):
        probe.run("count")
    probe.close()
    assert sum("cleaned up" in message for message in caplog.messages) == 1


def test_close_from_inside_a_call_raises_instead_of_hanging(probe, while_counting):
    while_counting(probe.close)
    with pytest.raises(hal.StateError, match="inside one of its own calls"):
        probe.run("count")


def test_forgotten_extension_is_cleaned_up_at_exit_and_not_by_a_child(build_probe, tmp_path):
    script = f"""
        import logging, os, sys, hal
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        hal.device("cpu").load_extension({str(build_probe())!r})
        if child := os.fork():
            os.waitpid(child, 0)
    """
    assert run_script(tmp_path, script) == "clean_up in probe.so: cleaned up"


@pytest.mark.parametrize(
    ("params", "lost"),
    [
        (2**53 + 1, 2**53 + 1),
        ([-(2**53) - 1], -(2**53) - 1),
        ([0.5, 2**53 + 1], 2**53 + 1),
        ((np.float32(1), np.int64(2**53 + 1)), 2**53 + 1),
        (np.int64([2**63 - 1]), 2**63 - 1),
        (np.uint64([2**64 - 1]), 2**64 - 1),
        ([2**64 + 1], 2**64 + 1),
        ([2**1024], "an integer of 1025 bits"),
    ],
)
def test_parameter_that_would_be_rounded_is_refused(cpu, build_probe, params, lost):
    refusal = pytest.raises(hal.DTypeError, match=f"parameters .*float64.* cannot hold {lost}$")
    with cpu.load_extension(build_probe()) as probe, refusal:
        probe.run("shaped", params)


def test_large_parameter_that_float64_holds_is_carried():
    params = [2**53, 2**53 + 2, -(2**63), 2**100, 0.1, 1e300]
    assert _parameters(params).tolist() == params
