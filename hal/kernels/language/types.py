"""The types of a kernel's values. Each has one size on all devices."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from hal.base import DType, is_float
from hal.kernels.language.sections import LineError


class Type:
    """`str` gives a type's name in the emitted C."""

    zero = "{0}"
    """The initialiser that clears a variable."""

    @property
    def size(self) -> int:
        return self.alignment

    @property
    def alignment(self) -> int:
        element = self.flattened[0]
        if isinstance(element, Record):
            return max(one.alignment for one in element.members.values())
        return element.bits // 8 if isinstance(element, Number) else 8

    @property
    def flattened(self) -> tuple[Type, int]:
        """The innermost element of an array, and how many it has. Anything else is its own."""
        return self, 1

    @property
    def described(self) -> str:
        """The type's name in a message."""
        return str(self).removeprefix("hal_")

    def declaration(self, name: str) -> str:
        return f"{self} {name}"


@dataclass(frozen=True)
class Number(Type):
    kind: str
    """NumPy's letter for the kind: b, i, u or f."""
    bits: int
    zero = "0"

    @classmethod
    def of(cls, dtype: DType) -> Number:
        """The type in which an element is computed."""
        if is_float(dtype):
            return DOUBLE if dtype.itemsize == 8 else FLOAT
        return cls(dtype.kind, 8 * dtype.itemsize)

    def __str__(self) -> str:
        if self.kind in "iu":
            return f"hal_{'u' * (self.kind == 'u')}int{self.bits}"
        return "bool" if self.kind == "b" else "float" if self.bits == 32 else "double"

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def high(self) -> int:
        return self.low + (1 << self.bits) - 1

    @property
    def promoted(self) -> Number:
        return INT if self.bits < 32 else self

    @property
    def unsigned(self) -> Number:
        return Number("u", self.bits)

    def wrapped(self, integer: int) -> int:
        if self.kind == "b":
            return int(integer != 0)
        return (integer - self.low) % (1 << self.bits) + self.low


@dataclass(frozen=True)
class Array(Type):
    """An array of arrays is emitted as a flat one."""

    element: Type
    length: int

    def __str__(self) -> str:
        return "an array"

    @property
    def size(self) -> int:
        return self.length * self.element.size

    @property
    def flattened(self) -> tuple[Type, int]:
        element, count = self.element.flattened
        return element, count * self.length

    def declaration(self, name: str) -> str:
        element, count = self.flattened
        return f"{element} {name}[{count}]"


@dataclass(frozen=True)
class Pointer(Type):
    """A pointer carries the bounds of what it points into."""

    target: Type
    is_const: bool = False

    def __str__(self) -> str:
        return "hal_pointer"

    @property
    def described(self) -> str:
        return f"a pointer to {'const ' * self.is_const}{self.target.described}"


@dataclass(frozen=True)
class Record(Type):
    name: str
    members: Mapping[str, Type] = field(compare=False)
    is_union: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        size = 0
        for member in self.members.values():
            start = 0 if self.is_union else size + -size % member.alignment
            size = max(size, start + member.size)
        return size + -size % self.alignment

    @property
    def described(self) -> str:
        return "a union" if self.is_union else "a struct"


@dataclass(frozen=True)
class Void(Type):
    def __str__(self) -> str:
        return "void"


BOOL, INT, LONG = Number("b", 8), Number("i", 32), Number("i", 64)
FLOAT, DOUBLE, VOID = Number("f", 32), Number("f", 64), Void()

_INTEGERS = [Number(kind, bits) for kind in "iu" for bits in (8, 16, 32, 64)]
NAMED_TYPES: Mapping[str, Number] = {
    **{str(one): one for one in _INTEGERS},
    **{f"{str(one).removeprefix('hal_')}_t": one for one in _INTEGERS},
    **dict(zip(["uchar", "ushort", "uint", "ulong"], _INTEGERS[4:], strict=True)),
    **{"bool": BOOL, "hal_index": LONG, "ptrdiff_t": LONG, "size_t": LONG.unsigned},  # noqa: PIE800
}
_KEYWORDS: dict[str, Type] = {"void": VOID, "_Bool": BOOL, "float": FLOAT, "double": DOUBLE}
_BITS = {"": 32, "char": 8, "short": 16, "long": 64, "long long": 64}


def spelt(words: list[str]) -> Type:
    """The type that some of C's keywords name, such as `unsigned long`."""
    if len(words) == 1 and words[0] in _KEYWORDS:
        return _KEYWORDS[words[0]]
    size = " ".join(word for word in words if word not in ("signed", "unsigned", "int"))
    if size not in _BITS:
        raise LineError(f"a portable kernel has no type {' '.join(words)}")
    return Number("u" if "unsigned" in words else "i", _BITS[size])


def common(*numbers: Number) -> Number:
    """C's usual arithmetic conversions."""
    return max((x.promoted for x in numbers), key=lambda x: (x.is_float, x.bits, x.kind == "u"))


def widest_float(dtypes: Collection[DType]) -> Number:
    """The widest float of a device that has these dtypes."""
    return DOUBLE if np.dtype(np.float64) in dtypes else FLOAT
