"""Whole networks, from a host array to a host array."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hal
from benchmarks import networks, paddle, peers
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.core.dtypes import Array, Precision
from hal.function.instances import layouts_of
from hal.graph.constants import Constants
from hal.importer.importing import import_model
from hal.importer.tracing import trace

_CPU_BATCH, _GPU_BATCH = 16, 32
_OURS_ON_CPU = f"{OURS} on cpu"
_PAGE = (320, 640)
_TOLERANCES: dict[Precision, float] = {"float32": 1e-4, "tf32": 2e-2, "float16": 2e-2}


def large_batch(device: hal.Device, setting: Setting, on_cpu: int = _CPU_BATCH) -> int:
    return setting.batch or (_GPU_BATCH if device.info.is_gpu else on_cpu)


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    if unknown := set(setting.networks) - set(networks.TIMM_NAMES):
        raise ValueError(f"there is no network {min(unknown)!r}, only {list(networks.TIMM_NAMES)}")
    for name in setting.networks or networks.USUAL:
        path = networks.exported(name, setting.folder)
        for batch in sorted({1, large_batch(device, setting)}):
            images = np.repeat(networks.photograph(), batch, axis=0)
            for precision in _TOLERANCES if device.info.is_gpu else ["float32"]:
                yield _contest(device, setting, name, path, images, precision)
    if not device.info.is_gpu and not setting.networks:
        path = networks.exported("mobilenetv3", setting.folder)
        yield _contest(device, setting, "mobilenetv3", path, networks.photograph())
        path = paddle.fetched(paddle.DETECTOR, setting.folder)
        yield _contest(
            device, setting, "ocr detector", path, paddle.text(1, *_PAGE), tolerance=1e-3
        )


def _contest(
    device: hal.Device,
    setting: Setting,
    name: str,
    path: Path,
    images: Array,
    precision: Precision = "float32",
    tolerance: float | None = None,
) -> Contest:
    function = hal.load(path, device, precision=precision)
    feeds, output = {function.inputs[0].name: images}, function.outputs[0].name
    work = f"{name}, batch {len(images)}"
    if device.info.is_gpu:
        work = f"{work}, {precision}"
        rivals = peers.on_gpu(name, images, precision, fusing=setting.fusing_peers)
    else:
        rivals = peers.on_cpu(name, path, images, setting.threads)
    if device.info.backend != "cpu":
        on_cpu = hal.load(path, "cpu")
        rivals[_OURS_ON_CPU] = lambda: on_cpu.evaluate(feeds)[output]
    return Contest(
        work,
        {OURS: lambda: function.evaluate(feeds)[output], **rivals},
        tolerance or _TOLERANCES[precision],
        operations=_operations(path, feeds),
        guests=(*peers.FUSING_ON_GPU, _OURS_ON_CPU),
    )


def _operations(path: Path, feeds: dict[str, Array]) -> int:
    reference = hal.device("reference")
    model = import_model(path, reference.registry.onnx_rules)
    steps = trace(model, layouts_of(feeds), Constants(reference)).steps
    return sum(step.operator.operations(*(x.layout for x in step.inputs)) or 0 for step in steps)
