"""What can be read and assigned to. Outside an array, a read gives 0 and a write is dropped."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hal.kernels.language.arithmetic import binary, converted, integer
from hal.kernels.language.frame import Frame, Span, Value, Variable, literal, own
from hal.kernels.language.sections import LineError
from hal.kernels.language.types import BOOL, LONG, Array, Number, Pointer, Record, Type

WHERE = Record("hal_place", {"offset": LONG, "is_inside": BOOL})
"""The type of an `Element`'s `where`."""


@dataclass(frozen=True)
class Place:
    code: str
    type: Type
    span: Span
    root: Variable | None
    is_const: bool
    guard: str | None = None
    """The condition under which the place exists."""

    @classmethod
    def of(
        cls, code: str, kind: Type, root: Variable | None, is_const: bool, guard: str | None = None
    ) -> Place:
        """A variable or a member, which a pointer to it cannot leave."""
        count = kind.flattened[1]
        start = code if isinstance(kind, Array) else f"(&{code})"
        span = Span(start, "0", f"({guard} ? {count} : 0)" if guard else str(count))
        return cls(code, kind, span, root, is_const, guard)

    def pointer(self, target: Type) -> Value:
        code = "hal_pointer_to((void*){}, {}, {})".format(*self.span)
        return Value(code, Pointer(target, self.is_const), span=self.span, root=self.root)

    def member(self, name: str) -> Place:
        if not isinstance(self.type, Record) or name not in self.type.members:
            raise LineError(f"{self.type.described} has no member {name}")
        kind = self.type.members[name]
        return Place.of(f"{self.code}.{own(name)}", kind, self.root, self.is_const, self.guard)

    def read(self, frame: Frame) -> Value:
        if isinstance(self.type, Array):
            return self.pointer(self.type.element)
        if not self.guard:
            return Value(self.code, self.type, root=self.root)
        nothing = f"({self.type})0" if isinstance(self.type, Number) else frame.temporary(self.type)
        return Value(f"({self.guard} ? {self.code} : {nothing})", self.type)

    def write(self, frame: Frame, value: Value) -> Value:
        if self.is_const or isinstance(self.type, Array):
            raise LineError(f"{self.root.name if self.root else 'this'} cannot be assigned to")
        frame.note_write(self.root, is_through_pointer=self.guard is not None)
        frame.note_kept(value)
        if not self.guard:
            return Value(f"({self.code} = {value.code})", self.type)
        held = frame.held(value).code
        return Value(f"({self.guard} ? ({self.code} = {held}) : {held})", self.type)


def element(frame: Frame, pointer: Value, index: Value) -> Place:
    """The place `pointer[index]`, which may lie anywhere until it is read or written."""
    if not isinstance(kind := pointer.type, Pointer):
        raise LineError(f"{kind.described} has no elements")
    integer(index, "an index")
    innermost, stride = kind.target.flattened
    if (span := pointer.span) is None:
        held = frame.held(pointer).code
        span = Span(f"(({innermost}*){held}.start)", f"{held}.at", f"{held}.count")
    first = literal(int(span.at), LONG) if span.at.isdecimal() else Value(span.at, LONG)
    step = binary(frame, "*", converted(frame, index, LONG), literal(stride))
    at = frame.held(binary(frame, "+", first, step))
    span = span._replace(at=at.code if at.constant is None else str(at.constant))
    guard = f"HAL_IS_WITHIN({at.code}, {span.count}, {frame.line})"
    return Place(f"{span.start}[{at.code}]", kind.target, span, pointer.root, kind.is_const, guard)


def moved(frame: Frame, pointer: Value, distance: Value) -> Value:
    assert isinstance(pointer.type, Pointer)
    found = element(frame, pointer, distance).pointer(pointer.type.target)
    return replace(found, type=pointer.type)


@dataclass(frozen=True)
class Element:
    """An element of an output or a shared array, reached through accesses.h."""

    name: str
    type: Number
    where: str

    def read(self, frame: Frame) -> Value:
        return Value(f"hal_read_{self.name}(hal_args, {self.where})", self.type)

    def write(self, frame: Frame, value: Value) -> Value:
        return Value(f"hal_write_{self.name}(hal_args, {self.where}, {value.code})", self.type)
