"""Operators with many attributes, over combinations that ONNX's own cases leave out."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, strategies as st
from onnx.reference import ReferenceEvaluator

import hal
from arrays import SEEDS, assert_close, sample
from models import model, node, onnx_runtime

pytestmark = pytest.mark.many_kernels

RANKS = st.integers(1, 3)


def each(data, rank, low, high):
    return data.draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))


def run(device, proto, x):
    return hal.load(proto, device).evaluate({"x": x})


@given(RANKS, st.booleans(), st.integers(1, 2), st.data(), SEEDS)
def test_convolutions_agree_with_pytorch(device, rank, transposed, groups, data, random):
    size, stride, dilation = (each(data, rank, 1, 3) for _ in range(3))
    pads, extra = each(data, rank, 0, 2), {}
    x = sample(random, (2, 2 * groups, *each(data, rank, 7, 9)))
    w = sample(random, (2 * groups, 3, *size) if transposed else (3 * groups, 2, *size))
    weights = {"w": w, "b": sample(random, 3 * groups)}
    if transposed:
        reach = np.maximum(stride, dilation).tolist()
        extra = {"output_padding": [data.draw(st.integers(0, most - 1)) for most in reach]}
    peer = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
    tensors = [torch.from_numpy(one).double() for one in (x, *weights.values())]
    expected = peer(*tensors, stride, pads, dilation=dilation, groups=groups, **extra)

    attributes = {"strides": stride, "dilations": dilation, "pads": pads * 2, "group": groups}
    nodes = [node("Conv" + "Transpose" * transposed, "x w b", **attributes, **extra)]
    assert_close(run(device, model(nodes, {"x": x.shape}, weights=weights), x)["y"], expected)


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "SAME_LOWER", "output_padding": [1, 0]},
        {"auto_pad": "VALID"},
        {"output_shape": [8, 7]},
        {"output_shape": [10, 11], "auto_pad": "SAME_UPPER"},
        {"pads": [0, 2, 1, 0]},
    ],
)
def test_transposed_convolution_is_cropped_as_in_onnx_runtime(device, random, attributes):
    x, w = sample(random, (1, 2, 4, 5)), sample(random, (2, 3, 3, 4))
    nodes = [node("ConvTranspose", "x w", strides=[2, 2], **attributes)]
    proto = model(nodes, {"x": x.shape}, weights={"w": w})
    assert_close(run(device, proto, x)["y"], onnx_runtime(proto, {"x": x})["y"])


@given(RANKS, st.booleans(), st.booleans(), st.data(), SEEDS)
def test_pools_agree_with_onnx_runtime(device, rank, ceil_mode, flag, data, random):
    attributes = {
        "kernel_shape": data.draw(st.sampled_from([[2, 3, 2], [3, 2, 3]]))[:rank],
        "strides": [2, 1, 2][:rank],
        "pads": each(data, 2 * rank, 0, 1),
        "ceil_mode": ceil_mode,
    }
    x = random.integers(0, 4, (2, 3, *each(data, rank, 4, 6))).astype("float32")  # With ties.
    nodes = [
        node("MaxPool", "x", "most where", storage_order=flag, **attributes),
        node("Cast", "where", "index", to=onnx.TensorProto.FLOAT),
        node("AveragePool", "x", "mean", count_include_pad=flag, **attributes),
    ]
    proto = model(nodes, {"x": x.shape}, "most index mean", opset=19)
    ours = run(device, proto, x)
    for name, expected in onnx_runtime(proto, {"x": x}).items():
        assert_close(ours[name], expected)


@given(
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    st.lists(st.sampled_from([0.25, 0.5, 0.625, 1, 1.5, 2, 3.25]), min_size=2, max_size=2),
    st.data(),
    SEEDS,
)
def test_resize_agrees_with_onnxs_evaluator(
    device, mode, transform, rounding, scales, data, random
):
    x = sample(random, (1, 2, *each(data, 2, 4, 9)))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "axes": [2, 3]}
    if mode == "nearest":
        attributes["nearest_mode"] = rounding
    else:
        attributes |= {key: data.draw(st.booleans()) for key in ("antialias", "exclude_outside")}
    nodes = [node("Resize", "x _ scales", **attributes)]
    proto = model(nodes, {"x": x.shape}, weights={"scales": np.float32(scales)}, opset=19)
    assert_close(run(device, proto, x)["y"], ReferenceEvaluator(proto).run(None, {"x": x})[0])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op_type", "opset", "scale"), [("Upsample", 9, 2.5), ("Resize", 10, 3), ("Resize", 10, 0.7)]
)
def test_old_resize_agrees_with_onnx_runtime(device, random, op_type, opset, scale, mode):
    x, scales = sample(random, (1, 2, 10, 7)), {"scales": np.float32([1, 1, scale, 2])}
    proto = model([node(op_type, "x scales", mode=mode)], {"x": x.shape}, "y", scales, opset=opset)
    assert_close(run(device, proto, x)["y"], onnx_runtime(proto, {"x": x})["y"])


@given(st.data())
def test_slice_agrees_with_onnx_runtime(data):
    bounds = st.integers(-7, 7) | st.just(-(2**63))
    start, end, step = data.draw(st.tuples(bounds, bounds, st.sampled_from([-3, -1, 1, 2])))
    weights = {"start": [start], "end": [end], "axis": [-1], "step": [step]}
    x = np.arange(10, dtype="float32").reshape(2, 5)
    proto = model([node("Slice", "x start end axis step")], {"x": x.shape}, weights=weights)
    expected = onnx_runtime(proto, {"x": x})["y"]
    np.testing.assert_array_equal(run("reference", proto, x)["y"], expected, strict=True)
