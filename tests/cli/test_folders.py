import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import hal
from hal.batch import preparation
from hal.cli import main
from models import model, node
from photos import read_results, save_classifier, save_images, scores

NAMES = [f"{number:04}.png" for number in range(11)]


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    save_classifier("net.onnx")
    return save_images("photos", len(NAMES))


def run(arguments="", model="net.onnx"):
    return main(["run", model, "--input", "photos", *arguments.split()])


def values(results, output=0):
    return [one["outputs"][output]["values"] for one in results]


def before_each_batch(monkeypatch, action):
    evaluate = hal.Function.evaluate

    def watched(function, inputs):
        action(inputs["x"])
        return evaluate(function, inputs)

    monkeypatch.setattr(hal.Function, "evaluate", watched)


@pytest.mark.parametrize(
    ("batch", "options", "sizes"),
    [(1, "", [1] * 11), (4, "", [4, 4, 4]), ("n", "", [8, 3]), ("n", "--batch-size 5", [5, 5, 1])],
)
def test_each_image_gets_its_own_result_in_order(monkeypatch, samples, batch, options, sizes):
    save_classifier("net.onnx", batch)
    evaluated = []
    before_each_batch(monkeypatch, lambda x: evaluated.append(len(x)))
    assert run(f"--output r.jsonl {options}") == 0
    results = read_results("r.jsonl")
    assert [(one["version"], one["device"]) for one in results] == [(1, "reference:0")] * 11
    assert [one["file"] for one in results] == NAMES
    np.testing.assert_allclose(values(results), scores(samples), atol=1e-5)
    assert evaluated == sizes


def test_top_stands_in_for_the_scores(capsys, samples):
    Path("labels.txt").write_text("\n".join("abcdefg"))
    assert run("--labels labels.txt --top 1 --json") == 0
    outputs = [json.loads(line)["outputs"][0] for line in capsys.readouterr().out.splitlines()]
    best = scores(samples).argmax(axis=1)
    assert [[one["label"] for one in y["top"]] for y in outputs] == [["abcdefg"[k]] for k in best]
    assert "values" not in outputs[0]


@pytest.mark.parametrize("batch", [1, 4, "n"])
def test_unreadable_images_are_reported_and_skipped(capsys, samples, batch):
    save_classifier("net.onnx", batch)
    Path("photos", NAMES[0]).write_text("<html>")
    Path("photos", NAMES[5]).write_bytes(Path("photos", NAMES[5]).read_bytes()[:80])
    Path("photos/gone.jpg").symlink_to("nowhere")
    Image.new("RGB", (5, 5)).save("photos/square.png")
    assert run("--output r.jsonl --json") == 1
    captured, skipped = capsys.readouterr(), [NAMES[0], NAMES[5], "gone.jpg", "square.png"]
    *causes, total = captured.err.splitlines()
    assert all(name in cause for name, cause in zip(skipped, causes, strict=True))
    assert total == "hal: skipped 4 of 13 images"
    assert json.loads(captured.out) == {"version": 1, "pictures": 13, "skipped": skipped}
    expected = np.delete(scores(samples), [0, 5], axis=0)
    np.testing.assert_allclose(values(read_results("r.jsonl")), expected, atol=1e-5)


def test_outputs_need_not_be_scores_nor_images_of_one_size():
    nodes = [node("Div", "x k"), node("ReduceMax", "x", "peak", keepdims=0)]
    onnx.save(model(nodes, {"x": ["n", 1, "h", "w"], "k": []}, "y peak"), "map.onnx")
    np.save("k.npy", 0.0)
    Path("few/sub").mkdir(parents=True)
    Image.new("L", (2, 1), 255).save("few/a.png")
    Image.new("L", (1, 3), 51).save("few/sub/a.png")
    command = ["run", "map.onnx", "--input", "x=few", "--input", "k=k.npy", "--output"]

    assert main([*command, "r.jsonl"]) == 0
    assert values(read_results("r.jsonl")) == [[[[None, None]]], [[[None], [None], [None]]]]
    assert values(read_results("r.jsonl"), output=1) == [1, np.float32(0.2)]
    assert main([*command, "arrays"]) == 0
    with np.load("arrays/sub/a.png.npz") as arrays:
        np.testing.assert_array_equal(arrays["y"], np.full((1, 3, 1), np.inf, "f"), strict=True)
        assert arrays["peak"] == np.float32(0.2)


