"""A small network, and the forms that ONNX Runtime's quantiser gives it."""

from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime import quantization

from models import from_text

GRAPH = """(float[N, 3, 12, 12] x) => (float[N, 10] y) {
    ["stem"] a = Conv <pads = [1, 1, 1, 1]> (x, stem, bias)
    ["relu"] b = Relu(a)
    ["pool"] c = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
    ["depthwise"] d = Conv <group = 32, pads = [1, 1, 1, 1]> (c, each)
    ["pointwise"] e = Conv(d, mixing)
    ["residual"] f = Add(e, c)
    ["mean"] g = GlobalAveragePool(f)
    ["flatten"] h = Flatten(g)
    ["head"] y = MatMul(h, head)
}"""
SHAPES = {
    "stem": (32, 3, 3, 3),
    "bias": 32,
    "each": (32, 1, 3, 3),
    "mixing": (32, 32, 1, 1),
    "head": (32, 10),
}
IMAGES = np.random.default_rng(1).normal(size=(4, 3, 12, 12)).astype("f")
FORMS = {
    "qdq": {"per_channel": True},
    "unsigned": {"activation_type": quantization.QuantType.QUInt8},
    "operators": {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
    },
    "dynamic": None,
}


def weights():
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.2, shape).astype("f") for name, shape in SHAPES.items()}


def save(folder, form, changed=None, **options):
    """The paths of the original and of its quantised form."""
    paths = folder / "original.onnx", folder / f"{form}.onnx"
    proto = from_text(GRAPH, weights() | (changed or {}), opset=17)
    del proto.opset_import[1:]
    onnx.save(proto, paths[0])
    if FORMS[form] is None:
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8, **options)
    else:
        samples = iter([{"x": IMAGES}])
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantization.quantize_static(*paths, reader, **FORMS[form], **options)
    return paths
