"""Running one kernel on guarded tensors, and saying what it did wrong."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from hal.base import Array, DType, UnsupportedError
from hal.core import Device, Kernel, Layout, Shape, Tensor, Window
from hal.symbolic.integers import ceil_div
from hal.validation.expectation import Expectation
from hal.validation.outcomes import Fault, require

Configure: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Kernel]
"""Makes a kernel from its input and output tensors."""

# As floats, the first is NaN, so a stray read spreads. The second is huge, but unlike any result.
_AROUND_INPUTS, _POISON = 0xFF, 0xFB
_GUARD_STEP_BYTES = 1024

Placement: TypeAlias = Literal["odd", "aligned", "first"]
"""At an offset that suits the dtype and nothing wider, at one that suits any vector, or at 0."""


def _channels_last(shape: Shape, dtype: DType) -> Layout:
    axes = list(range(len(shape)))
    return Layout.dense(shape, dtype, axes[:1] + axes[2:] + axes[1:2])


def _gapped(shape: Shape, dtype: DType) -> Layout:
    roomy = Layout.dense([2 * extent + 1 for extent in shape], dtype)
    return roomy.indexed((slice(1, None, 2),) * len(shape))


ARRANGEMENTS: Mapping[str, Callable[[Shape, DType], Layout]] = {
    "dense": Layout.dense,
    "channels-last": _channels_last,
    "gapped": _gapped,
    "reversed": lambda shape, dtype: Layout.dense(shape, dtype).indexed(
        (slice(None, None, -1),) * len(shape)
    ),
    "transposed": lambda shape, dtype: Layout.dense(shape, dtype, range(len(shape))[::-1]),
}


class _Guarded:
    """A tensor inside guard bands, and a host copy of what its whole buffer should hold.

    Transfers always start at byte 0, so that a fault in them is not taken for a kernel's.
    """

    initial: Array | None = None
    """What an output holds before a run, in place of poison."""

    def __init__(self, device: Device, layout: Layout, placement: Placement) -> None:
        # A kernel that ignores strides then still stays inside the buffer.
        size = layout.bounds[1]
        guard = ceil_div(size + 1, _GUARD_STEP_BYTES) * _GUARD_STEP_BYTES
        starts = {"odd": guard + layout.dtype.itemsize, "aligned": guard, "first": 0}
        self._start = starts[placement]
        self._block = device.new_block(self._start + size + guard)
        self._written = np.empty(self._block.size, np.uint8)
        self.tensor = Tensor(self._block.view(self._start, size), layout)

    def fill(self, array: Array | None = None) -> None:
        """Write an input's elements, or else poison an output."""
        self._written[:] = _POISON if array is None else _AROUND_INPUTS
        if array is not None:
            self.tensor.layout.view_of(self._written, self._start)[...] = array
        self._block.allocation.synchronize()
        self.tensor.device.write(self._block.mutable_data(), 0, self._written)

    def inspect(self) -> tuple[Array, Array, int]:
        """The elements, which of them changed since `fill`, and how many other bytes did."""
        memory, layout = np.empty_like(self._written), self.tensor.layout
        self._block.allocation.synchronize()
        self.tensor.device.read(self._block.data(), 0, memory)
        changes = memory ^ self._written
        bits = replace(layout, dtype=np.dtype(f"u{layout.dtype.itemsize}"))
        inside = bits.view_of(changes, self._start)
        changed = np.asarray(inside != 0)
        inside[...] = 0
        return layout.view_of(memory, self._start).copy(), changed, int(np.count_nonzero(changes))


