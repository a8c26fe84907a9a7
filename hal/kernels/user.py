"""Portable kernels that users write."""

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hal.core.errors import ArgumentError, ShapeError
from hal.core.kernel import Kernel
from hal.core.operator import Body
from hal.core.overlap import check_writable
from hal.kernels.names import check_names
from hal.kernels.portable import bind_body
from hal.kernels.signature import Signature, as_names
from hal.kernels.text import has_fractions, without_comments


@dataclass(frozen=True)
class PortableKernel:
    """A body from `portable_kernel`. It belongs to no device, and any thread may call it."""

    name: str
    body: Body
    signature: Signature

    def __call__(self, /, **arguments: Any) -> None:
        """Enqueue the kernel over its outputs' shape, on their device's default queue."""
        self.configure(**arguments).run()

    def configure(self, /, **arguments: Any) -> Kernel:
        """Check the arguments, and bind them for any number of runs."""
        body, binding = self.body, self.signature.bind(self.name, arguments)
        inputs, outputs = list(binding.inputs.values()), list(binding.outputs.values())
        shape = outputs[0].shape
        if any(output.shape != shape for output in outputs):
            shapes = ", ".join(str(output.shape) for output in outputs)
            raise ShapeError(f"the outputs of {self.name} must have one shape, not {shapes}")
        if body.index is None:
            check_writable(outputs, (), pointwise=inputs)
        elif len(body.index) == len(shape):
            check_writable(outputs, inputs)
        else:
            raise ShapeError(f"{self.name} has the index {body.index}, but an output of {shape}")

        for name, tensor in zip(body.inputs, inputs, strict=True):
            if wrong := _index_counts(body.source, name) - {tensor.ndim}:
                raise ShapeError(
                    f"{self.name} reads {name} with {min(wrong)} indices, "
                    f"but it has shape {tensor.shape}"
                )

        kernel = bind_body(
            replace(body, scalars=binding.scalars),
            inputs,
            outputs,
            may_narrow=False,
            has_fractions=has_fractions(body.source),
        )
        kernel.name = self.name
        return kernel


def portable_kernel(
    name: str,
    body: str,
    *,
    index: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = ("out",),
    scalars: Sequence[str] = (),
    fill: float = 0,
) -> PortableKernel:
    """A kernel for every device, dtype and stride pattern, from C that computes one point.

    `index` names the point's coordinates. The body reads an input as `src(i, j)`, which is `fill`
    outside the input's shape, and assigns to each output. Without `index` the body is elementwise:
    an input is a plain value, broadcast to the outputs' shape. `src_shape[k]` is an extent, and
    `real` the type to compute in. `name` is only a label.
    """
    if not isinstance(fill, numbers.Real):
        raise ArgumentError(f"fill must be a number, not {fill!r}")
    signature = Signature.of(inputs, outputs, scalars)
    axes = None if index is None else as_names(index)
    check_names([*(axes or ()), *signature.names])
    declared = Body(
        source=f'#line 1 "body"\n{body}',
        index=axes,
        inputs=signature.inputs,
        outputs=signature.outputs,
        fill=fill,
    )
    return PortableKernel(name, declared, signature)


def _index_counts(source: str, name: str) -> set[int]:
    """The numbers of indices in the plain reads of an input. The compiler checks the others."""
    code = without_comments(source)
    return {read.count(",") + 1 for read in re.findall(rf"\b{name}\(\s*([^()\s][^()]*)\)", code)}
