"""`hal.ort` beside ONNX Runtime itself."""

import functools
import os
import pickle
import sys
from importlib.metadata import entry_points

import numpy as np
import onnx
import onnxruntime
import pytest

import hal
import hal.ort as ort
from compiling import compiled, encoder, tokens
from hal.plugin import selection
from hal.plugin.loading import Plugins
from processes import run_python, run_script

CPU = ["CPUExecutionProvider"]


PROLOGUE = "import numpy, sys, hal.ort\n"
HIDDEN = "sys.modules['onnxruntime'] = None\n"  # As if it were not installed.


def serialised(text):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


GROWING = serialised("""
    growing (float[n, 2] past, float[1, 2] x) => (float[m, 2] present, float[1, 2] total) {
        present = Concat<axis=0>(past, x)
        axes = Constant<value_ints=[0]>()
        total = ReduceSum(present, axes)
    }""")
ROW = np.float32([[1, 2]])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "growing.onnx").write_bytes(GROWING)
    return tmp_path


@pytest.fixture
def content():
    proto = encoder()
    proto.producer_name, proto.doc_string, proto.model_version = "maker", "It encodes.", 3
    onnx.helper.set_model_props(proto, {"character": "a\nb"})
    return proto.SerializeToString()


def test_a_script_sees_what_it_would_in_onnx_runtime(content):
    def script(runtime):
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = runtime.InferenceSession(content, sess_options=options, providers=CPU)
        fields = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
        meta = session.get_modelmeta()
        facts = {name: getattr(meta, name) for name in ort.ModelMetadata._fields}
        results = session.run(None, tokens(5)) + session.run(["shape"], {"ids": [[1, 2]]})
        return (fields, facts, session.get_providers()), results

    (ours, results), (theirs, expected) = script(ort), script(onnxruntime)
    assert ours == theirs
    for y, right in zip(results, expected, strict=True):
        np.testing.assert_allclose(y, right, atol=1e-6, strict=True)


def test_providers_are_devices(content, caplog):
    assert "CPUExecutionProvider" in ort.get_available_providers()
    assert "ReferenceExecutionProvider" not in ort.get_available_providers()
    providers = [
        "TensorrtExecutionProvider",
        ("ReferenceExecutionProvider", {"device_id": 0}),
        *CPU,
    ]
    session = ort.InferenceSession(content, providers=providers)
    assert session.get_providers() == ["ReferenceExecutionProvider"]
    assert "TensorrtExecutionProvider is not available" in caplog.text
    with pytest.warns(UserWarning, match="Tensorrt.* runs on cpu"):
        assert ort.InferenceSession(content, providers=providers[:1]).get_providers() == CPU
    assert "CUDAExecutionProvider" in ort.get_all_providers()


@pytest.mark.parametrize("providers", [None, CPU, ["TensorrtExecutionProvider"]])
def test_the_users_device_wins_over_the_providers(monkeypatch, providers):
    def used():
        return ort.InferenceSession(GROWING, providers=providers).get_providers()

    monkeypatch.setenv("HAL_DEVICE", "reference")
    assert used() == ["ReferenceExecutionProvider"]
    monkeypatch.setattr(ort.providers, "installed_device", "cpu")
    assert used() == CPU
    monkeypatch.setattr(ort.providers, "installed_device", "absent")
    with pytest.raises(ort.capi.EPFail, match="'absent' is not present"):
        used()


def test_cuda_is_listed_first_only_for_an_application_that_asked_for_it(device, monkeypatch):
    monkeypatch.setenv("HAL_DEVICE", device.info.spec)
    own = ort.providers.provider_of(device.info.backend)
    assert ort.InferenceSession(GROWING, providers=[own]).get_providers() == [own]
    listed = ort.InferenceSession(GROWING, providers=CPU).get_providers()
    assert listed == ([*CPU, own] if device.info.backend == "cuda" else [own])


