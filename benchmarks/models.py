"""Whole networks, from a host array to a host array."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hal
from benchmarks import networks, paddle, peers, zoo
from benchmarks.results import OURS, Setting
from benchmarks.runtimes import once, runtimes
from benchmarks.timing import Contest
from hal.base.dtypes import Array, Precision
from hal.builder.constants import Constants
from hal.graph import Symbol
from hal.onnx.importing import import_model
from hal.onnx.segments import Continuation
from hal.onnx.tracing import Tracer
from hal.runtime.arguments import layouts_of

_CPU_BATCH, _GPU_BATCH = 16, 32
_OURS_ON_CPU = f"{OURS} on cpu"
NAMES = [*networks.FAMILIES, "ocr-detector", "ocr-recogniser", "minilm", "wav2vec2"]
_TOLERANCES: dict[Precision, float] = {"float32": 1e-4, "tf32": 2e-2, "float16": 2e-2}


def large_batch(device: hal.Device, setting: Setting, on_cpu: int = _CPU_BATCH) -> int:
    return setting.batch or (_GPU_BATCH if device.info.is_gpu else on_cpu)


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    names = setting.works or (networks.USUAL if device.info.is_gpu else NAMES)
    if unknown := set(names) - set(NAMES):
        raise ValueError(f"there is no network {min(unknown)!r}, only {NAMES}")
    for batch in sorted({1, large_batch(device, setting)}):
        for name in names:
            path, feeds = work(name, setting.folder, batch)
            for precision in _TOLERANCES if device.info.is_gpu else ["float32"]:
                yield _contest(device, setting, name, path, feeds, precision)


def work(name: str, folder: Path, batch: int) -> tuple[Path, zoo.Feeds]:
    match name:
        case "ocr-detector":
            return paddle.fetched(paddle.DETECTOR, folder), {"x": paddle.text(batch, 320, 640)}
        case "ocr-recogniser":
            return paddle.fetched(paddle.RECOGNISER, folder), {"x": paddle.text(batch, 48, 320)}
        case "minilm":
            return zoo.model(name, folder), zoo.typed_tokens(batch, 128)
        case "wav2vec2":
            return zoo.model(name, folder), zoo.speech(batch)
    return networks.exported(name, folder), {"image": np.repeat(networks.photograph(), batch, 0)}


def _contest(
    device: hal.Device,
    setting: Setting,
    name: str,
    path: Path,
    feeds: zoo.Feeds,
    precision: Precision,
) -> Contest:
    first, *_ = feeds.values()
    label = f"{name}, batch {len(first)}"
    if device.info.is_gpu:
        label, function = f"{label}, {precision}", hal.load(path, device, precision=precision)
        rivals = {OURS: lambda: function.evaluate(feeds)["logits"]}
        rivals |= peers.on_gpu(name, first, precision, fusing=setting.fusing_peers)
    else:
        rivals = dict(
            once(label, runtimes(path, device, setting.threads, feeds), feeds).contestants
        )
        if name in networks.USUAL:
            rivals["PyTorch"] = peers.on_cpu(name, first)
    if device.info.backend != "cpu":
        on_cpu = hal.load(path, "cpu")
        rivals[_OURS_ON_CPU] = lambda: next(iter(on_cpu.evaluate(feeds).values()))
    return Contest(
        label,
        rivals,
        max(_TOLERANCES[precision], 0 if name in networks.FAMILIES else 1e-3),
        operations=_operations(path, feeds),
        guests=(*peers.FUSING_ON_GPU, _OURS_ON_CPU),
        group=label.partition(", ")[2],
    )


def _operations(path: Path, feeds: dict[str, Array]) -> int:
    reference = hal.device("reference")
    model = import_model(path, reference.registry.onnx_rules)
    inputs = {name: Symbol.variable(one) for name, one in layouts_of(feeds).items()}
    graph, segment = Tracer(Continuation.of(model), Constants(reference)).segment(inputs)
    assert not segment.rest
    return sum(one.operator.operations(*(x.layout for x in one.inputs)) or 0 for one in graph.steps)
