"""Portable kernels that users write: over points, over work-groups, reductions and scans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hal.base import HALVES, ArgumentError, DTypeError, ShapeError, as_dtype
from hal.core import Kernel, Shape, broadcast_shapes
from hal.core.overlap import check_writable
from hal.kernels import combining
from hal.kernels.binder import Binding
from hal.kernels.calling import Scratch
from hal.kernels.checking import FLAG, is_checking
from hal.kernels.definition import UNSTATED, Definition
from hal.kernels.names import as_names
from hal.kernels.user_source import UserSource, holds
from hal.symbolic.integers import as_axis, as_integers
from hal.symbolic.scalar import NUMBERS


class PortableKernel(Definition):
    """A user's kernel in portable C, which belongs to no device and which any thread may call.

    A call takes tensors and scalars by keyword, and before them may take its window's shape.
    """

    def bind(self, window: Any, arguments: Mapping[str, Any]) -> Binding:
        return self._bound(window, arguments)[0]

    def check_memory(self, binding: Binding) -> None:
        if self.index is None and self.kind != "reduction" and not self.scattered:
            check_writable([*binding.outputs.values()], (), pointwise=[*binding.inputs.values()])
        else:
            super().check_memory(binding)

    def build(
        self,
        window: Any,
        arguments: Mapping[str, Any],
        scratch: Scratch | None = None,
        finds_races: bool = False,
    ) -> Kernel:
        binding, space, axes = self._bound(window, arguments)
        if self.kind == "reduction":
            space, axes = (space, axes) if space else ((1,), (0,))
            kept = tuple(1 if axis in axes else extent for axis, extent in enumerate(space))
            results = {name: binding.outputs[name].reshape(kept) for name in self.whole}
            binding = replace(binding, outputs={**binding.outputs, **results})
        if FLAG in arguments:
            outputs = {**binding.outputs, FLAG: arguments[FLAG]}
            binding = replace(binding, outputs=outputs, computes_in=binding.real)
        source = UserSource(self, binding, space, finds_races)
        scratch = scratch or (lambda *layouts: tuple(map(binding.device.new_tensor, layouts)))
        match self.kind:
            case "points":
                kernel = source.pointwise()
            case "groups":
                kernel = source.groups()
            case "reduction":
                kernel = combining.reduction(source, axes, scratch)
            case "scan":
                kernel = combining.scan(source, axes[0], scratch)
        kernel.name = self.name
        return kernel

    def possible_fault(self, window: Any, arguments: Mapping[str, Any]) -> str | None:
        if self.has_fill or not self.findings.reads or is_checking():
            return None
        binding, space, _ = self._bound(window, arguments)
        claims = sorted(self.findings.reads, key=str)  # Guards need a fixed order.
        unproven = {x[0] for x in claims if not holds(x, binding.inputs[x[0]].shape, space)}
        message = (
            f"{self.name} read outside {' or '.join(sorted(unproven))}. HAL_CHECK=1 tells where; "
            f"if that is meant, state fill="
        )
        return message if unproven and all(space) else None

    def space(self, window: Any, inputs: Sequence[Shape], whole: Sequence[Shape] = ()) -> Shape:
        """The window's shape. `whole` has those of the outputs that the body does not index."""
        index = self.index
        if window is not None:
            space = as_integers(window, f"an extent of {self.name}'s window", minimum=0)
        elif whole and self.kind != "reduction":
            space = whole[0]
        elif inputs and index is None:
            space = broadcast_shapes(*inputs)
        elif inputs and self.kind != "groups" and len(inputs[0]) == len(index or ()):
            space = inputs[0]
        else:
            raise ArgumentError(f"{self.name} needs its window's shape first, as in (n, m)")
        if index is not None and len(index) != len(space):
            given = "an output" if window is None else "a window"
            raise ShapeError(f"{self.name} has the index {index}, but {given} of {space}")
        return space

    def axes(self, rank: int, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        """The axes that a call reduces or scans."""
        if self.kind == "scan":
            return (as_axis(arguments.get("axis", -1), rank),)
        return reduced_axes(arguments.get("axis"), rank) if self.kind == "reduction" else ()

    @property
    def _option(self) -> str:  # type: ignore[override]
        return "axis" if self.identity else ""

    def _bound(self, window: Any, given: Mapping[str, Any]) -> tuple[Binding, Shape, Sequence[int]]:
        arguments = {name: x for name, x in given.items() if name not in (self._option, FLAG)}
        binding = self._binding(arguments, self.has_fractions)
        whole = [binding.outputs[name].shape for name in self.whole]
        space = self.space(window, [x.shape for x in binding.inputs.values()], whole)
        axes, fitting = self.axes(len(space), given), [space]
        if self.kind == "reduction":
            fitting = [tuple(n for axis, n in enumerate(space) if axis not in axes)]
            fitting += [tuple(1 if axis in axes else n for axis, n in enumerate(space))]
        for name, shape in zip(self.whole, whole, strict=True):
            if shape not in fitting:
                raise ShapeError(
                    f"the outputs of {self.name} must have one shape, {fitting[0]}, but {name} has "
                    f"{shape}. One that the body indexes, as in {name}(i) =, may have any"
                )
        for tensor in binding.inputs.values() if self.index is None else ():
            tensor.layout.broadcast(space)
        shapes = {name: tensor.shape for name, tensor in binding.tensors.items()}
        shapes |= {name: shape for name, (_, shape) in self.shared.items()}
        self.check_ranks(shapes)
        return binding, space, axes


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """The axes that NumPy's `axis=` names, in order."""
    axes = [as_axis(k, rank) for k in as_integers(range(rank) if axis is None else axis, "axis")]
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"axis={axis} names an axis twice")
    return tuple(sorted(axes))


