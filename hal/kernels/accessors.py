"""The C behind `x(i, j)`: for inputs, outputs that a body indexes, and shared arrays."""

from collections.abc import Iterator, Sequence

from hal.base import DType, DTypeError, UnsupportedError, is_float
from hal.core import Layout
from hal.kernels.binder import C_TYPES, Binding
from hal.kernels.checking import FLAG, Checker
from hal.kernels.epilogue import argument, at_point

_ARGUMENTS = "const hal_arguments* hal_args"


def reader(
    binding: Binding, name: str, *, has_fill: bool, checker: Checker | None
) -> Iterator[str]:
    """The function `name_read`."""
    indices = _indices(binding.inputs[name].ndim)
    yield from _head(f"{name}_value {name}_read", ["int hal_proven"], indices)
    if has_fill or checker:
        fill = argument(binding, f"{name}__fill") if has_fill else "0"
        report = checker.report(name) if checker else ""
        if FLAG in binding.outputs:
            report = f"{argument(binding, FLAG)}.data[0] = 1;"
        for inside in _conditions(indices, f"{argument(binding, name)}.shape"):
            yield f"if (!{inside}) {{ {report} return {fill}; }}"
    yield f"return {at_point(binding, name)}; }}"


def reading_macros(binding: Binding, name: str, checker: Checker | None) -> Iterator[str]:
    """`name(i, j)`, and `name_at(array)` for bodies of any rank, which must stay inside."""
    indices = _indices(binding.inputs[name].ndim)
    passed = ", ".join(["hal_args, 0", *indices])
    yield f"#undef {name}"  # Only an entry point follows, which needs no such macro.
    yield f"#define {name}({', '.join(indices)}) {name}_read({passed})"
    if checker:
        each = (f"(hal_at)[{axis}]" for axis in range(len(indices)))
        yield f"#define {name}_at(hal_at) {name}({', '.join(each)})"
    else:
        yield f"#define {name}_at(hal_at) {name}_get(&{argument(binding, name)}, hal_at)"


def scattered(binding: Binding, name: str, checker: Checker | None) -> Iterator[str]:
    offset = f"{name}_offset(&{argument(binding, name)}, hal_point)"
    yield f"HAL_SCATTERED({name})"
    shape = f"{argument(binding, name)}.shape"
    yield from _place(name, binding.outputs[name].ndim, shape, offset, checker)


def shared(name: str, layout: Layout, checker: Checker | None) -> Iterator[str]:
    """A shared array's accessors: macros, since each language has its own pointers to it."""
    offset = " + ".join(f"hal_at{k} * {step}" for k, step in enumerate(layout.element_strides))
    shape = f"const hal_index hal_shape[] = {{{', '.join(map(str, layout.shape)) or 0}}};"
    yield from _place(name, layout.ndim, "hal_shape", offset or "0", checker, shape)
    read, written = (f"hal_shared_{name}[hal_slot(hal_at, {layout.size + k})]" for k in (0, 1))
    yield f"#define hal_read_{name}(hal_args, hal_at) {read}"
    yield f"#define hal_write_{name}(hal_args, hal_at, hal_value) ({written} = (hal_value))"


def atomics(binding: Binding, name: str, dtype: DType, space: str | None) -> Iterator[str]:
    """`space` is the macro for the memory's address space, or None if one thread has it alone."""
    if dtype.itemsize < 4:
        raise DTypeError(f"atomics take elements of 32 or 64 bits, but {name} is {dtype}")
    bits, device = 8 * dtype.itemsize, binding.device
    if space and not all(one in (device.prelude or "") for one in (f"HAL_SWAP{bits}", space)):
        raise UnsupportedError(
            f"{device.info.spec} has no atomics of {bits} bits, which {name} needs"
        )
    how = "HAL_ATOMICALLY" if space else "HAL_PLAINLY"
    element = f"{space or ''}, {C_TYPES[dtype].value}, {bits}"
    kind = "FLOAT" if is_float(dtype) else "INTEGER"
    yield f"HAL_ATOMIC_FUNCTION(hal_update_{name}, {element}, {how}, {kind})"
    data = f"{argument(binding, name)}.data" if name in binding.outputs else f"hal_shared_{name}"
    others = "hal_operation, hal_at, hal_value, hal_desired"
    yield f"#define hal_atomic_{name}({others}) hal_update_{name}({data}, {others})"


def _place(
    name: str, rank: int, shape: str, offset: str, checker: Checker | None, *declarations: str
) -> Iterator[str]:
    indices = _indices(rank)
    yield from _head(f"hal_place hal_place_{name}", ["int hal_access", "int hal_proven"], indices)
    yield from declarations
    is_inside = " && ".join(_conditions(indices, shape)) or "true"
    yield f"const hal_place hal_found = {{{offset}, {is_inside}}};"
    if checker:
        yield f"if (!hal_found.is_inside) {{ {checker.report(name)} }} else {{"
        yield from checker.watch(name, shape)
        yield "}"
    yield "return hal_found; }"


def _indices(rank: int) -> list[str]:
    return [f"hal_at{axis}" for axis in range(rank)]


def _head(function: str, options: Sequence[str], indices: Sequence[str]) -> Iterator[str]:
    parameters = [_ARGUMENTS, *options, *(f"hal_index {index}" for index in indices)]
    yield f"HAL_FUNCTION {function}({', '.join(parameters)}) {{"
    yield f"const hal_index hal_point[] = {{{', '.join(indices) or 0}}};"


def _conditions(indices: Sequence[str], shape: str) -> Iterator[str]:
    """`hal_proven` has a bit for each axis that is known to be inside."""
    for axis, index in enumerate(indices):
        proven = f"hal_proven >> {axis} & 1" if axis < 31 else "0"
        yield f"({proven} || HAL_IS_INSIDE({index}, {shape}[{axis}]))"
