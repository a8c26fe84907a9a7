"""Kernels: configured once, run many times."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from hal.base import ArgumentError, BoundsError, ErrorBoundary
from hal.core.geometry import Border
from hal.core.program import Launch
from hal.core.queue import Queue, queue_for
from hal.core.tensor import Tensor
from hal.core.trace import refuse_in_trace
from hal.core.window import Window


class Kernel(ABC):
    """A computation bound to its tensors, whose memory it holds.

    A sub-window writes its own points and nothing else, and the parts of a split give the bits of
    the whole. Threads may run disjoint windows of one kernel at the same time. `inputs` are what it
    reads, which may be other forms of the caller's tensors.
    """

    name = "kernel"
    """The operator and the candidate that was chosen, such as `conv2d.gemm`."""
    border_size: Border | None = None
    """How far a point reads around itself, or None if that is not known. Callers never pad."""
    error_factor: float = 1
    error_reach: int = 0
    """`error_factor` and `error_reach` are copied from the kernel's `Candidate`."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        *,
        window: Window | None = None,
        is_parallelisable: bool = True,
    ) -> None:
        """`window` covers the first output, by default in steps of 1."""
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.device = self.outputs[0].device
        self.window = Window.over(self.outputs[0].shape) if window is None else window
        self.is_parallelisable = is_parallelisable

    @abstractmethod
    def enqueue(self, window: Window, queue: Queue) -> None:
        """Start the work for a window that `run` has checked, and that is not empty."""

    @property
    def launches(self) -> Sequence[Launch] | None:
        """What a whole run launches, or None if it does anything else and cannot be recorded."""
        return None

    def run(self, window: Window | None = None, queue: Queue | None = None) -> None:
        """Enqueue the whole window or a part of it, by default on the device's default queue."""
        refuse_in_trace(
            f"{self.name} cannot run as a configured kernel", "call it with its tensors"
        )
        window = self.window if window is None else self._checked(window)
        queue = queue_for(self.name, self.device, queue)
        if window.size:
            with ErrorBoundary(self.device.info.spec):
                self.claim(queue)
                self.enqueue(window, queue)

    def claim(self, queue: Queue) -> None:
        """Account for the reads and writes of a run on `queue`."""
        claim(self.inputs, self.outputs, queue)

    def _checked(self, window: Window) -> Window:
        if not self.window.contains(window):
            raise BoundsError(
                f"{window} is not a part of {self.name}'s {self.window}: "
                f"it must lie inside, with the same steps and on their grid"
            )
        if window != self.window and not self.is_parallelisable:
            raise ArgumentError(f"{self.name} is not parallelisable: run its whole window")
        return window

    def __repr__(self) -> str:
        return f"<Kernel {self.name} over {self.window} on {self.device.info.spec}>"


class Passes(Kernel):
    """Kernels that run one after another, each over its whole window."""

    def __init__(self, kernels: Sequence[Kernel], outputs: Sequence[Tensor]) -> None:
        super().__init__((), outputs, is_parallelisable=False)
        self._kernels = [kernel for kernel in kernels if kernel.window.size]

    def claim(self, queue: Queue) -> None:
        claim(self.inputs, (), queue)
        for kernel in self._kernels:
            kernel.claim(queue)

    def enqueue(self, window: Window, queue: Queue) -> None:
        for kernel in self._kernels:
            kernel.enqueue(kernel.window, queue)

    @property
    def launches(self) -> Sequence[Launch] | None:
        return all_launches(self._kernels)


class Idle(Kernel):
    """The kernel of an empty result."""

    @property
    def launches(self) -> Sequence[Launch]:
        return ()

    def enqueue(self, window: Window, queue: Queue) -> None:
        """No window of an empty result has a point."""


def claim(inputs: Sequence[Tensor], outputs: Sequence[Tensor], queue: Queue) -> None:
    """Raise if an input was never written; note the writes, and that `queue` uses the memory."""
    for tensor in inputs:
        if tensor.size:
            tensor.allocation.begin_read()
        tensor.allocation.use_on(queue)
    for tensor in outputs:
        tensor.allocation.begin_write()
        tensor.allocation.use_on(queue)


def all_launches(kernels: Sequence[Kernel]) -> list[Launch] | None:
    launches: list[Launch] = []
    for kernel in kernels:
        if (own := kernel.launches) is None:
            return None
        launches += own
    return launches
