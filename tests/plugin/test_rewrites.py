"""The hook `hal_rewrites`, and how `hal compare` finds a wrong rewrite."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import hal
from arrays import assert_close, sample
from hal.backend import Delegate, Rewrite, Symbol
from hal.cli import main
from hal.passes import layers, pipeline as passes
from models import model, node, onnx_runtime

pytestmark = pytest.mark.many_kernels


@pytest.fixture
def network(random):
    nodes = [
        node("Conv", "x w", "a", name="conv"),
        node("BatchNormalization", "a s s s s", "b", name="norm"),
        node("Sigmoid", "b", "c", name="gate"),
        node("Transpose", "c", "d", perm=[0, 1, 3, 2]),
        node("Tanh", "d", name="last"),
    ]
    weights = {"w": sample(random, (2, 3, 1, 1)), "s": np.float32([0.5, 2])}
    return model(nodes, {"x": ["n", 3, 4, 5]}, weights=weights)


@pytest.fixture
def offer(monkeypatch):
    registry = hal.device("reference").registry
    return lambda *offered: monkeypatch.setattr(registry, "rewrites", lambda device: offered)


def sigmoid_by_tanh(half):
    def rewrite(site):
        if site.operator.name != "sigmoid":
            return None
        make, scale = hal.device("reference").registry.operators, Symbol.constant(np.float32(half))
        curve = site.apply(make["tanh"](), site.apply(make["mul"](), site.inputs[0], scale))
        return site.apply(make["add"](), site.apply(make["mul"](), curve, scale), scale)

    return Rewrite(name="by tanh", replace=rewrite)


def test_a_right_rewrite_serves_every_shape_and_is_no_fault(device, network, offer, random):
    offer(sigmoid_by_tanh(0.5))
    function = hal.load(network, device)
    for batch in (2, 5):
        feeds = {"x": sample(random, (batch, 3, 4, 5))}
        assert_close(function.evaluate(feeds)["y"], onnx_runtime(network, feeds)["y"])
    comparison = hal.compare(network, device)
    assert comparison
    assert any("by tanh" in one.rewrites for one in comparison.measurements)


def test_a_wrong_rewrite_is_named(network, offer, tmp_path, monkeypatch, capsys):
    offer(sigmoid_by_tanh(0.501))
    (fault,) = hal.compare(network, "cpu").faults
    assert "by tanh" in fault.rewrites
    assert "gate" in fault.nodes

    monkeypatch.chdir(tmp_path)
    onnx.save(network, "net.onnx")
    assert main(["compare", "net.onnx", "--devices=reference,cpu", "--report=page.html"]) == 1
    assert "by tanh" in capsys.readouterr().out.partition("The first fault")[2].splitlines()[0]
    assert "rewrites against the plain graph" in (tmp_path / "page.html").read_text()


def test_a_wrong_folding_is_named(network, monkeypatch):
    def careless(site):
        if site.operator.name == "batch_norm":
            site.operator = replace(site.operator, epsilon=1e-3)
        return layers.FOLD_BATCH_NORM.replace(site)

    monkeypatch.setattr(passes, "FOLD_BATCH_NORM", Rewrite(name="folding", replace=careless))
    (fault,) = hal.compare(network, "cpu").faults
    assert (fault.rewrites[0], fault.nodes[:2]) == ("folding", ("conv", "norm"))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda site: site.inputs[0],
            hal.ShapeError,
            "the rewrite bad gave float32 .* in place of",
        ),
        (lambda site: {}["key"], hal.DeviceError, "the rewrite bad on reference:0 raised KeyError"),
        (lambda site: 5, hal.DeviceError, "the rewrite bad on reference:0 raised"),
    ],
)
def test_a_broken_rewrite_is_an_error_at_its_node(network, offer, function, error, message):
    offer(Rewrite(name="bad", replace=function))
    with pytest.raises(error, match=f'"conv".*{message}'):
        hal.load(network, "reference").evaluate({"x": np.zeros((2, 3, 4, 5), "f")})


class OnHost(hal.Kernel):
    def __init__(self, problem, gain):
        super().__init__(problem.inputs, problem.outputs, is_parallelisable=False)
        self.subgraph, self.gain = problem.operator, gain

    def enqueue(self, window, queue):
        results = self.subgraph.evaluate(*(x.numpy() for x in self.inputs))
        for output, result in zip(self.outputs, results, strict=True):
            output.write(result * np.float32(self.gain))


@pytest.mark.parametrize("gain", [1, 1.001])
def test_a_delegate_takes_a_region_with_its_views(device, network, offer, random, gain):
    taken = []

    def build(problem):
        taken.append([term.operator.name for term in problem.operator.terms])
        return OnHost(problem, gain)

    names = ("sigmoid", "tanh")
    offer(Delegate(name="host", accepts=lambda site: site.operator.name in names, build=build))
    function = hal.load(network, device)
    for batch in (2, 5):
        feeds = {"x": sample(random, (batch, 3, 4, 5))}
        assert_close(function.evaluate(feeds)["y"], gain * onnx_runtime(network, feeds)["y"])
    assert taken == [["sigmoid", "hal_view", "tanh"]] * 2
    faults = hal.compare(network, device).faults
    assert [fault.nodes for fault in faults] == [("gate", "last")] * (gain != 1)
