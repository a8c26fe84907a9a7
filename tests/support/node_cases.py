"""The node cases of the `onnx` package whose inputs and outputs are tensors of our dtypes."""

import re
import warnings

import onnx
from onnx.backend.test.loader import load_model_tests

from hal.backend import DTYPES

TYPES = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES}
QUANTISING = re.compile("quantize|qlinear|convinteger|matmulinteger")


def tensor_cases():
    """Quantisation aside."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        if types <= TYPES and not QUANTISING.search(case.name):
            yield case
