"""One install command in a clean environment, away from the checkout, and then the main job."""

import json
import os
import subprocess
import venv

import numpy as np
import pytest


@pytest.fixture
def run(tmp_path):
    """Runs a program of a new virtual environment, and returns what it prints."""
    venv.create(tmp_path / "env", with_pip=True)
    environment = {**os.environ, "HAL_CACHE_DIR": str(tmp_path / "cache")}
    environment.pop("PYTHONPATH", None)

    def run(program, *arguments, **settings):
        command = [tmp_path / "env/bin" / program, *arguments]
        options = {"cwd": tmp_path, "capture_output": True, "text": True}
        done = subprocess.run(command, check=False, env=environment | settings, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def wheel(checkout):
    """Outside tox, pip builds it from the checkout."""
    return os.environ.get("TOX_PACKAGE", checkout)


@pytest.fixture
def job(exported):
    folder = exported("dynamo")
    return ["run", folder / "resnet18.onnx", "--input", folder / "photo.npy"]


@pytest.mark.parametrize("route", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_fresh_install_runs_the_demo_and_classifies(checkout, wheel, run, job, tmp_path, route):
    if route == "git" and not (checkout / ".git").exists():
        pytest.skip("this is not a Git checkout")
    run("pip", "install", "--no-compile", wheel if route == "wheel" else f"git+{checkout.as_uri()}")

    outcomes = json.loads(run("hal", "demo", "--json"))["devices"]
    assert {one["device"]: one["failure"] for one in outcomes} == {
        "reference:0": None,
        "cpu:0": None,
    }
    assert "logits[0]: 285 (" in run("hal", *job)
    run("hal", *job, "--output", "y.npz")
    with np.load(tmp_path / "y.npz") as results:
        assert results["logits"].argmax() == 285


@pytest.mark.slow
def test_the_minimal_backend_classifies(checkout, wheel, run, job):
    run("pip", "install", "--no-compile", wheel, checkout / "plugins/hal-minimal")
    result = json.loads(run("hal", *job, "--json", HAL_DEVICE="minimal"))
    assert result["device"] == "minimal:0"
    assert result["outputs"][0]["top"][0][0]["index"] == 285
