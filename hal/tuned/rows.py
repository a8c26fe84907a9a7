"""One kernel for a fusion with reductions, on every device that can compile."""

import math
from collections.abc import Sequence
from operator import itemgetter

from hal.base import UnsupportedError
from hal.core import Kernel, Problem, Tensor, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import local
from hal.kernels.text import read_source
from hal.ops.fusion import RowFusion
from hal.symbolic.extent import computed
from hal.symbolic.integers import ceil_div
from hal.tuned.conditions import is_gpu_like
from hal.tuned.row_source import Lanes, RowWriter

_WIDEST, _CACHE_LINE = 512, 16  # In elements.
_SHORT_ROW, _SHORT_ROWS = 2048, 8  # So many elements, of which so many rows are taken together.
_WARP, _LARGEST_GROUP, _FEW_ROWS = 32, 256, 8
_ENOUGH_ROWS = 1 << 14  # To fill a GPU with one work-item for each.


def in_loops(problem: Problem[RowFusion]) -> Kernel:
    """A processor's vectors run along the axis that is adjacent. A GPU's work-item takes a row."""
    problem = _with_leading_axis(problem)
    fusion, full = problem.operator, _leading_tensor(problem)
    kept = [axis for axis in full.layout.order if axis not in fusion.axes]
    adjacent = _adjacent_axis(full)
    if is_gpu_like(problem.device):
        lanes = Lanes("ACROSS", kept[-1], 1, kept[-1])
    elif adjacent in kept:
        # Long runs read memory best, and how the rows are shared out changes no bit.
        is_alone = all(full.shape[axis] == 1 for axis in kept if axis != adjacent)
        shares = problem.device.optimal_thread_count if is_alone else 1
        rows = ceil_div(full.shape[adjacent], shares * _CACHE_LINE) * _CACHE_LINE
        lanes = Lanes("ACROSS", adjacent, _WIDEST, adjacent, computed(min, rows, _WIDEST))
    else:
        axis = _along(full, fusion.axes, _CACHE_LINE)
        is_short = math.prod(full.shape[k] for k in fusion.axes) <= _SHORT_ROW
        lanes = Lanes("ALONG", axis, 2 * _CACHE_LINE, kept[-1], _SHORT_ROWS if is_short else 1)
    return _kernel(problem, lanes)


def in_groups(problem: Problem[RowFusion]) -> Kernel:
    """Neighbouring work-items read adjacent memory: along one row, or across a warp of rows."""
    problem = _with_leading_axis(problem)
    fusion, full, groups = problem.operator, _leading_tensor(problem), problem.device.work_groups
    if (across := adjacent_rows(problem)) is not None:
        width = _LARGEST_GROUP // _WARP
        lanes = Lanes("GROUP", _along(full, fusion.axes, width), width, across, _WARP)
    else:
        axis = _along(full, fusion.axes, _WARP)
        width = _LARGEST_GROUP if full.shape[axis] > 2 * _LARGEST_GROUP else _WARP
        kept = next(k for k in range(full.ndim) if k not in fusion.axes)
        lanes = Lanes("GROUP", axis, width, kept)
    if groups is None or groups.max_size < lanes.width * lanes.rows:
        raise UnsupportedError(f"it needs work-groups of {lanes.width * lanes.rows}")
    return _kernel(problem, lanes)


def adjacent_rows(problem: Problem[RowFusion]) -> int | None:
    """The axis along which rows are neighbours in memory, if enough are to share its lines."""
    full = _leading_tensor(problem)
    axis = _adjacent_axis(full)
    return None if axis in problem.operator.axes or full.shape[axis] < _FEW_ROWS else axis


def groups_suit(x: Tensor, axes: Sequence[int]) -> bool:
    """Whether a work-item for each row would read memory in strides, or leave the device idle."""
    length = math.prod(x.shape[axis] for axis in axes)
    if length < _WARP:
        return False
    return x.layout.order[-1] in axes or x.size < _ENOUGH_ROWS * length


def _with_leading_axis(problem: Problem[RowFusion]) -> Problem[RowFusion]:
    """The problem with a new first axis, if every axis is reduced."""
    if len((fusion := problem.operator).axes) < problem.out.ndim:
        return problem
    moved, view = fusion.over(tuple(axis + 1 for axis in fusion.axes)), itemgetter(None)
    inputs, outputs = (tuple(map(view, some)) for some in (problem.inputs, problem.outputs))
    return Problem(moved, inputs, outputs, problem.epilogue)


def _leading_tensor(problem: Problem[RowFusion]) -> Tensor:
    """A tensor that spans all axes, and whose order in memory the loops follow."""
    inputs, outputs = problem.inputs, problem.outputs
    shape = tuple(map(max, zip(*(x.shape for x in inputs), strict=True)))
    full = [x for x in (*inputs, *outputs) if x.shape == shape] or [inputs[0].broadcast_to(shape)]
    return next((x for x in full if not x.layout.may_repeat), full[0])


def _adjacent_axis(full: Tensor) -> int:
    return next((axis for axis in full.layout.order[::-1] if full.shape[axis] > 1), 0)


def _along(full: Tensor, reduced: Sequence[int], enough: int) -> int:
    """The fastest of the reduced axes that is long enough, or else the longest."""
    axes = [axis for axis in full.layout.order[::-1] if axis in reduced]
    long = [axis for axis in axes if len(axes) == 1 or full.shape[axis] >= enough]
    return long[0] if long else max(axes, key=full.shape.__getitem__)


def _kernel(problem: Problem[RowFusion], lanes: Lanes) -> Kernel:
    inputs, outputs, full = problem.inputs, problem.outputs, _leading_tensor(problem)
    writer = RowWriter(problem.operator, inputs, outputs, full, lanes, bool(problem.epilogue))
    body, source = list(writer.statements()), writer.source
    binding = Binding(
        inputs={n: x.broadcast_to(full.shape) for n, x in zip(source.inputs, inputs, strict=True)},
        outputs=dict(zip(source.outputs, outputs, strict=True)),
        scalars={**source.scalars, "together": (lanes.rows,)},
        constants=source.constants,
        may_narrow=True,
    )
    size = lanes.width * lanes.rows if lanes.mode == "GROUP" else None
    text = [
        read_source("hal.tuned", "source/rows.h"),
        *writer.combiners,
        f"HAL_{'GROUP_' if size else ''}KERNEL(rows) {{",
        "const hal_arguments args = HAL_ARGUMENTS, *const hal_args = &args;",
        *(local(binding, name) for name in (*source.scalars, *source.constants)),
        *body,
        "}",
    ]
    counts = [
        ceil_div(full.shape[axis], lanes.rows) if axis == lanes.row_axis else full.shape[axis]
        for axis in writer.kept
    ]
    window = Window.over([*counts, size or 1])
    defines: dict[str, int | str] = {lanes.mode: 1, "WIDTH": lanes.width}
    defines["LEVELS"] = lanes.width.bit_length() - 1
    is_passed = lanes.mode == "ACROSS" and lanes.width > 1  # So one program serves all extents.
    defines["ROWS"] = "args.together[0]" if is_passed else lanes.rows
    kernel = SourceKernel(
        Source("\n".join(text), "rows", defines, size),
        binding,
        epilogue=problem.epilogue,
        loops=lambda _: window,
    )
    kernel.is_parallelisable = False
    return kernel
