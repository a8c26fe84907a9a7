import numpy as np
import pytest

import hal
from arrays import sample
from models import model, node

NODES = [
    node("Exp", "x", "e"),
    node("Conv", "e w", "c", name="filter", pads=[1] * 4),
    node("Add", "c x", "a"),
    node("MaxPool", "a", kernel_shape=[2, 2]),
]


@pytest.fixture
def lacking(device, monkeypatch):
    """The device, without its convolutions."""
    others = [one for one in device.candidates if one.operator != "conv2d"]
    monkeypatch.setitem(vars(device), "candidates", others)
    return device


def test_node_moves_to_the_processor_only_if_asked_and_is_reported(lacking, random, caplog):
    weights = {"w": sample(random, (4, 4, 3, 3))}
    proto = model(NODES, {"x": ["n", 4, 5, 6]}, weights=weights)
    feeds = {"x": sample(random, (2, 4, 5, 6))}
    allowed = hal.load(proto, lacking, fallback=True)
    refusing = allowed if lacking.info.backend == "cpu" else hal.load(proto, lacking)
    with pytest.raises(hal.UnsupportedError, match="no kernel for conv2d"):
        refusing.evaluate(feeds)
    assert refusing.placement == {}
    if allowed is refusing:
        return

    for x in (feeds["x"], -feeds["x"], feeds["x"][:1]):
        expected = hal.load(proto, "cpu").evaluate({"x": x})["y"]
        np.testing.assert_allclose(allowed.evaluate({"x": x})["y"], expected, rtol=1e-5, atol=1e-4)
    assert allowed.placement == {'node "filter" (Conv)': "cpu:0"}
    (warning,) = caplog.messages
    assert f"runs on cpu:0: {lacking.info.spec} has no kernel for conv2d" in warning
