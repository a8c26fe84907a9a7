import json
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest

import hal

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
PADDED = """padded (float[n, 2, h, w] x, float[3, 2, 3, 3] f) => (float[n, 3, ?, ?] y)
    <int64[8] sides = {0, 0, 0, 2, 0, 0, 1, 1}, float fill = {%s}> {
    wider = Pad(x, sides, fill)
    y = Conv<pads = [1, 0, 0, 0]>(wider, f)
}"""
DENSE = """dense (float[n, 4] x, float[4, 4] w) => (float[4, 4] y) {
    product = MatMul(x, w)
    sum = Add(product, x)
    hidden = Relu(sum)
    turned = Transpose(hidden)
    gram = MatMul(turned, x)
    y = Tanh(gram)
}"""


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (PADDED % 0, [("conv2d", ["padding folding", "fusion"])]),
        (PADDED % 1, [("pad", []), ("conv2d", ["fusion"])]),
        (DENSE, [("hal_subgraph", ["blas", "fusion"])]),
    ],
    ids=["zeros", "ones", "dense"],
)
def test_the_plan_changes_and_the_results_do_not(text, steps, tmp_path):
    model, random = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    function = hal.load(model, "cpu")
    for size in (3, 7, 1):
        shapes = {
            field.name: [size if isinstance(extent, str) else extent for extent in field.shape]
            for field in function.inputs
        }
        feeds = {name: random.standard_normal(shape, "f") for name, shape in shapes.items()}
        (expected,) = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
        np.testing.assert_allclose(function.evaluate(feeds)["y"], expected, atol=1e-5)
        assert hal.compare(model, "cpu", feeds)

    onnx.save(model, path := tmp_path / "model.onnx")
    command = [sys.executable, "-m", "hal", "inspect", path, "--device=cpu", "--plan", "--json"]
    plan = json.loads(subprocess.check_output(command))["plan"]
    assert [(one["operator"], one["rewrites"]) for one in plan["steps"]] == steps
