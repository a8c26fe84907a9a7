"""Outputs that come back as inputs of the next evaluation."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from hal.base import Array, DType, Lock, as_array
from hal.base.errors import ArgumentError, BoundsError, DTypeError, ShapeError, StateError
from hal.core import Device, HostDevice, Shape, Tensor, cache_layout
from hal.graph import Field, Interface
from hal.runtime.arguments import Feeds, Shaped
from hal.runtime.bytecode import gatherer
from hal.runtime.caches import NO_CACHES, Caches
from hal.runtime.executable import BORROWED, Executable
from hal.runtime.plan import Plan
from hal.runtime.within import lies_within
from hal.symbolic.integers import as_axis, as_integer


class Values(NamedTuple):
    """A state at one moment. No element of it is overwritten, unless it has been truncated."""

    plain: Mapping[str, Array | Tensor]
    caches: Caches = NO_CACHES

    def by_name(self) -> dict[str, Array | Tensor]:
        return {**self.caches.tensors(), **self.plain}


class State:
    """The values of the inputs that outputs feed."""

    def __init__(self, model: Interface, links: Mapping[str, str], device: Device) -> None:
        self.fields = _linked_fields(model, links)
        """The input that each output feeds."""
        self.links = {output: field.name for output, field in self.fields.items()}
        self.turn: AbstractContextManager[object] = Lock() if links else nullcontext()
        """Held from reading the values until replacing them, so that no step is lost."""
        self._device, fed = device, set(self.links.values())
        self._named = {
            extent: (field.name, axis)
            for field in model.inputs
            if field.name not in fed
            for axis, extent in enumerate(field.shape or ())
            if isinstance(extent, str)
        }
        """Where the caller's inputs have each named extent."""
        self.growing = {
            self.fields[y.name].name: axis
            for y in model.outputs
            if y.name in self.fields and (axis := self._growing_axis(y)) is not None
        }
        """For each input that comes back longer, the axis along which it does."""
        self._initial = {x: np.asarray(model.constants[x].value) for x in fed & {*model.constants}}
        self.values = Values(self._initial)

    def keep_in_place(self, caches: Mapping[str, int]) -> None:
        """Learn which inputs the executables take as caches. A file has chosen those itself."""
        self._axes, outputs = caches, {x: y for y, x in self.links.items()}
        self._cache_outputs = [outputs[name] for name in caches if name in outputs]
        self._others = {y: field for y, field in self.fields.items() if field.name not in caches}
        self._extents: WeakKeyDictionary[Executable, Any] = WeakKeyDictionary()
        """For an executable that appends to all caches, what gives their extents afterwards."""

    def optional_in(self, model: Interface) -> Interface:
        """The model, with these inputs no longer asked of the caller."""
        fed = dict.fromkeys(self.fields.values())
        return dataclasses.replace(
            model,
            inputs=tuple(field for field in model.inputs if field not in fed),
            overridable=tuple(dict.fromkeys((*model.overridable, *fed))),
        )

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """With the state, which is zeros where it has no value yet."""
        feeds = {**self.values.by_name(), **given}
        for field in self.fields.values():
            if field.name not in feeds:
                feeds[field.name] = np.zeros(self._first_shape(field, given), field.dtype)
        return feeds

    def fed(self, given: Feeds) -> tuple[dict[str, Array | Tensor], Caches]:
        """The same, with the caches apart and in memory that they may grow in."""
        plain, caches = self.values
        is_stateless = not self.fields and not self._axes
        if is_stateless or (caches.blocks and self._axes.keys().isdisjoint(given)):
            return {**plain, **given}, caches
        feeds = self.completed(given)
        own = {name: self._as_cache(name, feeds.pop(name)) for name in self._axes}
        return feeds, Caches.of(self._axes, own)

    def check_results(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        for output, field in self.fields.items():
            if output in shapes and not field.fits(shapes[output]):
                raise ShapeError(
                    f'the output "{output}" has shape {shapes[output]}, and so cannot feed '
                    f'"{field.name}", which takes {field.shape_text}'
                )

    def following(self, plan: Plan, before: Caches) -> Values:
        """The values after a plan's run, once its queue has finished."""
        executable, plain = plan.executable, dict[str, Array | Tensor]()
        others = self._others if len(self._cache_outputs) == len(self._axes) else self.fields
        for name, field in others.items():
            self.check_results({name: executable.outputs[name].layout(plan.registers).shape})
            # A host's run has finished, and there an array is the quicker copy.
            is_on_host = isinstance(self._device, HostDevice)
            plain[field.name] = plan.read(name) if is_on_host else plan.copy(plan.outputs[name])
        if others is self.fields or not self._axes:
            return Values(plain)
        return Values(plain, self._caches_after(plan, before))

    def reset(self, values: Mapping[str, Array | Tensor]) -> None:
        with self.turn:
            self.values = Values({**self._initial, **values})

    def is_cache(self, output: str) -> bool:
        return self.links.get(output) in self._lengthwise

    def truncate(self, length: int) -> None:
        length, values = as_integer(length, "length", minimum=0), self.values.by_name()
        for name in (field.name for field in self._linked()):
            if (axis := self._lengthwise.get(name)) is None:
                raise StateError(f'the state "{name}" does not grow, and so cannot be cut back')
            if length > (held := values[name].shape[axis] if name in values else 0):
                raise BoundsError(f'the state "{name}" has {held} positions, fewer than {length}')
        self._change(lambda name, x: x[(*[slice(None)] * self._lengthwise[name], slice(length))])

    def reorder(self, rows: ArrayLike, axis: int | None) -> None:
        if (indices := as_array(rows)).ndim != 1 or indices.dtype.kind not in "iu":
            raise ArgumentError(f"the rows are a list of integers, not {rows!r:.60}")
        axes = {x.name: self._batch_axis(x) if axis is None else axis for x in self._linked()}
        uploaded = functools.cache(lambda: self._device.tensor(indices.astype(np.int64)))

        def taken(name: str, x: Array | Tensor) -> Array | Tensor:
            own = as_axis(axes[name], x.ndim)
            if not lies_within(indices, 0, batch := x.shape[own]):
                raise BoundsError(f'the state "{name}" has {batch} rows, so none is {rows!r:.60}')
            if not isinstance(x, Tensor):
                return np.take(x, indices, own)
            y = self._new(name, (*x.shape[:own], len(indices), *x.shape[own + 1 :]), x.dtype)
            if isinstance(host := self._device, HostDevice):  # A compiled model's has no kernels.
                y.allocation.begin_write()
                order = y.layout.order
                source, target = (host.view(one).transpose(order) for one in (x, y))
                np.take(source, indices, order.index(own), target, "clip")
            else:
                self._device.kernel("gather", x, uploaded(), out=y, axis=own).run()
            return y

        self._change(taken)
        self._device.default_queue.synchronize()

    @property
    def _lengthwise(self) -> Mapping[str, int]:
        """The growing axes, with those that a file has chosen."""
        return {**self.growing, **self._axes}

    def _linked(self) -> Collection[Field]:
        if not self.fields:
            raise StateError('the model has no state; load it with state={"output": "input"}')
        return self.fields.values()

    def _change(self, change: Callable[[str, Any], Any]) -> None:
        plain, caches = (
            {name: change(name, x) for name, x in some.items()}
            for some in (self.values.plain, self.values.caches.tensors())
        )
        self.values = Values(plain, Caches.of(self._axes, caches) if caches else NO_CACHES)

    def _caches_after(self, plan: Plan, before: Caches) -> Caches:
        executable, blocks = plan.executable, plan.arena.lent_back(len(before.blocks))
        if extents := self._extents.get(executable):
            return Caches(before.kinds, blocks, extents(plan.registers))
        tensors, views = {}, [executable.outputs[name] for name in self._cache_outputs]
        for slot, (name, view) in enumerate(zip(self._cache_outputs, views, strict=True), BORROWED):
            y, field = plan.tensor_at(view), self.fields[name]
            if name not in executable.appended or view.place != slot:
                self.check_results({name: y.shape})
                y = self._as_cache(field.name, y)
            tensors[field.name] = y
        if (caches := Caches.of(self._axes, tensors)).blocks == blocks:
            self._extents[executable] = gatherer([one for view in views for one in view.shape])
        return caches

    def _new(self, name: str, shape: Shape, dtype: DType) -> Tensor:
        """Memory for a value. A cache gets room to grow, so that the next step need not move it."""
        if name not in self._axes:
            return self._device.empty(shape, dtype)
        layout = cache_layout(shape, dtype, self._axes[name])
        ample = min(1 << layout.nbytes.bit_length(), self._device.largest_buffer)
        return Tensor(self._device.new_block(max(layout.nbytes, ample)), layout)

    def _as_cache(self, name: str, value: Array | Tensor) -> Tensor:
        cache = self._new(name, value.shape, value.dtype)
        if isinstance(value, Tensor) and not isinstance(self._device, HostDevice):
            value.allocation.synchronize()
            self._device.kernel("copy", value, out=cache).run()
            cache.allocation.synchronize()
        else:
            cache.write(np.asarray(value))
        return cache

    def _batch_axis(self, field: Field) -> int:
        """The axis that is named as an input's first, or else the only other dynamic one."""
        dynamic = {k: x for k, x in enumerate(field.shape or ()) if not isinstance(x, int)}
        dynamic.pop(self._lengthwise.get(field.name, -1), None)
        named = [k for k, x in dynamic.items() if x in self._named and not self._named[x][1]]
        if len(axes := named or list(dynamic)) != 1:
            raise ArgumentError(
                f'the state "{field.name}" has shape {field.shape_text}, which does not tell '
                f"where its batch is; give axis="
            )
        return axes[0]

    def _growing_axis(self, output: Field) -> int | None:
        """The only one with a name of its own, which the output does not repeat."""
        shape = self.fields[output.name].shape or ()
        axes = [k for k, one in enumerate(shape) if isinstance(one, str) and one not in self._named]
        is_grown = len(axes) == 1 and output.shape and shape[axes[0]] not in output.shape
        return axes[0] if is_grown else None

    def _first_shape(self, field: Field, given: Mapping[str, Shaped]) -> list[int]:
        def extent(axis: int, declared: int | str | None) -> int | None:
            if not isinstance(declared, str):
                return declared
            if declared in self._named:
                name, own = self._named[declared]
                return given[name].shape[own]
            return 0 if self.growing.get(field.name) == axis else None

        shape = [extent(axis, one) for axis, one in enumerate(field.shape or ())]
        if field.shape is None or None in shape:
            raise ArgumentError(
                f'the state "{field.name}" has a dynamic shape, and so cannot start at zeros; '
                f'give its first value with reset({{"{field.name}": array}})'
            )
        return [one or 0 for one in shape]


def _linked_fields(model: Interface, links: Mapping[str, str]) -> dict[str, Field]:
    inputs, outputs = model.feedable, {field.name: field for field in model.outputs}
    if not isinstance(links, Mapping):
        raise ArgumentError(f'state is a dict such as {{"output": "input"}}, not {links!r}')
    linked: dict[str, Field] = {}
    for output, name in _spelt_out(links, outputs):
        if output not in outputs or not isinstance(name, str) or name not in inputs:
            raise ArgumentError(
                f"state maps an output to the input that it feeds, which {output!r}: {name!r} "
                f"does not. The outputs are {list(outputs)}, and the inputs {list(inputs)}"
            )
        if any(name == field.name for field in linked.values()):
            raise ArgumentError(f'state feeds the input "{name}" from more than one output')
        if outputs[output].dtype != inputs[name].dtype:
            raise DTypeError(
                f'the output "{output}" is {outputs[output].dtype}, and so cannot feed '
                f'"{name}", which takes {inputs[name].dtype}'
            )
        linked[output] = inputs[name]
    return linked


def _spelt_out(links: Mapping[str, str], outputs: Collection[str]) -> Iterator[tuple[str, str]]:
    """A `*` in an output's name stands for any text, which a `*` in the input's name repeats."""
    for pattern, name in links.items():
        matches = []
        if pattern not in outputs and str(pattern).count("*") == str(name).count("*") > 0:
            expression = "(.*)".join(map(re.escape, pattern.split("*")))
            matches = [found for y in outputs if (found := re.fullmatch(expression, y))]
        for found in matches:
            texts = iter(found.groups())
            yield found.string, "".join(part + next(texts, "") for part in name.split("*"))
        if not matches:
            yield pattern, name
