import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from hal.cli import main
from models import model, node
from photos import save_classifier, save_images, scores

X = np.float32([[3, -1, 9, 0, 4, 1]])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    onnx.save(model([node("Relu", "x")], {"x": ["batch", 6]}), "relu.onnx")
    onnx.save(model([node("Sub", "a a=/b:0")], {"a": [1, 6], "a=/b:0": [1, 6]}), "two.onnx")
    save_classifier("net.onnx")
    np.save("x.npy", X)


def output_of(*arguments):
    assert main(["run", *arguments, "--output", "y.npz"]) == 0
    with np.load("y.npz") as results:
        return results["y"]


def test_names_and_paths_may_both_hold_an_equals_sign():
    np.save("lr=1.npy", np.ones_like(X))
    y = output_of("two.onnx", "--input", "a=/b:0=lr=1.npy", "--input", "a=x.npy")
    np.testing.assert_array_equal(y, X - 1)
    np.save("x=2.npy", 2 * np.ones_like(X))
    assert (output_of("relu.onnx", "--input", "x=2.npy") == 2).all()


def test_a_name_picks_from_an_archive_and_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez("both.npz", a=X, unused=X)
    np.savez("one.npz", other=np.ones_like(X))
    y = output_of("two.onnx", "--input", "a=~/both.npz", "--input", "a=/b:0=one.npz")
    np.testing.assert_array_equal(y, X - 1)


def test_float64_is_converted():
    np.save("double.npy", X.astype(float) / 3)
    np.testing.assert_array_equal(output_of("relu.onnx", "--input", "double.npy"), X.clip(0) / 3)


@pytest.mark.parametrize(("batch", "rows"), [("batch", 1), (3, 3)])
def test_an_image_is_an_input(batch, rows):
    save_classifier("net.onnx", batch)
    expected = scores(save_images(".", 1) * 2 - 1)
    Path("0000.png").rename("Cat.PNG")
    y = output_of("net.onnx", "--input", "Cat.PNG", "--mean", "0.5", "--std", "0.5,0.5,0.5")
    np.testing.assert_allclose(y, expected.repeat(rows, axis=0), atol=1e-5)


def test_compare_takes_the_same_inputs(capsys):
    Image.new("RGB", (20, 30), "teal").save("photo.jpg")
    command = ["compare", "net.onnx", "--devices", " Reference , CPU", "--resize", "6x4"]
    assert main([*command, "--input", "x=photo.jpg"]) == 0
    assert main([*command, "--input", "."]) == 2
    assert "is a folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("start", "newline", "end"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n\r\n"), ("", "\r", "\r")]
)
def test_labels_name_the_top_classes(capsys, start, newline, end):
    labels = ["zéro", "one", "two,\xa0too", "", "\x1b[2J", "five"]
    Path("labels.txt").write_bytes((start + newline.join(labels) + end).encode())
    command = ["run", "relu.onnx", "--input", "x.npy", "--labels", "labels.txt", "--top", "3"]
    assert main(command) == 0
    assert capsys.readouterr().out.endswith("2 two,\xa0too (9), 4 \\x1b[2J (4), 0 zéro (3)\n")
    assert main([*command, "--json"]) == 0
    ((top,),) = (one["top"] for one in json.loads(capsys.readouterr().out)["outputs"])
    assert top[2] == {"index": 0, "value": 3, "label": "zéro"}


def test_a_label_that_stdout_cannot_encode_is_spelt_out(capsys):
    sys.stdout.reconfigure(encoding="ascii")
    Path("labels.txt").write_bytes("猫\n".encode() * 6)
    assert main(["run", "relu.onnx", "--input", "x.npy", "--labels", "labels.txt"]) == 0
    assert r"2 \u732b (9)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("relu.onnx --input x=x.npy", "could mean the file x=x.npy or x.npy"),
        ("relu.onnx --input image=x.npy", "nor NAME=FILE; the model takes ['x']"),
        ("relu.onnx --input x=", "neither a file nor NAME=FILE"),
        ("relu.onnx --input x=none.npy", "cannot read none.npy: No such file"),
        ("relu.onnx --input x=pair.npz", "has no 'x'; it holds ['a', 'b']"),
        ("relu.onnx --input x=text.npz", "the model takes float32"),
        ("relu.onnx --input huge.npy", "too large for float32"),
        ("relu.onnx --input x.npy --preset imagenet", "no --input is one"),
        ("relu.onnx --input x.npy --batch-size 2", "need an --input that is a folder"),
        ("relu.onnx --input x.npy --top 0", "at least 1"),
        ("relu.onnx --input x.npy --labels two.txt", "has 2 names, but the model scores 6"),
        ("relu.onnx --input x.npy --labels wide.txt", "save it as UTF-8"),
        ("relu.onnx --input x.npy --labels empty.txt", "is empty"),
        ("net.onnx --input last.npy", "It looks channels-last"),
        ("net.onnx --input empty.png", "cannot read empty.png"),
    ],
)
def test_bad_inputs_exit_2(capsys, arguments, message):
    np.save("x=x.npy", X)
    np.savez("pair.npz", a=X, b=X)
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("x", "not an array")
    np.save("huge.npy", X.astype(float) * 1e100)
    np.save("last.npy", np.zeros((1, 4, 6, 3)))
    Path("two.txt").write_text("cat\ndog\n")
    Path("wide.txt").write_text("cat\n", encoding="utf-16")
    Path("empty.txt").touch()
    Path("empty.png").touch()
    assert main(["run", *arguments.split()]) == 2
    captured = capsys.readouterr()
    assert message in captured.err
    assert not captured.out


@pytest.mark.parametrize(
    "command",
    [
        "run pointer.onnx",
        "run net.onnx --input pointer.npy",
        "run net.onnx --input pointer.png",
        "run relu.onnx --input x.npy --labels pointer.txt",
        "compare net.onnx --against pointer.npz",
    ],
)
def test_a_git_lfs_pointer_is_named(capsys, command):
    pointer = Path(command.split()[-1])
    pointer.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\n")
    assert main(command.split()) == 2
    message = capsys.readouterr().err
    assert pointer.name in message
    assert "is a Git LFS pointer; run `git lfs pull`" in message


@pytest.mark.parametrize("option", ["--resize=0", "--crop=4x", "--std=0", "--mean=1,nan"])
def test_bad_image_options_are_usage_errors(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "net.onnx", option])
    assert f"argument {option.partition('=')[0]}: " in capsys.readouterr().err
