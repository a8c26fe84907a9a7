"""Packing weights into the panels that tuned kernels stream through."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from hal.base import BFLOAT16, DType, compute_type
from hal.core import Body, Kernel, Layout, Problem, Tensor, dispatch
from hal.core.weight_log import note_packing
from hal.kernels.portable import bind_body
from hal.ops.elementwise import Copy
from hal.symbolic.integers import ceil_div
from hal.tuned.bodies import tuned_body

WORD = np.dtype(np.int32)
"""Neighbouring channels share one, as instructions for dot products take them.

Such an instruction multiplies the four bytes or the two halves of a word by another's, and adds
them up. So a kernel for floats needs only another multiply-add.
"""


def packed_once(
    source: Tensor, form: Hashable, configure: Callable[[], Kernel]
) -> tuple[Tensor, list[Kernel]]:
    """The output of a kernel that turns `source` into another form.

    A frozen source is packed now, and only once. Otherwise the kernel is returned too, and must
    run before each use.
    """

    def pack_now() -> Tensor:
        (kernel := configure()).run()
        note_packing(source, form, kernel)
        return kernel.outputs[0]

    if source.is_frozen:
        return source.derive(form, pack_now), []
    kernel = configure()
    return kernel.outputs[0], [kernel]


def packed_by(body: Body, x: Tensor, form: Hashable, layout: Layout) -> tuple[Tensor, list[Kernel]]:
    """`packed_once`, for a portable body that fills a new tensor."""
    return packed_once(x, form, lambda: bind_body(body, [x], [x.device.new_tensor(layout)]))


def pack_along_depth(
    source: Tensor, depth: int, scratch: Callable[[Layout], Sequence[Tensor]]
) -> tuple[Tensor, list[Kernel]]:
    """A dense copy whose fastest axis is `depth`. The result is as from `packed_once`."""

    def configure() -> Kernel:
        order = (*(axis for axis in range(source.ndim) if axis != depth), depth)
        layout = Layout.dense(source.shape, source.dtype, order)
        out = source.device.new_tensor(layout) if source.is_frozen else scratch(layout)[0]
        return dispatch.build(Problem(Copy(), (source,), (out,)), None)

    return packed_once(source, ("along", depth), configure)


def pack_panels(
    source: Tensor,
    width: int,
    *,
    outer: int = 0,
    scratch: Callable[[Layout], Sequence[Tensor]] | None = None,
    dtype: DType | None = None,
) -> tuple[Tensor, list[Kernel]]:
    """Cuts the last axis into panels of `width`, and moves the panel number after `outer` axes.

    So (outer..., inner..., M) becomes a dense (outer..., panels, inner..., width) with zeros
    beyond M. Its dtype is by default float32 or float64. The result is as from `packed_once`.
    Panels that are packed anew for each use lie in `scratch`, if that is given.
    """

    def configure() -> Kernel:
        *leading, extent = source.shape
        shape = (*leading[:outer], ceil_div(extent, width), *leading[outer:], width)
        body = tuned_body("pack_panels", "source", constants={"outer": outer})
        layout = Layout.dense(shape, dtype or compute_type([source.dtype, np.dtype(np.float32)]))
        if scratch and not source.is_frozen:
            return bind_body(body, [source], scratch(layout))
        return bind_body(body, [source], [source.device.new_tensor(layout)])

    return packed_once(source, (width, outer, dtype), configure)


def narrowest_dtype(weights: Tensor) -> DType:
    """What to pack floats in. bfloat16 halves the bytes to read, where it loses nothing."""
    is_exact = weights.dtype == BFLOAT16 or weights.allocation.fits == "bfloat16"
    return BFLOAT16 if is_exact and weights.is_frozen else compute_type([weights.dtype])


def pack_levels(packed: Tensor, bits: int, width: int) -> tuple[Tensor, list[Kernel]]:
    """A `PackedMatmul`'s weights as words of 32 bits: (panels, blocks, words, width).

    A word's bytes have four consecutive levels. With 4 bits, their high halves have the next four.
    """
    columns, blocks, nbytes = packed.shape
    layout = Layout.dense((ceil_div(columns, width), blocks, nbytes // 4, width), WORD)
    point = ("panel", "block", "word", "lane")
    body = tuned_body("pack_levels", "packed", index=point, constants={"bits": bits})
    return packed_by(body, packed, ("levels", bits, width), layout)


def pack_words(
    w: Tensor, groups: int, panel: int, per_word: int, dtype: DType = WORD
) -> tuple[Tensor, list[Kernel]]:
    """Filters as (groups, panels, kh, kw, words, panel), and what must run before each use."""
    bits = w.with_layout(replace(w.layout, dtype=np.dtype(f"i{w.dtype.itemsize}")))
    filters, channels, *size = w.shape
    shape = (groups, ceil_div(filters // groups, panel), *size, ceil_div(channels, per_word), panel)
    point = ("group", "panel", "i", "j", "word", "lane")
    body = tuned_body("pack_words", "w", index=point, constants={"per_word": per_word})
    form = ("words", groups, panel, per_word)
    packed, packing = packed_by(body, bits, form, Layout.dense(shape, WORD))
    return packed.with_layout(replace(packed.layout, dtype=dtype)), packing


def lies_in_words(x: Tensor, channels: int) -> bool:
    """Whether each group of so many channels of these images is a run of whole words."""
    is_aligned = not channels * x.dtype.itemsize % 4 and not x.offset % 4
    return is_aligned and x.transpose(0, 2, 3, 1).layout.is_contiguous


def as_words(x: Tensor, dtype: DType = WORD) -> Tensor:
    (batch, channels, *size), per_word = x.shape, 4 // x.dtype.itemsize
    layout = Layout.dense((batch, *size, channels // per_word), dtype)
    return x.with_layout(replace(layout, offset=x.layout.offset // per_word)).transpose(0, 3, 1, 2)
