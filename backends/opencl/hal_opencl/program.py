"""Building and launching OpenCL programs."""

import warnings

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

    def from_source() -> cl.Program:
        program = cl.Program(context, source)
        try:
            program.build(options)
        except cl.RuntimeError as error:
            raise hal.CompileError(f"{native.name} rejected a kernel: {error}") from None
        return program

    # Such a driver needs no cache of ours, and PoCL would compile a second time to give a binary.
    if has_src_build_cache(native):
        return from_source()
    target = "\n".join([native.platform.version, native.name, native.driver_version, *options])
    path = cached_build(target, source, lambda path: path.write_bytes(from_source().binaries[0]))
    program = cl.Program(context, [native], [path.read_bytes()])
    program.build(options)
    return program


class OpenClProgram(Program):
    """Its group size is fixed, since drivers compile again for each one."""

    def __init__(self, program: cl.Program, entry: str, preferred_group_size: int) -> None:
        self._program, self._entry = program, entry
        self._kernel, self._lock = cl.Kernel(program, entry), Lock()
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
