"""What a caller sees of a model, and may feed it."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import ArgumentError, StateError, as_numbers, cached_property, has_no_dtype
from hal.base.dtypes import Array, Precision, as_array
from hal.core import Layout, Tensor
from hal.graph.field import Field
from hal.graph.symbol import Symbol


class UndecidedError(StateError):
    """A shape follows from the values of inputs that have not been given."""


@dataclass(frozen=True, kw_only=True)
class Interface:
    name: str
    inputs: tuple[Field, ...]
    overridable: tuple[Field, ...]
    """Inputs that the caller may leave out, such as stored weights."""
    outputs: tuple[Field, ...]
    constants: Mapping[str, Symbol]
    precision: Precision = "float32"
    """What its plans may compute float32 in."""
    files: tuple[Path, ...] = ()
    """Those that it was read from."""
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """What the file says about it, under the names that ONNX Runtime uses."""

    @cached_property
    def feedable(self) -> Mapping[str, Field]:
        """Every input that a caller may give, by name."""
        return {field.name: field for field in (*self.inputs, *self.overridable)}

    @cached_property
    def _input_names(self) -> list[str]:
        return [field.name for field in self.inputs]

    @cached_property
    def _output_names(self) -> list[str]:
        return [field.name for field in self.outputs]

    def checked_feeds(self, inputs: Mapping[str, Any]) -> dict[str, Array | Tensor]:
        """What a caller passed, as arrays or tensors that fit the model's inputs."""
        feeds = self.checked_values(inputs)
        for field in self.inputs:
            if field.name not in feeds:
                raise ArgumentError(
                    f"the input {field.name!r} is missing; the model takes {self._input_names}"
                )
        return feeds

    def checked_values(self, inputs: Mapping[str, Any]) -> dict[str, Array | Tensor]:
        """The same, for any number of the inputs."""
        names = self._input_names
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"the model takes a dict with the inputs {names}")
        for name in inputs:
            if name not in self.feedable:
                raise ArgumentError(f"the model has no input {name!r}; it takes {names}")
        return {name: _feed_for(self.feedable[name], value) for name, value in inputs.items()}

    def input_layouts(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Layout]:
        """Those of the inputs, in order. `shapes` must give each that is dynamic."""
        names, layouts = self._input_names, {}
        if not isinstance(shapes, Mapping) or any(name not in names for name in shapes):
            raise ArgumentError(f"shapes is a dict keyed by the inputs {names}, not {shapes!r}")
        for field in self.inputs:
            if (shape := shapes.get(field.name, field.fixed_shape)) is None:
                raise ArgumentError(
                    f'the input "{field.name}" has a dynamic shape; '
                    f'give it with shapes={{"{field.name}": (...)}}'
                )
            layouts[field.name] = layout = Layout.dense(shape, field.dtype)
            field.check(layout.shape, layout.dtype)
        return layouts

    def declared(self, name: str) -> Field | None:
        fields = (*self.inputs, *self.overridable, *self.outputs)
        return next((field for field in fields if field.name == name), None)

    def check_outputs(self, names: Sequence[str]) -> None:
        known = self._output_names
        is_listed = isinstance(names, Collection) and not isinstance(names, str)
        if not is_listed or not all(name in known for name in names):
            raise ArgumentError(f"outputs is a list of some of {known}, not {names!r}")

    @property
    def tensor_names(self) -> list[str]:
        """Those that `read` and `field` take."""
        return [one.name for one in (*self.inputs, *self.outputs)]

    def check_tensor_name(self, name: str) -> None:
        check_name("tensor", name, self.tensor_names)


def check_name(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        from difflib import get_close_matches

        nearest = get_close_matches(str(name), list(dict.fromkeys(names)))
        hint = f"; the nearest are {nearest}" if nearest else ""
        raise ArgumentError(f"the model has no {kind} {name!r}{hint}")


def _feed_for(field: Field, value: Any) -> Array | Tensor:
    is_ready = isinstance(value, Tensor) or (
        type(value) is np.ndarray and value.dtype == field.dtype
    )
    feed = value if is_ready else _converted(field, value)
    field.check(feed.shape, feed.dtype)
    return feed


def _converted(field: Field, value: Any) -> Array:
    if has_no_dtype(value):
        return as_numbers(value, field.dtype, f'the values of input "{field.name}"')
    if (feed := as_array(value)).dtype.name in ("int4", "uint4", "int2", "uint2"):
        return feed.astype(np.uint8 if "u" in feed.dtype.name else np.int8)
    return feed
