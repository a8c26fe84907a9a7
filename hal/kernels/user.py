"""Kernels that users write."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hal.core.errors import ArgumentError, ShapeError
from hal.core.kernel import Kernel
from hal.core.operator import Body
from hal.core.overlap import check_writable
from hal.core.problem import check_tensors, device_of
from hal.kernels.names import check_names
from hal.kernels.portable import bind_body


@dataclass(frozen=True)
class PortableKernel:
    """A body from `portable_kernel`. It belongs to no device, and any thread may call it."""

    name: str
    body: Body
    scalars: tuple[str, ...]

    def __call__(self, /, **arguments: Any) -> None:
        """Enqueue the kernel over its outputs' shape, on their device's default queue."""
        self.configure(**arguments).run()

    def configure(self, /, **arguments: Any) -> Kernel:
        """Check the arguments, and bind them for any number of runs."""
        body, expected = self.body, (*self.body.outputs, *self.body.inputs, *self.scalars)
        if set(arguments) != set(expected):
            raise ArgumentError(
                f"{self.name} takes {', '.join(expected)}; it got {', '.join(arguments) or 'none'}"
            )
        inputs = [arguments[name] for name in body.inputs]
        outputs = [arguments[name] for name in body.outputs]
        check_tensors(self.name, device_of(self.name, outputs[0]), *outputs, *inputs)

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

        scalars = {name: arguments[name] for name in self.scalars}
        kernel = bind_body(replace(body, scalars=scalars), inputs, outputs)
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
    declared = Body(
        source=f'#line 1 "body"\n{body}',
        index=None if index is None else _as_names(index),
        inputs=_as_names(inputs),
        outputs=_as_names(outputs),
        fill=fill,
    )
    if not declared.outputs:
        raise ArgumentError(f"{name} needs an output")
    check_names([*(declared.index or ()), *declared.inputs, *declared.outputs, *_as_names(scalars)])
    return PortableKernel(name, declared, _as_names(scalars))


def _index_counts(source: str, name: str) -> set[int]:
    """The numbers of indices in the plain reads of an input. The compiler checks the others."""
    code = re.sub(r"//.*|/\*[\s\S]*?\*/", "", source)
    return {read.count(",") + 1 for read in re.findall(rf"\b{name}\(\s*([^()\s][^()]*)\)", code)}


def _as_names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
