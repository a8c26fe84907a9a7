"""Tuned sums, means, maxima and minima."""

from collections.abc import Iterator

import hal
from hal.backend import (
    Binding,
    Candidate,
    Problem,
    Reduction,
    SourceKernel,
    ceil_div,
    computed,
    loop_order,
)
from hal_cpu.sources import cpu_of, tuned_source


def candidates() -> Iterator[Candidate]:
    for how in ("sum", "mean", "max", "min"):
        yield Candidate(operator=f"reduce_{how}", name="lines", build=_build, fuses=True)


def _build(problem: Problem[Reduction]) -> hal.Kernel:
    (x,), out, operator, cpu = problem.inputs, problem.out, problem.operator, cpu_of(problem.out)
    axes = operator.reduced(x.ndim)
    if x.dtype.kind != "f" or not x.size or not axes:
        raise hal.UnsupportedError("it has no floats to reduce")
    starts = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    block = x[tuple(slice(None if axis in axes else 1) for axis in range(x.ndim))]
    if (line := block.layout.transposed(x.layout.order).reshaped((block.size,))) is None:
        raise hal.UnsupportedError("the reduced axes do not make one evenly spaced line")

    order, lanes = tuple(loop_order(out)), cpu.vectors.lanes(x.dtype)

    def loops(part: hal.Window) -> hal.Window:
        *slower, last = (part[axis] for axis in order)
        # Lines that lie side by side are read as one, so a thread takes as many as it can.
        share = last.size if out.size > last.size else computed(ceil_div, last.size, cpu.threads)
        step = ceil_div(share, lanes) * lanes if line.element_strides != (1,) else 1
        return hal.Window(*slower, last._replace(step=max(step, 1)))

    scalars = {"length": line.size, "step": line.element_strides[0]}
    binding = Binding(
        inputs={"x": starts},
        outputs={"out": out},
        scalars={**scalars, "identity": float(operator.identity(x.layout))},
        constants=operator.traits,
    )
    defines = {"COMBINE(a, b)": f"({operator.combine})", "ORDER": ", ".join(map(str, order))}
    source = tuned_source(cpu, "reduce", ["leading.h"], defines)
    return SourceKernel(source, binding, epilogue=problem.epilogue, loops=loops)
