"""An executable: all that it takes to run one segment of a model, as data.

Whatever follows from the sizes of a call is a register of the bytecode. There is no address and no
queue in it, so all callers share it, and a .hal file can hold it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from hal.base import Array, DType, cached_property
from hal.core import Allocation, Layout, Program
from hal.runtime.bytecode import Bytecode, Register, Registers, gatherer

Place: TypeAlias = int | Allocation
"""A slot of the caller's arena, or weights. Negative slots are the kernels' scratch memory."""

BORROWED = 1 << 30
"""The first of the slots whose buffers are a caller's, and keep their contents as they grow."""


class View(NamedTuple):
    """Where a tensor lies. The offset and the strides count elements."""

    place: Place
    dtype: DType
    shape: Sequence[Register]
    strides: Sequence[Register]
    offset: Register

    def layout(self, registers: Registers) -> Layout:
        shape, strides = (tuple([registers[k] for k in x]) for x in (self.shape, self.strides))
        return Layout(shape, self.dtype, strides, registers[self.offset])


class Command(NamedTuple):
    """A launch, which takes place if its condition is not 0."""

    step: int
    condition: Register
    program: Program | Callable[[], Program] | None
    """A file's is loaded once it is needed. With None, Python configures the step for each size."""
    start: int
    window_end: int
    end: int
    """The part of `Executable.words` that has its window, and then its values."""
    buffers: Sequence[Place]


class Need(NamedTuple):
    """The bytes that a slot must have at least, and who wants them."""

    slot: int
    nbytes: Register
    label: str


class Table(NamedTuple):
    """Elements that follow from the sizes, and are written to a slot before a run."""

    slot: int
    dtype: DType
    elements: Sequence[Register] | Register
    """A register for each, or one with the array that a call into Python gave."""


class Verification(NamedTuple):
    """A condition on a tensor's elements, for which `verify` raises."""

    label: str
    view: View
    verify: Callable[[Array], None]
    """The numbers in a `Within` are registers."""
    is_known: bool
    """Whether the elements follow from the sizes alone, so that one look is enough."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Executable:
    key: Hashable = ()
    """That of the `Arguments` which it takes."""
    bytecode: Bytecode
    inputs: Mapping[str, View] = field(default_factory=dict)
    outputs: Mapping[str, View] = field(default_factory=dict)
    appended: Collection[str] = ()
    """The outputs that are caches which have grown in place."""
    needs: Sequence[Need] = ()
    tables: Sequence[Table] = ()
    commands: Sequence[Command]
    words: Array
    """The register of each 64-bit argument of the commands."""
    labels: Sequence[str]
    """What errors call each step."""
    verifications: Sequence[Verification] = ()
    following: Entry | None = None
    """The model's next segment, which takes the elements of this one's output as its arguments."""
    origin: Any = None
    """What it was compiled from, if that happened in this process. The runtime ignores it."""

    @cached_property
    def conditions(self) -> Callable[[Registers], tuple[int, ...]]:
        """Gives what decides which commands run."""
        return gatherer(list({one.condition: None for one in self.commands}))

    @cached_property
    def slot_sizes(self) -> Callable[[Registers], tuple[int, ...]]:
        """Gives the bytes of each need."""
        return gatherer([one.nbytes for one in self.needs])

    @cached_property
    def uploads(self) -> list[tuple[str, View]]:
        """The inputs that are copied to their slots, which caches are not."""
        inputs = self.inputs.items()
        return [(name, x) for name, x in inputs if isinstance(x.place, int) and x.place < BORROWED]

    @cached_property
    def verified_inputs(self) -> list[tuple[Verification, str]]:
        """Each verification with the name of the input that it looks at, if it is one."""
        own = self.verifications
        return [(one, next((n for n, x in self.uploads if x == one.view), "")) for one in own]

    @cached_property
    def replaceable(self) -> list[tuple[str, View, Callable[[Registers], tuple[int, ...]]]]:
        """The inputs and outputs whose slot only kernels use, so that any memory can stand in.

        Each comes with what gives the slot's needs.
        """
        named = [] if self.following else [*self.uploads, *self.outputs.items()]
        checked = (one.view.place for one, name in self.verified_inputs if not name)
        users = Counter([*(x.place for _, x in named), *checked, *(x.slot for x in self.tables)])
        needs = defaultdict(list)
        for slot, nbytes, _ in self.needs:
            needs[slot].append(nbytes)
        slots = {slot for slot in needs if users[slot] == 1 and slot < BORROWED}
        return [(name, x, gatherer(needs[x.place])) for name, x in named if x.place in slots]


class Entry:
    """Where a segment of a model begins. Its executables are for different sizes."""

    def __init__(self, depth: int = 0, name: Hashable = None) -> None:
        self.depth, self.name = depth, name
        """How many segments precede it, and what a file calls it."""
        self.executables: tuple[Executable, ...] = ()
        """The last that was used comes first."""
