"""The same evaluations shared by `optimal_thread_count` threads, and by other counts."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import hal
from benchmarks import networks
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    feeds, path = {"image": networks.photograph()}, networks.exported("resnet18", setting.folder)
    with hal.load(path, device) as function, ExitStack() as stack:
        advised = function.optimal_thread_count
        counts = sorted({1, 2, 4, 8, advised, 2 * advised})
        evaluations = [feeds] * (counts[-1] * (16 if device.info.is_gpu else 2))

        def serving(count: int) -> Callable[[], object]:
            threads = stack.enter_context(ThreadPoolExecutor(count))
            return lambda: list(threads.map(function.evaluate, evaluations))[-1]["logits"]

        contestants = {OURS if n == advised else f"by {n}": serving(n) for n in counts}
        yield Contest(f"resnet18, {len(evaluations)} calls by {advised} threads", contestants, 0)
