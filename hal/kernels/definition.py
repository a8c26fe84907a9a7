"""A user's portable kernel, as far as it is known before any tensor is."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from hal.core.caching import cached_property
from hal.core.errors import ArgumentError, ShapeError
from hal.core.layout import Shape
from hal.core.operator import Body
from hal.kernels.names import check_names
from hal.kernels.statements import ATOMICS, Access, Statements, helper_functions
from hal.kernels.text import has_fractions


class _Unstated(int):
    """A `fill` of 0 that the user did not ask for, and so may be a mistake to read."""


UNSTATED = _Unstated()


@dataclass(frozen=True, kw_only=True)
class Definition:
    body: Body
    scalars: tuple[str, ...] = ()
    helpers: str = ""
    shared: Mapping[str, tuple[Any, Shape]] | None = None
    """For a group kernel, the dtype and the shape of each array. None as a dtype is `real`."""
    identity: Mapping[str, Any] = field(default_factory=dict)
    combine: str = ""
    finish: str = ""

    def __post_init__(self) -> None:
        body = self.body
        if not isinstance(body.fill, numbers.Real):
            raise ArgumentError(f"fill must be a number, not {body.fill!r}")
        extra = [name for name in self.identity if name not in self.whole]
        check_names([*(body.index or ()), *self.tensors, *self.scalars, *extra])
        for statements in self.sections.values():
            for one in statements.accesses:
                if one.kind != "read" and one.name in body.inputs:
                    statements.refuse(one.position, f"{one.name} is an input; make it an output")
        if self.shared is not None:
            self.sections["body"].take_as_group()
            if self.whole:
                raise ArgumentError(
                    f"a group kernel indexes its outputs: write {self.whole[0]}(i) ="
                )

    @property
    def has_fill(self) -> bool:
        return not isinstance(self.body.fill, _Unstated)

    @property
    def tensors(self) -> tuple[str, ...]:
        return (*self.body.outputs, *self.body.inputs, *(self.shared or ()))

    @cached_property
    def sections(self) -> dict[str, Statements]:
        indexed = [
            x for x in self.tensors if self.body.index is not None or x not in self.body.inputs
        ]
        texts = {"body": self.body.source, "combine": self.combine, "finish": self.finish}
        reads = Statements("helpers", self.helpers, set(indexed) & set(self.body.inputs))
        return {**{k: Statements(k, text, indexed) for k, text in texts.items()}, "helpers": reads}

    @property
    def accesses(self) -> Iterator[Access]:
        return (one for statements in self.sections.values() for one in statements.accesses)

    @cached_property
    def scattered(self) -> tuple[str, ...]:
        """The outputs that it indexes."""
        indexed = {one.name for one in self.accesses}
        return tuple(name for name in self.body.outputs if name in indexed)

    @cached_property
    def whole(self) -> tuple[str, ...]:
        """The others, which have an element for each point or each result."""
        return tuple(name for name in self.body.outputs if name not in self.scattered)

    @cached_property
    def updated(self) -> tuple[str, ...]:
        read = {one.name for one in self.accesses if one.kind != "write"}
        return tuple(name for name in self.scattered if name in read)

    @cached_property
    def atomic(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(one.name for one in self.accesses if one.kind in ATOMICS))

    @cached_property
    def has_fractions(self) -> bool:
        """Whether `real` must be a float."""
        members = [x for name, x in self.identity.items() if name not in self.whole]
        is_declared = any(type(x) is float for x in members) or any(
            dtype is None for dtype, _ in (self.shared or {}).values()
        )
        code = "\n".join([self.body.source, self.combine, self.finish, self.helpers])
        return is_declared or has_fractions(code) or (self.is_random and "real" in code)

    @cached_property
    def is_random(self) -> bool:
        own = {*self.tensors, *helper_functions(self.helpers)[1]}
        names = {"random_bits", "random_uniform", "random_normal"} - own
        return any([*one.code.calls(names)] for one in self.sections.values())

    def check_ranks(self, kernel: str, shapes: Mapping[str, Shape]) -> None:
        """The compiler checks what a macro indexes."""
        for statements in self.sections.values():
            has_macros = bool(statements.code.directives)
            for one in statements.accesses:
                if len(one.indices) != len(shapes[one.name]) and not has_macros:
                    verb = "reads" if one.kind == "read" else "writes"
                    raise ShapeError(
                        f"{kernel} {verb} {one.name} with {len(one.indices)} indices, "
                        f"but it has shape {shapes[one.name]}"
                    )
