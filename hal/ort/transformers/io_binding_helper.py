"""The one part of ONNX Runtime's tools that Optimum needs to run a model."""

from importlib import import_module
from typing import Any

from hal.base import ALL_DTYPES
from hal.ort.values import type_name

_DTYPES = {type_name(dtype): dtype for dtype in ALL_DTYPES}


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _DTYPES[ort_type].type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), _DTYPES[ort_type].name)
