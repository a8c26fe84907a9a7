"""Building and launching OpenCL programs."""

import functools
import os
import re
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

import hal
from hal.backend import Arguments, Lock, Program, Replay, cached_build, ceil_div
from hal_opencl import pocl
from hal_opencl.driver import DRIVER

# Some drivers log their progress, which PyOpenCL would pass on as a warning.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)

_OCLGRIND = Lock()  # Oclgrind crashes if two threads build at once.
_AXIS_BYTES, _SLOT_BYTES = 32, 8  # Of the core's arguments.h.


def build(context: cl.Context, source: str, entry: str) -> tuple[cl.Program, cl.Kernel]:
    """The program and its kernel, from a cached binary if the driver takes it, or from source."""
    (native,) = context.devices
    pocl.check_linker(native)
    options = ["-cl-std=CL1.2", "-w"]
    if native.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    @functools.cache
    def from_source() -> cl.Program:
        program = cl.Program(context, source)
        try:
            # PyOpenCL would keep a second copy in the user's folder, and fails if it cannot.
            program.build(options, cache_dir=False)  # type: ignore[arg-type]
        except cl.RuntimeError as error:
            pocl.check_cache(native.platform)
            # PyOpenCL repeats the status, and then gives the log after the device's name.
            log = re.sub(r"(?s)\A.*?Build on .*?>:\s*|\s*\(options: .*", "", str(error))
            raise hal.CompileError(f"{native.name} rejected a kernel:\n{log or error}") from None
        return program

    def compile_to(path: Path) -> None:
        path.write_bytes(from_source().binaries[0])

    # Such a driver needs no cache of ours, and PoCL would compile a second time to give a binary.
    if not has_src_build_cache(native):
        added = os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
        target = [native.platform.version, native.name, native.driver_version, *options, *added]
        # Apple's drivers may refuse a binary of their own, at any of these steps.
        with suppress(cl.Error):
            binary = cached_build("\n".join(target), source, compile_to).read_bytes()
            return _with_kernel(cl.Program(context, [native], [binary]).build(options), entry)
    return _with_kernel(from_source(), entry)


def _with_kernel(program: cl.Program, entry: str) -> tuple[cl.Program, cl.Kernel]:
    try:
        return program, cl.Kernel(program, entry)
    except OSError as error:
        raise hal.FileError(
            f"PyOpenCL cannot make its cache: {error}; set PYOPENCL_NO_CACHE=1"
        ) from error


class OpenClProgram(Program):
    """A compiled kernel. The group size is fixed, since drivers compile again for each size."""

    def __init__(
        self, context: cl.Context, source: str, entry: str, preferred_group_size: int
    ) -> None:
        (native,), about = context.devices, cl.kernel_work_group_info
        self._context, self._entry, self._lock = context, entry, Lock()
        self._has_values_in_memory = _passes_values_in_memory(native, source)
        if self._has_values_in_memory:
            source = f"#define HAL_VALUES_IN_MEMORY\n{source}"
        with _OCLGRIND if native.platform.name == "Oclgrind" else nullcontext():
            self._program, self._kernel = build(context, source, entry)
        largest = self._kernel.get_work_group_info(about.WORK_GROUP_SIZE, native)
        required = self._kernel.get_work_group_info(about.COMPILE_WORK_GROUP_SIZE, native)[0]
        if required > largest:
            raise hal.UnsupportedError(
                f"it needs groups of {required}, but {native.name} allows it {largest}"
            )
        self._group_size = required or min(preferred_group_size, largest)
        self._enqueue = pocl.launcher(context, source)

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        # A kernel object holds its arguments until it is enqueued, so threads take turns.
        with self._lock, DRIVER.calling():
            values = self._values(arguments)  # A buffer must live until the queue holds it.
            _set_arguments(self._kernel, window, values, arguments)
            self._enqueue(queue.native, self._kernel, *self._sizes(window))

    def bind(self, window: hal.Window, arguments: Arguments) -> Replay:
        """A launch with a kernel object of its own, whose arguments are set once and for all."""
        kernel, sizes = cl.Kernel(self._program, self._entry), self._sizes(window)
        values = self._values(arguments)
        _set_arguments(kernel, window, values, arguments)

        def enqueue(queue: hal.Queue, _keep_alive: object = values) -> None:
            self._enqueue(queue.native, kernel, *sizes)

        return enqueue

    def _values(self, arguments: Arguments) -> bytes | cl.Buffer:
        if not self._has_values_in_memory:
            return arguments.values
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=arguments.values)

    def _sizes(self, window: hal.Window) -> tuple[tuple[int], tuple[int]]:
        return (ceil_div(window.size, self._group_size) * self._group_size,), (self._group_size,)


def _set_arguments(
    kernel: cl.Kernel, window: hal.Window, values: bytes | cl.Buffer, arguments: Arguments
) -> None:
    for position, value in enumerate([window.packed, values, *arguments.buffers]):
        kernel.set_arg(position, value)


def _passes_values_in_memory(native: cl.Device, source: str) -> bool:
    """Whether `hal_values` must travel in a buffer. If even that is too much, it raises.

    A device's limit on parameters may be as low as 1,024 bytes. A driver may refuse to compile an
    entry point that takes more, so the sizes are read from the declarations that the binder wrote.
    """
    rank = re.search(r"^#define HAL_WINDOW_RANK (\d+)$", source, re.MULTILINE)
    slots = re.search(r"^typedef struct \{(.*)\} hal_values;$", source, re.MULTILINE)
    buffers = re.search(r"^#define HAL_BUFFERS\(EACH\)(.*)$", source, re.MULTILINE)
    if not (rank and slots and buffers):  # A plugin's own entry point.
        return False
    values = _SLOT_BYTES * sum(int(n or 1) for n in re.findall(r"(?:\[(\d+)\])?;", slots[1]))
    pointer, limit = native.address_bits // 8, native.max_parameter_size
    tensors = buffers[1].split()
    others = _AXIS_BYTES * int(rank[1]) + pointer * len(tensors)
    if others + pointer > limit:
        raise hal.UnsupportedError(
            f"its {len(tensors)} tensors and {rank[1]} loops take {others + pointer:,} bytes of "
            f"parameters, but {native.name} allows {limit:,}"
        )
    return others + values > limit
