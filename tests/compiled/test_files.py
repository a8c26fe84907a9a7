"""`hal compile --output`, and loading what it wrote."""

import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import hal
from compiling import assert_same_bits, classifier, compiled, encoder, images, index_of, tokens
from hal.cli import main
from models import from_text
from processes import run_script


@pytest.mark.many_kernels
def test_any_size_gives_the_loaded_models_bits(compiling_device, tmp_path):
    options = f"--device {compiling_device.info.spec} --extent batch=1:3 --extent height=8"
    path = compiled(tmp_path, classifier(), options + " --extent width=2:40")
    sizes = [(1, 3, 8, 2), (3, 3, 8, 17), (2, 3, 8, 40)]
    assert_same_bits(path, [images(*one) for one in sizes], compiling_device)


def test_shapes_as_outputs_and_attention(stored):
    assert_same_bits(stored, map(tokens, [1, 2, 17, 40]))
    with hal.load(stored) as function:
        assert [(x.name, x.shape) for x in function.inputs] == [("ids", (1, "length"))]
        assert function.field("y", shapes={"ids": (1, 9)}).shape == (1, 9, 8)


@pytest.mark.parametrize("threads", [1, 7])
def test_it_needs_no_compiler_no_onnx_and_no_folder(stored, tmp_path, threads):
    script = f"""
        import sys, hal
        y = hal.load({str(stored)!r}).evaluate({{"ids": {tokens(9)["ids"].tolist()}}})["y"]
        print(y.tobytes().hex(), *{{"onnx", "pluggy", "subprocess", "hal_cpu"}} & set(sys.modules))
    """
    nowhere = dict.fromkeys(["PATH", "HOME", "TMPDIR", "HAL_CACHE_DIR"], tmp_path / "absent")
    printed = run_script(tmp_path, script, HAL_NUM_THREADS=threads, **nowhere)
    y = hal.load(encoder(), "cpu").evaluate(tokens(9))["y"]
    assert (printed, list(tmp_path.iterdir())) == (y.tobytes().hex(), [])


def test_threads_share_it_and_it_can_be_pickled(stored):
    function, feeds = hal.load(stored), [tokens(2 + k % 30) for k in range(200)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function.evaluate, feeds))
    np.testing.assert_equal(
        results, list(map(pickle.loads(pickle.dumps(function)).evaluate, feeds))
    )


def test_state_is_carried(tmp_path):
    proto = from_text("(float[2] x, float[2] total) => (float[2] y) { y = Add(x, total) }")
    function = hal.load(compiled(tmp_path, proto, "--device cpu"), state={"y": "total"})
    sums = [function.evaluate({"x": [1, 2]})["y"].tolist() for _ in range(3)]
    assert sums == [[1, 2], [2, 4], [3, 6]]


@pytest.mark.many_kernels
def test_state_starts_at_its_stored_weight(compiling_device, tmp_path):
    text = """(float[2] x, float[2] total, float[2] step) => (float[2] y) {
        moved = Mul(x, step)  y = Add(moved, total)
    }"""
    proto = from_text(text, {"total": np.float32([10, 20]), "step": np.float32([1, 2])})
    path = compiled(tmp_path, proto, f"--device {compiling_device.info.spec}")
    function, feeds = hal.load(path, compiling_device, state={"y": "total"}), {"x": [1, 1]}
    assert [function.evaluate(feeds)["y"].tolist() for _ in range(2)] == [[11, 22], [12, 24]]
    function.reset()
    for one in (function, hal.load(path, compiling_device)):
        assert one.evaluate(feeds)["y"].tolist() == [11, 22]


def test_a_stored_state_may_start_empty_and_grow(tmp_path):
    text = "(float[1] x, float[n] seen) => (float[m] y) { y = Concat<axis = 0>(seen, x) }"
    path = compiled(tmp_path, from_text(text, {"seen": np.zeros(0, np.float32)}), "--device cpu")
    function = hal.load(path, state={"y": "seen"})
    assert [function.evaluate({"x": [k]})["y"].tolist() for k in range(4)][-1] == [0, 1, 2, 3]


def test_a_weight_that_only_looks_like_state_stays_a_constant(tmp_path):
    text = '(float[1] x, float[1] scale) => (float[n] y) { y = Resize(x, "", scale) }'
    path = compiled(tmp_path, from_text(text, {"scale": np.float32([2])}), "--device cpu")
    assert hal.load(path).evaluate({"x": [3]})["y"].tolist() == [3, 3]
    with pytest.raises(hal.UnsupportedError, match=r'stored weight "scale".*Resize'):
        hal.load(path, state={"y": "scale"})


def test_random_numbers_are_drawn_anew(tmp_path):
    proto = from_text("(float[9] x) => (float[9] y) { y = RandomUniformLike(x) }")
    function = hal.load(compiled(tmp_path, proto, "--device cpu"))
    first, second = (function.evaluate({"x": [0] * 9})["y"].tolist() for _ in range(2))
    assert first != second


