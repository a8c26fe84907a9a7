"""A user's portable kernel: what is known before any tensor is, and its C for given tensors."""

import numbers
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hal.base import ArgumentError, ShapeError, cached_property
from hal.core import Shape
from hal.kernels.calling import UserKernel
from hal.kernels.language.frame import Findings, Operand, Setting, Variable, own
from hal.kernels.language.sections import BodyError, Section
from hal.kernels.language.types import DOUBLE, LONG, Number, Record, Type
from hal.kernels.names import as_names, check_names


class _Unstated(int):
    """A `fill` of 0 that the user did not ask for, and so may be a mistake to read."""


UNSTATED = _Unstated()


@dataclass(frozen=True)
class Definition(UserKernel):
    kind: str
    """ "points", "groups", "reduction" or "scan"."""
    body: str
    index: Sequence[str] | None
    fill: float
    helpers: str
    shared: Mapping[str, tuple[Any, Shape]] = field(default_factory=dict)
    """The dtype and the shape of each array of a group. None as a dtype is `real`."""
    identity: Mapping[str, Any] = field(default_factory=dict)
    combine: str = ""
    finish: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.index is not None:
            object.__setattr__(self, "index", as_names(self.index))
        if not isinstance(self.fill, numbers.Real):
            raise ArgumentError(f"fill must be a number, not {self.fill!r}")
        for label, text in self._texts.items():
            if not isinstance(text, str):
                raise ArgumentError(f"the {label} must be a string of C, not {text!r:.60}")
        extra = [name for name in self.identity if name not in self.outputs]
        check_names([*(self.index or ()), *self.tensors, *self.scalars, *extra])
        self._check_outputs()

    @property
    def has_fill(self) -> bool:
        return not isinstance(self.fill, _Unstated)

    @property
    def tensors(self) -> tuple[str, ...]:
        return (*self.outputs, *self.inputs, *self.shared)

    @cached_property
    def findings(self) -> Findings:
        """What a first translation finds, which takes all types as integers: they always fit."""
        types = dict.fromkeys([*self.tensors, *self.scalars, *self.identity], LONG)
        ranks = dict.fromkeys(self.tensors, 1)
        return self._translate(types, ranks, self.outputs, real=LONG, double=DOUBLE, is_draft=True)

    @cached_property
    def scattered(self) -> tuple[str, ...]:
        """The outputs that the body indexes."""
        indexed = {one.name for one in self.findings.accesses}
        return tuple(name for name in self.outputs if name in indexed)

    @cached_property
    def whole(self) -> tuple[str, ...]:
        """The other outputs, which have an element for each point or each result."""
        return tuple(name for name in self.outputs if name not in self.scattered)

    @cached_property
    def updated(self) -> tuple[str, ...]:
        read = {one.name for one in self.findings.accesses if one.kind != "write"}
        return tuple(name for name in self.scattered if name in read)

    @cached_property
    def atomic(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x.name for x in self.findings.accesses if x.kind == "atomic"))

    @cached_property
    def has_fractions(self) -> bool:
        """Whether `real` must be a float."""
        members = [x for name, x in self.identity.items() if name not in self.whole]
        features = self.findings.features
        return (
            any(type(x) is float for x in members)
            or any(dtype is None for dtype, _ in self.shared.values())
            or ("real" in features and not features.isdisjoint(["fractions", "random"]))
        )

    def check_ranks(self, shapes: Mapping[str, Shape]) -> None:
        for one in self.findings.accesses:
            if one.rank != len(shapes[one.name]):
                verb = "reads" if one.kind == "read" else "writes"
                reason = f"it {verb} {one.name} with {one.rank} indices, but that has shape"
                error = one.section.error(one.line, f"{reason} {shapes[one.name]}")
                raise ShapeError(*error.args)

    def translated(
        self, types: Mapping[str, Number], ranks: Mapping[str, int], **setting: Any
    ) -> Mapping[str, str]:
        """Each section's C, for all names' types, the tensors' ranks and fields of a `Setting`."""
        if (key := (*types.items(), *ranks.items(), *setting.items())) not in self._translations:
            self._translations[key] = self._translate(types, ranks, self.whole, **setting).texts
        return self._translations[key]

    @cached_property
    def _translations(self) -> dict[Hashable, Mapping[str, str]]:
        return {}

    @property
    def _texts(self) -> dict[str, str]:
        combining = {"combine": self.combine, "finish": self.finish} if self.identity else {}
        return {"helpers": self.helpers, "body": self.body, **combining}

    def _translate(
        self,
        types: Mapping[str, Number],
        ranks: Mapping[str, int],
        whole: Collection[str],
        **more: Any,
    ) -> Findings:
        """The variables of each section are those that the C around it declares."""
        from hal.kernels.language.statements import translate  # Most models need no parser.

        def variables(names: Collection[str], *, is_const: bool) -> list[Variable]:
            return [Variable(name, types[name], own(name), is_const) for name in names]

        roles = dict.fromkeys(self.inputs, "value" if self.index is None else "input")
        roles |= dict.fromkeys(self.outputs, "output") | dict.fromkeys(self.shared, "shared")
        operands = {name: Operand(types[name], ranks[name], role) for name, role in roles.items()}
        setting = Setting(operands=operands, is_group=self.kind == "groups", **more)
        values = variables(self.inputs if self.index is None else (), is_const=True)
        coordinates = [Variable(name, LONG, own(name), is_const=True) for name in self.index or ()]
        point = [*(replace(x, axis=axis) for axis, x in enumerate(coordinates)), *values]
        scalars = variables(self.scalars, is_const=True)
        members, outputs = (variables(x, is_const=False) for x in (self.identity, whole))
        partial = Record("hal_operand", dict[str, Type]({x.name: x.type for x in members}))
        result = point if self.kind == "scan" else coordinates
        known = {
            "body": [*point, *scalars, *(members or outputs)],
            "combine": [*scalars, *(Variable(name, partial, own(name)) for name in "ab")],
            "finish": [*result, *scalars, *members, *outputs],
        }
        helpers, *sections = (Section(self.name, *pair) for pair in self._texts.items())
        return translate(setting, helpers, {one: known[one.label] for one in sections})

    def _check_outputs(self) -> None:
        findings = self.findings
        repeated = ["combine", "body"] if self.kind == "scan" else ["combine"]
        for one in findings.accesses:
            if one.section.label in repeated and one.name in self.outputs:
                raise one.section.error(
                    one.line, f"it runs more than once; use {one.name} in finish"
                )
        if self.kind == "groups" and self.whole:
            raise BodyError(
                f"{self.name}: a group kernel indexes its outputs: write {self.whole[0]}(i) ="
            )
        if members := set(self.scattered) & set(self.identity):
            raise BodyError(f"{self.name}: {min(members)} is in identity, and so cannot be indexed")
        written = {one.name for one in findings.accesses if one.kind != "read"} | {*self.identity}
        label = "finish" if self.identity else "body"
        cause = "neither in identity nor set by finish" if self.identity else "never assigned"
        for name in self.outputs:
            if name not in written and (label, own(name)) not in findings.assigned:
                raise BodyError(f"{self.name}: the output {name} is {cause}")
        if self.identity and findings.assigned.isdisjoint(("body", own(x)) for x in self.identity):
            raise BodyError(f"{self.name}: the body assigns to none of {', '.join(self.identity)}")
