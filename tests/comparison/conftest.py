import numpy as np
import onnx
import pytest

from models import model, node


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Three convolutions, of which the second has 7 filters. It is also net.onnx, here."""
    random = np.random.default_rng(0)
    shapes = {"w1": (5, 3, 3, 3), "w2": (7, 5, 3, 3), "w3": (5, 7, 1, 1), "dense": (5, 4)}
    nodes = [
        node("Conv", "x w1", "a", name="first", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b w2", "c", name="<script>alert(1)</script>", pads=[1] * 4),
        node("Identity", "c", "d"),
        node("Relu", "d", "e", name="active"),
        node("Conv", "e w3", "f", name="third"),
        node("Add", "f b", "g"),
        node("GlobalAveragePool", "g", "h"),
        node("Flatten", "h", "i"),
        node("MatMul", "i dense", "j"),
        node("Softmax", "j"),
    ]
    weights = {name: random.normal(0, 0.2, shape).astype("f") for name, shape in shapes.items()}
    proto = model(nodes, {"x": ["batch", 3, 12, 10]}, weights=weights)
    monkeypatch.chdir(tmp_path)
    onnx.save(proto, "net.onnx")
    return proto
