"""What a user's C does with tensors, and the same C with those accesses as calls."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from hal.core.errors import ArgumentError
from hal.kernels.syntax import ASSIGNMENTS, STEPS, Code, Edits

ATOMICS = {"atomic_add": 2, "atomic_min": 2, "atomic_max": 2, "atomic_cas": 3}
"""The number of each one's arguments."""

Proof: TypeAlias = Callable[[str, int, str], str | None]
"""For a tensor, an axis and an index of one token: a C condition under which it lies inside."""


@dataclass(frozen=True)
class Access:
    name: str
    kind: str
    """ "read", "write", "update" as by `+=`, or the atomic function's name."""
    indices: Sequence[tuple[str, ...]]
    position: int


class Statements:
    """`label` is what a compiler's messages call them."""

    def __init__(self, label: str, text: str, tensors: Collection[str]) -> None:
        if not isinstance(text, str):
            raise ArgumentError(f"the {label} must be a string of C, not {text!r:.60}")
        self.label, self.code = label, Code(text)
        self.accesses = [self._access(k) for k in self.code.calls(tensors)]
        self._loops: list[int] = []

    def refuse(self, position: int, reason: str) -> NoReturn:
        raise ArgumentError(f"line {self.code.line(position)} of the {self.label}: {reason}")

    def take_as_group(self) -> None:
        """Refuse what would mean one thing to a group of work-items, and another to a loop."""
        code = self.code
        self._loops = list(code.calls({"each"}))
        spans = [range(k, code.statement_end(code.after(k + 1))) for k in self._loops]
        for span in spans:
            if len(code.arguments(span.start)) not in (2, 4):
                self.refuse(span.start, "each takes one or two pairs of a variable and a count")
            inner = [k for k in span if code[k] in ("for", "while", "do", "switch")]
            for k in span[1:]:
                if code[k] in ("each", "barrier") and code[k + 1] == "(":
                    self.refuse(k, f"{code[k]}() cannot stand inside each()")
                if _is_assigned(code, k) and code[k] not in code.declared(range(span.start, k + 1)):
                    self.refuse(k, f"{code[k]} is declared outside each(); use a shared array")
                if code[k] == "break" and not any(x < k < code.statement_end(x) for x in inner):
                    self.refuse(k, "the iterations of each() have no order; use continue")
        for one in self.accesses:
            if one.kind != "read" and not any(one.position in span for span in spans):
                self.refuse(one.position, f"{one.name} can be written only inside each()")
        if "return" in code.words:
            self.refuse(code.words.index("return"), "a group cannot return early; use if")

    def text(self, inputs: Collection[str], proof: Proof) -> str:
        """In the macros of accesses.h. Each update has a variable that `declarations` gives."""
        code, edits = self.code, Edits(self.code)
        for access in self.accesses:
            k, close = access.position, code.after(access.position + 1) - 1
            proven = "0" if k in code.directives else _proven(access, proof)
            given = f"{proven}{', ' * bool(access.indices)}"
            if access.name not in inputs:
                kind = (
                    "ATOMIC"
                    if access.kind in ATOMICS
                    else "READ"
                    if access.kind == "read"
                    else "WRITE"
                )
                edits.words[k : k + 2] = (
                    f"hal_place_{access.name}",
                    f"(hal_args, HAL_{kind}, {given}",
                )
                _wrap(access, close, code, edits)
            elif proven != "0":
                edits.words[k : k + 2] = f"{access.name}_read", f"(hal_args, {given}"
        for k in self._loops:
            edits.words[k] = "HAL_EACH" if len(code.arguments(k)) == 2 else "HAL_EACH_PAIR"
        for k in code.calls({"barrier"} if self._loops else ()):
            edits.words[k] = "HAL_SYNCHRONIZE"
        return f'#line 1 "{self.label}"\n{edits}'

    def declarations(self) -> Iterator[str]:
        return (f"hal_place hal_p{x.position};" for x in self.accesses if x.kind == "update")

    def _access(self, k: int) -> Access:
        code, kind = self.code, "read"
        if code[k - 1] == "&" and code[k - 3] in ATOMICS:
            self.refuse(k, f"{code[k - 3]} takes the element itself; leave out the &")
        if code[k - 1] == "(" and code[k - 2] in ATOMICS:
            kind = code[k - 2]
            if len(code.arguments(k - 2)) != ATOMICS[kind]:
                self.refuse(k, f"{kind} takes {ATOMICS[kind]} arguments")
        elif (following := code[code.after(k + 1)]) in ASSIGNMENTS | STEPS or code[k - 1] in STEPS:
            kind = "write" if following == "=" else "update"
        return Access(code[k], kind, code.arguments(k), k)


