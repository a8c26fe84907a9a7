"""Compiling a model for every size that it may meet.

A segment is traced at one point, and its guards tell what other sizes that serves. Then it is
traced at a point that is left over, until none is. Each step gets its variants in the same way.
"""

import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hal.base import Array, CompileError, DeviceError, HalError, UnsupportedError
from hal.builder.constants import Constants
from hal.core import Device, Layout
from hal.core.target import Target
from hal.deploy.extents import Extents, labels_of
from hal.deploy.regions import Point, Region, Space
from hal.function.compiling import Compiled, Compiler, ModelEntry
from hal.function.signature import variable_names
from hal.lowering.repetition import Lowerer
from hal.onnx.model import Model
from hal.onnx.segments import Continuation
from hal.runtime.arguments import Arguments, are_numbers
from hal.symbolic.expression import Assuming, Expression, Guards, sizes_of
from hal.symbolic.extent import SMALLEST_VARIABLE
from hal.tuned.winners import Winners

LARGEST_VALUE = 1 << 16
"""Of an integer that the model computes from its inputs' values, and then uses as a size."""

_MOST_TRACES, _MOST_ALIKE, _MOST_UNNAMED = 4096, 64, 6

_log = logging.getLogger("hal")


class _Number(NamedTuple):
    """One of a segment's arguments: a constant, or a sign times a variable."""

    scale: int
    variable: str | None = None


class _Traced(NamedTuple):
    guards: Guards
    required: Collection[Expression]
    """The guards whose other outcome is only an error."""


def cover(
    model: Model, extents: Extents, device: Device, target: Target | None, caches: Mapping[str, int]
) -> ModelEntry:
    """The model's first entry, with all of its executables and those that follow them.

    Each variable multiplies the signatures, so many extents without a name are one for each axis.
    """
    fields = model.feedable.values()
    if sum((one.shape or ()).count(None) for one in fields) > _MOST_UNNAMED:
        named = {one.name: replace(one, shape=tuple(labels_of(one))) for one in fields}
        inputs, optional = (
            tuple(named[one.name] for one in some) for some in (model.inputs, model.overridable)
        )
        model = replace(model, inputs=inputs, overridable=optional)
    if target and extents:
        target.device.cache_bytes = None  # Micro-batches need an executable for each batch size.
    constants = Constants(target.device if target else device, Winners(device))
    return _Coverage(model, constants).of_inputs(extents, caches)