def test_a_files_name_stays_one_line_of_text(capsys):
    name = os.fsdecode(b"\x1b[2J\n\t\xff.png")
    Path("photos", NAMES[0]).rename(Path("photos", name))
    assert run() == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 11
    assert lines[0].startswith("\\x1b[2J\\n\\t\\udcff.png\ty: ")
    assert run("--output r.jsonl") == 0
    assert read_results("r.jsonl")[0]["file"] == name


def test_the_bar_stays_out_of_piped_results(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert run("--json") == 0
    captured = capsys.readouterr()
    assert "/11" in captured.err
    assert [json.loads(line)["file"] for line in captured.out.splitlines()] == NAMES


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (hal.DeviceError, 2)])
def test_a_run_that_ends_early_keeps_the_old_results_and_its_own(monkeypatch, capsys, error, code):
    written = []

    def end_at_the_third(_):
        written.append(sum(len(read_results(path)) for path in Path().glob("*.partial")))
        if len(written) % 3 == 0:
            raise error

    Path("r.jsonl").write_text("precious")
    before_each_batch(monkeypatch, end_at_the_third)
    for partial in ("r.jsonl.partial", "r.jsonl.2.partial"):
        assert run("--output r.jsonl --batch-size 2") == code
        assert f"the results so far are in {Path(partial).resolve()}" in capsys.readouterr().err
        assert [one["file"] for one in read_results(partial)] == NAMES[:4]
    assert written == [0, 2, 4, 4, 6, 8]
    assert Path("r.jsonl").read_text() == "precious"


def test_reading_runs_only_a_few_batches_ahead(monkeypatch):
    save_images("photos", 40)
    decode, decoded, leads = preparation.decode, [], []

    def counted(path, **options):
        decoded.append(path)
        return decode(path, **options)

    monkeypatch.setattr(preparation, "decode", counted)
    before_each_batch(monkeypatch, lambda _: leads.append(len(decoded) - len(leads)))
    assert run("--batch-size 1 --output r.jsonl") == 0
    assert len(leads) == 40
    assert max(leads) <= 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("net.onnx --input photos --device tpu", "not present"),
        ("net.onnx --input empty", "holds no image"),
        ("net.onnx --input photoz", "photoz: No such file"),
        ("net.onnx --input photos --input empty", "only one --input can be a folder"),
        ("net.onnx --input photos --input photos/0000.png", "a second time"),
        ("net.onnx --input photos --batch-size 0", "at least 1"),
        ("net.onnx --input photos --labels old.jsonl", "the model scores 7 classes"),
        ("net.onnx --input photos --output r.npz", "a .jsonl file or a folder"),
        ("net.onnx --input photos --output /dev/fd/1", "a .jsonl file or a folder"),
        ("net.onnx --input photos --output none/r.jsonl", "cannot write none/r.jsonl"),
        ("net.onnx --input photos --output arrays --top 1", "--top needs a .jsonl file"),
        ("net.onnx --input photos --scheduler nonsense://x", "cannot run on the cluster"),
        ("four.onnx --input photos --batch-size 2", "fixed batch of 4"),
        ("any.onnx --input photos --batch-size 2", "images of one size"),
        ("any.onnx --input photos --top 2", "no output is a row of floats"),
        ("sum.onnx --input photos", "needs a batch size of 1"),
        ("two.onnx --input x=photos", "'k' is missing"),
    ],
)
def test_a_run_that_fails_at_its_start_keeps_the_old_results(capsys, arguments, message):
    save_classifier("four.onnx", 4)
    onnx.save(model([node("Relu", "x")], {"x": ["n", 3, "h", "w"]}), "any.onnx")
    onnx.save(model([node("ReduceSum", "x")], {"x": ["n", 3, 4, 6]}), "sum.onnx")
    onnx.save(model([node("Add", "x k")], {"x": ["n", 3, 4, 6], "k": []}), "two.onnx")
    Path("empty").mkdir()
    Path("old.jsonl").write_text("precious")
    assert main(["run", "--output", "old.jsonl", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert Path("old.jsonl").read_text() == "precious"


def test_a_run_that_skips_everything_keeps_the_old_results():
    for name in NAMES:
        Path("photos", name).write_text("")
    Path("old.jsonl").write_text("precious")
    assert run("--output old.jsonl") == 1
    assert Path("old.jsonl").read_text() == "precious"
