"""Whether a kernel's outputs are safe to write."""

from collections.abc import Iterator, Sequence
from types import SimpleNamespace

import numpy as np

from hal.base import ArgumentError
from hal.core.pool import Allocation
from hal.core.tensor import Tensor

_MAX_WORK = 100_000  # Deciding overlap exactly is NP-hard; real views take a few steps.
_NOWHERE = 4096  # Stands in for the address of a buffer that has none.


def check_writable(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], *, pointwise: Sequence[Tensor] = ()
) -> None:
    """Raise unless each element of each output is written once and read by no other point.

    A `pointwise` input is read only at the point being written, so it may be an output itself.
    """
    for position, output in enumerate(outputs):
        output.allocation.check_writable()
        if output.layout.may_repeat:
            raise ArgumentError(f"the output {output.outline} repeats elements, as broadcasts do")
        shifted = [tensor for tensor in pointwise if not _same_elements(tensor, output)]
        if any(overlaps(output, other) for other in (*inputs, *shifted, *outputs[:position])):
            raise ArgumentError(
                f"the output {output.outline} overlaps another argument in memory; give it its "
                f"own tensor"
            )


def overlaps(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors of one device share a byte. When in doubt, they do."""
    if not first.size or not second.size:
        return False
    first_base, second_base = _base(first), _base(second)
    if first_base is None or second_base is None:
        if first.allocation is not second.allocation:
            return False
        first_base = second_base = _NOWHERE
    (first_start, first_end), (second_start, second_end) = first.bounds, second.bounds
    gap = second_base - first_base
    if first_end <= gap + second_start or gap + second_end <= first_start:
        return False
    outlines = _outline(first, first_base), _outline(second, second_base)
    try:
        return np.shares_memory(*outlines, _MAX_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def meeting(spans: Sequence[tuple[Allocation, int, int, bool]]) -> Iterator[tuple[int, int]]:
    """The positions of ranges of buffers that share a byte, where one of the two is written.

    Each span is a buffer, its range, and whether it is written. Only neighbours are compared.
    """
    ranges = [
        (0, x.address + start, x.address + end, k) if x.address else (id(x), start, end, k)
        for k, (x, start, end, _) in enumerate(spans)
    ]
    unfinished: list[tuple[int, int, int]] = []
    for space, start, end, k in sorted(ranges):
        unfinished = [one for one in unfinished if one[0] == space and one[1] > start]
        yield from ((other, k) for *_, other in unfinished if spans[k][3] or spans[other][3])
        unfinished.append((space, end, k))


def _base(tensor: Tensor) -> int | None:
    return tensor.allocation.address or None


def _same_elements(first: Tensor, second: Tensor) -> bool:
    def outline(tensor: Tensor) -> object:
        strides = [step for step, n in zip(tensor.strides, tensor.shape, strict=True) if n > 1]
        base = _base(tensor)
        start = (tensor.allocation, tensor.offset) if base is None else base + tensor.offset
        return (start, tensor.shape, strides, tensor.dtype.itemsize)

    return outline(first) == outline(second)


def _outline(tensor: Tensor, base: int) -> SimpleNamespace:
    """Something that NumPy takes for an array at the tensor's address. It is never read."""
    interface = {
        "version": 3,
        "shape": tensor.shape,
        "strides": tensor.strides,
        "typestr": f"|V{tensor.dtype.itemsize}",
        "data": (base + tensor.offset, True),
    }
    return SimpleNamespace(__array_interface__=interface)
