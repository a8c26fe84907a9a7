import json

import numpy as np
import onnx
import pytest

import hal
from hal.cli import main
from models import model, node

WEIGHTS = {"w": np.ones((4, 3, 3, 3), np.float32)}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The exit code and the output of a command on a model of these nodes."""
    monkeypatch.chdir(tmp_path)

    def run(line, *nodes):
        onnx.save(model(nodes, {"x": ["n", 3, None, None]}, weights=WEIGHTS), "model.onnx")
        code, printed = main([*line.split(), "model.onnx"]), capsys.readouterr()
        return code, json.loads(printed.out) if "--json" in line else printed.out + printed.err

    return run


BLOCK = [node("Conv", "x w", "a", name="first"), node("Relu", "a", "b"), node("Softmax", "b")]


def test_inspect_describes_the_model(command):
    code, facts = command("inspect --device cpu --json", *BLOCK)
    assert (code, facts["obstacles"], facts["parameters"]) == (0, [], 108)
    assert facts["opsets"] == {"ai.onnx": 17}
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 3, None, None]}]
    assert [one["operator"] for one in facts["operators"]] == ["Conv", "Relu", "Softmax"]
    _, text = command("inspect --device cpu", *BLOCK)
    assert "(n, 3, ?, ?)" in text
    assert "cpu:0 has all that it needs, given x (1, 3, 224, 224)." in text


def test_inspect_lists_the_plan_with_its_symbolic_extents(command):
    _, facts = command("inspect --device cpu --plan --json", *BLOCK)
    first, second = facts["plan"]["steps"]
    assert (first["kernel"], first["epilogue"], first["launches"]) == ("conv2d.gemm", ["relu"], 1)
    assert first["writes"][0]["shape"] == [1, 4, "x[2] - 2", "x[3] - 2"]
    assert second["reads"][0]["slot"] == first["writes"][0]["slot"]
    assert "x[2] >= 4" in facts["plan"]["guards"]
    _, text = command("inspect --device cpu --plan", *BLOCK)
    assert "= conv2d.gemm + relu(%0: float32[1, 3, x[2], x[3]], constant: float32[4, 3, 3" in text
    assert 'for node "first" (Conv)' in text
    code, facts = command("inspect --plan --json", node("StringSplit", "x"))
    assert (code, facts["plan"]) == (1, None)


def test_inspect_describes_a_model_that_cannot_be_loaded(command):
    nodes = [node("StringSplit", "x", "a"), node("StringSplit", "a", "b"), node("Evil\x1b[2J", "b")]
    code, text = command("inspect --device cpu", *nodes)
    assert code == 1
    assert r"unsupported operators: Evil\x1b[2J (x1), StringSplit (x2)" in text
    assert "\x1b" not in text


def test_inspect_checks_the_shapes_that_it_is_given(command):
    np.save("tiny.npy", np.zeros((1, 3, 2, 2), np.float32))
    code, facts = command("inspect --device cpu --input tiny.npy --json", *BLOCK)
    assert code == 1
    assert facts["obstacles"][0].startswith('node "first" (Conv): the filter spans')


def test_input_that_decides_a_shape_is_not_made_up(command):
    nodes = [node("ReduceMax", "x", "s", axes=[0, 2, 3], keepdims=0), node("Resize", "x _ s")]
    code, facts = command("inspect --device cpu --json", *nodes)
    assert (code, facts["obstacles"]) == (0, [])
    assert '"x" decides a shape' in facts["unchecked"]
    code, text = command("profile --device cpu", *nodes)
    assert code == 2
    assert '"x" decides a shape' in text


def test_inspect_lists_every_kernel_that_a_device_lacks(command, monkeypatch):
    device = hal.device("reference")
    kept = [one for one in device.candidates if one.operator not in ("conv2d", "exp")]
    monkeypatch.setattr(device, "candidates", kept)
    code, facts = command("inspect --device reference --json", *BLOCK)
    assert code == 1
    assert [one.split(" (x1)")[0] for one in facts["obstacles"]] == [
        f"reference:0 has no kernel for {name}" for name in ("conv2d", "exp")
    ]


def test_profile_times_each_step_and_writes_a_trace(command, device, tmp_path):
    np.save("x.npy", np.zeros((2, 3, 8, 8), np.float32))
    line = f"profile --device {device.info.spec} --input x.npy --rounds 3"
    code, found = command(f"{line} --trace trace.json --json", *BLOCK)
    first, *others = steps = found["steps"]
    assert (code, first["nodes"], first["operators"]) == (
        0,
        ["first", "number 1"],
        ["Conv", "Relu"],
    )
    assert first["kernel"].startswith("conv2d.")
    assert first["gflops"] * 1e9 * first["seconds"] == pytest.approx(2 * 27 * 2 * 4 * 6 * 6)
    assert {one["gflops"] for one in others} == {None}
    assert sum(one["share"] for one in steps) == pytest.approx(1)
    _, *slices = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [one["args"] for one in slices] == steps
    assert slices[1]["ts"] == slices[0]["dur"] == pytest.approx(1e6 * first["seconds"], abs=1e-3)
    assert "Conv Relu" in command(line, *BLOCK)[1]


@pytest.mark.parametrize(
    ("option", "words"), [("--rounds 0", "at least 1"), ("--trace model.onnx", "also reads it")]
)
def test_profile_refuses_bad_options(command, option, words):
    code, text = command(f"profile --device cpu {option}", *BLOCK)
    assert code == 2
    assert words in text
