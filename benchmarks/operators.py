"""Each ONNX operator alone, from host arrays to host arrays, beside ONNX Runtime."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import hal
import hal.ort
from benchmarks.nodes import Node, Nodes
from benchmarks.results import OURS, Setting
from benchmarks.runtimes import onnx_runtime
from benchmarks.timing import BRISK, UNTHREADED, Contest
from hal.base.dtypes import Array
from hal.ort.providers import provider_of

_LARGE, _SMALL = 1024, 1  # Thousands of elements.
_NO_KERNEL = (their_errors.NotImplemented, their_errors.InvalidGraph, their_errors.RuntimeException)
_EVALUATE = "evaluate"  # Unlike hal.ort, it takes a checksum of its inputs, for `Function.read`.
_TOLERANCE = 5e-3  # One level of a quantised result.


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    for size, dtype, is_strided in [
        (_LARGE, np.float32, False),
        (_LARGE, np.float32, True),
        (_LARGE, np.float64, False),
        (_SMALL, np.float32, False),
    ]:
        for node in Nodes(size, dtype):
            first, *_ = node.feeds.values()
            is_repeat = dtype != np.float32 and first.dtype != dtype
            if is_repeat or node.op_type not in (setting.works or [node.op_type]):
                continue
            feeds = {k: _strided(x) if is_strided else x.copy() for k, x in node.feeds.items()}
            try:
                contestants = _contestants(node, feeds, device, setting.threads)
            except _NO_KERNEL:
                print(f"ONNX Runtime cannot run {node.label} in {first.dtype}")
                continue
            group, pace = ("small", UNTHREADED) if size == _SMALL else ("large", BRISK)
            work = f"{node.label}, {first.dtype}{', strided' * is_strided}"
            work += ", small" * (size == _SMALL)
            yield Contest(
                work, contestants, _TOLERANCE, guests=(_EVALUATE,), pace=pace, group=group
            )


def _contestants(
    node: Node, feeds: dict[str, Array], device: hal.Device, threads: int
) -> dict[str, Callable[[], Any]]:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "node.onnx")).write_bytes(model := node.model())
        theirs = onnx_runtime(path, threads)
    theirs(feeds)  # Some kernels refuse a dtype only now.
    provider = provider_of(device.info.backend), {"device_id": device.info.index}
    ours, loaded = hal.ort.InferenceSession(model, providers=[provider]), hal.load(model, device)
    return {
        OURS: lambda: ours.run(None, feeds)[0],
        _EVALUATE: lambda: loaded.evaluate(feeds)["y0"],
        "ONNX Runtime": lambda: theirs(feeds)[0],
    }


def _strided(x: Array) -> Array:
    """The same values, in every other element of a wider array."""
    return np.repeat(x, 2, axis=-1)[..., ::2]
