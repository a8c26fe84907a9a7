"""Python's values as JSON: dtypes, shapes, and the functions that some sizes call on the host.

A value is a number, a string, null, or `[n]` for the result of the nth call in a list. A call is a
word of the vocabulary, followed by its arguments.
"""

import dataclasses
import functools
import importlib
import json
import operator
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from hal.base import ALL_DTYPES, Array, DType, UnsupportedError
from hal.core import Layout, Operator
from hal.graph import Storage
from hal.symbolic.expression import Formula, Guards
from hal.symbolic.extent import polynomial

# Files hold these words, so each must keep its arguments and its results for good. What is to
# compute something else gets a new word.
VOCABULARY = {
    **{name: f"operator:{name}" for name in ("add", "sub", "mul", "floordiv", "mod", "lt", "eq")},
    **{name: f"builtins:{name}" for name in ("int", "max", "getattr")},
    "bytes": "builtins:bytes.fromhex",
    "fraction": "fractions:Fraction",
    "arange": "numpy:arange",
    "item": "numpy:ndarray.item",
    "tobytes": "numpy:ndarray.tobytes",
    **{name: f"{__name__}:_{name}" for name in ("word", "tuple", "dtype", "scalar")},
    **{name: f"{__name__}:_{name}" for name in ("polynomial", "guards", "record", "operator")},
    "formula": "hal.symbolic.expression:formula",
    "variable": "hal.symbolic.expression:unbound",
    "layout": "hal.core.layout:Layout",
    "storage": "hal.graph.symbol:Storage",
    "symbol": "hal.graph.symbol:Symbol",
    "flat": "hal.graph.symbol:_flat",
    "listed": "hal.graph.symbol:_listed",
    "strided": "hal.graph.symbol:_strided",
    "within": "hal.runtime.within:Within",
    "ceil_div": "hal.symbolic.integers:ceil_div",
    "argument": "hal.symbolic.scalar:word_of",
    "guided_step": "hal.deploy.frozen:guided_step",
    "product_step": "hal.deploy.frozen:product_step",
    "count_parts": "hal.kernels.combining:_count_parts",
    "part_length": "hal.kernels.combining:_part_length",
    "equal_parts": "hal.deploy.frozen:most_equal_parts",
    "winograd_tile": "hal.deploy.frozen:winograd_tile",
    "evaluate": "hal.builder.builder:_result",
    "range_count": "hal.symbolic.integers:range_length",
    "progression": "hal.deploy.frozen:progression",
    "extended": "hal.deploy.frozen:extended",
    "rounded_product": "hal.ops.resize:_rounded_product",
    "taps": "hal.deploy.frozen:taps",
    "stretch": "hal.ops.interpolation:Stretch",
    "moves": "hal.ops.interpolation:Stretch.moves",
    "nearest": "hal.ops.interpolation:Stretch.nearest",
    "interpolation": "hal.ops.interpolation:Interpolation",
    "reach": "hal.ops.interpolation:Interpolation.reach",
    "turns": "hal.onnx.rules.spectral:_turns",
}


class Encoder:
    def __init__(self, add_blob: Callable[[Array], object]) -> None:
        self.calls: list[list[Any]] = []
        self._add_blob = add_blob
        self._seen: dict[int, tuple[object, list[int]]] = {}
        self._numbers: dict[object, int] = {}

    def __call__(self, value: object) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self._seen:
            word, *arguments = self._call_for(value)
            call = [word, *map(self, arguments)]
            key = value if isinstance(value, Storage) else json.dumps(call)
            if self._numbers.setdefault(key, len(self.calls)) == len(self.calls):
                self.calls.append(call)
            self._seen[id(value)] = value, [self._numbers[key]]
        return self._seen[id(value)][1]

    def _call_for(self, value: Any) -> tuple[Any, ...]:
        match value:
            case tuple():
                return "tuple", *value
            case Storage():
                return "storage", value.nbytes, value.contents
            case Layout():
                return "layout", value.shape, value.dtype, value.element_strides, value.offset
            case np.dtype():
                return "dtype", value.name
            case np.generic():
                return "scalar", value.dtype, value.item()
            case np.ndarray():
                return "blob", self._add_blob(value.view(np.uint8)), value.dtype
            case bytes():
                return "bytes", value.hex()
            case Operator() if _operators().get(getattr(value, "name", "")) is type(value):
                return "operator", value.name, *_fields(value)
            case _ if isinstance(value, Hashable) and value in _words():
                return "word", _words()[value]
            case _ if _words().get(type(value)) == "fraction":
                return "fraction", *value.as_integer_ratio()
            case _ if type(value) in _words():
                return "record", type(value), *_fields(value)
        raise UnsupportedError(
            f"it computes with {value!r:.80} on the host, which no file can hold"
        )


class Decoder:
    """It makes only the values that are asked for."""

    def __init__(self, calls: list[list[Any]], blob: Callable[[int], Array]) -> None:
        self._calls, self._blob, self._made = calls, blob, dict[int, Any]()

    def __call__(self, value: Any) -> Any:
        if type(value) is not list:
            return value
        if (number := value[0]) not in self._made:
            word, *encoded = self._calls[number]
            arguments = [self(one) if type(one) is list else one for one in encoded]
            made = self._array(*arguments) if word == "blob" else _word(word)(*arguments)
            self._made[number] = made
        return self._made[number]

    def _array(self, number: int, dtype: DType) -> Array:
        return self._blob(number).view(dtype)


@functools.cache
def _word(word: str) -> Any:
    if word not in VOCABULARY:
        raise UnsupportedError(f"the compiled model needs {word!r} of a newer hal; upgrade hal")
    module, name = VOCABULARY[word].split(":")
    return operator.attrgetter(name)(importlib.import_module(module))


@functools.cache
def _words() -> dict[object, str]:
    return {_word(word): word for word in VOCABULARY}


@functools.cache
def _operators() -> dict[str, type[Operator]]:
    from hal.ops.plugin import hal_operators  # Few models need one on the host.

    return {one.name: one for one in hal_operators()}


def _fields(value: Any) -> list[tuple[str, Any]]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return [(one.name, getattr(value, one.name)) for one in fields if one.init]


def _tuple(*items: object) -> tuple[object, ...]:
    return items


def _dtype(name: str) -> DType:
    return next(one for one in ALL_DTYPES if one.name == name)


def _scalar(dtype: DType, number: float) -> object:
    return dtype.type(number)


def _polynomial(*terms: tuple[tuple[Formula, ...], int]) -> int:
    return polynomial(dict(terms))


def _guards(*expected: Any) -> Guards:
    return Guards(expected)


def _record(kind: type, *fields: tuple[str, Any]) -> object:
    return kind(**dict(fields))


def _operator(name: str, *fields: tuple[str, Any]) -> object:
    return _record(_operators()[name], *fields)
