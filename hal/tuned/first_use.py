"""The check that a tuned kernel passes before a GPU first uses it.

Cards, drivers and their compilers differ, and a tuned kernel leans on more of them than a portable
one. So it first runs one small case in the same dtype and precision, beside the NumPy reference.
The verdict lies in the compile cache, under the card, its driver and the kernels' source.
"""

import contextvars
import functools
import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import Array, DType, Lock, finfo, is_float, widened
from hal.base.errors import CompileError, DeviceError, DTypeError, UnsupportedError
from hal.core import CHANNELS_LAST, Candidate, Device, Layout, Problem, Tensor, dispatch
from hal.core.case import Case, sample
from hal.kernels.cache import cached_build

_log = logging.getLogger("hal")


def checked_at_first_use(
    device: Device, candidates: Iterable[Candidate], *packages: str
) -> Iterator[Candidate]:
    """On a GPU, candidates that decline where they have failed. `packages` hold their source."""
    if not device.info.is_gpu:
        return iter(candidates)
    sources = ("hal.tuned", *packages)
    return (replace(one, distrusts=_Check(device, one, sources).verdict) for one in candidates)


@dataclass
class _Check:
    device: Device
    candidate: Candidate
    packages: tuple[str, ...]
    verdicts: dict[tuple[DType, str | None], str | None] = field(default_factory=dict)
    lock: Lock = field(default_factory=Lock)

    def verdict(self, problem: Problem[Any]) -> str | None:
        """Why the candidate must not take problems of this kind, if it must not."""
        kind = (problem.inputs[0].dtype, getattr(problem.operator, "precision", None))
        with self.lock:
            if kind not in self.verdicts:
                # The caller may be tracing, or choosing a kernel for symbolic sizes.
                self.verdicts[kind] = contextvars.Context().run(self._look_up, *kind)
            return self.verdicts[kind]

    def _look_up(self, dtype: DType, precision: str | None) -> str | None:
        device, name = self.device, f"{self.candidate.operator}.{self.candidate.name}"

        def record(path: Path) -> None:
            path.write_text(self._fault(dtype, precision), "utf-8")

        card = f"{device.info.backend} {device.info.name} {device.driver_version}"
        source = f"{name} {dtype} {precision} {_digest(self.packages)} {device.prelude}"
        if not (fault := cached_build(f"first use on {card}", source, record).read_text("utf-8")):
            return None
        _log.warning(
            "%s (%s) will not use its kernel %s in %s, and takes a slower one: %s. "
            "Please report this, with the output of `hal validate --device %s --operator %s`",
            *(device.info.spec, device.info.name, name, dtype, fault),
            *(device.info.spec, self.candidate.operator),
        )
        return f"it failed its first-use check: {fault}"

    def _fault(self, dtype: DType, precision: str | None) -> str:
        """What goes wrong in the first case that the candidate takes. Empty if nothing does."""
        operator = self.device.registry.operators[self.candidate.operator]
        options: dict[str, Any] = {"precision": precision} if precision else {}
        for case in (*self.candidate.cases, *operator.cases()):
            asked = replace(case.operator, **options)
            with suppress(UnsupportedError, DTypeError):
                fault = self._run(replace(case, operator=asked), dtype)
                return fault and f"its case {case.name!r} {fault}"
        return ""

    def _run(self, case: Case, dtype: DType) -> str:
        random, operator = np.random.default_rng(0), case.operator
        arrays = [sample(random, spec, dtype) for spec in case.inputs]
        inputs = tuple(self._place(x) for x in arrays)
        for weights in inputs[1:]:
            weights.freeze()
        layouts = operator.output_layouts([x.layout for x in inputs])
        if not all(one.size for one in layouts):
            raise UnsupportedError("an empty result proves nothing")
        # The pool's memory may still hold the right answer, from another kernel's check.
        outputs = tuple(self._place(np.full(one.shape, 99, one.dtype)) for one in layouts)
        try:
            kernel = dispatch.build_first(Problem(operator, inputs, outputs), [self.candidate])
            kernel.run()
            results = [y.numpy() for y in outputs]
        except (CompileError, DeviceError) as error:
            return f"raised a {type(error).__name__}"
        is_rough = getattr(operator, "precision", None) == "tf32"
        for actual, exact in zip(results, operator.exact(*arrays), strict=True):
            gap = np.abs(widened(actual).astype(float) - exact).max()
            allowed = _tolerance(np.dtype(np.float16) if is_rough else actual.dtype)
            if not gap <= allowed * kernel.error_factor * np.abs(exact).max():
                return f"was off by {gap:.3g}"
        return ""

    def _place(self, array: Array) -> Tensor:
        """As in a plan, whose images have their channels last."""
        order = CHANNELS_LAST if array.ndim == len(CHANNELS_LAST) else None
        tensor = self.device.new_tensor(Layout.dense(array.shape, array.dtype, order))
        tensor.write(array)
        return tensor


def _tolerance(dtype: DType) -> float:
    """The error that is allowed, relative to the largest result.

    Two thirds of the dtype's digits must agree, so a float32 kernel that rounds to tf32 fails.
    """
    return float(finfo(dtype).eps) ** (2 / 3) if is_float(dtype) else 0


@functools.cache
def _digest(packages: tuple[str, ...]) -> str:
    folders = [folder for name in packages for folder in (files(name), files(name) / "source")]
    paths = [path for folder in folders for path in sorted(folder.iterdir(), key=str)]
    return hashlib.sha256(b"".join(x.read_bytes() for x in paths if x.is_file())).hexdigest()
