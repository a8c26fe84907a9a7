"""A model is untrusted, and so is a recording: their names stay text."""

import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from hal.cli import main
from models import model
from photos import save_images

NAME = "\x1b[2J\x9b0m\r\nFORGED [/b][link=x]:cat:{0} \u202e<script>';"
SHOWN = r"\x1b[2J\x9b0m\r\nFORGED [/b][link=x]:cat:{0} \u202e<script>';"
INPUT, OUTPUT = f"../{NAME}", f"/a/../../{NAME}\0"


@pytest.fixture(autouse=True)
def odd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    proto = model([helper.make_node("Exp", [INPUT], [OUTPUT], NAME)], {INPUT: [NAME, 3, 4, 6]})
    proto.graph.name = proto.producer_name = NAME
    proto.graph.output[0].name = OUTPUT
    proto.opset_import.append(helper.make_opsetid(NAME, 1))
    onnx.save(proto, "odd.onnx")
    return proto


@pytest.fixture
def printed(capsys, monkeypatch):
    """What a command with this exit code shows on a terminal, bars included."""
    for variable, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "500"}.items():
        monkeypatch.setenv(variable, value)

    def run(command, code=0):
        assert main(shlex.split(command)) == code
        text = "".join(capsys.readouterr())
        for obeyed in ("\x1b[2J", "\x9b", "\nFORGED", "| FORGED", "\u202e", "\0", "\x1b]8"):
            assert obeyed not in text
        return text

    return run


def members(path):
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()


def spoil(path):
    """Make a recording wrong, and give it an odd device."""
    with np.load(path) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["manifest"].tobytes()) | {"device": NAME, "device_name": NAME}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    arrays[manifest["results"][OUTPUT]] += 1
    np.savez(path, **arrays)


def test_names_stay_text_in_every_command(printed, tmp_path):
    np.save("x.npy", x := save_images("photos", 1))
    Path("photos/0000.png").rename("photos/\x1b[2J\nFORGED [b]\u202e.png")
    assert printed("inspect odd.onnx").count(SHOWN) == 7
    assert SHOWN in printed("run odd.onnx --input x.npy")
    assert SHOWN in printed("run odd.onnx --input photos")
    assert SHOWN in printed("profile odd.onnx --rounds 1")

    printed("run odd.onnx --input x.npy --output y.npz")
    with np.load("y.npz") as outputs:
        np.testing.assert_allclose(*outputs.values(), np.exp(x), rtol=1e-6)
    printed("compare odd.onnx --input x.npy --save run.npz")
    spoil("run.npz")
    text = printed("compare odd.onnx --against run.npz --report page.html", 1)
    assert f'The first fault is node "{SHOWN}" (Exp)' in text
    (command,) = (line for line in text.splitlines() if line.startswith("  hal compare"))
    *start, option, devices = shlex.split(command)
    assert (option, devices) == ("--devices", f"reference,{SHOWN}")
    assert "No fault" in printed(shlex.join([*start[1:], "--save", "again.npz"]))

    page = Path("page.html").read_text("utf-8")
    assert r"\r\nFORGED [/b][link=x]:cat:{0} \u202e&lt;script&gt;" in page
    assert page.replace("\n", "").isprintable()
    assert "<script" not in page
    for archive in ("y.npz", "run.npz", "odd-reproducer/inputs.npz"):
        assert all(Path(member).name == member for member in members(archive))
    assert sorted(path.name for path in tmp_path.glob("odd-*/*")) == ["inputs.npz", "model.onnx"]


@pytest.mark.parametrize("command", ["inspect", "run", "profile", "compare --save run.npz"])
@pytest.mark.parametrize("part", ["op_type", "domain", "attribute"])
def test_names_stay_text_in_errors(printed, odd, command, part):
    if part == "attribute":
        odd.graph.node[0].attribute.append(helper.make_attribute(NAME, 1))
    else:
        setattr(odd.graph.node[0], part, NAME)
    onnx.save(odd, "odd.onnx")
    assert SHOWN in printed(f"{command} odd.onnx", 1 if command == "inspect" else 2)


@pytest.mark.parametrize(
    ("names", "message"), [(["../y", "..%2Fy"], "the same key"), (["y" * 2**16], "65535 bytes")]
)
def test_outputs_that_an_archive_cannot_hold_are_refused(printed, names, message):
    nodes = [helper.make_node("Exp", ["x"], [name]) for name in names]
    onnx.save(model(nodes, {"x": [1]}, " ".join(names)), "two.onnx")
    np.save("x.npy", [1.0])
    assert message in printed("run two.onnx --input x.npy --output y.npz", 2)
