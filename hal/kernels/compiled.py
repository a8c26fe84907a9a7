"""Kernels that launch compiled source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hal.core.errors import UnsupportedError
from hal.core.kernel import Kernel, all_launches
from hal.core.problem import Stage
from hal.core.program import Launch
from hal.core.queue import Queue
from hal.core.window import Axis, Window
from hal.kernels.binder import Binding
from hal.kernels.epilogue import attach_epilogue


@dataclass(frozen=True)
class Source:
    """C text with an entry point `HAL_KERNEL(entry)`, to be compiled after a binding's names."""

    text: str
    entry: str
    defines: Mapping[str, int | str] = field(default_factory=dict)


class SourceKernel(Kernel):
    """One launch of an entry point, with a binding's arguments.

    The source may store a result with `hal_finish(&args, point, value)`, which applies `epilogue`
    and writes the first output. `loop_order` lists the output's axes as the entry point's window
    has them. `setup` kernels run whole before any part of this one, to fill its scratch inputs.
    """

    def __init__(
        self,
        source: Source,
        binding: Binding,
        *,
        epilogue: Sequence[Stage] = (),
        steps: Sequence[int] | None = None,
        loop_order: Sequence[int] | None = None,
        setup: Sequence[Kernel] = (),
    ) -> None:
        binding, finish = attach_epilogue(binding, epilogue)
        super().__init__(list(binding.inputs.values()), list(binding.outputs.values()), steps=steps)
        if self.device.prelude is None:
            raise UnsupportedError(
                f"{self.device.info.spec} cannot compile kernels; choose a device that can"
            )
        self._loop_order = range(len(self.window)) if loop_order is None else loop_order
        self._setup = [kernel for kernel in setup if kernel.window.size]
        self._whole = self.launch_window(self.window)
        self._arguments = binding.arguments
        parts = [
            *(f"#define {name} {value}" for name, value in source.defines.items()),
            binding.declarations(len(self._whole)),
            finish,
            source.text,
        ]
        self._program = self.device.program("\n".join(parts), source.entry)

    def launch_window(self, window: Window) -> Window:
        """What the entry point is given for a part of `self.window`. It has at least one axis."""
        return Window(*([window.axes[axis] for axis in self._loop_order] or [Axis(0, 1)]))

    def claim(self, queue: Queue) -> None:
        for kernel in self._setup:
            kernel.claim(queue)
        super().claim(queue)

    def enqueue(self, window: Window, queue: Queue) -> None:
        for kernel in self._setup:
            kernel.enqueue(kernel.window, queue)
        part = self._whole if window is self.window else self.launch_window(window)
        self._program.launch(part, self._arguments, queue)

    @property
    def launches(self) -> Sequence[Launch] | None:
        setup = all_launches(self._setup)
        own = Launch(self._program, self._whole, self._arguments)
        return None if setup is None else [*setup, own]
