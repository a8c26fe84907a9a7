"""Results that lie where their readers want them, and layouts that survive a normalisation."""

import numpy as np
import pytest

import hal
from arrays import sample
from hal.function.executor import Executor
from hal.onnx.importing import import_model
from models import from_text, onnx_runtime

START = "a = Conv(x, w) b = Conv(x, v)"
CONCATS = {
    "two branches": ("c = Concat<axis = 1>(a, b)", False),
    "along rows": ("c = Concat<axis = 2>(a, b)", False),
    "a part twice": ("c = Concat<axis = 1>(a, b, a)", True),
    "a part made from another": ("p = Conv(a, u) c = Concat<axis = 1>(a, p, b)", True),
    "parts of two results": (
        "p = Concat<axis = 1>(a, b) q = Concat<axis = 1>(b, a)"
        " m = MaxPool<kernel_shape = [1, 1]>(p)"
        " n = MaxPool<kernel_shape = [1, 1]>(q) c = Sub(m, n)",
        True,
    ),
    "nested": ("p = Concat<axis = 1>(a, b) q = Conv(x, w2) c = Concat<axis = 1>(q, p)", True),
}
"""Each, and whether a part must still be copied."""


def checked(device, random, body, **constants):
    """The steps of a model that agrees with ONNX Runtime at two sizes."""
    weights = {name: sample(random, (32, 3, 1, 1)) for name in ("w", "v", "w2")}
    weights |= {"u": sample(random, (32, 32, 1, 1)), **constants}
    proto = from_text(f"(float[n, 3, h, k] x) => (float y) {{ {body} }}", weights, opset=21)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    function = hal.load(proto, device)
    for shape in [(1, 3, 9, 5), (2, 3, 6, 7)]:
        feeds = {"x": sample(random, shape)}
        right = onnx_runtime(proto, feeds)["y"]
        np.testing.assert_allclose(
            function.evaluate(feeds)["y"], right, atol=1e-5 * abs(right).max()
        )
    assert hal.compare(proto, ["reference", device], inputs=feeds)
    model = import_model(proto, device.registry.onnx_rules)
    with Executor(model, device).evaluation(feeds) as plan:
        return plan.graph.steps


@pytest.mark.many_kernels
@pytest.mark.parametrize("case", CONCATS)
def test_parts_are_written_in_place(compiling_device, random, case):
    body = f"{START} {CONCATS[case][0]} y = MaxPool<kernel_shape = [2, 2]>(c)"
    steps = checked(compiling_device, random, body)
    copies = [x for x in steps if x.nodes and x.nodes[0].kind == "Concat" and x.outputs[0].size]
    assert bool(copies) == CONCATS[case][1] or compiling_device.info.is_gpu


@pytest.mark.many_kernels
def test_enlarged_image_changes_its_order_while_it_is_small(compiling_device, random):
    body = 'a = Conv(x, w) y = Resize<mode = "linear">(a, , scales)'
    steps = checked(compiling_device, random, body, scales=np.float32([1, 1, 3, 2]))
    assert sum(step.outputs[0].ndim == 4 for step in steps) == 3  # The others make the taps.


@pytest.mark.many_kernels
@pytest.mark.parametrize("groups", [1, 8, 32])
@pytest.mark.parametrize(
    "spelling",
    [
        "c = GroupNormalization<num_groups = GROUPS>(a, each, each)",
        "s = Shape(a) p = Reshape(a, grouped) q = InstanceNormalization(p, gain, gain) "
        "c = Reshape(q, s)",
    ],
)
def test_group_norm_keeps_channels_last(compiling_device, random, spelling, groups):
    body = f"a = Conv(x, w, far) {spelling.replace('GROUPS', str(groups))} y = Conv(c, u)"
    constants = {"each": sample(random, 32), "gain": sample(random, groups)}
    constants |= {"grouped": np.int64([0, groups, -1]), "far": np.full(32, 5, np.float32)}
    *_, last = checked(compiling_device, random, body, **constants)
    is_last = last.inputs[0].layout.element_strides[1] == 1
    assert is_last == compiling_device.prefers_channels_last


def test_large_planar_images_are_transposed_around_a_convolution(random):
    body = "c = Conv<pads = [1, 1, 1, 1]>(x, w) y = Add(c, x)"
    weights = {"w": sample(random, (16, 16, 3, 3))}
    proto = from_text(f"(float[n, 16, h, k] x) => (float[n, 16, h, k] y) {{ {body} }}", weights)
    function = hal.load(proto, "cpu")
    for shape in [(1, 16, 20, 17), (2, 16, 3, 5)]:
        right = onnx_runtime(proto, feeds := {"x": sample(random, shape)})["y"]
        np.testing.assert_allclose(function(**feeds), right, atol=1e-5 * abs(right).max())
    with function._executor.acquire(feeds) as plan:
        assert [x.operator.name for x in plan.graph.steps] == ["copy", "conv2d", "copy"]
