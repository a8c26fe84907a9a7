"""Inputs that grow in place, as a decoder's keys and values do."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from hal.base import DType
from hal.core import Block, Tensor, cache_layout


class Caches(NamedTuple):
    """A model's caches at one length. A step makes the next without looking at each of them.

    A longer cache shares its block with the shorter one, whose elements it leaves as they are.
    """

    kinds: tuple[tuple[str, DType, int, int], ...] = ()
    """The name, the dtype, the rank and the growing axis of each."""
    blocks: tuple[Block, ...] = ()
    extents: tuple[int, ...] = ()
    """Their shapes, one after another."""

    @classmethod
    def of(cls, axes: Mapping[str, int], tensors: Mapping[str, Tensor]) -> "Caches":
        """The tensors have the `cache_layout` of their axes, and nobody else writes to them."""
        own = [tensors[name] for name in axes]
        kinds = ((name, x.dtype, x.ndim, axes[name]) for name, x in zip(axes, own, strict=True))
        extents = (extent for x in own for extent in x.shape)
        return cls(tuple(kinds), tuple(x.block for x in own), tuple(extents))

    def tensors(self) -> dict[str, Tensor]:
        extents = iter(self.extents)
        return {
            name: Tensor(block, cache_layout(tuple(itertools.islice(extents, rank)), dtype, axis))
            for (name, dtype, rank, axis), block in zip(self.kinds, self.blocks, strict=True)
        }


NO_CACHES = Caches()
