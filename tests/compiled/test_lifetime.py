"""A loaded model depends on no file, and leaves nothing behind."""

import gc
import os
import shutil
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import hal
import hal.ort
from compiling import compiled, tokens
from hal.onnx import file, weights
from models import from_text


def adding(value, count=1 << 14):
    text = f"(float[{count}] x) => (float[{count}] y) {{ y = Add(x, w) }}"
    return from_text(text, {"w": value + np.arange(count, dtype=np.float32)})


def first_of(function):
    return function.evaluate({"x": np.zeros(function.inputs[0].shape, np.float32)})["y"][0]


@pytest.fixture
def all_files_are_large(monkeypatch):
    for module in (file, weights):
        monkeypatch.setattr(module, "LARGE_BYTES", 1)


@pytest.mark.many_kernels
def test_copying_over_a_compiled_model_changes_no_answer(compiling_device, tmp_path):
    live, options = tmp_path / "live.hal", f"--device {compiling_device.info.spec}"
    shutil.copy(compiled(tmp_path, adding(1), options), live)
    used, unused = hal.load(live, compiling_device), hal.load(live, compiling_device)
    assert first_of(used) == 1
    shutil.copy(compiled(tmp_path, adding(2), options), live)
    assert [first_of(used), first_of(hal.load(live, compiling_device))] == [1, 2]
    live.write_bytes(b"")
    assert [first_of(used), first_of(unused)] == [1, 1]


@pytest.mark.parametrize("is_external", [False, True])
def test_nor_does_emptying_an_onnx_models_files(tmp_path, all_files_are_large, is_external):
    onnx.save(adding(1), path := tmp_path / "m.onnx", save_as_external_data=is_external)
    function = hal.load(path, "cpu")
    for one in tmp_path.iterdir():
        one.write_bytes(b"")
    assert first_of(function) == 1


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_model_that_changes_while_it_is_read_is_refused(
    tmp_path, monkeypatch, all_files_are_large, is_emptied
):
    onnx.save(adding(1), path := tmp_path / "m.onnx")
    os.utime(path, (0, 0))

    def skim_and_replace(opened, skim=file.skim):
        model = skim(opened)
        path.write_bytes(b"" if is_emptied else adding(2).SerializeToString())
        return model

    monkeypatch.setattr(file, "skim", skim_and_replace)
    with pytest.raises(hal.ModelError, match=r"m\.onnx changed while it was being read"):
        hal.load(path, "reference")


@pytest.mark.skipif(sys.platform != "linux", reason="it counts Linux's descriptors")
def test_dropped_functions_and_sessions_keep_no_file_and_no_device(stored):
    def leftovers():
        gc.collect()
        devices = [one for one in gc.get_objects() if issubclass(type(one), hal.Device)]
        return len(list(Path("/proc/self/fd").iterdir())), len(devices)

    files, devices = leftovers()
    for _ in range(20):
        hal.load(stored).evaluate(tokens(3))
        hal.ort.InferenceSession(stored).run(None, tokens(3))
    files_after, devices_after = leftovers()  # What earlier tests left may have gone meanwhile.
    assert files_after <= files
    assert devices_after <= devices


def test_a_dropped_functions_weights_go_without_the_collector(tmp_path):
    text = "(int64[1] k) => (float[1] y) { y = Gather(w, k) }"
    proto = from_text(text, {"w": np.arange(1 << 20, dtype=np.float32)})
    path = compiled(tmp_path, proto, "--device cpu")
    gc.disable()
    tracemalloc.start()
    try:
        assert hal.load(path).evaluate({"k": [7]})["y"] == 7
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 1 << 20 < 4 << 20 < peak
