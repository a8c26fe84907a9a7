"""GEMMs with one row or a few, which take as long as reading the other operand."""

from dataclasses import replace
from typing import Any

from hal.core import Candidate, Case, Kernel, Passes, Problem, Tensor, Uniform, WorkGroups, dispatch
from hal.kernels.text import read_source
from hal.ops.arithmetic import Mul
from hal.ops.fusion import RowFusion
from hal.ops.integer_products import IntegerConv2d
from hal.ops.linear import Matmul
from hal.ops.packed_weights import ByteMatmul, PackedMatmul
from hal.ops.reduction import ReduceSum
from hal.ops.terms import Term
from hal.tuned import split_rows
from hal.tuned.conditions import needs_float_matrices, offer
from hal.tuned.gemm import Gemm
from hal.tuned.split_k import fills_device
from hal.tuned.tiles import WIDEST_LOAD, ProductSizes, Tile

_TILE_ROWS, _MOST_ROWS = 4, 8  # A second tile of rows finds B in the cache.
_WARP, _GROUP_SIZE, _COLUMNS_EACH = 32, 128, 4
_DEPTH_EACH = 32  # The least that split-K leaves to a lane.


def candidates(groups: WorkGroups, priority: int) -> list[Candidate]:
    if groups.max_size < 2 * _GROUP_SIZE:
        return []
    gemv = Gemm(name="gemv", tile=_tile, declines=_needs_few_rows)
    floats = [*gemv.in_floats(priority), *gemv.with_split_k(priority + 1)]
    long = [Uniform((split_rows.SHORTEST + 5,), 0.5, 1)] * 2
    cases = [Case("two long vectors", Matmul(), long, dtypes=["float32"])]
    dot = offer("matmul.dot", _by_sums, _needs_few_long_sums, algorithm="split", cases=cases)
    dot = replace(dot, priority=priority + 2, suits=lambda x: not _needs_few_long_sums(x))
    return [
        *(_for_any_operands(one) if one.operator == Matmul.name else one for one in floats),
        _for_any_operands(dot),
        gemv.in_integers(priority),
        *gemv.with_packed_weights(priority),
    ]


def on_processors() -> Candidate:
    """A product with a vector as a reduction, since a GEMM would first pack the whole matrix."""

    def suits(problem: Problem[Matmul]) -> bool:
        a, b = problem.inputs
        is_row = a.ndim == 1 or a.shape[-2] == 1
        return b.ndim == 1 or (not b.is_frozen and (is_row or b.shape[-1] == 1))

    cases = [Case("a row", Matmul(), [(70,), (2, 70, 37)], dtypes=["float32", "float16"])]
    sums = offer("matmul.sums", _by_sums, _needs_one_row, priority=101, cases=cases)
    return replace(_for_any_operands(sums, most_rows=1), suits=suits)


def _by_sums(problem: Problem[Matmul]) -> Kernel:
    return Passes([dispatch.build(_as_reduction(problem), None)], problem.outputs)


def _needs_one_row(problem: Problem[Matmul]) -> str | None:
    return needs_float_matrices(problem) if problem.out.shape[-2] == 1 else "it has no vector"


def _needs_few_rows(problem: Problem[Any]) -> str | None:
    has_few = ProductSizes.of(problem).rows <= _MOST_ROWS
    return None if has_few else f"it has over {_MOST_ROWS} rows"


def _needs_few_long_sums(problem: Problem[Matmul]) -> str | None:
    if problem.out.size > _MOST_ROWS:
        return f"it has over {_MOST_ROWS} results"
    return needs_float_matrices(problem) or split_rows.declines(_as_reduction(problem))


def _as_reduction(problem: Problem[Matmul]) -> Problem[RowFusion]:
    """Over (stack..., rows, columns, depth)."""
    (a, b), out = (x[(None,) * (problem.out.ndim - x.ndim)] for x in problem.inputs), problem.out
    terms = (Term(Mul(), (0, 1)), Term(ReduceSum(axes=(out.ndim,)), (2,)))
    fusion = RowFusion(terms=terms, results=(3,), dtypes=(out.dtype,))
    inputs = (a[..., None, :], b.mT[..., None, :, :])
    return Problem(fusion, inputs, (out[..., None],), workspace=problem.workspace)


def _tile(problem: Problem[Any]) -> Tile:
    sizes, (a, b, *_) = ProductSizes.of(problem), problem.inputs
    rows = 1 if sizes.rows == 1 else _TILE_ROWS
    # Weights are packed along the depth, and any other matrix is read as it lies.
    is_across = isinstance(problem.operator, Matmul) and not b.is_frozen
    if is_across := is_across and b.layout.element_strides[-2] != 1 and sizes.columns > 1:
        group_size, columns, lanes, vector = 2 * _GROUP_SIZE, _WARP, 2 * _GROUP_SIZE // _WARP, 4
    else:
        group_size, columns, lanes = _GROUP_SIZE, _GROUP_SIZE // _WARP, _WARP
        if fills_device(problem, sizes.tiles(rows, columns * _COLUMNS_EACH)):
            columns *= _COLUMNS_EACH  # The columns share each load of A.
        # A word has four bytes, or eight weights of 4 bits.
        counts = {IntegerConv2d.name: WIDEST_LOAD // 4, PackedMatmul.name: 8, ByteMatmul.name: 4}
        vector = counts.get(problem.operator.name, WIDEST_LOAD // a.dtype.itemsize)
    return Tile(
        source=read_source("hal.tuned", "source/gemv_product.c"),
        rows=rows,
        columns=columns,
        group_size=group_size,
        defines={"LANES": lanes, "COLUMNS_ARE_ADJACENT": int(is_across)},
        vector=vector,
        shortest_part=_DEPTH_EACH * lanes,
    )


def _for_any_operands(candidate: Candidate, most_rows: int = _MOST_ROWS) -> Candidate:
    """A matmul's candidate that also takes vectors, and a few columns in place of a few rows."""

    def build(problem: Problem[Matmul]) -> Kernel:
        kernel = candidate.build(turned := _with_few_rows(problem, most_rows))
        return kernel if turned is problem else Passes([kernel], problem.outputs)

    return replace(
        candidate,
        build=build,
        declines=lambda problem: candidate.declines(_with_few_rows(problem, most_rows)),
        suits=lambda problem: candidate.suits(_with_few_rows(problem, most_rows)),
    )


def _with_few_rows(problem: Problem[Matmul], most_rows: int) -> Problem[Matmul]:
    """The problem as a GEMM of matrices, transposed if it has many rows and only a few columns."""
    (a, b), shape = problem.inputs, problem.out.shape
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    turns = right.shape[-1] <= most_rows < left.shape[-2]
    if left is a and right is b and not turns:
        return problem

    def viewed(y: Tensor) -> Tensor:
        y = y.broadcast_to(shape)
        y = y if right is b else y[..., None]
        y = y if left is a else y[..., None, :]
        return y.mT if turns else y

    epilogue = tuple(stage.through(viewed) for stage in problem.epilogue)
    inputs = (right.mT, left.mT) if turns else (left, right)
    return replace(problem, inputs=inputs, outputs=(viewed(problem.out),), epilogue=epilogue)
