"""Kernels that report an access out of bounds, or a race. See check.h."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from hal.base import BoundsError, HalError, StateError
from hal.core import Kernel, Tensor, Window
from hal.core.doubt import Doubt
from hal.core.layout import MAX_RANK, Layout, Shape
from hal.core.queue import BlockingQueue, Queue
from hal.kernels.binder import Binding
from hal.kernels.text import read_source
from hal.plugin.config import flag

_FAULT, _CULPRIT, _INDEX = 1, 2, 5
_HEADER = _INDEX + MAX_RANK
_OUTSIDE, _WRITES_RACE, _OUTSIDE_ARRAY = 1, 2, 4
_KINDS_OF_ACCESS = 3

FLAG, FLAG_LAYOUT = "fault__flag", Layout.dense((), np.int32)
"""Without `HAL_CHECK`, the output that a read outside an input sets, if no `fill` is stated."""


def is_checking() -> bool:
    return flag("HAL_CHECK", default=False)


class Checker:
    """With `watched` outputs and arrays, the kernel runs on one work-item to find their races."""

    def __init__(
        self,
        binding: Binding,
        shared: Mapping[str, Shape] | None = None,
        watched: Collection[str] = (),
    ) -> None:
        self._shared = shared or {}
        self._shapes = {name: x.shape for name, x in binding.tensors.items()} | {**self._shared}
        self._shadows, size = {}, _HEADER
        for name in watched:
            self._shadows[name] = size
            size += _KINDS_OF_ACCESS * math.prod(self._shapes[name])
        self._log = binding.device.tensor(np.zeros(size, np.int64))
        self.is_serial = bool(watched)
        self.binding = replace(
            binding,
            outputs={**binding.outputs, "fault__log": self._log},
            scalars={**binding.scalars, "shadows__": tuple(self._shadows.values())},
            computes_in=binding.real,
        )
        headers = read_source("hal.kernels", "source/accesses.h", "source/check.h")
        self.source = "#define HAL_SERIAL\n" * self.is_serial + headers

    def report(self, name: str) -> str:
        """A statement for an access to `hal_point` that lies outside."""
        return f"hal_report(hal_args, HAL_OUTSIDE, {self._culprit(name)});"

    def watch(self, name: str, shape: str) -> Iterator[str]:
        """Statements for one of the kind `hal_access` that lies inside. `shape` is a C array."""
        if name in self._shadows:
            yield "hal_index hal_cell = 0;"
            for axis in range(len(self._shapes[name])):
                yield f"hal_cell = hal_cell * {shape}[{axis}] + hal_point[{axis}];"
            start = f"hal_args->hal_named_shadows__[{list(self._shadows).index(name)}]"
            shadow = f"{start} + {_KINDS_OF_ACCESS} * hal_cell, {name in self._shared:d}"
            yield f"hal_watch(hal_args, hal_access, {self._culprit(name)}, {shadow});"

    def checked(self, kernel: Kernel) -> Kernel:
        """The kernel, which now waits for each run and raises the first fault in it."""

        def check(checked: Kernel, queue: Queue) -> None:
            if (fault := self._fault(checked.name)) or self.is_serial:
                self._log.write(np.zeros(self._log.shape, np.int64))
            if fault:
                raise fault

        return _Checked(kernel, self._log, check)

    def _fault(self, kernel: str) -> HalError | None:
        log = self._log[:_HEADER].numpy().tolist()
        if not log[_FAULT]:
            return None
        if log[_FAULT] == _OUTSIDE_ARRAY:
            at, count, line = log[_INDEX : _INDEX + 3]
            return BoundsError(
                f"{kernel} accessed element {at} of an array of {count}, in line {line}"
            )
        name, shape = list(self._shapes.items())[log[_CULPRIT]]
        element = f"{name}({', '.join(map(str, log[_INDEX : _INDEX + len(shape)]))})"
        if log[_FAULT] == _OUTSIDE:
            return BoundsError(f"{kernel} accessed {element}, but {name} has shape {shape}")
        actors = "iterations" if name in self._shared else "points or iterations"
        if log[_FAULT] == _WRITES_RACE:
            missing = "an atomic or a barrier()" if name in self._shared else "an atomic"
            return StateError(f"{missing} is missing: two {actors} write {element}")
        missing = "a barrier()" if name in self._shared else "an atomic or a second kernel"
        return StateError(
            f"{missing} is missing: of two {actors}, one reads {element} and one writes it"
        )

    def _culprit(self, name: str) -> str:
        return f"{list(self._shapes).index(name)}, hal_point, {len(self._shapes[name])}"


def flagged(kernel: Kernel, flag: Tensor, message: str) -> Kernel:
    """A configured kernel that raises if it has set its flag, when its results are read."""

    def check(checked: Kernel, queue: Queue) -> None:
        if not isinstance(queue, BlockingQueue):
            for y in checked.outputs:
                y.allocation.put_in_doubt([Doubt(flag, message)])
        elif flag.numpy():
            flag.write(np.int32(0))
            raise BoundsError(message)

    return _Checked(kernel, flag, check)


class _Checked(Kernel):
    """Calls `check` after each run, and so has no launches to record. `log` is no result."""

    def __init__(self, kernel: Kernel, log: Tensor, check: Callable[[Kernel, Queue], None]) -> None:
        outputs = [y for y in kernel.outputs if y is not log]
        super().__init__(kernel.inputs, outputs, window=kernel.window)
        self.name, self.is_parallelisable = kernel.name, kernel.is_parallelisable
        self._kernel, self._check = kernel, check

    def claim(self, queue: Queue) -> None:
        self._kernel.claim(queue)

    def enqueue(self, window: Window, queue: Queue) -> None:
        self._kernel.enqueue(window, queue)
        self._check(self, queue)
