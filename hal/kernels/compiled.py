"""Kernels that launch compiled source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hal.base import UnsupportedError
from hal.core import Axis, Launch, Queue, Stage, Window
from hal.core.kernel import Kernel, all_launches
from hal.kernels.binder import Binding
from hal.kernels.epilogue import attach_epilogue


@dataclass(frozen=True)
class Source:
    """C text with an entry point `HAL_KERNEL(entry)`, to be compiled after a binding's names."""

    text: str
    entry: str
    defines: Mapping[str, int | str] = field(default_factory=dict)
    group_size: int | None = None
    """For an entry point `HAL_GROUP_KERNEL(entry)`, the work-items of a group."""


class SourceKernel(Kernel):
    """One launch of an entry point, with a binding's arguments.

    The source may store a result with `hal_finish(&args, point, value)`, which applies `epilogue`
    and writes the first output. `loops` gives the entry point's window for a part of the output's:
    as the output's axes from slowest to fastest, or as a function. `setup` kernels run whole before
    any part of this one, to fill its scratch inputs.
    """

    def __init__(
        self,
        source: Source,
        binding: Binding,
        *,
        epilogue: Sequence[Stage] = (),
        window: Window | None = None,
        loops: Sequence[int] | Callable[[Window], Window] | None = None,
        setup: Sequence[Kernel] = (),
    ) -> None:
        binding, finish = attach_epilogue(binding, epilogue)
        super().__init__(
            list(binding.inputs.values()), list(binding.outputs.values()), window=window
        )
        if self.device.prelude is None:
            raise UnsupportedError(
                f"{self.device.info.spec} cannot compile kernels; choose a device that can"
            )
        self._loops = range(len(self.window)) if loops is None else loops
        groups = self.device.work_groups
        self._span = groups.span if groups and source.group_size is None else 1
        self._setup = [kernel for kernel in setup if kernel.window.size]
        self._whole = self._launch_window(self.window)
        self._arguments = binding.arguments
        parts = [
            *([f"#define HAL_GROUP_SIZE {source.group_size}"] if source.group_size else []),
            *(f"#define {name} {value}" for name, value in source.defines.items()),
            binding.declarations(len(self._whole)),
            finish,
            source.text,
        ]
        self._program = self.device.program("\n".join(parts), source.entry)

    def _launch_window(self, window: Window) -> Window:
        loops = self._loops
        axes = loops(window).axes if callable(loops) else [window.axes[axis] for axis in loops]
        *slower, last = axes or [Axis(0, 1)]
        return Window(*slower, last._replace(step=last.step * self._span))

    def claim(self, queue: Queue) -> None:
        for kernel in self._setup:
            kernel.claim(queue)
        super().claim(queue)

    def enqueue(self, window: Window, queue: Queue) -> None:
        for kernel in self._setup:
            kernel.enqueue(kernel.window, queue)
        part = self._whole if window is self.window else self._launch_window(window)
        self._program.launch(part, self._arguments, queue)

    @property
    def launches(self) -> Sequence[Launch] | None:
        setup = all_launches(self._setup)
        own = Launch(self._program, self._whole, self._arguments)
        return None if setup is None else [*setup, own]
