"""Reductions and scans with a user's own functions. See reduction.c and scan.c."""

import math
from collections.abc import Iterator, Mapping, Sequence

from hal.core import Kernel, Layout, Scalar
from hal.kernels.binder import C_TYPES
from hal.kernels.calling import Scratch
from hal.kernels.epilogue import POINT_PARAMETERS
from hal.kernels.language.frame import own
from hal.kernels.text import read_source
from hal.kernels.user_source import UserSource
from hal.symbolic.extent import computed
from hal.symbolic.integers import ceil_div

# All of these decide the order of operations, and so a result's last bits.
_WIDTH, _LONG_AXIS = 64, 16
_STEPS_OF_A_PART, _MOST_PARTS = 128, 4096
_SHORTEST_SCAN, _ENOUGH_LINES = 1024, 256
_SCANNED_TOGETHER = 128  # The lines that a processor's vectors take. This decides no bit.


def reduction(source: UserSource, axes: Sequence[int], scratch: Scratch) -> Kernel:
    space = source.space
    long = [axis for axis, extent in enumerate(space) if extent >= _LONG_AXIS]
    lanes = long[-1] if long else len(space) - 1
    counts = tuple(ceil_div(n, _WIDTH) if axis == lanes else n for axis, n in enumerate(space))
    steps = math.prod(counts[axis] for axis in axes)
    results = math.prod(n for axis, n in enumerate(counts) if axis not in axes)
    parts = _count_parts(steps) if steps > _STEPS_OF_A_PART else 1
    scalars: dict[str, Scalar] = {
        "counts__": counts,
        "step__count": steps,
        "part__length": ceil_div(steps, parts),
        "part__count": parts,
    }
    stages, partials = [results * parts], 1
    if parts > 1:
        stages.append(results)
        partials = results * parts * (1 if lanes in axes else _WIDTH)
    return _kernel(source, axes, lanes, dict(enumerate(stages)), scalars, partials, scratch)


def scan(source: UserSource, axis: int, scratch: Scratch) -> Kernel:
    extent = source.space[axis]
    lines = math.prod(n for k, n in enumerate(source.space) if k != axis) if extent else 0
    stages, length, parts, counts, width = {2: lines}, extent, 1, source.space, 1
    if extent > 2 * _SHORTEST_SCAN and lines < _ENOUGH_LINES:
        length = _part_length(extent)
        parts = ceil_div(extent, length)
        stages = {0: lines * parts, 1: lines, 2: lines * parts}
    elif lines and axis < len(counts) - 1 and not source.binding.device.info.is_gpu:
        counts, width = (*counts[:-1], ceil_div(counts[-1], _SCANNED_TOGETHER)), _SCANNED_TOGETHER
        stages = {2: math.prod(n for k, n in enumerate(counts) if k != axis)}
    scalars: dict[str, Scalar] = {"counts__": counts, "part__count": parts, "part__length": length}
    partials = lines * parts if len(stages) > 1 else 1
    return _kernel(source, [axis], axis, stages, scalars, partials, scratch, width)


def _count_parts(steps: int) -> int:
    """The number of parts of a long reduction, of which none is empty."""
    return ceil_div(steps, computed(max, _STEPS_OF_A_PART, ceil_div(steps, _MOST_PARTS)))


def _part_length(extent: int) -> int:
    """The integer square root by Newton's method, whose 14 steps suffice below 2^48."""
    if extent <= _SHORTEST_SCAN**2:
        return _SHORTEST_SCAN
    root = extent // 2**16 + 2**14
    for _ in range(14):
        root = computed(max, _SHORTEST_SCAN, computed(min, root, (root + extent // root) // 2))
    return root


def _kernel(
    source: UserSource,
    axes: Sequence[int],
    lanes: int,
    stages: Mapping[int, int],
    scalars: Mapping[str, Scalar],
    partials: int,
    scratch: Scratch,
    width: int = _WIDTH,
) -> Kernel:
    """A launch for each stage, whose number of tasks is in `stages`."""
    members = list(enumerate(source.members.values()))
    tensors = scratch(*(Layout.dense(partials, x.dtype) for _, x in members))
    identities = {f"identity__{k}": x for k, x in members}
    listed = " ".join(f"EACH({k}, {C_TYPES[x.dtype].value})" for k, x in members)
    defines = [
        f"#define HAL_MEMBERS(EACH) {listed}",
        f"#define HAL_AXES ((hal_uint64){sum(1 << axis for axis in axes)}u)",
        f"#define HAL_LANE_AXIS {lanes}",
        f"#define HAL_WIDTH {width}",
    ]
    return source.tasks(
        _functions(source),
        read_source("hal.kernels", f"source/{source.definition.kind}.c"),
        [(count, {**scalars, **identities, "stage__": k}) for k, count in stages.items()],
        before=[*defines, read_source("hal.kernels", "source/partials.h")],
        scratch={f"partial__{k}": tensor for k, tensor in enumerate(tensors)},
        group_size=_WIDTH if source.definition.kind == "reduction" else 0,
    )


def _functions(source: UserSource) -> Iterator[str]:
    fields = [f"{C_TYPES[x.dtype].value} {own(name)}" for name, x in source.members.items()]

    def unpacked(partial: str) -> str:
        return " ".join(f"{field} = {partial}.member{k};" for k, field in enumerate(fields))

    def returned(prefix: str) -> str:
        listed = ", ".join(prefix + own(name) for name in source.members)
        return f"const hal_partial hal_result = {{{listed}}}; return hal_result; }}"

    yield f"HAL_FUNCTION hal_partial hal_map({POINT_PARAMETERS}) {{"
    yield unpacked("hal_identity(hal_args)")
    yield from source.variables()
    yield from source.statements("body")
    yield returned("")

    yield "HAL_FUNCTION hal_partial hal_combine("
    yield "const hal_arguments* hal_args, hal_partial hal_a, hal_partial hal_b) {"
    yield f"typedef struct {{ {'; '.join(fields)}; }} hal_operand;"
    yield from source.scalar_variables()
    yield "{"
    for name in "ab":
        listed = ", ".join(f"hal_{name}.member{k}" for k in range(len(fields)))
        yield f"hal_operand {own(name)} = {{{listed}}};"
    yield from source.statements("combine")
    yield returned(f"{own('a')}.") + "}"

    yield f"HAL_FUNCTION void hal_complete({POINT_PARAMETERS}, hal_partial hal_total) {{"
    yield unpacked("hal_total")
    yield from source.variables(has_values=source.definition.kind == "scan")
    yield from source.statements("finish", source.definition.whole)
    yield "}"