class _Coverage:
    def __init__(self, model: Model, constants: Constants) -> None:
        self._model, self._compiler = model, Compiler(model, constants)
        self._space = Space()
        self._everywhere = Region(self._space)
        self._traced: defaultdict[Hashable, list[_Traced]] = defaultdict(list)
        self._pending: list[tuple[ModelEntry, Compiled]] = []
        self._refusal: HalError | None = None
        self._pins, self._traces, self._ends = Counter[Hashable](), 0, 0

    def of_inputs(self, extents: Extents, caches: Mapping[str, int]) -> ModelEntry:
        fields, choices = self._model.feedable.values(), {}
        shapes = {one.name: variable_names(one.name, one.shape or ()) for one in fields}
        for one in fields:
            for name, label in zip(shapes[one.name], labels_of(one), strict=True):
                if isinstance(name, str) and name not in choices:
                    runs = [np.arange(x.start, x.stop) for x in extents[str(label)]]
                    choices[name] = self._choices(name, np.unique(np.concatenate(runs)))

        def arguments(numbers: tuple[int, ...]) -> Arguments:
            sizes = dict(zip(choices, numbers, strict=True))
            layouts = {
                one.name: Layout.dense([sizes.get(x, x) for x in shapes[one.name]], one.dtype)  # type: ignore[arg-type]
                for one in fields
            }
            return Arguments.of_all(layouts, caches)

        first = ModelEntry(Continuation.of(self._model), caches=caches, is_first=True)
        self._cover(first, self._everywhere, list(choices.values()), arguments)
        while self._pending:
            self._complete(*self._pending.pop())
        if not self._ends:
            raise self._refusal or UnsupportedError("its inputs are too large")
        if not self._space.is_proven:
            _log.warning(
                "the model's shapes follow from its sizes in ways that could not be searched in "
                "full, so a rare size may be refused; a narrower --extent makes sure"
            )
        return first

    def _choices(self, name: str, sizes: Array) -> list[_Number]:
        """The ways in which an argument with these values can appear in a signature."""
        is_variable = (abs(sizes) >= SMALLEST_VARIABLE) & self._model.takes_symbolic_extents
        constants = [_Number(size) for size in sizes[~is_variable].tolist()]
        if is_variable.any():
            self._space.add(name, np.unique(abs(sizes[is_variable])))
        signs = np.unique(np.sign(sizes[is_variable])).tolist()
        return [*constants, *(_Number(sign, name) for sign in signs)]

    def _cover(
        self,
        entry: ModelEntry,
        region: Region,
        choices: Sequence[Sequence[_Number]],
        arguments: Callable[[tuple[int, ...]], Arguments],
    ) -> None:
        counts = list(map(len, choices))
        if math.prod(counts) > _MOST_TRACES or max(counts, default=0) > _MOST_ALIKE:
            raise _too_many(entry)

        def visit(numbers: Sequence[_Number], point: Point) -> _Traced:
            values = (scale if name is None else scale * point[name] for scale, name in numbers)
            return self._trace(entry, arguments(tuple(values)), point)

        for numbers in itertools.product(*choices):
            region.explore(partial(visit, numbers))

    def _trace(self, entry: ModelEntry, arguments: Arguments, point: Point) -> _Traced:
        signature = self._compiler.signature(entry, arguments, point)
        owner = (entry, signature.pattern)
        known = self._traced[owner]
        if found := next((one for one in known if signature.sizes[one.guards]), None):
            return found
        self._traces, asked = self._traces + 1, Assuming(signature.sizes)
        try:
            compiled = self._compiler.compile(entry, signature, asked)
            self._pending.append((entry, compiled))
            guards = Guards(tuple(asked.asked.items()))  # A limit's bound must not hide a branch's.
            known.append(_Traced(guards, asked.required))
        except (CompileError, DeviceError):
            raise
        except HalError as error:
            self._refusal = self._refusal or error
            causes = list(asked.asked.items())
            while causes and (
                (last := causes[-1][0]) in asked.printed or self._pins[owner, last] == _MOST_ALIKE
            ):
                causes.pop()
            required = asked.required - {x for x, _ in causes[-1:]}
            known.append(_Traced(Guards(tuple(causes)), required))
        if self._traces > _MOST_TRACES or self._pins_too_often(owner, known[-1].guards):
            raise _too_many(entry)
        return known[-1]

    def _pins_too_often(self, owner: Hashable, guards: Guards) -> bool:
        """A guard that asks for a value has as many outcomes as there are values."""
        pins = [(owner, asked) for asked, value in guards.expected if not isinstance(value, bool)]
        self._pins.update(pins)
        return any(self._pins[pin] > _MOST_ALIKE for pin in pins)

    def _complete(self, entry: ModelEntry, compiled: Compiled) -> None:
        """Give a traced segment its variants, and trace what follows it."""
        if node := compiled.segment.node:
            raise UnsupportedError(
                f"{node.label} is run by Python, as loops and sequences of unknown length are, "
                f"and so cannot be compiled ahead of time; load the .onnx file instead"
            )
        region, compiled.kept_variants = self._everywhere.within(compiled.guards), None
        lowerers: dict[Hashable, Lowerer] = {}

        def visit(number: int, point: Point) -> _Traced:
            if (key := tuple(point.values())) not in lowerers:
                lowerers[key] = compiled.lowerer(sizes_of(point))
            variant = compiled.variant(number, lowerers[key])
            label = compiled.graph.steps[number].label
            if variant.launches is None:
                raise UnsupportedError(f"{label} has no kernel that can be compiled ahead of time")
            if self._pins_too_often((compiled, number), variant.guards):
                raise UnsupportedError(f"{label} is built anew for each size; narrow --extent")
            return _Traced(variant.guards, ())

        for number in range(len(compiled.graph.steps)):
            region.explore(partial(visit, number))
        entry.executables += (compiled.executable(),)
        if following := compiled.following:
            self._cover_values(following, compiled, region)
        self._ends += not following

    def _cover_values(self, entry: ModelEntry, before: Compiled, region: Region) -> None:
        (values,) = before.graph.outputs.values()
        shape = before.signature.sizes.concrete(values.shape)
        if not are_numbers(values.dtype, count := math.prod(shape)):
            raise UnsupportedError(
                f"{entry.continuation.nodes[0].label} takes a shape from {count} values of "
                f"{values.dtype} that the model computes, which cannot be compiled ahead of time; "
                f"load the .onnx file instead"
            )
        highest = 1 if values.dtype.kind == "b" else LARGEST_VALUE
        sizes = np.arange(0 if values.dtype.kind in "bu" else -highest, highest + 1)
        choices = [self._choices(f"value {entry.depth}[{k}]", sizes) for k in range(count)]
        self._cover(entry, region, choices, partial(Arguments, shape))


def _too_many(entry: ModelEntry) -> UnsupportedError:
    if not entry.depth:
        return UnsupportedError(
            "the model is built anew for too many of its sizes; narrow them with --extent"
        )
    return UnsupportedError(
        f"{entry.continuation.nodes[0].label} takes a shape from values, of which too many need "
        f"a graph of their own to be compiled ahead of time; load the .onnx file instead"
    )
