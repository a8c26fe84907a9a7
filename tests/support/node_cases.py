"""The node cases of the `onnx` package that hold only our operators and dtypes."""

import warnings

import onnx
from onnx.backend.test.loader import load_model_tests

import hal
from hal.backend import DTYPES

TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES}


def supported_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    known = {*hal.device("reference").registry.onnx_rules, ("", "Constant")}
    # Attention, spelt out in nodes, is slow to compile and no part of a convolutional network.
    cases = [case for case in cases if not case.name.startswith("test_attention")]
    for case in cases:
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if types <= TYPES and all((one.domain, one.op_type) in known for one in graph.node):
            yield case
