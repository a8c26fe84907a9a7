"""The manual's shell commands, with small files under the names that it uses."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from PIL import Image

from hal.cli.demo_network import INPUT_SHAPE, build_network
from manual import snippets
from models import model, node
from photos import save_images

# The README's first block installs and tests, as tests/acceptance and CI itself do.
SCRIPTS = {
    page: "".join(text for text in texts if not text.startswith("python3 -m venv"))
    for page, texts in snippets("sh").items()
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_TUNING", str(tmp_path / "tuning.json"))
    for name in ("model.onnx", "resnet18.onnx"):
        onnx.save(build_network(), name)
    quantize_dynamic("resnet18.onnx", "resnet18-qdq.onnx")
    onnx.save(model([node("Sub", "left right")], {"left": [3], "right": [3]}), "matcher.onnx")
    for name, shape in {"photo": INPUT_SHAPE, "a": 3, "b": 3}.items():
        np.save(name, np.ones(shape))
    Path("classes.txt").write_text("\n".join("abcdefghij"))
    Image.new("RGB", (300, 200), "orange").save("cat.jpg")
    save_images("photos", 2)


@pytest.mark.parametrize("page", SCRIPTS)
@pytest.mark.slow
def test_commands_succeed(page):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-ec", SCRIPTS[page]]
    shell = subprocess.Popen(command, env={**os.environ, "PATH": path}, start_new_session=True)
    try:
        assert shell.wait(timeout=600) == 0
    finally:
        with suppress(ProcessLookupError):  # What it left running in the background.
            os.killpg(shell.pid, signal.SIGKILL)
