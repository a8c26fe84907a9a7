"""What some steps should give, and how far rounding may take a device from that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from hal.base import Array, finfo, is_float, widened
from hal.core import Layout, Rounding
from hal.graph import Step, Storage, Symbol
from hal.ops.elementwise import Cast, Copy
from hal.ops.integer_products import IntegerConv2d
from hal.ops.terms import Composite


@dataclass(frozen=True)
class Expectation:
    exact: Array
    tolerance: Array
    """Each element's tolerance: 0 where it must be exact, and infinite where any value will do."""

    def scaled(self, factor: float) -> Self:
        return replace(self, tolerance=self.tolerance * factor)

    def excess(self, actual: Array, other: Array | None = None) -> Array:
        """Each element's distance from `other`, or else from the truth, over its tolerance."""
        other = self.exact if other is None else other
        with np.errstate(all="ignore"):
            is_same = (actual == other.astype(actual.dtype)) | (np.isnan(actual) & np.isnan(other))
            ratio = np.abs(np.subtract(actual, other, dtype=np.float64)) / self.tolerance
        is_fine = is_same | np.isposinf(self.tolerance)
        return np.where(is_fine, 0, np.where(np.isnan(ratio), np.inf, ratio))


class Values:
    """The elements of symbols, on the host. A view finds those of the symbol that it came from."""

    def __init__(self, known: Mapping[Storage, Array] | None = None) -> None:
        self._memory = dict(known or {})

    def __setitem__(self, symbol: Symbol, array: Array) -> None:
        # New memory, since copies share the old. A slice of a batch fills only a part of it.
        memory = np.zeros(symbol.storage.nbytes // symbol.dtype.itemsize, array.dtype)
        if symbol.size < memory.size:
            memory[...] = self._memory.get(symbol.storage, 0)
        self._memory[symbol.storage] = memory
        self[symbol][...] = array

    def __getitem__(self, symbol: Symbol) -> Array:
        if (constant := symbol.value) is not None:
            return constant
        memory = self._memory[symbol.storage]
        return replace(symbol.layout, dtype=memory.dtype).view_of(memory.view(np.uint8))

    def copy(self) -> "Values":
        return Values(self._memory)


def expect(
    steps: Iterable[Step], inputs: Values, outputs: Sequence[Symbol], reach: int = 0
) -> list[Expectation]:
    """The exact outputs, with each step's tolerance carried through the later steps and summed.

    `reach` is the kernels' `error_reach`.
    """
    plain = _taken_apart(steps)
    exact = _evaluated(plain, inputs)
    tolerances = {output: np.zeros(output.shape) for output in outputs}
    with np.errstate(all="ignore"):
        for position, step in enumerate(plain):
            for result, own in _own_tolerances(step, exact, reach):
                is_read_on = any(output != result for output in outputs)
                later = plain[position + 1 :]
                moved = [*_disturbed(later, exact, result, own)] if is_read_on else []
                for y in tolerances:
                    shifts = [own] if y == result else [gaps(one[y], exact[y]) for one in moved]
                    tolerances[y] += np.max(shifts, axis=0)
    return [Expectation(exact[output], tolerances[output]) for output in outputs]


def evaluated(steps: Iterable[Step], inputs: Values) -> Values:
    """The inputs, with the exact results of the steps added."""
    return _evaluated(_taken_apart(steps), inputs)


def _taken_apart(steps: Iterable[Step]) -> list[Step]:
    return [one for step in steps for part in _unfused(step) for one in _terms(part)]


def _unfused(step: Step) -> Iterator[Step]:
    current = replace(step, epilogue=())
    if isinstance(conv := step.operator, IntegerConv2d) and conv.finish:
        sums = Symbol.variable(conv.sums(*(x.layout for x in step.inputs[:2])))
        yield Step((), replace(conv, finish=None), step.inputs[:3], (sums,))
        current = Step((), conv.finish, (sums, *step.inputs[3:]), step.outputs)
    for stage in step.epilogue:
        result = Symbol.variable(Layout.dense(step.outputs[0].shape, step.outputs[0].dtype))
        yield replace(current, outputs=(result,))
        inputs = tuple(result if x is None else x for x in stage.inputs)
        current = replace(current, operator=stage.operator, inputs=inputs)
    yield current


def _terms(step: Step) -> list[Step]:
    """A step for each term of a composite, whose last ones store its results."""
    if not isinstance(composite := step.operator, Composite):
        return [step]
    layouts = composite.layouts([x.layout for x in step.inputs])[len(step.inputs) :]
    values = [*step.inputs, *map(Symbol.variable, layouts)]
    steps = [
        Step((), term.operator, tuple(values[k] for k in term.arguments), (result,))
        for term, result in zip(composite.terms, values[len(step.inputs) :], strict=True)
    ]
    for number, y in zip(composite.results, step.outputs, strict=True):
        store = Copy() if y.dtype == values[number].dtype else Cast(to=y.dtype)
        steps.append(Step((), store, (values[number],), (y,)))
    return steps


def _evaluated(steps: Sequence[Step], inputs: Values) -> Values:
    values = inputs.copy()
    for step in steps:
        results = step.operator.exact(*(values[x] for x in step.inputs))
        for output, result in zip(step.outputs, results, strict=True):
            values[output] = np.asarray(result, float if is_float(output.dtype) else output.dtype)
    return values


def _own_tolerances(step: Step, exact: Values, reach: int) -> Iterator[tuple[Symbol, Array]]:
    for position, output in enumerate(step.outputs):
        if is_float(output.dtype) and not step.operator.is_exact:
            rounding = Rounding(exact[output], output.dtype, position)
            computed = step.operator.tolerance(rounding, *(widened(exact[x]) for x in step.inputs))
            if reach and step.operator.makes_images and output.size:
                computed = _spread(np.broadcast_to(computed, output.shape), reach)
            yield output, rounding.in_total(computed)


def _spread(tolerance: Array, reach: int) -> Array:
    """The largest nearby. A NaN or an overflow is no excuse for the pixels around it."""
    largest = np.where(np.isfinite(tolerance), tolerance, 0)
    for _ in range(2):
        padded = np.pad(largest, [(0, 0)] * 3 + [(reach, reach)])
        largest = sliding_window_view(padded, 2 * reach + 1, -1).max(-1).swapaxes(2, 3)
    return np.asarray(np.maximum(tolerance, largest))


def _disturbed(
    later: Sequence[Step], exact: Values, result: Symbol, error: Array
) -> Iterator[Values]:
    """Later values for a result too high, too low, and mixed, since a quotient cancels a bias.

    One that is too large for its dtype also overflows, as it does unless a kernel is fused.
    """
    value, mixed = exact[result], np.random.default_rng(0).choice([-1, 1], error.shape)
    variants = [value + signs * error for signs in (1, -1, mixed)]
    if (overflows := np.abs(value) + error > float(finfo(result.dtype).max)).any():
        variants.append(np.where(overflows, value * np.inf, value))
    for variant in variants:
        start = exact.copy()
        start[result] = np.asarray(variant)
        yield _evaluated(later, start)


def gaps(ours: ArrayLike, theirs: ArrayLike) -> Array:
    """Each element's distance. NaN is at 0 from NaN, and infinitely far from all else."""
    return Expectation(np.asarray(theirs), np.ones(())).excess(np.asarray(ours))
