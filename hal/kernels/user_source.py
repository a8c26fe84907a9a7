"""The C around a user's statements, and its launches."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hal.base import ArgumentError, DType, UnsupportedError, cached_property, compute_type, is_float
from hal.core import Kernel, Layout, Passes, Scalar, Shape, Tensor, Window
from hal.kernels import accessors
from hal.kernels.binder import C_TYPES, Binding
from hal.kernels.checking import FLAG, Checker, is_checking
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.definition import Definition
from hal.kernels.epilogue import POINT_PARAMETERS, argument, at_point, returning_to, stored
from hal.kernels.language.frame import Claim, own
from hal.kernels.language.types import Number, widest_float
from hal.kernels.portable import ENTRY, entry_point, fills, loop_order
from hal.kernels.text import read_source

_HEADERS = {"random": "source/random.h", "printf": "source/print.h"}
_GROUP_SIZE = 256
_SHARED_BYTES = 48 << 10  # What CUDA allows, and what a processor's stack can spare.


def holds(claim: Claim, shape: Shape, space: Shape) -> bool:
    _, axis, coordinate, constant = claim
    if coordinate is not None:
        return space[coordinate] <= shape[axis]
    return constant is not None and 0 <= constant < shape[axis]


class UserSource:
    """A kernel's C for one call's tensors. With `finds_races`, a `Checker` watches its writes."""

    def __init__(
        self, definition: Definition, binding: Binding, space: Shape, finds_races: bool
    ) -> None:
        self.definition, self.space = definition, space
        inputs, fill = binding.inputs, None if definition.index is None else definition.fill
        if definition.index is None:
            inputs = {name: x.broadcast_to(space) for name, x in inputs.items()}
        self._shared = {
            name: Layout.dense(shape, binding.real if dtype is None else dtype)
            for name, (dtype, shape) in definition.shared.items()
        }
        self.binding = replace(
            binding,
            inputs=inputs,
            scalars={**binding.scalars, **fills(fill, inputs)},
            member_prefix="hal_named_",
            computes_in=binding.real,
        )
        self.members = {name: self._typed(name, x) for name, x in definition.identity.items()}
        """The identity of a reduction or a scan."""
        self._checker = None
        is_indexing = definition.findings.accesses or "arrays" in definition.findings.features
        if finds_races or (is_checking() and is_indexing):
            watched = [*definition.scattered, *self._shared] if finds_races else []
            shapes = {name: layout.shape for name, layout in self._shared.items()}
            self._checker = Checker(self.binding, shapes, watched)
            self.binding = self._checker.binding
        self._is_serial, groups = finds_races, None if finds_races else binding.device.work_groups
        self._largest_group = groups.max_size if groups and groups.is_gpu_like else 0

    def pointwise(self) -> Kernel:
        whole = self.definition.whole
        compute = [
            f"HAL_FUNCTION void hal_compute({POINT_PARAMETERS}) {{",
            *self.variables(),
            *self.statements("body", whole),
            "}",
        ]
        if self._is_serial:
            entry = self._task_entry([], ["hal_compute(hal_args, hal_point);"])
            return self.tasks(compute, "\n".join(entry), [(math.prod(self.space), {})])
        order = loop_order(self.binding.outputs[whole[0]]) if whole else range(len(self.space))
        gathers_flag = FLAG in self.binding.outputs and not self.binding.device.work_groups
        text = "\n".join([self._text(compute), *entry_point(order, gathers_flag=gathers_flag)])
        window = Window.over(self.space)
        kernel = SourceKernel(Source(text, ENTRY), self.binding, window=window, loops=order)
        kernel.is_parallelisable = not self.definition.scattered
        return self._finished(kernel)

    def groups(self) -> Kernel:
        device, arrays = self.binding.device, self._shared.items()
        room = device.work_groups.local_bytes if device.work_groups else _SHARED_BYTES
        limit = min(room, _SHARED_BYTES)
        if (nbytes := sum((x.size + 2) * x.dtype.itemsize for _, x in arrays)) > limit:
            raise UnsupportedError(
                f"its shared arrays take {nbytes:,} bytes, but {device.info.spec} has {limit:,}"
            )
        declarations = [
            f"HAL_SHARED {C_TYPES[x.dtype].value} hal_shared_{name}[{x.size + 2}];"
            for name, x in arrays
        ]
        statements = [
            *(f"HAL_EACH(hal_k, {x.size + 2}) hal_shared_{name}[hal_k] = 0;" for name, x in arrays),
            "HAL_SYNCHRONIZE();",
            *self.variables(),
            self._sections["body"],
        ]
        entry = self._task_entry(declarations, statements)
        return self.tasks(entry, "", [(math.prod(self.space), {})], group_size=_GROUP_SIZE)

    def tasks(
        self,
        functions: Iterable[str],
        entry: str,
        stages: Sequence[tuple[int, Mapping[str, Scalar]]],
        *,
        before: Sequence[str] = (),
        scratch: Mapping[str, Tensor] | None = None,
        group_size: int = 0,
    ) -> Kernel:
        """A launch for each stage, which is a number of tasks and more scalars. See tasks.h."""
        size = min(group_size, self._largest_group)
        prelude = [read_source("hal.kernels", "source/tasks.h"), *before]
        source = Source(f"{self._text(functions, prelude)}\n{entry}", ENTRY, {}, size or None)
        outputs, kernels = {**self.binding.outputs, **(scratch or {})}, list[Kernel]()
        for count, more in stages:
            scalars = {**self.binding.scalars, "space__": self.space, "task__count": count, **more}
            binding = replace(self.binding, outputs=outputs, scalars=scalars)
            window = Window.over([min(count, 1) if self._is_serial else count, size or 1])
            kernels.append(SourceKernel(source, binding, window=window))
        whole = Passes(kernels, list(self.binding.outputs.values()))
        whole.window = kernels[-1].window
        return self._finished(whole)

    def variables(self, *, has_values: bool = True) -> Iterator[str]:
        for axis, name in enumerate(self.definition.index or ()):
            yield f"const hal_index {own(name)} = hal_point[{axis}];"
        for name in self.definition.inputs if self.definition.index is None and has_values else ():
            yield f"const {name}_value {own(name)} = {at_point(self.binding, name)};"
        yield from self.scalar_variables()

    def scalar_variables(self) -> Iterator[str]:
        for name in self.definition.scalars:
            kind = self.binding.scalar_type(name)
            yield f"const {kind} {own(name)} = {argument(self.binding, name)};"

    def statements(self, section: str, results: Sequence[str] = ()) -> Iterator[str]:
        """A section's C, with the declarations and the stores of the outputs that it assigns."""
        yield from (f"{x}_value {own(x)} = 0;" for x in results if x not in self.members)
        yield returning_to(f"hal_{section}_end", self._sections[section])
        yield from (stored(self.binding, name, own(name)) for name in results)

    @cached_property
    def _sections(self) -> Mapping[str, str]:
        definition, binding = self.definition, self.binding
        every = {name: x.layout for name, x in binding.tensors.items()} | self._shared
        layouts = {name: every[name] for name in definition.tensors}
        dtypes = {name: layout.dtype for name, layout in layouts.items()}
        dtypes |= {name: x.dtype for name, x in self.members.items()}
        dtypes |= {name: binding.scalar_dtype(name) for name in definition.scalars}
        claims = definition.findings.claims
        return definition.translated(
            {name: Number.of(dtype) for name, dtype in dtypes.items()},
            {name: layout.ndim for name, layout in layouts.items()},
            real=Number.of(binding.real),
            double=widest_float(binding.device.info.dtypes),
            proven=frozenset(x for x in claims if holds(x, layouts[x[0]].shape, self.space)),
            is_checked=self._checker is not None,
        )

    def _typed(self, name: str, value: Scalar) -> np.generic:
        """A member's identity."""
        dtype: DType = self.binding.real if type(value) is float else np.asarray(value).dtype
        if name in self.definition.whole:
            dtype = self.binding.outputs[name].dtype
        if is_float(dtype):
            dtype = compute_type([dtype])
        elif value in (np.inf, -np.inf) and dtype.kind != "b":
            value = np.iinfo(dtype).max if value == np.inf else np.iinfo(dtype).min
        with np.errstate(all="ignore"):
            typed: np.generic = np.array(value).astype(dtype).flat[0]
        if not is_float(dtype) and typed != value:
            raise ArgumentError(f"the identity of {name} is {value}, which {dtype} cannot hold")
        return typed

    def _text(self, functions: Iterable[str], prelude: Sequence[str] = ()) -> str:
        definition, binding, checker = self.definition, self.binding, self._checker
        features = definition.findings.features
        headers = [file for feature, file in _HEADERS.items() if feature in features]
        lines = [
            f"#define HAL_RANK {len(self.space)}",
            *["#define HAL_HAS_ATOMICS"] * bool(definition.atomic or checker),
            *["#define HAL_HAS_ARRAYS"] * ("arrays" in features),
            read_source("hal.kernels", "source/pointers.h", *headers),
            checker.source if checker else read_source("hal.kernels", "source/accesses.h"),
            *prelude,
        ]
        for name in definition.atomic:
            if name in self._shared:
                space = "HAL_LOCAL_POINTER" if self._largest_group else None
                lines += accessors.atomics(binding, name, self._shared[name].dtype, space)
            else:
                lines += accessors.atomics(binding, name, binding.outputs[name].dtype, "HAL_GLOBAL")
        strict = None if definition.has_fill or self._is_serial else checker
        for name in definition.inputs if definition.index is not None else ():
            lines += accessors.reader(binding, name, has_fill=True, checker=strict)
        for name in definition.scattered:
            lines += accessors.scattered(binding, name, checker)
        for name, layout in self._shared.items():
            lines += accessors.shared(name, layout, checker)
        return "\n".join([*lines, self._sections["helpers"], *functions])

    def _task_entry(self, declarations: Sequence[str], statements: Sequence[str]) -> list[str]:
        return [
            f"HAL_TASK_KERNEL({ENTRY}) {{",
            "const hal_arguments hal_all = HAL_ARGUMENTS, *const hal_args = &hal_all;",
            *declarations,
            "HAL_EACH_TASK(hal_task) {",
            "hal_index hal_point[HAL_AT_LEAST_ONE(HAL_RANK)];",
            "hal_locate(hal_point, HAL_NAMED(space__), ~(hal_uint64)0, hal_task);",
            *statements,
            "}}",
        ]

    def _finished(self, kernel: Kernel) -> Kernel:
        updated = [self.binding.outputs[name] for name in self.definition.updated]
        kernel.inputs = (*self.binding.inputs.values(), *updated)
        return self._checker.checked(kernel) if self._checker else kernel
