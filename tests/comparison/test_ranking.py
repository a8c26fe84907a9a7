"""`hal compare --quantised` and `--precision`."""

import json

import numpy as np
import onnx
import pytest

from hal.cli import main
from models import from_text
from quantised import FORMS, IMAGES, save, weights


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    np.save("x.npy", IMAGES)
    return tmp_path


def ranked(capsys, command):
    capsys.readouterr()
    assert main(["compare", *command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def with_an_outlier():
    """A huge weight on a channel that is always 0 leaves the others few levels."""
    each, mixing = weights()["each"], weights()["mixing"]
    each[0], mixing[:, 0] = 0, 30
    return {"each": each, "mixing": mixing}


@pytest.mark.parametrize("form", FORMS)
def test_the_layer_with_an_outlier_comes_first_and_excluding_it_helps(capsys, folder, form):
    command = f"original.onnx --quantised {form}.onnx --input x.npy"
    save(folder, form, with_an_outlier())
    before = ranked(capsys, command)
    first, second, *_ = before["layers"]
    assert (first["nodes"], first["tensor"]) == (["pointwise"], "e")
    assert first["added"] > 2 * second["added"]
    save(folder, form, with_an_outlier(), nodes_to_exclude=first["nodes"])
    assert ranked(capsys, command)["outputs"]["y"] < before["outputs"]["y"] / 2


def test_an_activation_that_the_quantiser_removed_is_part_of_its_layer(capsys, folder):
    save(folder, "qdq")
    layers = ranked(capsys, "original.onnx --quantised qdq.onnx --input x.npy")["layers"]
    added = {" ".join(one["nodes"]): one["added"] for one in layers}
    assert {"", "stem relu", "depthwise", "head"} <= added.keys()
    assert max(added.values()) < 0.03


def cancelling():
    """The second product subtracts nearly equal features."""
    graph = """(float[8, 2] x) => (float[8, 2] y) {
        ["first"] a = MatMul(x, mix)
        ["second"] b = MatMul(a, apart)
        y = MatMul(b, mix)
    }"""
    apart = np.float32([[1.003, 2.007], [-1, -2]])
    onnx.save(from_text(graph, {"mix": np.float32([[1, 1], [0.3, 0.3]]), "apart": apart}), "m.onnx")


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.many_kernels
def test_keeping_the_worst_node_in_float32_removes_its_error(capsys, device, precision):
    cancelling()
    command = f"m.onnx --precision {precision} --device {device.info.spec}"
    before, after = ranked(capsys, command), ranked(capsys, f"{command} --keep-float32 second")
    assert before["layers"][0]["nodes"] == ["second"]
    assert sorted(one["nodes"] for one in after["layers"]) == [["first"], ["y"]]
    assert after["outputs"]["y"] < before["outputs"]["y"] / 10


def test_terminal_and_page_name_the_worst_and_what_to_do(capsys, folder):
    cancelling()
    assert main(["compare", "m.onnx", "--precision", "bfloat16", "--report", "page.html"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith('node "second" (MatMul)')
    assert lines[-1].endswith("--keep-float32 second")
    page = (folder / "page.html").read_text().partition("worst first")[2]
    assert page.index("second") < page.index("first")


def test_an_overflow_is_an_infinite_error(capsys):
    cancelling()
    np.save("x.npy", np.full((8, 2), 6e4, "f"))
    first = ranked(capsys, "m.onnx --precision float16 --input x.npy")["layers"][0]
    assert (first["nodes"], first["added"]) == (["first"], None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--precision float16 --devices reference,cpu", "one device"),
        ("--precision float16 --keep-float32 secnod", "nearest are ['second']"),
        ("--keep-float32 second", "goes with"),
        ("--quantised other.onnx", "share no name"),
        ("--quantised other.onnx --report other.onnx", "other.onnx"),
    ],
)
def test_bad_usage_names_its_cause(capsys, options, cause):
    cancelling()
    onnx.save(from_text("(float[8, 2] x) => (float[8, 2] z) { z = Relu(x) }"), "other.onnx")
    assert main(["compare", "m.onnx", *options.split()]) == 2
    assert cause in capsys.readouterr().err
