"""An executable, bound to one set of sizes and to an arena."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hal.base import Array, ErrorBoundary, blaming, cached_property
from hal.core import Block, Kernel, Launch, Layout, Tensor
from hal.core.host import HostDevice, host_buffer
from hal.runtime.arena import Arena
from hal.runtime.bytecode import Registers
from hal.runtime.commands import CommandList
from hal.runtime.executable import Executable, Place, Verification, View
from hal.runtime.within import Within, lies_within

_LARGE_BYTES = 1 << 18  # Fewer are copied in less time than it takes to lend them.


class Plan:
    """Runs on the arena's queue, for one caller at a time.

    A decoder makes a plan for each token, so nothing is prepared here that a run may not need.
    """

    def __init__(
        self, executable: Executable, registers: Registers, earlier: Mapping[str, Any], arena: Arena
    ) -> None:
        self.executable, self.registers, self._earlier = executable, registers, earlier
        self.arena, self.queue, self.token = arena, arena.queue, object()
        self._boundary = ErrorBoundary(arena.queue.device.info.spec)
        self._uploaders: dict[str, Callable[[Array], None]] = {}
        self._downloaders: dict[str, Callable[[], Array]] = {}
        self._is_verified = False
        self._recording = recording = arena.recording(executable, registers)
        self._table, self._lent = recording.table(registers), dict[Place, Array]()
        self._commands = None if recording.run else self._listed()

    def start(self, feeds: Mapping[str, Any], lends: Collection[str] = ()) -> None:
        """Enqueue a run, which overwrites `outputs`. The one before it must have finished.

        Kernels may read the inputs that `lends` names in the feeds' own memory, and write the
        outputs that it names to new arrays. Only `download` then gives those outputs, and once.
        """
        if self.arena.occupant is not self.token:
            self._write_tables()
        lent = self._arrays_for(feeds, lends) if lends and self._large else {}
        for name, view in self.executable.uploads:
            if view.place in lent:
                continue
            try:
                if isinstance(feed := feeds[name], Tensor):
                    feed.allocation.synchronize()
                    self.copy(feed, self.tensor_at(view))
                    continue
                if name not in self._uploaders:
                    self._uploaders[name] = self._uploader(view)
                self._uploaders[name](feed)
            except Exception:
                with blaming(f'the input "{name}"'), self._boundary:  # They cost nothing here.
                    raise
        if self._commands:
            self._commands.replay()
        elif run := self._recording.run:
            run(self._recording.redirected(self._table, lent) if lent else self._table, self.queue)
        self._lent = lent
        for one, name in self.executable.verified_inputs:
            if not (one.is_known and self._is_verified):
                self._verify(one, feeds.get(name) if name else None)
        self._is_verified = True

    def run(self, feeds: Mapping[str, Array | Tensor]) -> dict[str, Array]:
        """The outputs of a finished run, on the host."""
        self.start(feeds)
        self.queue.synchronize()
        return self.download()

    def download(self, names: Iterable[str] | None = None) -> dict[str, Array]:
        """`outputs` as the caller's own arrays, once the run has finished."""
        views, lent, self._lent = self.executable.outputs, self._lent, {}
        chosen = views if names is None else names
        return {y: lent[views[y].place] if views[y].place in lent else self.read(y) for y in chosen}

    def read(self, name: str) -> Array:
        """A copy on the host of an output that was not lent."""
        try:
            if name not in self._downloaders:
                self._downloaders[name] = self._downloader(self.executable.outputs[name])
            return self._downloaders[name]()
        except Exception:
            with blaming(f'the output "{name}"'), self._boundary:
                raise

    def copy(self, source: Tensor, target: Tensor | None = None) -> Tensor:
        """Copy after the work so far, by default into new memory."""
        device = self.queue.device
        target = device.empty(source.shape, source.dtype) if target is None else target
        if not (source.layout.is_contiguous and target.layout.is_contiguous) or target.offset:
            device.kernel("copy", source, out=target).run(queue=self.queue)
            return target
        target.allocation.begin_write()
        if source.size:  # This takes far less time than configuring a kernel.
            source.allocation.begin_read()
            self.queue.synchronize()
            theirs, ours = source.allocation.handle, target.allocation.handle
            device.copy_from(device, theirs, source.offset, ours, source.nbytes)
        return target

    def tensor_at(self, view: View) -> Tensor:
        place = view.place
        block = (
            self.arena.blocks[place] if isinstance(place, int) else Block(place, 0, place.nbytes)
        )
        return Tensor(block, view.layout(self.registers))

    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        return {name: self.tensor_at(view) for name, view in self.executable.outputs.items()}

    @cached_property
    def variables(self) -> dict[str, Any]:
        """The values of this segment's and of the earlier ones', by name."""
        defined = self.executable.bytecode.defined
        return {**self._earlier, **{name: self.registers[k] for name, k in defined.items()}}

    def configured(self, steps: Sequence[int]) -> list[Kernel]:
        """The kernels of steps that have no launches. Only a plan that has the graph knows them."""
        return []

    def _listed(self) -> CommandList:
        launches = self._recording.launches(self._table, self.arena.allocation)
        pending = self._recording.host_steps
        work: dict[int, Kernel | list[Launch]] = {**launches}
        work.update(zip(pending, self.configured(pending), strict=True))
        steps, labels = sorted(work), self.executable.labels
        return CommandList([work[k] for k in steps], self.queue, [labels[k] for k in steps])

    @cached_property
    def _large(self) -> list[tuple[str, Place, Layout]]:
        """Inputs and outputs that are worth using in place of a copy."""
        large = []
        if isinstance(self.queue.device, HostDevice) and not self._commands:
            for name, view, needs in self.executable.replaceable:
                if (nbytes := max(needs(self.registers))) >= _LARGE_BYTES:
                    layout = view.layout(self.registers)
                    if layout.is_contiguous and layout.nbytes == nbytes:
                        large.append((name, view.place, layout))
        return large

    def _arrays_for(self, feeds: Mapping[str, Any], names: Collection[str]) -> dict[Place, Array]:
        arrays: dict[Place, Array] = {}
        for name, place, layout in (one for one in self._large if one[0] in names):
            if name not in feeds:
                arrays[place] = np.ndarray(layout.shape, layout.dtype, host_buffer(layout.nbytes))
            elif _lies_as_kernels_need(feeds[name], layout):
                arrays[place] = feeds[name]
        return arrays

    def _verify(self, one: Verification, values: Any) -> None:
        """`values` is what was fed, if the tensor is an input."""
        label, view, verify, _ = one
        try:
            if not isinstance(values, np.ndarray):
                self.queue.synchronize()
                shared = self._on_host(view)
                values = self.tensor_at(view).numpy() if shared is None else shared
            if not isinstance(verify, Within):
                verify(values.copy())
            elif not lies_within(values, self.registers[verify.low], self.registers[verify.end]):
                verify.mapped(self.registers.__getitem__)(values)
        except Exception:
            with blaming(label), self._boundary:
                raise

    def _on_host(self, view: View) -> Array | None:
        """A tensor's own memory as an array, if that is the host's."""
        memory = self.queue.device.host_bytes(self.arena.allocation(view.place).handle)
        if memory is None:
            return None
        value, size = self.registers.__getitem__, view.dtype.itemsize
        if 0 in (shape := (*map(value, view.shape),)):
            return np.empty(shape, view.dtype)
        strides = (*map(size.__mul__, map(value, view.strides)),)
        return np.ndarray(shape, view.dtype, memory, value(view.offset) * size, strides)

    def _uploader(self, view: View) -> Callable[[Array], None]:
        if (shared := self._on_host(view)) is not None:
            return partial(np.copyto, shared)
        x = self.tensor_at(view)
        return self.queue.device.uploader(x, self.queue) if x.layout.is_contiguous else x.write

    def _downloader(self, view: View) -> Callable[[], Array]:
        if (shared := self._on_host(view)) is not None:
            return shared.copy
        if (y := self.tensor_at(view)).layout.is_contiguous:
            return self.queue.device.downloader(y, self.queue)
        return lambda: np.ascontiguousarray(y.numpy())

    def _write_tables(self) -> None:
        arena, registers = self.arena, self.registers
        arena.occupant = None
        for slot, dtype, own in self.executable.tables:
            elements = registers[own] if isinstance(own, int) else [registers[k] for k in own]
            if (flat := np.asarray(elements, dtype)).size:
                with self._boundary:
                    self.queue.device.write(arena.allocation(slot).handle, 0, flat.view(np.uint8))
        arena.occupant = self.token


def _lies_as_kernels_need(x: Any, layout: Layout) -> bool:
    is_array = isinstance(x, np.ndarray) and x.dtype == layout.dtype
    return is_array and x.flags.c_contiguous and x.flags.aligned