def test_without_a_compiler_the_usual_idiom_says_so(content, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/cc")
    ours = [one for one in entry_points(group="hal") if one.name in ("cpu", "reference")]
    monkeypatch.setattr(
        selection, "_discover", functools.cache(lambda: selection.Machine(Plugins(ours)))
    )
    with pytest.raises(hal.DeviceError, match="no C compiler"):
        ort.InferenceSession(content, providers=ort.get_available_providers())


def test_thread_count_is_honoured(tmp_path):
    script = """
        import os, numpy, hal.ort as ort
        options = ort.SessionOptions()
        options.intra_op_num_threads = {}
        session = ort.InferenceSession("model.hal", options, ["CPUExecutionProvider"])
        before = len(os.listdir("/proc/self/task"))
        session.run(None, {{"ids": numpy.zeros((1, 900), int)}})
        print(len(os.listdir("/proc/self/task")) - before)
    """
    compiled(tmp_path, encoder(), "--device cpu --extent length=900")
    started = [run_script(tmp_path, script.format(n), HAL_NUM_THREADS=4) for n in (1, 3, 0)]
    assert started == ["0", "2", "3"]


@pytest.mark.parametrize(
    "change",
    [
        lambda options: options.add_session_config_entry("ep.context_enable", "1"),
        lambda options: options.register_custom_ops_library("custom.so"),
        lambda options: setattr(options, "enable_profiling", True),
        lambda options: setattr(options, "optimized_model_filepath", "optimised.onnx"),
        lambda _: [("CPUExecutionProvider", {"precision": "FP16"})],
    ],
)
def test_no_option_is_ignored(content, change):
    options = ort.SessionOptions()
    with pytest.raises(hal.UnsupportedError, match=r"hal\.ort"):
        ort.InferenceSession(content, options, change(options) or CPU)


def test_a_run_that_is_told_to_terminate_does_not_begin(content):
    (options := ort.RunOptions()).terminate = True
    with pytest.raises(hal.StateError, match="terminate"):
        ort.InferenceSession(content, providers=CPU).run(None, tokens(2), options)


def test_what_cannot_change_an_answer_is_accepted(folder):
    for runtime in (onnxruntime, ort):
        options, run_options = runtime.SessionOptions(), runtime.RunOptions()
        options.add_session_config_entry("session.set_denormal_as_zero", "0")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.use_per_session_threads = True
        run_options.add_run_config_entry(key := "memory.enable_memory_arena_shrinkage", "cpu:0")
        runtime.set_default_logger_verbosity(0)
        runtime.preload_dlls(cuda=False, cudnn=False, msvc=False)
        path = folder / "growing.onnx"
        session = runtime.InferenceSession(path, options, CPU, disabled_optimizers=["Any"])
        session.enable_fallback()
        assert not session.end_profiling()
        assert run_options.get_run_config_entry(key) == "cpu:0"
        assert (session._model_path, session._providers) == (str(path), CPU)
        assert session._provider_options == {CPU[0]: {}}


@pytest.mark.parametrize("rate", [[3], np.array([3]), np.array([[3]]), np.array(3)])
def test_a_scalar_may_have_any_rank(rate):
    content = serialised("scaled (int64[1, 2] x, int64 rate) => (int64[1, 2] y) {y = Mul(x, rate)}")
    session = ort.InferenceSession(content, providers=CPU)
    assert session.run(None, {"x": [[1, 2]], "rate": rate})[0].tolist() == [[3, 6]]
    with pytest.raises(hal.ShapeError, match="rate"):
        session.run(None, {"x": [[1, 2]], "rate": [3, 4]})


@pytest.mark.parametrize("declared", ["float[a, b]", "float[]"])
@pytest.mark.parametrize("rows", ["1", "n"])
def test_shapes_are_inferred_from_fixed_inputs(declared, rows):
    content = serialised(f"same (float[{rows}, 3] x) => ({declared} y) {{y = Relu(x)}}")
    for runtime in (onnxruntime, ort):
        options = runtime.SessionOptions()
        options.add_free_dimension_override_by_name("n", 1)
        session = runtime.InferenceSession(content, options, CPU)
        options.add_free_dimension_override_by_name("n", 2)  # It is too late.
        assert [x.shape for x in session.get_inputs() + session.get_outputs()] == [[1, 3]] * 2
    with pytest.raises(hal.ShapeError, match=r"takes \(1, 3\)"):
        session.run(None, {"x": np.zeros((2, 3), np.float32)})


def test_a_seed_repeats_the_random_numbers(monkeypatch):
    content = serialised("noise (float[9] x) => (float[9] y) {y = RandomUniformLike(x)}")
    monkeypatch.setattr(ort.session, "_seeds", [])

    def two_runs(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(content, providers=CPU)
        return [session.run(None, {"x": np.zeros(9, np.float32)})[0].tolist() for _ in range(2)]

    first, second = two_runs(1)
    assert first != second
    assert two_runs(1) == [first, second] != two_runs(2)


@pytest.mark.parametrize(
    ("name", "ours", "source", "feeds"),
    [
        ("NoSuchFile", hal.FileError, "absent.onnx", {}),
        ("InvalidProtobuf", hal.ModelError, b"no model at all", {}),
        ("InvalidArgument", hal.ShapeError, GROWING, {"past": ROW, "x": ROW.T}),
        ("InvalidArgument", hal.DTypeError, GROWING, {"past": ROW, "x": ROW.astype(int)}),
        ("InvalidArgument", hal.ArgumentError, GROWING, {"past": ROW, "x": ROW, "z": ROW}),
    ],
    ids=["absent", "damaged", "shape", "dtype", "name"],
)
def test_errors_are_onnx_runtimes_and_hals(name, ours, source, feeds):
    for runtime in (onnxruntime, ort):
        with pytest.raises(getattr(runtime.capi.onnxruntime_pybind11_state, name)) as caught:
            runtime.InferenceSession(source, providers=CPU).run(None, feeds)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ours)


def test_values_on_the_host_are_as_in_onnx_runtime():
    def script(runtime):
        session = runtime.InferenceSession(GROWING, providers=CPU)
        array, total = ROW.copy(), np.zeros((1, 2), np.float32)
        value = runtime.OrtValue.ortvalue_from_numpy(array)
        value.update_inplace(ROW * 2)
        facts = value.shape(), value.data_type(), value.device_name()
        fed = session.run_with_ort_values(["total"], {"past": value, "x": value})
        binding = session.io_binding()
        binding.bind_cpu_input("past", ROW)
        binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, (1, 2), value.data_ptr())
        binding.bind_output(
            "total", element_type=np.float32, shape=(1, 2), buffer_ptr=total.ctypes.data
        )
        binding.bind_output("present")
        array += 1  # What is bound is the memory.
        session.run_with_iobinding(binding)
        results = [fed[0].numpy(), total, *binding.copy_outputs_to_cpu()]
        binding.clear_binding_outputs()
        return facts, [y.tolist() for y in results], binding.get_outputs()

    assert script(ort) == script(onnxruntime)


