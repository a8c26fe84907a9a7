"""Single convolutions with a bias. Both sides have channels last, and allocate their result."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

import hal
from benchmarks.models import large_batch
from benchmarks.peers import convolution, finished
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest


class Layer(NamedTuple):
    channels: int
    pixels: int
    filters: int
    size: int
    stride: int = 1
    groups: int = 1

    def __str__(self) -> str:
        traits = " depthwise" * (self.groups > 1) + f" stride {self.stride}" * (self.stride > 1)
        return f"{self.channels} x {self.pixels} px, {self.size}x{self.size}{traits}"


RESNET = (
    Layer(3, 224, 64, 7, stride=2),
    *(Layer(64 << stage, 56 >> stage, 64 << stage, 3) for stage in range(4)),
)
_OTHERS = (Layer(64, 56, 256, 1), Layer(1024, 14, 256, 1), Layer(144, 56, 144, 3, groups=144))


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    for layer in (*RESNET, *_OTHERS):
        for batch in sorted({1, large_batch(device, setting)}):
            yield _contest(device, layer, batch)


def _contest(device: hal.Device, layer: Layer, batch: int) -> Contest:
    channels, pixels, filters, size, stride, groups = layer
    options = {"stride": stride, "padding": size // 2, "groups": groups}
    theirs = torch.nn.Conv2d(channels, filters, size, **options).requires_grad_(False).eval()
    images = np.random.default_rng(0).standard_normal((batch, pixels, pixels, channels), "f")
    weights = [device.tensor(one.numpy()).freeze() for one in theirs.parameters()]
    x = device.tensor(images).transpose(0, 3, 1, 2)
    convolve = hal.jit(lambda x: hal.ops.conv2d(x, *weights, **options))

    def ours() -> hal.Tensor:
        return finished(convolve(x))

    return Contest(
        f"{layer}, batch {batch}",
        {
            OURS: ours,
            "PyTorch": convolution(theirs, images, "cuda" if device.info.is_gpu else "cpu"),
        },
        tolerance=1e-4,
        operations=2 * ours().size * weights[0][0].size,
    )
