"""Fused elementwise operators and reductions over one index space: a typed expression graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hal.base import DType, as_dtype
from hal.core import Body, Case, Layout, Uniform
from hal.ops.activations import Sigmoid
from hal.ops.arithmetic import Add, Div, Exp, Mul, Sub
from hal.ops.elementwise import CASE_SHAPE, Cast
from hal.ops.fused_source import FusedSource
from hal.ops.logic import Less, Where
from hal.ops.reduction import ReduceMax, ReduceMean, ReduceSum, Reduction
from hal.ops.terms import Composite, Term, at_least_single


@dataclass(frozen=True, kw_only=True)
class Fusion(Composite):
    """Operators that run as one kernel. Inside it, float16 is computed and kept as float32."""

    dtypes: tuple[DType | None, ...]
    """The dtypes that the results are stored as. None stands for that of the first input."""

    def layouts(self, inputs: Sequence[Layout]) -> list[Layout]:
        return super().layouts(list(map(at_least_single, inputs)))

    def infer(self, *inputs: Layout) -> tuple[Layout, ...]:
        pairs = zip(super().infer(*inputs), self.dtypes, strict=True)
        return tuple(replace(y, dtype=inputs[0].dtype if to is None else to) for y, to in pairs)


class ElementwiseFusion(Fusion):
    name, is_elementwise = "hal_fusion", True

    def portable(self, *inputs: Layout) -> Body:
        source = FusedSource(self, inputs)
        lines = [source.declared(k, name) for k, name in enumerate(source.inputs)]
        lines += map(source.term, range(len(inputs), len(inputs) + len(self.terms)))
        pairs = zip(source.outputs, self.results, strict=True)
        lines += [f"{name} = {source.value(k)};" for name, k in pairs]
        return Body(
            source="\n".join(lines),
            inputs=source.inputs,
            outputs=source.outputs,
            scalars=source.scalars,
            constants=source.constants,
        )

    @classmethod
    def cases(cls) -> Iterator[Case]:
        silu = cls(terms=(Term(Sigmoid(), (0,)), Term(Mul(), (0, 1))), results=(2,), dtypes=(None,))
        yield Case("a value with two readers", silu, [CASE_SHAPE])
        terms = (Term(Less(), (0, 1)), Term(Where(), (2, 0, 1)), Term(Cast(to="int8"), (3,)))
        typed = cls(terms=terms, results=(3, 4), dtypes=(None, as_dtype("int8")))
        inputs = (Uniform(CASE_SHAPE, -200, 200), (3, 1))
        yield Case("several dtypes and results", typed, inputs, dtypes=["float32"])


class RowFusion(Fusion):
    """A fusion whose inputs have one rank, and whose reductions span the same axes: a row."""

    name = "hal_row_fusion"

    @property
    def axes(self) -> tuple[int, ...]:
        return next(one.operator.axes for one in self.terms if isinstance(one.operator, Reduction))

    def depths(self, inputs: int) -> list[int]:
        """For each value, how many reductions it needs one after another."""
        depths = [0] * inputs
        for term in self.terms:
            deepest = max(depths[k] for k in term.arguments)
            depths.append(deepest + isinstance(term.operator, Reduction))
        return depths

    def over(self, axes: tuple[int, ...]) -> "RowFusion":
        def moved(term: Term) -> Term:
            if not isinstance(term.operator, Reduction):
                return term
            return Term(replace(term.operator, axes=axes), term.arguments)

        return replace(self, terms=tuple(map(moved, self.terms)))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        def softmax(*axes: int) -> RowFusion:
            shifted = (Term(ReduceMax(axes=axes), (0,)), Term(Sub(), (0, 1)), Term(Exp(), (2,)))
            terms = (*shifted, Term(ReduceSum(axes=axes), (3,)), Term(Div(), (3, 4)))
            return cls(terms=terms, results=(5,), dtypes=(None,))

        def moments(*axes: int) -> RowFusion:
            centred = (Term(ReduceMean(axes=axes), (0,)), Term(Sub(), (0, 2)))
            variance = (Term(Mul(), (3, 3)), Term(ReduceMean(axes=axes), (4,)), Term(Add(), (5, 1)))
            return cls(terms=(*centred, *variance), results=(3, 6), dtypes=(None, None))

        single = ["float32"]
        yield Case("softmax", softmax(2), [(2, 3, 301)])
        yield Case("softmax of all", softmax(0, 1), [(5, 7)], dtypes=single)
        yield Case("two axes and results", moments(0, 2), [(3, 71, 5), (1, 71, 1)], dtypes=single)
        long = (Uniform((2, 9001), 99, 101), (2, 1))
        yield Case("long rows", moments(1), long, dtypes=single)
