"""What a translation knows at one place in a kernel, and what it has found so far."""

import itertools
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from hal.kernels.language.sections import LineError, Section
from hal.kernels.language.types import INT, Number, Pointer, Record, Type

LOCAL_BYTES = 64 << 10  # Several work-items may share one thread's stack.


def own(name: str) -> str:
    """What the C calls an argument, a coordinate or a member. No compiler has such a name."""
    return f"own__{name}"


class Span(NamedTuple):
    """Element `at` of the `count` that begin at `start`, all as C."""

    start: str
    at: str
    count: str  # type: ignore[assignment]


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type
    code: str
    is_const: bool = False
    constant: int | None = None
    axis: int | None = None
    """The window's axis, if the variable is a coordinate that lies inside the window."""
    is_in_each: bool = False


@dataclass(frozen=True)
class Value:
    code: str
    """C that can stand as any operand."""
    type: Type
    constant: int | None = None
    axis: int | None = None
    span: Span | None = None
    """A pointer's parts, where they are at hand."""
    root: Variable | None = None
    """What a pointer leads to, or came from."""


def literal(integer: int, kind: Number = INT) -> Value:
    integer = kind.wrapped(integer)
    digits = str(integer) if abs(integer) < 2**31 else f"{integer % 2**kind.bits:#x}u"
    is_plain = kind == INT and integer >= 0
    return Value(digits if is_plain else f"(({kind}){digits})", kind, integer)


class Operand(NamedTuple):
    """A tensor or a shared array."""

    type: Number
    rank: int
    role: str
    """ "value" for an elementwise input, "input", "output" or "shared"."""


Claim: TypeAlias = tuple[str, int, int | None, int | None]
"""An operand, its axis, and the window's axis or else the constant that indexes it there."""


@dataclass(frozen=True, kw_only=True)
class Setting:
    real: Number
    double: Number
    """What a floating literal is. That is float on a device which has no doubles."""
    operands: Mapping[str, Operand]
    proven: frozenset[Claim] = frozenset()
    is_group: bool = False
    is_checked: bool = False
    is_draft: bool = False
    """Whether the types and ranks are stand-ins, so that only the other faults count."""


class Access(NamedTuple):
    name: str
    kind: str
    """ "read", "write", "update" as by `+=`, or "atomic"."""
    rank: int
    section: Section
    line: int


@dataclass
class Findings:
    texts: dict[str, str] = field(default_factory=dict)
    """The C for each section's label. The helpers' C stands outside functions."""
    accesses: list[Access] = field(default_factory=list)
    claims: dict[Claim, None] = field(default_factory=dict)
    reads: set[Claim] = field(default_factory=set)
    """What must hold for all reads of inputs to lie inside them."""
    assigned: set[tuple[str, str]] = field(default_factory=set)
    """Each section's label, with the C name of a variable that it may change."""
    features: set[str] = field(default_factory=set)
    """Any of "arrays", "fractions", "goto", "printf", "random", "real" and "shapes"."""


@dataclass
class CFunction:
    """A helper or a section."""

    name: str = ""
    head: list[str] = field(default_factory=list)
    """The declarations that precede its statements."""
    result: Type | None = None
    """None for a section."""
    nbytes: int = 0
    """The size of its local variables."""
    code: str = ""
    parameters: list[Type] = field(default_factory=list)
    has_effects: bool = False
    writes: bool = False
    """Whether the function writes through a pointer."""


class Frame:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.findings = setting, Findings()
        self.names = ChainMap[str, Variable | Type]()
        self.helpers: dict[str, CFunction] = {}
        self.function = CFunction()
        self.records: list[str] = []
        """Definitions of the types that the present section has declared."""
        self.section, self.line = Section("", "", ""), 1
        self.is_in_each, self.is_reachable = False, True
        self.effects = 0
        """How many expressions so far change something."""
        self.steps: list[str] = []
        """The expressions that precede the present one."""
        self._numbers = itertools.count()

    def fresh(self, name: str) -> str:
        return f"own{next(self._numbers)}__{name}"

    def declare(self, name: str, meaning: Variable | Type) -> None:
        if name in self.names.maps[0]:
            raise LineError(f"{name} is declared twice")
        self.names[name] = meaning

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    @contextmanager
    def branch(self, condition: Value, taken_if: bool) -> Iterator[None]:
        """Translates a branch, which a constant condition may make unreachable."""
        outer = self.is_reachable
        self.is_reachable &= condition.constant is None or bool(condition.constant) == taken_if
        yield
        self.is_reachable = outer

    def note_write(self, root: Variable | None, *, is_through_pointer: bool) -> None:
        if root and self.is_in_each and not root.is_in_each:
            raise LineError(f"{root.name} is declared outside each(); use a shared array")
        if root:
            self.findings.assigned.add((self.section.label, root.code))
        if is_through_pointer and (root is None or isinstance(root.type, Pointer)):
            self.function.writes = self.function.has_effects = True

    def note_kept(self, value: Value) -> None:
        """What a pointer in a variable leads to may be written later."""
        if isinstance(value.type, Pointer) and not value.type.is_const:
            self.note_write(value.root, is_through_pointer=False)

    def reserve(self, nbytes: int) -> None:
        self.function.nbytes += nbytes
        if self.function.nbytes > LOCAL_BYTES and not self.setting.is_draft:
            raise LineError(
                f"local variables take {self.function.nbytes:,} bytes, and may take "
                f"{LOCAL_BYTES:,}; use an output as working memory"
            )

    def temporary(self, kind: Type) -> str:
        if isinstance(kind, Record):
            self.reserve(kind.size)
        name = f"hal_t{next(self._numbers)}"
        self.function.head.append(f"{kind.declaration(name)} = {kind.zero};")
        return name

    def held(self, value: Value) -> Value:
        """Evaluated now, so that its code may be repeated or left out."""
        if value.constant is not None or re.fullmatch(r"hal_t\d+", value.code):
            return value
        self.steps.append(f"{(name := self.temporary(value.type))} = {value.code}")
        return replace(value, code=name, span=None)

    def enclosed(self, make: Callable[[], Value]) -> Value:
        """A value together with its steps, which so run only if it is evaluated."""
        outer, self.steps = self.steps, []
        value = make()
        steps, self.steps = self.steps, outer
        if not steps:
            return value
        return Value(f"({', '.join([*steps, value.code])})", value.type, root=value.root)