def test_the_command_runs_it(stored, tmp_path, capsys):
    np.save(feed := tmp_path / "ids.npy", tokens(3)["ids"])
    assert main(["run", str(stored), "--input", str(feed), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"][0]["shape"] == [1, 3, 8]


def test_an_index_is_still_checked(stored):
    with pytest.raises(hal.BoundsError, match="50"):
        hal.load(stored).evaluate({"ids": [[3, 50]]})


def test_a_size_that_was_left_out_is_refused(tmp_path):
    function = hal.load(
        compiled(tmp_path, encoder(), "--device cpu --extent length=2,3 --extent length=5:6")
    )
    with pytest.raises(hal.UnsupportedError, match=r'"ids" \(1, 1\).* length=2,3,5:6\..*--extent'):
        function.evaluate(tokens(1))


def test_a_size_that_the_model_refuses_is_refused(tmp_path):
    text = """(float[length] x) => (float[length] y) {
        end = Shape(x)  used = Slice(positions, start, end)  y = Add(x, used)
    }"""
    proto = from_text(text, {"positions": np.ones(500, np.float32), "start": np.int64([0])})
    function = hal.load(compiled(tmp_path, proto, "--device cpu --extent length=1:5000"))
    assert function.evaluate({"x": [1] * 500})["y"].sum() == 1000
    with pytest.raises(
        hal.UnsupportedError, match=r"\(501,\)\..* the model takes within length=1:5000\."
    ):
        function.evaluate({"x": [1] * 501})


def test_what_was_decided_when_compiling_cannot_be_changed(stored):
    with pytest.raises(hal.DeviceError, match="compiled for cpu, and cannot run on reference"):
        hal.load(stored, "reference")
    with pytest.raises(hal.ArgumentError, match="was compiled in float32"):
        hal.load(stored, precision="float16")
    (function := hal.load(stored)).evaluate(tokens(2))
    with pytest.raises(hal.HalError, match="scores"):
        function.read("scores")


def test_machine_code_is_never_taken_for_an_onnx_file(stored, tmp_path):
    for source in (shutil.copy(stored, tmp_path / "model.onnx"), stored.read_bytes()):
        with pytest.raises(hal.ModelError, match=r"\.hal"):
            hal.load(source, "reference")


def test_damage_anywhere_is_found_at_load(stored, tmp_path):
    content = stored.read_bytes()
    cuts = [content[:end] for end in (0, 8, 20, 64, len(content) // 2, len(content) - 1)]
    flips = [
        content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        for at in (0, 12, 16, 24, *range(64, len(content), len(content) // 200))
    ]
    for number, damaged in enumerate([*cuts, *flips, content + b"\n"]):
        (path := tmp_path / f"{number}.hal").write_bytes(damaged)
        with pytest.raises(hal.ModelError, match=f"{number}.hal"):
            hal.load(path)


def test_pieces_that_change_places_are_found(stored, tmp_path):
    content = stored.read_bytes()
    start, size, _ = max(index_of(stored)["blobs"], key=lambda blob: blob[1])
    for at in range(start, start + size - 8192, 4096):
        first, second = content[at : at + 4096], content[at + 4096 : at + 8192]
        (path := tmp_path / "m.hal").write_bytes(
            content[:at] + second + first + content[at + 8192 :]
        )
        with pytest.raises(hal.ModelError, match="checksum"):
            hal.load(path)
    assert size > 8192


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--output m.bin", "writes a .hal file"),
        ("--output m.hal --extent width=3", "no dynamic extent 'width', only ['length']"),
        ("--output m.hal --extent length=9:2", "NAME=LOW:HIGH"),
        ("--output m.hal --target z80", "there is no target 'z80'"),
        ("--output m.hal --device reference", "ahead of time"),
        ("--output absent/m.hal", "cannot write"),
        ("--c out --extent length=2 --name 1st", "identifier of C"),
        ("--c out --extent length=2 --name x", "choose another --name"),
        ("--c out --extent length=2 --name sem", "would declare SEM_OK, sem_open"),
        ("--c out --extent length=2 --target avx2 --target x86-64", "one --target"),
    ],
)
def test_bad_request_writes_nothing(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    onnx.save(encoder(), "m.onnx")
    assert main(["compile", "m.onnx", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert [one.name for one in tmp_path.iterdir()] == ["m.onnx"]


def test_a_loop_is_refused_and_the_old_file_stays(stored, tmp_path, capsys):
    proto = from_text("""(float[4] x, int64 trips) => (float[4] y) {
        y = Loop(trips, "", x) <body = step
                (int64 k, bool go, float[4] a) => (bool on, float[4] b) {
            on = Identity(go) b = Add(a, a) }> }""")
    onnx.save(proto, source := tmp_path / "m.onnx")
    old = shutil.copy(stored, tmp_path / "m.hal")
    assert main(["compile", str(source), "--output", str(old), "--device", "cpu"]) == 2
    assert "(Loop) is run by Python" in capsys.readouterr().err
    assert old.read_bytes() == stored.read_bytes()