@dataclass(frozen=True)
class Experiment:
    """A kernel's inputs and what it should give, before any of that has a place in memory."""

    device: Device
    configure: Configure
    inputs: Sequence[Array]
    outputs: Sequence[Layout]
    expected: Callable[[], Sequence[Expectation]]
    """Computes the expected outputs. That may be slow, so it waits until a kernel has run."""
    outliers: float = 0
    """The share of an output's elements that may lie outside their tolerance."""
    initial: Mapping[int, Array] = field(default_factory=dict)
    """By position, what the outputs that are updated hold before each run."""
    is_repeatable: bool = True
    """Whether each run must give the same bits."""

    def check(self, arrangement: str, placements: Sequence[Placement] = ("odd",)) -> None:
        """Raise a `Fault`, or `UnsupportedError` if the kernel declines every placement."""
        refusals = []
        for placement in placements:
            try:
                self._attempt(arrangement, placement)
            except UnsupportedError as refusal:
                refusals.append(refusal)
            except Fault as fault:
                raise Fault(f"{self._cause(arrangement, placement)}{fault}") from None
        if len(refusals) == len(placements):
            raise refusals[-1]

    def _cause(self, arrangement: str, placement: Placement) -> str:
        """The memory layout is to blame if another one works."""
        if arrangement != "dense" and self._works("dense", placement):
            return "it mishandles strides, since it is right on dense tensors: "
        if self._works(arrangement, "first"):
            if placement == "odd" and self._works(arrangement, "aligned"):
                return "it assumes alignment, since it is right on aligned tensors: "
            return "it mishandles a block's offset, since it is right at offset 0: "
        if placement == "aligned" and self._works(arrangement, "odd"):
            return "it is right only on tensors that are not aligned: "
        return ""

    def _works(self, arrangement: str, placement: Placement) -> bool:
        with suppress(Fault, UnsupportedError):
            self._attempt(arrangement, placement)
            return True
        return False

    def _attempt(self, arrangement: str, placement: Placement) -> None:
        def place(like: Array | Layout) -> _Guarded:
            layout = ARRANGEMENTS[arrangement](like.shape, like.dtype)
            return _Guarded(self.device, layout, placement)

        inputs, outputs = list(map(place, self.inputs)), list(map(place, self.outputs))
        for guarded, array in zip(inputs, self.inputs, strict=True):
            guarded.fill(array)
        for position, array in self.initial.items():
            outputs[position].initial = array
        kernel = self.configure([x.tensor for x in inputs], [y.tensor for y in outputs])
        results = _run(kernel, [kernel.window], outputs)
        for number, guarded in enumerate(inputs):
            _, changed, strays = guarded.inspect()
            require(not changed.any() and not strays, f"it wrote to input {number}")
        for (actual, written), expected in zip(results, self.expected(), strict=True):
            _check_values(actual, written, expected.scaled(kernel.error_factor), self.outliers)
        for parts in _splits(kernel) if self.is_repeatable else ():
            _check_parts(kernel, parts, outputs, [actual for actual, _ in results])


def _run(
    kernel: Kernel, windows: Sequence[Window], outputs: Sequence[_Guarded]
) -> list[tuple[Array, Array]]:
    """Each output's elements, and which of them were written."""
    for output in outputs:
        output.fill(output.initial)
    try:
        for window in windows:
            kernel.run(window)
    except UnsupportedError as error:
        raise Fault(f"it took the problem, and then refused to run: {error}") from error
    inspected = [output.inspect() for output in outputs]
    strays = sum(count for _, _, count in inspected)
    require(not strays, f"it wrote outside its output, to {strays} bytes of the guard bands")
    pairs = zip(outputs, inspected, strict=True)
    return [(actual, written | (y.initial is not None)) for y, (actual, written, _) in pairs]


def _check_values(actual: Array, written: Array, expected: Expectation, outliers: float) -> None:
    if actual.dtype == bool:  # Poison must not pass for True.
        actual = actual.view(np.uint8)
    excess = expected.excess(actual)
    wrong = excess > 1
    too_many = wrong & (wrong.sum() > outliers * wrong.size)
    for where, what in [
        (wrong & ~written, "it left points unwritten"),
        (too_many & np.isnan(expected.exact), "it swallowed NaN"),
        (too_many, "it is wrong"),
    ]:
        if where.any():
            at = worst_index(np.where(where, excess, 0))
            raise Fault(
                f"{what} at {where.sum()} of {where.size} points; {list(at)} is {actual[at]!s} "
                f"and should be {expected.exact[at]!s} within {expected.tolerance[at]:.2g}"
            )


def worst_index(excess: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))


def _splits(kernel: Kernel) -> Iterator[Sequence[Window]]:
    """The window whole, and cut along each axis in turn with an inner part first."""
    yield [kernel.window]
    if kernel.is_parallelisable and kernel.window.size:
        for axis in range(len(kernel.window)):
            first, *others = kernel.window.split(axis, 3)
            if others:
                yield [*others, first]


def _check_parts(
    kernel: Kernel, parts: Sequence[Window], outputs: Sequence[_Guarded], whole: Sequence[Array]
) -> None:
    if len(parts) > 1:
        for _, written in _run(kernel, parts[:1], outputs):
            written[parts[0].slices] = False
            require(
                not written.any(),
                f"it ignores a sub-window: {parts[0]} wrote {written.sum()} points outside itself",
            )
    for (actual, _), first in zip(_run(kernel, parts, outputs), whole, strict=True):
        # A NaN's own bits may depend on the order of an instruction's operands.
        ours, theirs = (np.where(np.isnan(x), x.dtype.type(1), x) for x in (actual, first))
        require(
            ours.tobytes() == theirs.tobytes(),
            f"running the sub-windows {', '.join(map(str, parts))} does not give the whole's bits"
            if len(parts) > 1
            else "a second run gives other bits than the first",
        )
