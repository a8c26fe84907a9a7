"""The work that is timed, and how each peer is set up for it. Everything is float32."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
import torch
from torch.nn import functional

import hal
from benchmarks import networks
from benchmarks.timing import OURS, Contest

# The layers of a ResNet, as (channels, pixels, filter size, stride).
LAYERS = ((3, 224, 7, 2), (64, 56, 3, 1), (128, 28, 3, 1), (256, 14, 3, 1), (512, 7, 3, 1))
LAYER_BATCH = 8


def models(device: hal.Device, folder: Path) -> Iterator[Contest]:
    """Whole networks at batch 1, from a host array to a host array."""
    for name in networks.TIMM_NAMES:
        yield _model(device, name, folder)


def patches(device: hal.Device, folder: Path) -> Iterator[Contest]:
    """im2col and col2im as a user calls them, allocating their results."""
    for layer in LAYERS:
        yield from _patches(device, *layer)


def _model(device: hal.Device, name: str, folder: Path) -> Contest:
    path, image = folder / f"{name}.onnx", networks.photograph()
    if not path.exists():
        networks.export(name, folder)
    function = hal.load(path, device)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    contestants = {
        OURS: lambda: function.evaluate({"image": image})["logits"],
        "ONNX Runtime": lambda: session.run(None, {"image": image})[0],
        "OpenVINO": _openvino(path, image),
        "PyTorch": _pytorch(name, image),
    }
    return Contest(name, contestants, tolerance=1e-4)


def _openvino(path: Path, image: Any) -> Callable[[], Any]:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(image.shape))
    # Left to itself, it computes in bfloat16 where the processor can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([image])[0]


def _pytorch(name: str, image: Any) -> Callable[[], Any]:
    """Frozen TorchScript, which folds batch norm and keeps oneDNN's layouts between layers."""
    x = torch.from_numpy(image)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network = torch.jit.optimize_for_inference(torch.jit.trace(networks.build(name), x))
    return torch.no_grad()(lambda: network(x))


def _patches(
    device: hal.Device, channels: int, pixels: int, size: int, stride: int
) -> Iterator[Contest]:
    options = {"kernel_size": size, "stride": stride, "padding": size // 2}
    shape = (LAYER_BATCH, channels, pixels, pixels)
    x = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))
    cols = functional.unfold(x, **options)
    our_x, our_cols = device.tensor(x.numpy()), device.tensor(cols.numpy())

    def finished(result: hal.Tensor) -> hal.Tensor:
        device.synchronize()
        return result

    layer = f"{channels} x {pixels} px, {size}x{size}"
    unfolding = {
        OURS: lambda: finished(hal.ops.im2col(our_x, **options)),
        "PyTorch": lambda: functional.unfold(x, **options),
    }
    folding = {
        OURS: lambda: finished(hal.ops.col2im(our_cols, pixels, **options)),
        "PyTorch": lambda: functional.fold(cols, pixels, **options),
    }
    yield Contest(f"im2col {layer}", unfolding, tolerance=0)
    yield Contest(f"col2im {layer}", folding, tolerance=1e-6)
