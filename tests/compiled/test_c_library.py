"""`hal compile --c`, called through its header."""

import ctypes
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import hal
from c_callers import CALLERS, build, link, loaded
from compiling import classifier, encoder, images
from containers import QUOTAS, enter
from hal.backend import read_source
from hal_cpu.compiler import Compiler
from models import from_text
from processes import run_python

FIXED = "--extent batch=1 --extent height=20 --extent width=24"
needs_qemu = pytest.mark.skipif(
    platform.machine() != "x86_64"
    or not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"])),
    reason="it needs x86-64, QEMU and a cross compiler for ARM",
)


def classify(folder, *command):
    """What a caller prints, and the right answer."""
    feeds = images(1, 3, 20, 24)
    feeds["x"].tofile(folder / "image.raw")
    printed = subprocess.check_output([*command, "image.raw"], cwd=folder, text=True)
    index, value = re.fullmatch(r"y\[(\d+)\] = (.+)\n", printed).groups()
    y = hal.load(classifier(), "cpu").evaluate(feeds)["y"]
    return (int(index), np.float32(value)), (y.argmax(), y.max())


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return build(tmp_path_factory.mktemp("network"), classifier(), FIXED)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """The encoder's library under the name `text`, and the parser of its header."""
    folder = build(tmp_path_factory.mktemp("text"), encoder(), "--extent length=6 --name text")
    return loaded(folder, "text")


def evaluate(text, opened, ids):
    (ffi, library), outputs = text, [np.zeros((1, 6, 8), np.float32), np.zeros(2, np.int64)]
    sides = [
        ffi.new("text_buffer[]", [(ffi.from_buffer(x), x.nbytes) for x in side])
        for side in ([ids], outputs)
    ]
    return library.text_evaluate(opened, *sides), *outputs


@pytest.fixture
def opened(text):
    ffi, library = text
    handle = ffi.new("text_handle**")
    assert library.text_open(3, handle) == library.TEXT_OK
    yield handle[0]
    library.text_close(handle[0])


def test_c_example_gives_the_loaded_models_bits(network):
    printed, right = classify(network, link(network, "classify"))
    assert printed == right


def test_java_example_gives_them_too(network):
    version = shutil.which("java") and subprocess.check_output(["java", "--version"], text=True)
    if not version or int(re.search(r"\d+", version)[0]) < 22:
        pytest.skip("it needs Java 22")
    library = next(network.glob("libmodel.*"))
    printed, right = classify(network, "java", CALLERS / "Classify.java", library)
    assert printed == right


@needs_qemu
def test_library_for_arm_runs_and_refuses_a_processor_without_its_instructions(tmp_path):
    build(tmp_path, classifier(), f"{FIXED} --target aarch64-dotprod")
    program = link(tmp_path, "classify", "aarch64-linux-gnu-gcc")
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    printed, right = classify(tmp_path, *qemu, "neoverse-n1", program)
    assert printed == pytest.approx(right, rel=1e-5)
    old = [*qemu, "cortex-a53", program, tmp_path / "image.raw"]
    assert b"lacks instructions" in subprocess.run(old, capture_output=True, check=False).stderr


def test_fields_are_listed(text):
    ffi, library = text

    def described(x):
        return ffi.string(x.name), ffi.string(x.dtype), list(x.shape[0 : x.rank]), x.bytes

    assert described(library.text_input(0)) == (b"ids", b"int64", [1, 6], 48)
    assert described(library.text_output(0)) == (b"y", b"float32", [1, 6, 8], 192)
    assert library.text_input(1) == library.text_output(2) == library.text_input(-1) == ffi.NULL


def test_threads_evaluate_at_once(text, opened, random):
    feeds, function = random.integers(50, size=(400, 1, 6)), hal.load(encoder(), "cpu")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda ids: evaluate(text, opened, ids), feeds))
    np.testing.assert_equal(results, [(0, *function.evaluate({"ids": x}).values()) for x in feeds])


def test_bad_call_gets_its_code_and_writes_nothing(text, opened):
    ffi, library = text
    for handle, ids, code in [
        (ffi.NULL, [0] * 6, library.TEXT_BAD_ARGUMENT),
        (opened, [0] * 5, library.TEXT_BAD_BUFFER),
        (opened, [0] * 5 + [50], library.TEXT_OUT_OF_BOUNDS),
        (opened, [-51] + [0] * 5, library.TEXT_OUT_OF_BOUNDS),
    ]:
        status, y, _ = evaluate(text, handle, np.int64(ids))
        assert (status, y.any()) == (code, False)
    assert library.text_open(-1, ffi.new("text_handle**")) == library.TEXT_BAD_ARGUMENT
    assert b"out of range" in ffi.string(library.text_describe(library.TEXT_OUT_OF_BOUNDS))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
def test_all_processors_are_those_that_the_container_allows(tmp_path, monkeypatch):
    sixteen = '#undef CPU_COUNT\n#define CPU_COUNT(mask) 16\n#define SYSTEM_ROOT "."'
    system, counting = (read_source("hal_cpu", f"source/{x}.h") for x in ("system", "processors"))
    ending = "static void work(int self) {}\nint count(void) { return count_processors(); }"
    library = ctypes.CDLL(Compiler.find().build("\n".join([system, sixteen, counting, ending])))
    for number, (membership, files, expected) in enumerate(QUOTAS):
        enter(monkeypatch, root := tmp_path / str(number), membership, files)
        monkeypatch.chdir(root)
        assert library.count() == expected


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
@pytest.mark.parametrize("nodes", [
    "y, places = TopK(x, k)",
    "n = Shape<start=1>(x)  m = Div(n, wide)  y = Slice(x, zero, m, one)",
])  # fmt: skip
def test_sizes_that_follow_from_any_length_need_no_python(tmp_path, nodes):
    weights = {"k": [5], "wide": [32], "zero": [0], "one": [1]}
    model = from_text(f"(float[b, length] x) => (float[b, taken] y) {{ {nodes} }}", weights)
    assert list(build(tmp_path, model, "--extent b=2 --extent length=64:5000").glob("*.so"))


def test_a_full_disk_is_blamed_on_the_library_and_leaves_nothing(tmp_path):
    text = "(int64[1] k) => (float[1] y) { y = Gather(w, k) }"
    onnx.save(from_text(text, {"w": np.arange(1 << 20, dtype=np.float32)}), tmp_path / "m.onnx")
    script = """if True:
        import resource, hal.cli
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        hal.cli.main("compile m.onnx --c out".split())
    """
    assert re.search(
        "cannot write out.libmodel.*: File too large", run_python(tmp_path, "-c", script).stderr
    )
    assert not list((tmp_path / "out").iterdir())
