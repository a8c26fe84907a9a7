"""A batch in one evaluation, against its images in one each."""

from collections.abc import Iterator

import numpy as np

import hal
from benchmarks import networks
from benchmarks.models import large_batch
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    for name in networks.USUAL:
        function = hal.load(networks.exported(name, setting.folder), device)
        yield _contest(name, function, large_batch(device, setting))


def _contest(name: str, function: hal.Function, batch: int) -> Contest:
    images = np.repeat(networks.photograph(), batch, axis=0)
    contestants = {
        OURS: lambda: function.evaluate({"image": images})["logits"],
        "one by one": lambda: [function.evaluate({"image": x[None]})["logits"][0] for x in images],
    }
    return Contest(f"{name}, {batch} images", contestants, tolerance=1e-4)
