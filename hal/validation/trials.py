"""An operator's cases, each run in some dtypes and memory layouts."""

import functools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hal.base import BFLOAT16, DTYPES, FLOATS, DType, DTypeError, as_dtype, is_float
from hal.core import Candidate, Device, Kernel, Layout, Operator, Problem, Stage, Tensor, dispatch
from hal.core.case import Case, Uniform, sample
from hal.graph import Symbol
from hal.graph.graph import Fused, Step
from hal.kernels.portable import build_portable
from hal.ops.activations import Relu
from hal.ops.arithmetic import Add
from hal.validation.expectation import Values, expect
from hal.validation.experiment import ARRANGEMENTS, Experiment, Placement

_SINGLE = np.dtype(np.float32)
_SPECIAL_VALUES = (np.nan, np.inf, -np.inf, np.nan, 0.0)


@dataclass(frozen=True)
class Trial:
    case: Case
    dtype: DType
    arrangement: str
    is_special: bool = False
    """Whether NaN and infinities are among the values."""

    def __str__(self) -> str:
        traits = [str(self.dtype), self.arrangement, *["NaN and infinity"] * self.is_special]
        return f"{self.case.name} ({', '.join(traits)})"

    @property
    def has_work(self) -> bool:
        return any(y.size for y in _layouts(self.case, self.dtype)[1])

    def has(self, dtype: DType) -> bool:
        return any(one.dtype == dtype for some in _layouts(self.case, self.dtype) for one in some)

    def check(self, device: Device, candidate: Candidate, seed: int) -> None:
        # A portable body cannot tell what is aligned. Any other kernel may, or may need it.
        placements: list[Placement] = ["odd"] if _is_portable(candidate) else ["odd", "aligned"]
        random = np.random.default_rng([seed, zlib.crc32(str(self).encode())])
        operator = self.case.operator
        arrays = [sample(random, one, self.dtype) for one in self.case.inputs]
        # Weights stay finite: libraries differ on whether padding times infinity is NaN.
        for array in arrays[: None if operator.is_elementwise else 1]:
            if self.is_special and is_float(array.dtype):
                places = random.permutation(array.size)[: len(_SPECIAL_VALUES)]
                array.flat[places] = _SPECIAL_VALUES[: len(places)]

        inputs = tuple(map(Symbol.constant, arrays))
        layouts = operator.output_layouts([x.layout for x in inputs])
        outputs, epilogue = tuple(map(Symbol.variable, layouts)), list[Fused]()
        if self.case.fused:
            arrays.append(sample(random, layouts[0].shape, self.dtype))
            epilogue = [Fused(Add(), (None, Symbol.constant(arrays[-1]))), Fused(Relu(), (None,))]
        step = Step((), operator, inputs, outputs, (*epilogue,))
        expected = functools.cache(lambda: expect([step], Values(), outputs, candidate.error_reach))

        def configure(tensors: Sequence[Tensor], results: Sequence[Tensor]) -> Kernel:
            own, residuals = tensors[: len(inputs)], tensors[len(inputs) :]
            if self.arrangement == "channels-last":  # As in a plan, whose weights are packed once.
                for weights in own[1:]:
                    weights.freeze()
            stages = (Stage(Add(), (None, *residuals)), Stage(Relu())) if residuals else ()
            problem = Problem(operator, tuple(own), tuple(results), stages)
            problem.check(device)
            return dispatch.build_first(problem, [replace(candidate, distrusts=None)])

        Experiment(device, configure, arrays, layouts, expected).check(self.arrangement, placements)


def trials_of(operator: type[Operator], candidate: Candidate, *, full: bool) -> Iterator[Trial]:
    for case in (*operator.cases(), *candidate.cases):
        for trial in _trials(case, is_portable=_is_portable(candidate), full=full):
            if candidate.takes_bfloat16 or not trial.has(BFLOAT16):
                yield trial


def _is_portable(candidate: Candidate) -> bool:
    return candidate.build is build_portable


def _trials(case: Case, *, is_portable: bool, full: bool) -> Iterator[Trial]:
    """Each dtype and layout is another program to compile, so by default they take turns.

    The turn follows from the operator's name, so that its cases share their programs.
    """
    first, *others = _accepted_dtypes(case)
    strided = ["gapped", "reversed", "transposed"]
    turn = zlib.crc32(case.operator.name.encode())
    if full:
        pairs = [(first, arrangement) for arrangement in ARRANGEMENTS]
        for number, dtype in enumerate(others, start=turn):
            arrangements = ["dense", "channels-last"] if dtype in FLOATS else []
            pairs += [(dtype, one) for one in (*arrangements, strided[number % 3])]
        if BFLOAT16.name in (case.dtypes or ()):  # A plugin's operator need not know it.
            pairs += [(BFLOAT16, one) for one in ("dense", "channels-last", strided[turn % 3])]
    else:
        # A portable body cannot tell one layout from another. Any other kernel may.
        usual = ["channels-last"] if is_portable else ["channels-last", "dense"]
        pairs = [(as_dtype(dtype), one) for dtype in case.dtypes or [first] for one in usual]
        if case.dtypes is None:
            floats = [dtype for dtype in others if dtype in FLOATS and not is_portable]
            choice = floats or others or [first]
            pairs.append((choice[turn % len(choice)], strided[turn % 2]))
    for number, (dtype, arrangement) in enumerate(pairs):
        yield Trial(case, dtype, arrangement)
        if is_float(dtype) and (full or not number):
            yield Trial(case, dtype, arrangement, is_special=True)


def _accepted_dtypes(case: Case) -> list[DType]:
    """float32 comes first if it is among them."""
    accepted = []
    for dtype in FLOATS if case.fused else DTYPES:
        with suppress(DTypeError):
            _layouts(case, dtype)
            accepted.append(dtype)
    # With none, float32 is tried, and the refusal is the failure.
    return sorted(accepted, key=lambda dtype: dtype != _SINGLE) or [_SINGLE]


def _layouts(case: Case, dtype: DType) -> tuple[Sequence[Layout], Sequence[Layout]]:
    """The inputs and the outputs. A dtype that the operator refuses raises `DTypeError`."""
    specs = (one.shape if isinstance(one, Uniform) else one for one in case.inputs)
    given = [Layout.like(x) if isinstance(x, np.ndarray) else Layout.dense(x, dtype) for x in specs]
    return given, case.operator.output_layouts(given)
