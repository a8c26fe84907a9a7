"""A small and a large network through each way of calling a model, beside ONNX Runtime."""

import contextlib
import ctypes
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import skimage
from PIL import Image

import hal
import hal.ort
from benchmarks import networks
from benchmarks.peers import finished
from benchmarks.results import OURS, Setting
from benchmarks.runtimes import Evaluate, onnx_runtime
from benchmarks.timing import Contest
from hal.base.dtypes import Array
from hal.cli import main
from hal.ort.providers import provider_of

_PEER, _CLASSES, _PHOTOGRAPHS = "ONNX Runtime", 1000, 96


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    feeds = {"image": networks.photograph()}
    for name in setting.works or ("shufflenetv2", "resnet50"):
        path = networks.exported(name, setting.folder)
        theirs = onnx_runtime(path, setting.threads, feeds)
        with tempfile.TemporaryDirectory() as scratch:
            for way, ours in _ways(path, feeds["image"], device, Path(scratch)):
                rivals = {OURS: ours, _PEER: lambda run=theirs: run(feeds)[0]}
                yield Contest(f"{name} by {way}", rivals, 1e-4)
            yield _on_a_folder(name, path, device, setting, Path(scratch, "photographs"))


def _ways(
    path: Path, image: Array, device: hal.Device, folder: Path
) -> Iterator[tuple[str, Callable[[], Any]]]:
    function, tensor = hal.load(path, device), device.tensor(image)
    logits = np.empty((1, _CLASSES), np.float32)

    def into_buffers() -> Array:
        function.evaluate_into(image, logits, shapes={"image": image.shape})
        return logits

    jitted = hal.jit(lambda x: function(x))  # noqa: PLW0108
    provider = provider_of(device.info.backend), {"device_id": device.info.index}
    session = hal.ort.InferenceSession(path, providers=[provider])
    yield "evaluate", lambda: function(image)
    yield "evaluate, on tensors", lambda: finished(function(tensor))
    yield "evaluate_into", into_buffers
    yield "hal.jit", lambda: finished(jitted(tensor))
    yield "hal.ort", lambda: session.run(None, {"image": image})[0]

    compiling = ["compile", path, "--device", device.info.spec, "--extent", "batch=1"]
    _command(*compiling, "--output", folder / "model.hal")
    compiled = hal.load(folder / "model.hal", device)
    yield ".hal", lambda: compiled(image)
    if device.info.backend == "cpu":
        _command(*compiling, "--c", folder)
        library, handle = ctypes.CDLL(folder / "libmodel.so"), ctypes.c_void_p()
        library.model_open(device.optimal_thread_count, ctypes.byref(handle))
        buffers = [(ctypes.c_size_t * 2)(x.ctypes.data, x.nbytes) for x in (image, logits)]

        def from_c() -> Array:
            if status := library.model_evaluate(handle, *buffers):
                raise RuntimeError(f"model_evaluate gave the status {status}")
            return logits

        yield "C", from_c
        library.model_close(handle)


def _on_a_folder(
    name: str, path: Path, device: hal.Device, setting: Setting, folder: Path
) -> Contest:
    """Each side loads the model, and gives each photograph's highest score."""
    folder.mkdir()
    for number in range(_PHOTOGRAPHS):
        pixels = np.roll(skimage.data.coffee(), 5 * number, axis=1)
        Image.fromarray(pixels).save(folder / f"{number:03}.jpg")

    def ours() -> list[float]:
        options = ["--preset", "imagenet", "--top", 1, "--json", "--device", device.info.spec]
        lines = _command("run", path, "--input", folder, *options).splitlines()
        return [json.loads(line)["outputs"][0]["max"] for line in lines]

    def theirs() -> list[float]:
        run: Evaluate = onnx_runtime(path, setting.threads)
        with ThreadPoolExecutor(setting.threads) as threads:
            images = threads.map(_prepared, sorted(folder.iterdir()))
            return [run({"image": image})[0].max() for image in images]

    return Contest(f"{name} by hal run, {_PHOTOGRAPHS} JPEGs", {OURS: ours, _PEER: theirs}, 1e-3)


def _prepared(file: Path) -> Array:
    """As `--preset imagenet` does to a photograph of 600 x 400."""
    image = Image.open(file).resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    mean, deviation = np.float32([networks.IMAGENET_MEAN, networks.IMAGENET_DEVIATION])
    return ((np.asarray(image, np.float32) / 255 - mean) / deviation).transpose(2, 0, 1)[None]


def _command(*words: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if status := main(list(map(str, words))):
            raise RuntimeError(f"hal {words[0]} ended with the status {status}")
    return printed.getvalue()
