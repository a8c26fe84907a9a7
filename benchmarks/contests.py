"""The work that is timed. Everything is float32."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import hal
from benchmarks import networks, peers
from benchmarks.timing import OURS, Contest

# The layers of a ResNet, as (channels, pixels, filter size, stride).
LAYERS = ((3, 224, 7, 2), (64, 56, 3, 1), (128, 28, 3, 1), (256, 14, 3, 1), (512, 7, 3, 1))
CPU_LAYER_BATCH, GPU_BATCH = 8, 32


def models(device: hal.Device, folder: Path) -> Iterator[Contest]:
    """Whole networks, from a host array to a host array."""
    for name in networks.USUAL:
        for batch in (1, GPU_BATCH) if device.info.is_gpu else (1,):
            yield _model(device, name, _exported(name, folder), batch)


def callers(device: hal.Device, folder: Path) -> Iterator[Contest]:
    """The same evaluations shared by `optimal_thread_count` threads, and by other counts."""
    feeds = {"image": networks.photograph()}
    with hal.load(_exported("resnet18", folder), device) as function, ExitStack() as stack:
        advised = function.optimal_thread_count
        counts = sorted({1, 2, 4, 8, advised, 2 * advised})
        evaluations = [feeds] * (counts[-1] * (16 if device.info.is_gpu else 2))

        def serving(count: int) -> Callable[[], object]:
            threads = stack.enter_context(ThreadPoolExecutor(count))
            return lambda: list(threads.map(function.evaluate, evaluations))[-1]["logits"]

        contestants = {OURS if n == advised else f"by {n}": serving(n) for n in counts}
        yield Contest(f"resnet18, {len(evaluations)} calls by {advised} threads", contestants, 0)


def patches(device: hal.Device, folder: Path) -> Iterator[Contest]:
    """im2col and col2im as a user calls them, allocating their results."""
    for layer in LAYERS:
        yield from _patches(device, *layer)


def _exported(name: str, folder: Path) -> Path:
    if not (path := folder / f"{name}.onnx").exists():
        networks.export(name, folder)
    return path


def _model(device: hal.Device, name: str, path: Path, batch: int) -> Contest:
    function, images = hal.load(path, device), np.repeat(networks.photograph(), batch, axis=0)
    rivals = peers.on_gpu(name, images) if device.info.is_gpu else peers.on_cpu(name, path, images)
    ours = {OURS: lambda: function.evaluate({"image": images})["logits"]}
    return Contest(f"{name}, batch {batch}", ours | rivals, tolerance=1e-4)


def _patches(
    device: hal.Device, channels: int, pixels: int, size: int, stride: int
) -> Iterator[Contest]:
    options = {"kernel_size": size, "stride": stride, "padding": size // 2}
    place = "cuda" if device.info.is_gpu else "cpu"
    shape = (GPU_BATCH if device.info.is_gpu else CPU_LAYER_BATCH, channels, pixels, pixels)
    x = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32)).to(place)
    cols = functional.unfold(x, **options)
    our_x, our_cols = device.tensor(x.cpu()), device.tensor(cols.cpu())

    def finished(result: hal.Tensor) -> hal.Tensor:
        device.synchronize()
        return result

    def theirs(result: torch.Tensor) -> torch.Tensor:
        torch.get_device_module(place).synchronize()
        return result

    layer = f"{channels} x {pixels} px, {size}x{size}"
    unfolding = {
        OURS: lambda: finished(hal.ops.im2col(our_x, **options)),
        "PyTorch": lambda: theirs(functional.unfold(x, **options)),
    }
    folding = {
        OURS: lambda: finished(hal.ops.col2im(our_cols, pixels, **options)),
        "PyTorch": lambda: theirs(functional.fold(cols, pixels, **options)),
    }
    yield Contest(f"im2col {layer}", unfolding, tolerance=0)
    yield Contest(f"col2im {layer}", folding, tolerance=1e-6)
