import functools
import shutil
from pathlib import Path

import pytest

import hal

STRICT = ["-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="session")
def build_probe(tmp_path_factory):
    """The library that probe.c gives with some flags."""

    @functools.cache
    def build(*flags, backend="cpu", suffix=".c"):
        folder = tmp_path_factory.mktemp("probe")
        source = shutil.copy(Path(__file__).with_name("probe.c"), folder / f"probe{suffix}")
        return hal.build_extension(
            source, folder / "probe.so", backend=backend, flags=[*STRICT, *flags]
        )

    return build


@pytest.fixture
def cpu():
    return hal.device("cpu")


@pytest.fixture
def probe(compiling_device, build_probe):
    with compiling_device.load_extension(build_probe()) as extension:
        yield extension
