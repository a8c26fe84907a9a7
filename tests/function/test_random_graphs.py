"""The optimised plan against the plain reference, which has no pass and shares no buffer."""

import functools

import hypothesis
import numpy as np
import pytest
from hypothesis import given, strategies as st

import hal
from arrays import TOLERANCES, assert_close
from graphs import dynamic_networks, networks
from hal.builder.constants import Constants
from hal.graph import Symbol
from hal.onnx.importing import import_model
from hal.onnx.segments import Continuation
from hal.onnx.tracing import Tracer
from hal.runtime.arguments import layouts_of

pytestmark = pytest.mark.many_kernels

LAYERS = 12  # Each may add a kernel's error.


def plainly(proto, x):
    reference = hal.device("reference")
    model = import_model(proto, reference.registry.onnx_rules)
    inputs = {name: Symbol.variable(one) for name, one in layouts_of({"x": x}).items()}
    graph, segment = Tracer(Continuation.of(model), Constants(reference)).segment(inputs)
    assert not segment.rest
    memory = {}

    def view(symbol):
        if symbol.value is not None:
            return symbol.value
        own = memory.setdefault(symbol.storage, np.zeros(symbol.storage.nbytes, np.uint8))
        return symbol.layout.view_of(own)

    view(graph.inputs["x"])[...] = x
    for step in graph.steps:
        results = step.operator.evaluate(*map(view, step.inputs))
        for symbol, result in zip(step.outputs, results, strict=True):
            view(symbol)[...] = result
    return {name: view(symbol) for name, symbol in graph.outputs.items()}


def test_optimised_plan_gives_what_the_plain_reference_does(device, monkeypatch):
    examples = hypothesis.settings().max_examples

    # Without a compiler to wait for, the passes and the sharing of buffers get many more.
    @hypothesis.settings(max_examples=examples * 2 // 3 if device.prelude else examples * 16)
    @given(networks(), st.sampled_from([1000, 10_000, None]))
    def check(network, cache_bytes):
        proto, x = network
        monkeypatch.setattr(device, "cache_bytes", cache_bytes)
        outputs = hal.load(proto, device).evaluate({"x": x})
        for name, expected in plainly(proto, x).items():
            assert_close(outputs[name], expected, LAYERS * TOLERANCES[x.dtype.name])

    check()


def outcome(evaluate, x):
    try:
        return evaluate(x)
    except hal.ShapeError:
        return None


@pytest.mark.slow
def test_a_result_does_not_depend_on_the_shapes_before_it(device):
    examples = hypothesis.settings().max_examples

    @hypothesis.settings(max_examples=examples // 4 if device.prelude else examples * 4)
    @given(dynamic_networks())
    def check(network):
        proto, inputs = network

        def history(order):
            function = hal.load(proto, device)
            return [outcome(function.evaluate, {"x": x}) for x in order]

        for x, ours, again in zip(
            inputs, history(inputs), history(inputs[::-1])[::-1], strict=True
        ):
            expected = outcome(functools.partial(plainly, proto), x)
            assert (ours is None) == (again is None) == (expected is None)
            for name in expected or ():
                assert_close(ours[name], expected[name], LAYERS * TOLERANCES[x.dtype.name])
                np.testing.assert_array_equal(ours[name], again[name])

    check()
