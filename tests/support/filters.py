"""Filter geometries, and what PyTorch makes of them."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st


@dataclass(frozen=True)
class Filter:
    """A filter's geometry, and an image that it fits."""

    image: tuple
    size: tuple
    stride: tuple
    dilation: tuple
    padding: tuple

    @property
    def options(self):
        return {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}

    def padded(self, x):
        """In float64 for PyTorch, which pads both sides alike."""
        return torch.from_numpy(np.pad(x.astype(float), ((0, 0), (0, 0), *self.padding)))

    def unfold(self, x):
        options = {"dilation": self.dilation, "stride": self.stride}
        return torch.nn.functional.unfold(self.padded(x), self.size, **options).numpy()

    def convolve(self, x, w, bias=None, groups=1):
        w, bias = (
            None if one is None else torch.from_numpy(one.astype(float)) for one in (w, bias)
        )
        options = {"dilation": self.dilation, "stride": self.stride, "groups": groups}
        return torch.nn.functional.conv2d(self.padded(x), w, bias, **options).numpy()


@st.composite
def filters(draw):
    def pair(low, high):
        return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    size, stride, dilation, padding = pair(1, 4), pair(1, 3), pair(1, 2), (pair(0, 3), pair(0, 3))
    least = [
        max((k - 1) * d + 1 - sum(p), 1) for k, d, p in zip(size, dilation, padding, strict=True)
    ]
    image = tuple(
        extent + more
        for extent, more in zip(
            least, draw(st.tuples(*[st.just(0) | st.integers(0, 20)] * 2)), strict=True
        )
    )
    return Filter(image, size, stride, dilation, padding)
