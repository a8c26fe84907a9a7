"""The statements of a kernel with reductions along rows, in the macros of rows.h.

The kernel passes over a row once for each reduction that needs an earlier one's result, and once
more to write.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from hal.base import is_float
from hal.core import Tensor
from hal.ops.fused_source import FusedSource
from hal.ops.fusion import RowFusion
from hal.ops.reduction import Reduction

_LONGEST_PLAIN_SUM = 64
_CHEAP = ("add", "sub", "mul", "cast", "copy")


@dataclass(frozen=True)
class Lanes:
    """See rows.h."""

    mode: Literal["ALONG", "ACROSS", "GROUP"]
    axis: int
    width: int
    row_axis: int
    rows: int = 1
    """How many neighbours along that axis are taken together."""


class RowWriter:
    """A value's depth is the number of passes over the row that must come before it."""

    def __init__(
        self,
        fusion: RowFusion,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        full: Tensor,
        lanes: Lanes,
        has_epilogue: bool,
    ) -> None:
        self.source = source = FusedSource(fusion, [x.layout for x in inputs])
        self.kept = [axis for axis in full.layout.order if axis not in fusion.axes]
        self._reduced = [axis for axis in full.layout.order if axis in fusion.axes]
        self._lanes, self._rank, self._has_epilogue = lanes, full.ndim, has_epilogue
        self._results = list(zip(source.outputs, fusion.results, strict=True))
        operators = {k: term.operator for k, term in source.terms.items()}
        self._reductions = {k: one for k, one in operators.items() if isinstance(one, Reduction)}
        self.combiners = [
            f"#define COMBINE{k}(a, b) ({one.combine})" for k, one in self._reductions.items()
        ]
        self._depths = fusion.depths(len(inputs))
        self._of_row = [all(x.shape[axis] == 1 for axis in fusion.axes) for x in source.layouts]
        length = math.prod(full.shape[axis] for axis in fusion.axes)
        each = 1 if lanes.mode == "ACROSS" else lanes.width
        self._carries = length > _LONGEST_PLAIN_SUM * each
        self._stash = self._stash_among(outputs)

    def statements(self) -> Iterator[str]:
        source, mode = self.source, self._lanes.mode
        if mode == "GROUP":
            for k in self._reductions:
                yield f"HAL_LOCAL {source.type(k)} shared{k}[WIDTH][ROWS];"
            yield "const hal_index lane = HAL_LOCAL_ID / ROWS, row = HAL_LOCAL_ID % ROWS;"
            for loop, axis in enumerate(self.kept):
                yield f"const hal_index i{axis} = hal_position(&HAL_WINDOW, {loop});"
        else:
            yield " ".join(f"HAL_FOR({loop}, i{axis})" for loop, axis in enumerate(self.kept))
        yield "{"
        yield f"const hal_index first = i{self._lanes.row_axis} * ROWS;"
        if mode == "GROUP":
            extent = self._extent(self._lanes.row_axis)
            yield f"const bool has_row = ROWS == 1 || first + row < {extent};"
        for depth in range(max(self._depths) + 1):
            yield from self._for_the_row(depth)
            yield from self._pass(depth)
        yield "}"

    def _for_the_row(self, depth: int) -> Iterator[str]:
        source = self.source
        due = [k for k, own in enumerate(self._depths) if own == depth and self._of_row[k]]
        fresh = [k for k in due if k not in self._reductions]
        yield from (f"FOR_ROWS({source.type(k)}, row{k});" for k in fresh)
        yield f"EACH_ROW({self._extent(self._lanes.row_axis)}) {{"
        yield self._point(of_row=True)
        for k in due:
            if k in self._reductions and self._reductions[k].traits["is_mean"]:
                yield f"OF_ROW(row{k}) /= {' * '.join(map(self._extent, self._reduced))};"
        yield from self._computed(due, depth, fresh)
        yield from (f"OF_ROW(row{k}) = {source.value(k)};" for k in fresh)
        yield f"if (IS_WRITER) {{ {' '.join(self._stores(due))} }} }}"

    def _pass(self, depth: int) -> Iterator[str]:
        source, lanes = self.source, self._lanes
        due = [k for k in self._reductions if self._depths[k] == depth + 1]
        written = [k for _, k in self._results if self._depths[k] == depth and not self._of_row[k]]
        if not due and not written:
            return
        yield from (f"FOR_ROWS({source.type(k)}, row{k});" for k in due)
        carried = list(filter(self._is_carried, due))
        yield f"EACH_ROW_IN_TURN({self._extent(lanes.row_axis)}) {{"
        for k in due:
            kind, layout = source.type(k), source.layouts[k]
            source.scalars[f"identity{k}"] = layout.dtype.type(self._reductions[k].identity(layout))
            for name in ("run", "total") if k in carried else ("run",):
                yield f"PARTIALS({kind}, {name}{k}); EACH_PARTIAL PARTIAL({name}{k}) = identity{k};"
        ends = " ".join(f"END_RUN({source.type(k)}, total{k}, run{k})" for k in carried)
        yield "int steps = 0;"
        for axis in self._reduced:
            if axis != lanes.axis:
                yield f"for (hal_index i{axis} = 0; i{axis} < {self._extent(axis)}; ++i{axis})"
        yield "{"
        extent, loops = self._extent(lanes.axis), {"EACH": "1"}
        if lanes.mode == "ALONG":
            loops["EACH_LAST"] = "(int)lane >= repeated"
        for each, is_fresh in loops.items():
            yield f"{each}_STEP({extent}) {{ {each}_LANE({extent}) {{"
            yield f"const bool is_fresh = {is_fresh};"
            yield from self._for_a_point(depth, due, written)
            yield f"}} if (++steps == {_LONGEST_PLAIN_SUM}) {{ steps = 0; {ends} }} }}"
        yield f"}} {ends}"
        for k in due:
            partial = f"total{k}" if k in carried else f"run{k}"
            yield f"COMBINE_LANES(row{k}, {partial}, shared{k}, COMBINE{k})"
        yield "}"

    def _for_a_point(self, depth: int, due: Sequence[int], written: Sequence[int]) -> Iterator[str]:
        source = self.source
        yield self._point(of_row=False)
        yield from self._computed(self._roots(depth), depth)
        for k in due:
            given = source.value(source.terms[k].arguments[0])
            yield f"const {source.type(k)} term{k} = is_fresh ? {given} : identity{k};"
            yield f"PARTIAL(run{k}) = COMBINE{k}(PARTIAL(run{k}), term{k});"
        for k, name in self._stash.items():
            if self._depths[k] == depth:
                yield f"{name}_set(&args.{name}, point, {source.value(k)});"
            elif written:  # What a repeated point has loaded is its result already.
                result = f"is_fresh ? {source.value(written[0])} : {source.value(k)}"
                yield f"{name}_set(&args.{name}, point, {result});"
                return
        yield from self._stores(written)

    def _roots(self, depth: int) -> list[int]:
        """The values that a pass reduces or writes."""
        reduced = [k for k in self._reductions if self._depths[k] == depth + 1]
        written = [k for _, k in self._results if self._depths[k] == depth and not self._of_row[k]]
        return [*(self.source.terms[k].arguments[0] for k in reduced), *written]

    def _needed(self, roots: Iterable[int], known: Iterable[int]) -> list[int]:
        needed, terms, given = set(roots), self.source.terms, set(known)
        for k in reversed(terms):
            if k in needed and k not in given:
                needed.update(terms[k].arguments)
        return sorted(needed)

    def _computed(self, roots: Sequence[int], depth: int, fresh: Sequence[int] = ()) -> list[str]:
        """Statements that declare these values, and those that they need."""
        source = self.source
        known = {k: f"OF_ROW(row{k})" for k in range(len(self._depths)) if self._of_row[k]}
        known = {k: text for k, text in known.items() if k not in fresh}
        loaded = {k: name for k, name in self._stash.items() if self._depths[k] < depth}
        for k, name in [*enumerate(source.inputs), *loaded.items()]:
            known.setdefault(k, f"{name}_get(&args.{name}, point)")
        needed = self._needed(roots, known)
        return [source.declared(k, known[k]) if k in known else source.term(k) for k in needed]

    def _stash_among(self, outputs: Sequence[Tensor]) -> dict[int, str]:
        """A costly value that the last pass needs again waits in the only full output."""
        last, source = max(self._depths), self.source
        wide = [n for n, (_, k) in enumerate(self._results) if not self._of_row[k]]
        if len(wide) != 1 or self._depths[self._results[wide[0]][1]] < last or self._has_epilogue:
            return {}
        of_row = [k for k in source.terms if self._of_row[k]]
        for k in reversed(self._needed(self._roots(last), of_row)):
            is_costly = k in source.terms and source.terms[k].operator.name not in _CHEAP
            fits = not self._of_row[k] and source.layouts[k].dtype == outputs[wide[0]].dtype
            is_early = self._depths[k] < last and k in self._roots(self._depths[k])
            if is_costly and fits and is_early:
                return {k: source.outputs[wide[0]]}
        return {}

    def _stores(self, values: Sequence[int]) -> Iterator[str]:
        for name, k in self._results:
            if k in values and self._has_epilogue:
                yield f"hal_finish(&args, point, {self.source.value(k)});"
            elif k in values:
                yield f"{name}_set(&args.{name}, point, {self.source.value(k)});"

    def _is_carried(self, k: int) -> bool:
        has_floats = is_float(self.source.layouts[k].dtype)
        return self._carries and has_floats and self._reductions[k].traits["is_sum"]

    def _point(self, *, of_row: bool) -> str:
        def coordinate(axis: int) -> str:
            if of_row and axis in self._reduced:
                return "0"
            if axis == self._lanes.row_axis:
                return "first + ROW"
            return "base + lane" if axis == self._lanes.axis else f"i{axis}"

        return f"const hal_index point[] = {{{', '.join(map(coordinate, range(self._rank)))}}};"

    def _extent(self, axis: int) -> str:
        return f"args.in0.shape[{axis}]"
