"""A user's kernel as a step of a graph."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hal.base import HALVES, DType, UnsupportedError, compute_type, is_float
from hal.core import Body, Kernel, Layout, Operator, Problem
from hal.core.dispatch import SelfBuilt
from hal.kernels.binder import Binding
from hal.kernels.calling import UserKernel, clearing
from hal.kernels.checking import FLAG
from hal.kernels.definition import Definition
from hal.kernels.language.frame import own
from hal.kernels.language.types import Number, widest_float
from hal.kernels.user import PortableKernel
from hal.ops.scalars import WithScalars
from hal.passes.in_place import Updating
from hal.symbolic.scalar import as_number, example_of, is_number, kind_of


class _OfUser(Operator):
    __eq__, __hash__ = object.__eq__, object.__hash__  # Its scalars cannot be compared.

    def reference(self, *inputs: Any) -> NoReturn:
        raise UnsupportedError("a user's kernel has no reference")


@dataclass(frozen=True, kw_only=True, eq=False)
class UserLaunch(_OfUser, SelfBuilt, Updating):
    name = "hal_kernel"
    kernel: UserKernel
    window: Any
    options: tuple[tuple[str, Any], ...]
    """The kernel's arguments that are not tensors."""
    layouts: tuple[Layout, ...]
    """The layouts of the outputs, and then of the bounds flag if there is one."""
    updates: tuple[int, ...]

    def infer(self, *inputs: Layout) -> tuple[Layout, ...]:
        return self.layouts

    def build(self, problem: Problem[Any]) -> Kernel:
        names = (*self.kernel.inputs, *self.kernel.outputs, FLAG)
        tensors = zip(names, (*problem.inputs, *problem.outputs), strict=False)
        arguments = dict([*self.options, *tensors])
        return clearing(self.kernel.build(self.window, arguments, problem.scratch), arguments)


@dataclass(frozen=True, kw_only=True, eq=False)
class _UserElementwise(_OfUser):
    name, is_elementwise = "hal_elementwise_kernel", True
    definition: Definition
    double: Number
    scalars: tuple[tuple[str, Any], ...]
    dtype: DType | int
    """The result's dtype, or the position of an input that has it, which the fuser may widen."""

    def infer(self, *inputs: Layout) -> Layout:
        dtype = inputs[self.dtype].dtype if isinstance(self.dtype, int) else self.dtype
        return Layout.dense(inputs[0].shape, dtype, inputs[0].order)

    def portable(self, *inputs: Layout) -> Body:
        (out,), names = self.definition.outputs, self.definition.inputs
        dtypes = {name: x.dtype for name, x in zip(names, inputs, strict=True)}
        dtypes[out] = self.infer(*inputs).dtype
        real, ranks = compute_type(dtypes.values()), dict.fromkeys(dtypes, 0)
        for name, x in self.scalars:
            dtypes[name] = real if kind_of(x) is float else np.asarray(example_of(x)).dtype
        types = {name: Number.of(dtype) for name, dtype in dtypes.items()}
        texts = self.definition.translated(types, ranks, real=Number.of(real), double=self.double)
        return Body(
            source=texts["body"],
            inputs=tuple(map(own, names)),
            outputs=(own(out),),
            scalars={own(name): x for name, x in self.scalars},
        )


def as_elementwise(kernel: UserKernel, binding: Binding) -> Operator | None:
    """An operator that the fuser takes, if the kernel is one. Its inputs must have one shape."""
    if not isinstance(kernel, PortableKernel) or kernel.kind != "points" or kernel.scattered:
        return None
    out, *others = binding.outputs.values()
    dtypes = [x.dtype for x in binding.inputs.values()]
    is_plain = not (others or kernel.helpers or kernel.index is not None)
    is_local = kernel.findings.features <= {"fractions", "real"}
    has_floats = any(is_float(dtype) for dtype in dtypes)
    if not (is_plain and is_local and has_floats and binding.device.prelude):
        return None
    if out.dtype in HALVES and out.dtype not in dtypes:
        return None
    operator = _UserElementwise(
        definition=kernel,
        double=widest_float(binding.device.info.dtypes),
        scalars=tuple((name, _symbolic(x)) for name, x in binding.scalars.items()),
        dtype=dtypes.index(out.dtype) if out.dtype in dtypes else out.dtype,
    )
    return WithScalars(operator=operator, scalars=(None,) * len(dtypes))


def _symbolic(scalar: Any) -> Any:
    return as_number(scalar) if is_number(scalar) and type(scalar) is not int else scalar
