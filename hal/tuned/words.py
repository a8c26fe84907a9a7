"""Neighbouring channels in a word of 32 bits, as instructions for dot products take them.

Such an instruction multiplies the four bytes or the two halves of a word by another's, and adds
them up. So a kernel for floats needs only another multiply-add.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hal.base import DType
from hal.core import Kernel, Layout, Tensor
from hal.kernels.portable import bind_body
from hal.symbolic.integers import ceil_div
from hal.tuned.bodies import tuned_body
from hal.tuned.packing import packed_once

WORD = np.dtype(np.int32)


def lies_in_words(x: Tensor, channels: int) -> bool:
    """Whether each group of so many channels of these images is a run of whole words."""
    is_aligned = not channels * x.dtype.itemsize % 4 and not x.offset % 4
    return is_aligned and x.transpose(0, 2, 3, 1).layout.is_contiguous


def as_words(x: Tensor, dtype: DType = WORD) -> Tensor:
    (batch, channels, *size), per_word = x.shape, 4 // x.dtype.itemsize
    layout = Layout.dense((batch, *size, channels // per_word), dtype)
    return x.with_layout(replace(layout, offset=x.layout.offset // per_word)).transpose(0, 3, 1, 2)


def pack_words(
    w: Tensor, groups: int, panel: int, per_word: int, dtype: DType = WORD
) -> tuple[Tensor, list[Kernel]]:
    """Filters as (groups, panels, kh, kw, words, panel), and what must run before each use."""
    bits = w.with_layout(replace(w.layout, dtype=np.dtype(f"i{w.dtype.itemsize}")))
    form = (groups, panel, per_word)
    packed, packing = packed_once(bits, ("words", *form), partial(_packing, bits, *form))
    return packed.with_layout(replace(packed.layout, dtype=dtype)), packing


def _packing(w: Tensor, groups: int, panel: int, per_word: int) -> Kernel:
    filters, channels, *size = w.shape
    shape = (groups, ceil_div(filters // groups, panel), *size, ceil_div(channels, per_word), panel)
    point = ("group", "panel", "i", "j", "word", "lane")
    body = tuned_body("pack_words", "w", index=point, constants={"per_word": per_word})
    return bind_body(body, [w], [w.device.new_tensor(Layout.dense(shape, WORD))])
