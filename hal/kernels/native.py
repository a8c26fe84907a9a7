"""Kernels that users write in each backend's own language."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hal.base import ArgumentError, CompileError, UnsupportedError
from hal.core import Kernel, Window
from hal.kernels.binder import Binding
from hal.kernels.calling import Scratch, UserKernel
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.language.sections import Section
from hal.kernels.text import has_fractions
from hal.symbolic.integers import as_integer

_ENTRY = "hal_native"
_USUAL_GROUP_SIZE = 128
_RESERVED = """
alignas alignof and and_eq asm bitand bitor catch class compl concept const_cast constant constexpr
decltype delete dynamic_cast explicit export friend generic global half kernel local mutable
namespace new noexcept not not_eq nullptr operator or or_eq pipe private protected public read_only
read_write reinterpret_cast requires static_assert static_cast template this thread_local throw try
typeid typename typeof uchar uint ulong ushort using virtual wchar_t write_only xor xor_eq
"""


@dataclass(frozen=True)
class NativeKernel(UserKernel):
    """A kernel from `native_kernel`, which belongs to no device and which any thread may call."""

    bodies: Mapping[str, str]
    headers: Mapping[str, str]
    group_size: int | None

    def bind(self, window: Any, arguments: Mapping[str, Any]) -> Binding:
        if not isinstance(window, Window | None):
            raise ArgumentError(f"{self.name} takes a Window, and all else by keyword")
        return self._binding(arguments)

    def build(
        self, window: Any, arguments: Mapping[str, Any], scratch: Scratch | None = None
    ) -> Kernel:
        binding = self.bind(window, arguments)
        backend, groups = binding.device.info.backend, binding.device.work_groups
        if backend not in self.bodies:
            written = ", ".join(self.bodies)
            raise UnsupportedError(f"{self.name} has no body for {backend}, only for {written}")
        size = (self.group_size or min(_USUAL_GROUP_SIZE, groups.max_size)) if groups else None
        if groups and size and size > groups.max_size:
            raise UnsupportedError(
                f"{self.name} needs groups of {size}, "
                f"but those of {binding.device.info.spec} have {groups.max_size} at most"
            )
        texts = {"header": self.headers.get(backend, ""), "body": self.bodies[backend]}
        binding = replace(binding, has_fractions=has_fractions("\n".join(texts.values())))
        lines = [
            f'#line 1 "header"\n{texts["header"]}',
            f"{'HAL_GROUP_KERNEL' if groups else 'HAL_KERNEL'}({_ENTRY}) {{",
            "const hal_arguments args = HAL_ARGUMENTS;",
            f'#line 1 "body"\n{texts["body"]}',
            "}",
        ]
        source = Source("\n".join(lines), _ENTRY, group_size=size)
        try:
            kernel = SourceKernel(source, binding, window=window)
        except CompileError as error:
            raise _with_line(self.name, texts, str(error)) from None
        # Only the author knows which points a part of the window would write.
        kernel.name, kernel.is_parallelisable = self.name, False
        return kernel


def _with_line(kernel: str, texts: Mapping[str, str], log: str) -> CompileError:
    """A compiler's messages, after the first line of the user's at which it found an error."""
    found = re.search(r"\b(header|body)[:(](\d+).*\berror\b|\berror: (header|body):(\d+)", log)
    if not found:
        return CompileError(f"{kernel}: {log}")
    label, line = filter(None, found.groups())
    shown = Section(kernel, label, texts[label]).error(int(line), "the compiler rejects it")
    return CompileError(f"{shown}\n{log}")


def native_kernel(
    name: str,
    bodies: Mapping[str, str],
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = ("out",),
    scalars: Sequence[str] = (),
    headers: Mapping[str, str] | None = None,
    group_size: int | None = None,
) -> NativeKernel:
    """A kernel from an entry point's body in C, OpenCL C or CUDA, by backend name.

    A body finds its arguments in `args`: `args.x.data`, `.shape` and `.stride` for a tensor, and
    `args.scale` for a scalar. OpenCL and CUDA start a work-item for each iteration of the window,
    in groups of `group_size`. `cpu` calls the body for parts of the window, each in `HAL_WINDOW`.
    `headers` go before the entry point. No read or write is checked.
    """
    if not isinstance(bodies, Mapping):
        raise ArgumentError('bodies are given by backend, as in {"cuda": "..."}')
    if group_size is not None:
        as_integer(group_size, "group_size", minimum=1)
    texts = dict(bodies), dict(headers or {})
    kernel = NativeKernel(name, inputs, outputs, scalars, *texts, group_size)
    # Unlike a portable kernel's names, these are not replaced.
    if reserved := {*kernel.inputs, *kernel.outputs, *kernel.scalars} & {*_RESERVED.split()}:
        raise ArgumentError(f"{min(reserved)!r} is a reserved word in OpenCL or CUDA; rename it")
    return kernel
