"""Building and launching OpenCL programs."""

import os
import warnings
from pathlib import Path

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

import hal
from hal.backend import Arguments, Lock, Program, Replay, cached_build, ceil_div
from hal_opencl.driver import DRIVER

# Some drivers log their progress, which PyOpenCL would pass on as a warning.
warnings.filterwarnings("ignore", category=cl.CompilerWarning)


def build(context: cl.Context, source: str) -> cl.Program:
    (native,) = context.devices
    options = ["-cl-std=CL1.2", "-w"]
    if native.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")

    def from_source(cache_folder: str | None = None) -> cl.Program:
        program = cl.Program(context, source)
        try:
            program.build(options, cache_dir=cache_folder)
        except cl.RuntimeError as error:
            raise hal.CompileError(f"{native.name} rejected a kernel: {error}") from None
        return program

    def compile_to(path: Path) -> None:
        # PyOpenCL would keep a second copy in the user's folder, and fails if it cannot.
        path.write_bytes(from_source(str(path.parent)).binaries[0])

    # Such a driver needs no cache of ours, and PoCL would compile a second time to give a binary.
    if has_src_build_cache(native):
        return from_source()
    added = os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
    target = [native.platform.version, native.name, native.driver_version, *options, *added]
    path = cached_build("\n".join(target), source, compile_to)
    program = cl.Program(context, [native], [path.read_bytes()])
    program.build(options)
    return program


class OpenClProgram(Program):
    """Its group size is fixed, since drivers compile again for each one."""

    def __init__(self, program: cl.Program, entry: str, preferred_group_size: int) -> None:
        self._program, self._entry = program, entry
        try:
            self._kernel, self._lock = cl.Kernel(program, entry), Lock()
        except OSError as error:
            raise hal.FileError(
                f"PyOpenCL cannot make its cache: {error}; set PYOPENCL_NO_CACHE=1"
            ) from error
        (native,), about = program.devices, cl.kernel_work_group_info
        largest = self._kernel.get_work_group_info(about.WORK_GROUP_SIZE, native)
        required = self._kernel.get_work_group_info(about.COMPILE_WORK_GROUP_SIZE, native)[0]
        if required > largest:
            raise hal.UnsupportedError(
                f"it needs groups of {required}, but {native.name} allows it {largest}"
            )
        self._group_size = required or min(preferred_group_size, largest)

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        # A kernel object holds its arguments until it is enqueued, so threads take turns.
        with self._lock, DRIVER.calling():
            _set_arguments(self._kernel, window, arguments)
            cl.enqueue_nd_range_kernel(queue.native, self._kernel, *self._sizes(window))

    def bind(self, window: hal.Window, arguments: Arguments) -> Replay:
        """A launch with a kernel object of its own, whose arguments are set once and for all."""
        kernel, sizes = cl.Kernel(self._program, self._entry), self._sizes(window)
        _set_arguments(kernel, window, arguments)

        def enqueue(queue: hal.Queue) -> None:
            cl.enqueue_nd_range_kernel(queue.native, kernel, *sizes)

        return enqueue

    def _sizes(self, window: hal.Window) -> tuple[tuple[int], tuple[int]]:
        return (ceil_div(window.size, self._group_size) * self._group_size,), (self._group_size,)


def _set_arguments(kernel: cl.Kernel, window: hal.Window, arguments: Arguments) -> None:
    for position, value in enumerate([window.packed, arguments.values, *arguments.buffers]):
        kernel.set_arg(position, value)