def test_a_cache_stays_on_the_device_between_runs(device):
    place = device.info.backend, device.info.index
    provider = ort.providers.provider_of(place[0]), {"device_id": place[1]}
    session = ort.InferenceSession(GROWING, providers=[provider])
    cache = ort.OrtValue.ortvalue_from_numpy(ROW[:0], *place)
    total = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32, *place)
    binding, earlier = session.io_binding(), []
    binding.bind_output("present", *place)
    binding.bind_ortvalue_output("total", total)
    for step in (1, 2, 3):
        binding.bind_cpu_input("x", ROW * step)
        binding.bind_ortvalue_input("past", cache)
        session.run_with_iobinding(binding)
        earlier.append(cache := binding.get_outputs()[0])
    assert cache.device_name() == place[0]
    assert isinstance(cache.data, np.ndarray if place[0] == "cpu" else hal.Tensor)
    assert [one.numpy()[:, 0].tolist() for one in earlier] == [[1], [1, 2], [1, 2, 3]]
    assert total.numpy().tolist() == [[6, 12]]
    assert session.run(["total"], {"past": cache, "x": total})[0].tolist() == [[12, 24]]

    binding.bind_ortvalue_output("present", total)
    with pytest.raises(hal.ShapeError, match=r"\(3, 2\) does not fit in float32 \(1, 2\)"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    "switch",
    [
        "import onnxruntime; hal.ort.install('reference'); hal.ort.install('reference')",
        HIDDEN + "hal.ort.install('reference'); hal.ort.install('reference')",
        "sys.modules['onnxruntime'] = hal.ort; import os; os.environ['HAL_DEVICE'] = 'reference'",
    ],
    ids=["beside it", "without it", "by sys.modules"],
)
def test_a_process_is_switched(folder, switch):
    script = """
import importlib.util, onnxruntime
from onnxruntime import InferenceSession, IOBinding
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert importlib.util.find_spec("onnxruntime") and IOBinding is hal.ort.IOBinding
session = InferenceSession("growing.onnx", onnxruntime.SessionOptions(), ["CPUExecutionProvider"])
try:
    session.run(None, {})
except InvalidArgument:
    print(*session.get_providers())
"""
    assert run_script(folder, PROLOGUE + switch + script) == "ReferenceExecutionProvider"


