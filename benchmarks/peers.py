"""Each peer with its best settings for a network in float32, from a host array to a host array."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch.fx.experimental.optimization import fuse

from benchmarks import networks


def on_cpu(name: str, path: Path, images: Any) -> dict[str, Callable[[], Any]]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return {
        "ONNX Runtime": lambda: session.run(None, {"image": images})[0],
        "OpenVINO": _openvino(path, images),
        "PyTorch": _torchscript(name, images),
    }


def on_gpu(name: str, images: Any) -> dict[str, Callable[[], Any]]:
    return {
        "PyTorch NCHW": _cuda_graph(name, images, torch.contiguous_format),
        "PyTorch NHWC": _cuda_graph(name, images, torch.channels_last),
    }


def _openvino(path: Path, images: Any) -> Callable[[], Any]:
    import openvino  # A GPU machine need not have it.

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(images.shape))
    # Left to itself, it computes in bfloat16 where the processor can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([images])[0]


def _torchscript(name: str, images: Any) -> Callable[[], Any]:
    """Frozen TorchScript, which folds batch norm and keeps oneDNN's layouts between layers."""
    x = torch.from_numpy(images)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network = torch.jit.optimize_for_inference(torch.jit.trace(networks.build(name), x))
    return torch.no_grad()(lambda: network(x))


@torch.no_grad()
def _cuda_graph(name: str, images: Any, layout: torch.memory_format) -> Callable[[], Any]:
    """Eager PyTorch on cuDNN in a CUDA graph, with batch norm folded and a pinned input."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    network = fuse(networks.build(name)).to("cuda", memory_format=layout)
    source = torch.from_numpy(images)
    pinned, x = source.pin_memory(), source.cuda()
    for _ in range(3):  # cuDNN chooses its algorithms before the capture.
        network(x.contiguous(memory_format=layout))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = network(x.contiguous(memory_format=layout))

    def run(_keep_alive: object = network) -> Any:
        x.copy_(pinned.copy_(source), non_blocking=True)
        graph.replay()
        return logits.cpu()

    return run
