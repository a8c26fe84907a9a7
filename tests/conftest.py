"""Tests that take `device` are the shared suite: they run on each device in `--devices`."""

import os

import hypothesis
import numpy as np
import pytest

import hal

_SEEDED = {"derandomize": True, "database": None, "deadline": None}
_SLOW_IS_FINE = [hypothesis.HealthCheck.too_slow]
for _name, _examples in {"quick": 40, "full": 400}.items():
    hypothesis.settings.register_profile(
        _name, max_examples=_examples, suppress_health_check=_SLOW_IS_FINE, **_SEEDED
    )
hypothesis.settings.load_profile("quick")
os.environ.pop("HAL_DEVICE", None)


def pytest_addoption(parser):
    parser.addoption("--devices", default="reference,cpu", help="specs, separated by commas")


def pytest_generate_tests(metafunc):
    specs = metafunc.config.getoption("devices").split(",")
    compiling = [spec for spec in specs if spec != "reference"]
    for fixture, chosen in {"device": specs, "compiling_device": compiling}.items():
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, chosen, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    return hal.device(request.param)


@pytest.fixture(scope="session")
def compiling_device(request):
    return hal.device(request.param)


@pytest.fixture
def random():
    return np.random.default_rng(0)
