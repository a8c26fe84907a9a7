"""Transformers, speech and a language model, beside ONNX Runtime and OpenVINO."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import hal
from benchmarks import zoo
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.core.dtypes import Array

_PROMPT, _TOKENS, _SENTENCES = 128, 32, 6
_Evaluate = Callable[[zoo.Feeds], list[Array]]


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    def runtimes(name: str, fixed: zoo.Feeds | None = None) -> dict[str, _Evaluate]:
        path = zoo.model(name, setting.folder)
        function = hal.load(path, device)
        return {
            OURS: lambda feeds: list(function.evaluate(feeds).values()),
            "ONNX Runtime": _onnx_runtime(path, setting.threads),
            **_openvino(path, setting.threads, fixed),
        }

    def once(work: str, loaded: Mapping[str, _Evaluate], feeds: zoo.Feeds) -> Contest:
        return Contest(work, {k: lambda run=run: run(feeds)[0] for k, run in loaded.items()}, 1e-3)  # type: ignore[misc]

    for work, name, feeds in [
        ("distilbert, 128 tokens", "distilbert-dynamo", zoo.tokens(1, 128)),
        ("dinov2-small, 224 px", "dinov2-dynamo", zoo.pixels(1, 224)),
        ("whisper-tiny's encoder", "whisper-encoder", zoo.spectrogram(1)),
        ("silero vad, one step", "silero", zoo.sound(1)),
    ]:
        yield once(work, runtimes(name, feeds), feeds)

    voices = {name: _speaking(run) for name, run in runtimes("piper").items()}
    yield Contest(f"piper, {_SENTENCES} new sentences", voices, 1e-3, is_prepared=True)

    words, loaded = zoo.tokens(1, _PROMPT)["input_ids"], runtimes("smollm2")
    yield once(
        f"smollm2, a prompt of {_PROMPT}", loaded, zoo.continuation(words, 0) | zoo.empty_cache()
    )
    starts = {name: _passing_cache(run) for name, run in loaded.items()}
    starts[OURS] = _with_state(
        hal.load(zoo.model("smollm2", setting.folder), device, state=zoo.CACHE)
    )
    writers = {name: _writing(start, words) for name, start in starts.items()}
    yield Contest(f"smollm2, {_TOKENS} tokens after it", writers, 1e-3, is_prepared=True)


def _speaking(run: _Evaluate) -> Callable[[], Any]:
    """Each turn has lengths that the ones before it did not."""
    lengths = itertools.cycle(np.random.default_rng(0).permutation(range(30, 150)).tolist())
    for count in (29, 150, 90):
        run(zoo.phonemes(count, seed=1))

    def prepare() -> Callable[[], list[Array]]:
        sentences = list(map(zoo.phonemes, itertools.islice(lengths, _SENTENCES)))
        return lambda: [run(feeds)[0] for feeds in sentences]

    return prepare


def _writing(start: Callable[[], Callable[[zoo.Feeds], Array]], words: Array) -> Callable[[], Any]:
    def prepare() -> Callable[[], list[Array]]:
        logits = [(step := start())(zoo.continuation(words, 0))]

        def write() -> list[Array]:
            for seen in range(_PROMPT, _PROMPT + _TOKENS):
                logits.append(step(zoo.continuation(logits[-1][:, -1:].argmax(-1), seen)))
            return logits[1:]

        return write

    return prepare


def _with_state(function: hal.Function) -> Callable[[], Callable[[zoo.Feeds], Array]]:
    def start() -> Callable[[zoo.Feeds], Array]:
        function.reset()
        return lambda feeds: function.evaluate(feeds, outputs=["logits"])["logits"]

    return start


def _passing_cache(run: _Evaluate) -> Callable[[], Callable[[zoo.Feeds], Array]]:
    def start() -> Callable[[zoo.Feeds], Array]:
        cache = zoo.empty_cache()

        def step(feeds: zoo.Feeds) -> Array:
            logits, *present = run(feeds | cache)
            cache.update(zip(zoo.CACHE.values(), present, strict=True))
            return logits

        return step

    return start


def _onnx_runtime(path: Path, threads: int) -> _Evaluate:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _openvino(path: Path, threads: int, fixed: zoo.Feeds | None) -> dict[str, _Evaluate]:
    """It is left out if it cannot load the model."""
    import openvino  # A GPU machine need not have it.

    core = openvino.Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    try:
        model = core.read_model(path)
        if fixed:
            model.reshape({name: list(x.shape) for name, x in fixed.items()})
        request = core.compile_model(model, "CPU", settings).create_infer_request()
    except Exception as error:  # Its front end has errors of its own kinds.
        print(f"OpenVINO cannot load {path.name}: {str(error).strip().splitlines()[-1]}")
        return {}
    return {"OpenVINO": lambda feeds: list(request.infer(feeds, share_inputs=True).to_tuple())}