def test_an_absent_package_is_listed_as_installed(folder):
    script = """
hal.ort.install()
from importlib.metadata import distributions
print(*(one.version for one in distributions(name="onnxruntime", path=sys.path[-1:])))
"""
    assert run_script(folder, PROLOGUE + HIDDEN + script) == ort.__version__


def test_onnx_runtimes_tools_keep_their_own_runtime(tmp_path, content):
    script = """
hal.ort.install("absent")  # So no session of hal's can be made.
import onnxruntime, types, unittest.mock
from onnxruntime import quantization
quantization.quant_pre_process("model.onnx", "tidied.onnx", skip_symbolic_shape=True)
samples = iter([{"ids": numpy.array([[1, 2, 3]])}])
reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
quantization.quantize_static("tidied.onnx", "quantised.onnx", reader)
with unittest.mock.patch("onnxruntime.InferenceSession") as mock:
    assert onnxruntime.InferenceSession is mock
assert onnxruntime.InferenceSession is hal.ort.InferenceSession
"""
    (tmp_path / "model.onnx").write_bytes(content)
    run_script(tmp_path, PROLOGUE + script)
    assert "QuantizeLinear" in {
        x.op_type for x in onnx.load(tmp_path / "quantised.onnx").graph.node
    }


@pytest.mark.parametrize("start", [["script.py"], ["-m", "script"]])
def test_the_command_switches_a_script_and_its_children(tmp_path, start):
    (tmp_path / "script.py").write_text("""
import multiprocessing, os, sys

def runtime():
    import onnxruntime
    return onnxruntime.InferenceSession.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(runtime(), pool.apply(runtime), os.environ["CUSTOMISED"], *sys.argv[1:])
    sys.exit(3)
""")
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUSTOMISED'] = 'yes'")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = run_python(tmp_path, "-m", "hal.ort", *start, "--flag", PYTHONPATH=path)
    assert done.stdout.split() == ["hal.ort.session", "hal.ort.session", "yes", "--flag"]
    assert done.returncode == 3


@pytest.mark.parametrize("arguments", [[], ["-I", "script.py"]])
def test_the_command_refuses_what_it_could_not_switch(tmp_path, arguments):
    done = run_python(tmp_path, "-m", "hal.ort", *arguments)
    assert (done.returncode, done.stderr[:6]) == (1, "usage:")


def test_memory_is_bound_by_its_address(device):
    place = device.info.backend, device.info.index
    session = ort.InferenceSession(GROWING, providers=[ort.providers.provider_of(place[0])])
    x, total = (ort.OrtValue.ortvalue_from_numpy(ROW.copy(), *place) for _ in range(2))
    binding = session.io_binding()
    if place[0] not in ("cpu", "cuda"):
        with pytest.raises(hal.UnsupportedError, match="by its address"):
            binding.bind_input("x", *place, np.float32, (1, 2), 64)
        return
    for name in ("x", "past"):
        binding.bind_input(name, *place, np.float32, (1, 2), x.data_ptr())
    binding.bind_output("total", *place, np.float32, (1, 2), total.data_ptr())
    session.run_with_iobinding(binding)
    assert total.numpy().tolist() == [[2, 4]]
