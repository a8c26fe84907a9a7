"""Operators on each element by itself. Their inputs broadcast, and they can be fused."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from hal.base import ArgumentError, Array, DType, as_dtype, is_float, limits
from hal.core import Body, Case, Operator, Rounding, Uniform
from hal.core.layout import Layout, are_same, broadcast_shapes
from hal.graph import OnnxNode, OnnxRule, Symbol
from hal.ops.checks import body_source, require_dtype

CASE_SHAPE = (2, 3, 37)
_EVERY_SIZE = np.outer([1, -1], np.geomspace(1e-9, 85, 3 * 37)).astype("f").reshape(CASE_SHAPE)


@dataclass(frozen=True, kw_only=True)
class Elementwise(Operator):
    """A subclass gives its `inputs`, its `source` and its `reference`."""

    is_elementwise = True
    inputs: ClassVar[tuple[str, ...]] = ("x",)
    scalars: ClassVar[tuple[str, ...]] = ()
    """The attributes that the source reads, as `real`."""
    source: ClassVar[str]
    integer_source: ClassVar[str | None] = None
    """Takes the place of `source` where the first input is no float."""
    kinds: ClassVar[str] = "fiu"
    """The kinds of dtype that the operator takes, in NumPy's letters."""
    roundings: ClassVar[float] = 16
    """The kernel's relative error. A unit in the last place is two roundings."""

    def infer(self, *inputs: Layout) -> Layout:
        if len(inputs) != len(self.inputs):
            raise ArgumentError(f"{self.name} takes {', '.join(self.inputs)}; it got {len(inputs)}")
        self.check_dtypes(*inputs)
        shape = broadcast_shapes(*(layout.shape for layout in inputs))
        order = next((layout.order for layout in inputs if are_same(layout.shape, shape)), None)
        return Layout.dense(shape, self.result_dtype(*inputs), order)

    def check_dtypes(self, *inputs: Layout) -> None:
        require_dtype(self.name, *inputs, kinds=self.kinds)

    def result_dtype(self, *inputs: Layout) -> DType:
        return inputs[0].dtype

    def portable(self, *inputs: Layout) -> Body:
        source = self.source if is_float(inputs[0].dtype) else self.integer_source or self.source
        scalars = {name: float(getattr(self, name)) for name in self.scalars}
        return Body(source=source, inputs=self.inputs, scalars=scalars)

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        return rounding.computed(rounding.exact, self.roundings)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        others = len(cls.inputs) - 1
        yield Case("plain", cls(), [CASE_SHAPE] * len(cls.inputs))
        yield Case("no elements", cls(), [(2, 0, 37)] * len(cls.inputs))
        if not others and "f" in cls.kinds:
            yield Case("values of every size", cls(), [_EVERY_SIZE], dtypes=["float32"])
        if others:
            yield Case("broadcast", cls(), [CASE_SHAPE, *[(3, 1)] * others], dtypes=["float32"])

    @classmethod
    def standing_for(cls, op_type: str, *attributes: str) -> OnnxRule:
        """The rule for an ONNX operator with the same inputs, and these attributes as options."""

        def lower(node: OnnxNode) -> Symbol:
            options = {name: value for name, value in node.attributes.items() if name in attributes}
            return node.apply(cls(**options), *node.given)

        return OnnxRule(op_type, lower)


class Formula(Elementwise):
    """An operator without options, which is a line of NumPy and a line of C."""

    function: ClassVar[Any]

    @classmethod
    def of(cls, name: str, function: Any, *sources: str, **traits: Any) -> type[Self]:
        """A subclass with the inputs of `function`. A second source is the one for integers."""
        is_ufunc = isinstance(function, np.ufunc)
        inputs = "xy"[: function.nin] if is_ufunc else inspect.signature(function).parameters
        traits |= zip(("source", "integer_source"), sources, strict=False)
        traits |= {"name": name, "inputs": tuple(inputs), "function": staticmethod(function)}
        return type(name.title().replace("_", ""), (cls,), {"__module__": __name__, **traits})

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(self.function(*inputs))


class Copy(Elementwise):
    name, source, kinds, is_exact = "copy", "out = x;", "fiub", True

    def reference(self, x: Array) -> Array:
        return x


@dataclass(frozen=True, kw_only=True)
class Cast(Elementwise):
    """Integers wrap. A float goes towards zero to the nearest integer that fits, and NaN to 0."""

    name, source, kinds = "cast", "out = x;", "fiub"
    roundings = 1
    to: DTypeLike

    def result_dtype(self, *inputs: Layout) -> DType:
        return as_dtype(self.to)

    def reference(self, x: Array) -> Array:
        to = as_dtype(self.to)
        if not self._saturates(x.dtype):
            return x if is_float(to) else x.astype(to)
        low, high = np.array(limits(to), to)
        inside = np.where((x > low) & (x < high), x, 0).astype(to)
        return np.where(x <= low, low, np.where(x >= high, high, inside))

    def portable(self, *inputs: Layout) -> Body:
        if inputs[0].dtype == bool:  # GCC vectorises this only by way of an integer that it keeps.
            return Body(source="out = x & one;", inputs=self.inputs, scalars={"one": np.int32(1)})
        if not self._saturates(inputs[0].dtype):
            return super().portable(*inputs)
        low, high = np.array(limits(as_dtype(self.to)), self.to)
        source = body_source("cast_to_integer")
        return Body(source=source, inputs=self.inputs, scalars={"low": low, "high": high})

    def _saturates(self, dtype: DType) -> bool:
        return is_float(dtype) and as_dtype(self.to).kind in "iu"

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("to float16", cls(to="float16"), [CASE_SHAPE])
        yield Case("to bfloat16", cls(to="bfloat16"), [CASE_SHAPE], dtypes=["float32"])
        yield Case("to float32", cls(to="float32"), [CASE_SHAPE], dtypes=["float16", "bfloat16"])
        yield Case("to int8", cls(to="int8"), [Uniform(CASE_SHAPE, -200, 200)], dtypes=["float32"])
        yield Case("to bool", cls(to="bool"), [CASE_SHAPE], dtypes=["int64"])