def _proven(access: Access, proof: Proof) -> str:
    """A bit for each axis that needs no check."""
    simple = [(axis, index[0]) for axis, index in enumerate(access.indices) if len(index) == 1]
    conditions = [(axis, proof(access.name, axis, index)) for axis, index in simple if axis < 31]
    return " | ".join(f"({known}) << {axis}" for axis, known in conditions if known) or "0"


def _wrap(access: Access, close: int, code: Code, edits: Edits) -> None:
    """Put a read, a write or an atomic function around the place that the access has become."""
    k, words, closers = access.position, edits.words, edits.closers
    read, write = (f"hal_{verb}_{access.name}(hal_args, " for verb in ("read", "write"))
    if access.kind in ATOMICS:
        words[k - 2] = f"hal_atomic_{access.name}"
        words[k] = f"HAL_{access.kind.upper()}, {words[k]}"
        words[code.after(k - 1) - 1] = ")" if access.kind == "atomic_cas" else ", 0)"
    elif access.kind == "read":
        words[k], words[close] = read + words[k], "))"
    elif access.kind == "write":
        words[k], words[close + 1] = write + words[k], ","
        closers[code.expression_end(close + 2)] += ")"
    else:
        place, sign = f"hal_p{k}", close + 1 if code[close + 1] in ASSIGNMENTS | STEPS else k - 1
        words[k], words[sign] = f"({place} = {words[k]}", ""
        words[close] = f"), {write}{place}, {read}{place}) "
        if code[sign] in ASSIGNMENTS:
            words[close] += f"{code[sign][:-1]} ("
            closers[code.expression_end(close + 2)] += ")))"
        else:
            undone = f" - ({code[sign][0]}1)" if sign > k else ""
            words[close] += f"{code[sign][0]} 1){undone})"


def _is_assigned(code: Code, k: int) -> bool:
    following = k + 1
    while code[following] in ("[", "."):
        following = code.after(following) + (code[following] == ".")
    is_name = code[k].isidentifier() and code[k] not in ("else", "do") and code[k + 1] != "("
    is_changed = code[k - 1] in STEPS or code[following] in ASSIGNMENTS | STEPS
    return is_name and is_changed and code[k - 1] not in (".", "->", "*")


@functools.lru_cache(maxsize=256)
def helper_functions(text: str) -> tuple[str, tuple[str, ...]]:
    """The definitions as inline functions that can read the inputs, and their names.

    Each gets another name behind a macro, since a language may have its own `dot` or `clamp`.
    """
    code, macros = Code(text), dict[str, str]()
    edits = Edits(code)
    for start, k in code.functions():
        end = code.after(code.after(k + 1))
        if early := [
            x for x in code.calls({code[k]}) if x != k and x < end and x not in code.directives
        ]:
            raise ArgumentError(
                f"line {code.line(early[0])} of the helpers: {code[k]} can be used only below its "
                f"definition, so it has no prototype and no recursion"
            )
        parameters = [one for one in code.arguments(k) if one != ("void",)]
        for position in range(start, k if parameters else code.after(k + 1)):
            if code[position] in ("static", "inline", "HAL_FUNCTION") or (
                position > k and code[position] == "void"
            ):
                edits.words[position] = ""
        edits.words[k] = f"hal_helper_{code[k]}"
        edits.words[k + 1] = f"(const hal_arguments* hal_args{', ' * bool(parameters)}"
        edits.words[start] = f"HAL_FUNCTION {edits.words[start]}"
        names = [f"hal_{number}" for number in range(len(parameters))]
        macros[code[k]] = (
            f"({', '.join(names)}) hal_helper_{code[k]}({', '.join(['hal_args', *names])})"
        )
    lines = [f"#define {name}{macro}" for name, macro in macros.items()]
    return "\n".join([*lines, '#line 1 "helpers"', str(edits)]), tuple(macros)
