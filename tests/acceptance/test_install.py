"""One install command in a clean environment, away from the checkout, and then the main job."""

import json
import os
import subprocess
import venv

import numpy as np
import pytest


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_fresh_install_runs_the_demo_and_classifies(checkout, exported, tmp_path, route):
    if route == "git" and not (checkout / ".git").exists():
        pytest.skip("this is not a Git checkout")
    environment = {**os.environ, "HAL_CACHE_DIR": str(tmp_path / "cache")}
    environment.pop("PYTHONPATH", None)

    def run(program, *arguments):
        command = [tmp_path / "env/bin" / program, *arguments]
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(command, check=False, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    venv.create(tmp_path / "env", with_pip=True)
    # Outside tox, pip builds the wheel from the checkout.
    wheel = os.environ.get("TOX_PACKAGE", checkout)
    run("pip", "install", "--no-compile", wheel if route == "wheel" else f"git+{checkout.as_uri()}")

    outcomes = json.loads(run("hal", "demo", "--json"))["devices"]
    assert {one["device"]: one["failure"] for one in outcomes} == {
        "reference:0": None,
        "cpu:0": None,
    }
    folder = exported("dynamo")
    job = ["run", folder / "resnet18.onnx", "--input", folder / "photo.npy"]
    assert "logits[0]: 285 (" in run("hal", *job)
    run("hal", *job, "--output", "y.npz")
    with np.load(tmp_path / "y.npz") as results:
        assert results["logits"].argmax() == 285
