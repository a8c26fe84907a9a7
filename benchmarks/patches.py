"""im2col and col2im as a user calls them, allocating their results."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

import hal
from benchmarks.layers import RESNET, Layer
from benchmarks.models import large_batch
from benchmarks.peers import finished
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest

_CPU_BATCH = 8


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    for layer in RESNET:
        yield from _contests(device, layer, large_batch(device, setting, _CPU_BATCH))


def _contests(device: hal.Device, layer: Layer, batch: int) -> Iterator[Contest]:
    options = {"kernel_size": layer.size, "stride": layer.stride, "padding": layer.size // 2}
    place = "cuda" if device.info.is_gpu else "cpu"
    shape = (batch, layer.channels, layer.pixels, layer.pixels)
    x = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32)).to(place)
    cols = functional.unfold(x, **options)
    our_x, our_cols = device.tensor(x.cpu()), device.tensor(cols.cpu())
    unfolding = {
        OURS: lambda: finished(hal.ops.im2col(our_x, **options)),
        "PyTorch": lambda: finished(functional.unfold(x, **options)),
    }
    folding = {
        OURS: lambda: finished(hal.ops.col2im(our_cols, layer.pixels, **options)),
        "PyTorch": lambda: finished(functional.fold(cols, layer.pixels, **options)),
    }
    columns = torch.empty_like(cols)
    filling = {"filling": lambda: finished(columns.fill_(1))}
    yield Contest(f"im2col {layer}", unfolding, tolerance=0, limits=filling)
    yield Contest(f"col2im {layer}", folding, tolerance=1e-6)