def portable_kernel(
    name: str,
    body: str,
    *,
    index: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = ("out",),
    scalars: Sequence[str] = (),
    fill: float = UNSTATED,
    helpers: str = "",
) -> PortableKernel:
    """A kernel for every device, dtype and stride pattern, from C that computes one point.

    `index` names the point's coordinates. The body reads an input as `src(i, j)`, which is `fill`
    outside the input's shape, or a `BoundsError` without one. The body assigns to an output at the
    point as `out = v`, or anywhere as `out(k) = v` or `atomic_add(out(k), v)`. Without `index` the
    body is elementwise: an input is a plain value, broadcast to the window. `src_shape[k]` is an
    extent, and `real` the type to compute in. `helpers` has C functions for the body to call.
    `name` is only a label.
    """
    return PortableKernel(name, inputs, outputs, scalars, "points", body, index, fill, helpers)


def group_kernel(
    name: str,
    body: str,
    *,
    index: Sequence[str],
    shared: Mapping[str, tuple[Any, ...]] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = ("out",),
    scalars: Sequence[str] = (),
    fill: float = UNSTATED,
    helpers: str = "",
) -> PortableKernel:
    """A portable kernel whose body is the work of one work-group, at the coordinates `index`.

    `each(k, count)` or `each(r, rows, c, columns)` is a loop that the group's work-items share.
    `shared={"tile": (float, 32, 33)}` gives the group an array of `real`, or of a NumPy dtype,
    which starts at 0. What one iteration writes there, others may read after `barrier();`.
    """
    if not isinstance(shared := shared or {}, Mapping):
        raise ArgumentError('shared arrays are given by name, as in {"tile": (float, 32, 33)}')
    axes, own = as_names(index), {k: _array(k, one) for k, one in shared.items()}
    return PortableKernel(name, inputs, outputs, scalars, "groups", body, axes, fill, helpers, own)


def reduction_kernel(
    name: str,
    body: str,
    *,
    combine: str,
    identity: Mapping[str, float],
    finish: str = "",
    index: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    scalars: Sequence[str] = (),
    fill: float = UNSTATED,
    helpers: str = "",
) -> PortableKernel:
    """A portable kernel that combines its points along a call's `axis=`, by default along all.

    `identity` names the members of a partial result. The body assigns to them for one point, and
    `combine`, which must be associative and commutative, merges `b` into `a`: `a.sum += b.sum;`.
    The members are the outputs, unless `finish` computes other `outputs` from them.
    """
    names = _argument_names(identity, inputs, outputs, scalars)
    own: dict[str, Any] = {"identity": dict(identity), "combine": combine, "finish": finish}
    return PortableKernel(name, *names, "reduction", body, index, fill, helpers, **own)


def scan_kernel(
    name: str,
    body: str,
    *,
    combine: str,
    identity: Mapping[str, float],
    finish: str = "",
    index: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] | None = None,
    scalars: Sequence[str] = (),
    fill: float = UNSTATED,
    helpers: str = "",
) -> PortableKernel:
    """As `reduction_kernel`, but each point gets the result of all up to itself along `axis=`.

    That is the last axis by default. `a` precedes `b`, so `combine` need only be associative.
    """
    names = _argument_names(identity, inputs, outputs, scalars)
    own: dict[str, Any] = {"identity": dict(identity), "combine": combine, "finish": finish}
    return PortableKernel(name, *names, "scan", body, index, fill, helpers, **own)


def _array(name: str, declared: Any) -> tuple[Any, Shape]:
    if not isinstance(declared, tuple) or not declared or isinstance(declared[0], int):
        raise ArgumentError(
            f"the shared array {name} needs a type and extents, as in (float, 32, 33)"
        )
    dtype = None if declared[0] is float else as_dtype(declared[0])
    if dtype in HALVES:
        raise DTypeError(f"the shared array {name} cannot be {dtype}; declare it as float")
    return dtype, as_integers(declared[1:], f"an extent of {name}", minimum=1)


def _argument_names(identity: Any, inputs: Any, outputs: Any, scalars: Any) -> tuple[Any, Any, Any]:
    """The names of a reduction's or a scan's arguments. By default its members are its outputs."""
    is_mapping = isinstance(identity, Mapping) and identity
    if not is_mapping or not NUMBERS.issuperset(map(type, identity.values())):
        raise ArgumentError('identity has a number for each member, as in {"sum": 0.0}')
    if any("axis" in as_names(names) for names in (identity, inputs, outputs, scalars)):
        raise ArgumentError("a call's axis= is the reduction's own; rename the argument axis")
    return inputs, tuple(identity) if outputs is None else outputs, scalars
