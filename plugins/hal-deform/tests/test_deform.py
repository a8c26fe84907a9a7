import warnings

import numpy as np
import onnx.parser
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import hal

with warnings.catch_warnings(action="ignore"):  # Other operators' cases overflow on purpose.
    NODE_CASES = collect_testcases("DeformConv")

EVERY_OPTION = """
<ir_version: 9, opset_import: ["": 19]>
deform (float[2, 6, 7, 8] x, float[4, 3, 3, 2] w, float[2, 36, 4, 7] offset, float[4] bias,
        float[2, 18, 4, 7] mask) => (float[2, 4, 4, 7] y) {
    y = DeformConv<group = 2, offset_group = 3, strides = [2, 1], dilations = [1, 2],
                   pads = [2, 0, 1, 1]>(x, w, offset, bias, mask)
}
"""


def test_conformance(device):
    validation = hal.validate(device, operators=["deform_im2col"], full=True)
    assert validation
    assert not validation.count("unsupported")


def test_onnx_has_node_cases():
    assert len(NODE_CASES) >= 4


@pytest.mark.parametrize("case", NODE_CASES, ids=lambda case: case.name)
def test_onnx_node_case(device, case):
    function = hal.load(case.model, device)
    for inputs, (expected,) in case.data_sets:
        feeds = {field.name: x for field, x in zip(function.inputs, inputs, strict=True)}
        (actual,) = function.evaluate(feeds).values()
        np.testing.assert_allclose(actual, expected, case.rtol, case.atol)


def test_every_option_together_equals_onnxs_evaluator(device):
    model, random = onnx.parser.parse_model(EVERY_OPTION), np.random.default_rng(0)
    function = hal.load(model, device)
    feeds = {one.name: 2 * random.standard_normal(one.shape, np.float32) for one in function.inputs}
    (expected,) = ReferenceEvaluator(model).run(None, feeds)
    actual = function.evaluate(feeds)["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def test_wild_offsets_read_nothing_outside(device):
    device = hal.device(device)
    wild = np.float32([1e30, -1e30, 2**31, np.inf, np.nan, 0.5])
    x, offset = np.ones((1, 1, 1, 6), np.float32), np.tile(wild, (1, 2, 1, 1))
    kernel = device.kernel("deform_im2col", *map(device.tensor, (x, offset)), kernel_size=1)
    kernel.run()
    np.testing.assert_array_equal(kernel.outputs[0].numpy().flat, [0, 0, 0, np.nan, np.nan, 0.25])
    assert kernel.border_size is None


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[2, 36, 4, 7]", "[2, 36, 4, 6]", r"offset must have shape \(2, 36, 4, 7\)"),
        ("offset_group = 3", "offset_group = 4", "4 equal groups"),
        ("[2, 6, 7, 8]", "[2, 6, 7, 8, 9]", "two spatial axes"),
    ],
)
def test_bad_node_is_refused_at_load(old, new, cause):
    with pytest.raises(hal.HalError, match=f"DeformConv.*{cause}"):
        hal.load(onnx.parser.parse_model(EVERY_OPTION.replace(old, new)), "reference")
