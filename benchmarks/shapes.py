"""Models whose inputs have a new size in every call."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import hal
from benchmarks import paddle
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.core.dtypes import Array

_WARM_UPS, _UNSEEN = 3, 60
_Feeds = dict[str, Array]
_Evaluate = Callable[[_Feeds], Array]


def sentence_model() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def sentence(length: int) -> _Feeds:
    words = np.random.default_rng(length).integers(1000, 20_000, (1, length))
    return {"input_ids": words, "attention_mask": words * 0 + 1, "token_type_ids": words * 0}


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    random = np.random.default_rng(0)

    def some(sizes: Sequence[Any]) -> list[Any]:
        return [sizes[k] for k in random.permutation(len(sizes))[: _WARM_UPS + _UNSEEN]]

    def contest(work: str, path: Path, calls: list[_Feeds]) -> Contest:
        starts = {
            OURS: lambda: _ours(path, device),
            "ONNX Runtime": lambda: _onnx_runtime(path, setting.threads),
        }
        turns = {name: _warmed(start, calls) for name, start in starts.items()}
        return Contest(f"{work}, {_UNSEEN} new sizes", turns, 1e-3, is_prepared=True)

    yield contest("minilm", sentence_model(), list(map(sentence, some(range(5, 121)))))
    lines = [{"x": paddle.text(1, 48, width)} for width in some(range(64, 641))]
    yield contest("ocr recogniser", paddle.fetched(paddle.RECOGNISER, setting.folder), lines)
    sizes = some(list(itertools.product(range(160, 641, 32), repeat=2)))
    pages = [{"x": paddle.text(1, *size)} for size in sizes]
    yield contest("ocr detector", paddle.fetched(paddle.DETECTOR, setting.folder), pages)


def _warmed(start: Callable[[], _Evaluate], calls: list[_Feeds]) -> Callable[[], Any]:
    """Each turn loads the model anew, so that no timed size has been seen."""

    def prepare() -> Callable[[], list[Array]]:
        evaluate = start()
        for feeds in calls[:_WARM_UPS]:
            evaluate(feeds)
        return lambda: list(map(evaluate, calls[_WARM_UPS:]))

    return prepare


def _ours(path: Path, device: hal.Device) -> _Evaluate:
    function = hal.load(path, device)
    return lambda feeds: function.evaluate(feeds)[function.outputs[0].name]


def _onnx_runtime(path: Path, threads: int) -> _Evaluate:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)[0]
