"""A graph of terms as a kernel for each, on a device that has no better way."""

from hal.core import Kernel, Layout, Operator, Passes, Problem, Tensor
from hal.ops.elementwise import Cast, Copy
from hal.ops.subgraph import Subgraph
from hal.ops.terms import Composite


def by_delegate(problem: Problem[Subgraph]) -> Kernel:
    delegate = problem.operator.delegate
    return delegate.build(problem) if delegate else term_by_term(problem)


def term_by_term(problem: Problem[Composite]) -> Kernel:
    device, composite, count = problem.device, problem.operator, len(problem.inputs)
    layouts = composite.layouts(problem.layouts)
    widened = [k for k, x in enumerate(problem.inputs) if x.dtype != layouts[k].dtype]
    numbers = [*widened, *range(count, len(layouts))]
    scratch = problem.scratch(*(Layout.dense(layouts[k].shape, layouts[k].dtype) for k in numbers))
    values = dict(enumerate(problem.inputs)) | dict(zip(numbers, scratch, strict=True))

    def kernel(operator: Operator, out: Tensor, *inputs: Tensor) -> Kernel:
        return device.configure(Problem(operator, inputs, (out,)))

    def conversion(x: Tensor, out: Tensor) -> Kernel:
        return kernel(Copy() if x.dtype == out.dtype else Cast(to=out.dtype), out, x)

    kernels = [conversion(problem.inputs[k], values[k]) for k in widened]
    for number, term in enumerate(composite.terms, start=count):
        kernels.append(kernel(term.operator, values[number], *(values[k] for k in term.arguments)))
    kernels += map(conversion, (values[k] for k in composite.results), problem.outputs)
    return Passes(kernels, problem.outputs)
