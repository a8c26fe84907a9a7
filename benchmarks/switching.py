"""Models through `hal.ort` beside `hal.load`, and a decoder that is fed its own cache."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import hal
import hal.ort
from benchmarks import models, zoo
from benchmarks.results import OURS, Setting
from benchmarks.runtimes import once
from benchmarks.timing import Contest
from hal.base.dtypes import Array
from hal.ort.providers import provider_of

_PROMPTS, _TOKENS = (32, 1024), 16


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    provider = provider_of(device.info.backend), {"device_id": device.info.index}
    for name in setting.works or models.NAMES:
        path, feeds = models.work(name, setting.folder, 1)
        session = hal.ort.InferenceSession(path, providers=[provider])
        loaded = {OURS: partial(session.run, None), "hal.load": _loaded(path, device)}
        yield once(f"{name} through hal.ort", loaded, feeds)

    path, options = zoo.model("smollm2", setting.folder), onnxruntime.SessionOptions()
    options.intra_op_num_threads = setting.threads
    sessions = {
        OURS: (hal.ort.InferenceSession(path, providers=[provider]), device.info),
        "ONNX Runtime": (
            onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]),
            None,
        ),
    }
    for length in _PROMPTS:
        for form, step in {"arrays": _step_with_arrays, "I/O binding": _step_with_binding}.items():
            turns = {k: partial(_prompted, step, *one, length) for k, one in sessions.items()}
            work = f"smollm2, {_TOKENS} tokens after {length}, cache as {form}"
            yield Contest(work, turns, 1e-3, is_prepared=True)


def _loaded(path: Path, device: hal.Device) -> Callable[[zoo.Feeds], list[Array]]:
    function = hal.load(path, device)
    return lambda feeds: list(function.evaluate(feeds).values())


def _prompted(
    step: Callable[..., list[Any]], session: Any, info: hal.DeviceInfo | None, length: int
) -> Callable[[], list[Array]]:
    """Run a prompt, and give the function that decodes the tokens after it."""
    words = zoo.tokens(1, length + _TOKENS)["input_ids"]
    place = (info.backend, info.index) if info else ("cpu", 0)
    _, *first = step(session, place, zoo.continuation(words[:, :length], 0), zoo.empty_cache())

    def decode() -> list[Array]:
        cache, results = first, []
        for seen in range(length, length + _TOKENS):
            feeds = zoo.continuation(words[:, seen : seen + 1], seen)
            past = dict(zip(zoo.CACHE.values(), cache, strict=True))
            logits, *cache = step(session, place, feeds, past)
            results.append(logits)
        return results

    return decode


def _step_with_arrays(session: Any, place: object, feeds: zoo.Feeds, past: zoo.Feeds) -> Any:
    """As Optimum does on a processor."""
    return session.run(["logits", *zoo.CACHE], feeds | past)


def _step_with_binding(
    session: Any, place: tuple[str, int], feeds: zoo.Feeds, past: dict[str, Any]
) -> list[Any]:
    binding = session.io_binding()
    for name, x in (feeds | past).items():
        bind = binding.bind_cpu_input if isinstance(x, np.ndarray) else binding.bind_ortvalue_input
        bind(name, x)
    binding.bind_output("logits")
    for name in zoo.CACHE:
        binding.bind_output(name, *place)
    session.run_with_iobinding(binding)
    logits, *cache = binding.get_outputs()
    return [logits.numpy().copy(), *cache]
