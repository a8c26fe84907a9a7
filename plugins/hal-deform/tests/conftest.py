def pytest_addoption(parser):
    parser.addoption("--devices", default="reference,cpu", help="specs, separated by commas")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", metafunc.config.getoption("devices").split(","))
