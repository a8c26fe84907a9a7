"""Real networks, exported once. Their weights come from the Hugging Face Hub."""

import functools
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pytest

from processes import run_python


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def exported(checkout, tmp_path_factory, pytestconfig):
    """The folder with an exporter's network and photo.npy."""

    @functools.cache
    def export(exporter, name):
        if ready := pytestconfig.getoption("networks"):
            return ready / exporter
        folder = tmp_path_factory.mktemp(exporter)
        done = run_python(
            checkout, "-m", "benchmarks.networks", folder, "--exporter", exporter, "--only", name
        )
        assert done.returncode == 0, done.stderr
        return folder

    return lambda exporter, name="resnet18": export(exporter, name)


@pytest.fixture(scope="session")
def from_benchmarks(checkout):
    """Imports one of their modules. With the checkout on the path, it would hide the wheel."""
    spec = spec_from_file_location("benchmarks", checkout / "benchmarks/__init__.py")
    sys.modules.setdefault("benchmarks", module_from_spec(spec))
    return lambda name: import_module(f"benchmarks.{name}")


@pytest.fixture(scope="session")
def zoo(from_benchmarks):
    return from_benchmarks("zoo")


@pytest.fixture(scope="session")
def paddle(from_benchmarks):
    return from_benchmarks("paddle")


@pytest.fixture(scope="session")
def fetched(checkout, tmp_path_factory, pytestconfig):
    folder = (pytestconfig.getoption("networks") or tmp_path_factory.getbasetemp()) / "zoo"

    def fetch(name):
        done = run_python(checkout, "-m", "benchmarks.zoo", folder, "--only", name)
        assert done.returncode == 0, done.stderr
        return str(folder / f"{name}.onnx")

    return fetch
