"""The portable C of a fusion's terms. A kernel of its own and an epilogue are both made of it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hal.base import compute_type
from hal.core import Body, Layout, Scalar
from hal.kernels.binder import C_TYPES
from hal.kernels.epilogue import returning_to
from hal.kernels.names import in_scope_of
from hal.ops.reduction import Reduction
from hal.ops.terms import Composite
from hal.symbolic.scalar import as_number, example_of, kind_of

_NEVER_WRAPPING = ("hal_quantise", "hal_dequantise")  # Their bytes may be held in int32.


class FusedSource:
    """Each value is a variable of its own type, and each term has its own `real`."""

    def __init__(self, fusion: Composite, inputs: Sequence[Layout]) -> None:
        self.layouts = fusion.layouts(inputs)
        self.terms = dict(enumerate(fusion.terms, start=len(inputs)))
        self.inputs = tuple(f"in{number}" for number in range(len(inputs)))
        self.outputs = tuple(f"out{number}" for number in range(len(fusion.results)))
        self.scalars: dict[str, Scalar] = {}
        self.constants: dict[str, int | tuple[int, ...]] = {}
        """The scalars and constants of the terms so far, which the source reads as variables."""
        self._labels = itertools.count()
        self._narrow = {
            k
            for number, term in self.terms.items()
            if term.operator.name not in _NEVER_WRAPPING
            for k in (number, *term.arguments)
        }

    def value(self, number: int) -> str:
        return f"hal_v{number}"

    def type(self, number: int) -> str:
        """Beside a byte, a compiler would take the floats in short vectors."""
        dtype = self.layouts[number].dtype
        is_wide = dtype.kind in "iu" and dtype.itemsize == 1 and number not in self._narrow
        if dtype.kind == "b" and number in self.terms:  # A maximum of bools would not vectorise.
            is_wide = isinstance(self.terms[number].operator, Reduction)
        return "hal_int32" if is_wide else C_TYPES[dtype].value

    def declared(self, number: int, expression: str) -> str:
        return f"const {self.type(number)} {self.value(number)} = {expression};"

    def term(self, number: int) -> str:
        """Statements that declare an elementwise term's value, after those of its arguments."""
        term = self.terms[number]
        given = [self.layouts[k] for k in term.arguments]
        body = term.operator.portable(*given)
        assert body is not None
        real = compute_type(one.dtype for one in (*given, self.layouts[number]))
        arguments = zip(body.inputs, term.arguments, strict=True)
        lines = [
            f"{self.type(number)} {self.value(number)}; {{",
            f"typedef {C_TYPES[real].value} real;",
            *(f"const {self.type(k)} {name} = {self.value(k)};" for name, k in arguments),
            *self._locals(body, f"term{number}_", real),
            f"{self.type(number)} {body.outputs[0]} = 0;",
            returning_to(f"hal_term_end{next(self._labels)}", body.source),
            f"{self.value(number)} = {body.outputs[0]}; }}",
        ]
        return in_scope_of(body, *lines)

    def _locals(self, body: Body, prefix: str, real: np.dtype) -> list[str]:
        scalars: dict[str, Any] = {
            name: _as_real(value, real) if kind_of(value) is float else value
            for name, value in body.scalars.items()
        }
        self.scalars |= {prefix + name: value for name, value in scalars.items()}
        self.constants |= {prefix + name: value for name, value in body.constants.items()}
        named = {**scalars, **body.constants}
        return [f"const {_c_type(value)} {name} = {prefix}{name};" for name, value in named.items()]


def _as_real(value: Any, real: np.dtype) -> object:
    kind = np.result_type(real, "f").type
    return kind(value) if type(value) is float else as_number(value, kind)


def _c_type(value: Scalar) -> str:
    if isinstance(value, tuple):
        return "hal_index*"
    return C_TYPES[np.asarray(example_of(value)).dtype].value
