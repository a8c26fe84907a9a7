"""The `cpu` device."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import hal
from hal.backend import (
    BFLOAT16,
    C_PRELUDE,
    DTYPES,
    Arguments,
    Backend,
    HostDevice,
    Launch,
    Program,
    Registry,
    Replay,
    Target,
    ThreadPool,
    elementary_functions,
    host_memory,
)
from hal_cpu.compiler import Compiler
from hal_cpu.libraries import ENTRY, build_pool, build_program
from hal_cpu.processor import Vectors, cache_size, dot_byte, dots_bfloat16, processor_name
from hal_cpu.targets import CpuTarget, best_first, own_name


class CpuBackend(Backend):
    name = "cpu"
    api_version = 1

    def devices(self) -> list[hal.DeviceInfo]:
        self._compiler = Compiler.find()
        name, dtypes = processor_name(), (*DTYPES, BFLOAT16)
        return [hal.DeviceInfo(backend=self.name, name=name, memory=host_memory(), dtypes=dtypes)]

    def open(self, info: hal.DeviceInfo, registry: Registry) -> hal.Device:
        return CpuDevice(info, registry, self._compiler)


class CpuDevice(HostDevice):
    prelude = "\n".join([C_PRELUDE, *elementary_functions(replaces_library=True)])
    prefers_channels_last = True

    def __init__(
        self,
        info: hal.DeviceInfo,
        registry: Registry,
        compiler: Compiler,
        threads: int | None = None,
    ) -> None:
        super().__init__(info, registry)
        self._compiler, self._thread_pool = compiler, ThreadPool(build_pool(compiler), threads)
        self.threads = self.optimal_thread_count = self._thread_pool.threads
        self.driver_version = f"{compiler.command}\n{compiler.macros}"
        self._aim(compiler)

    def _aim(self, compiler: Compiler) -> None:
        self.vectors, self.level2_bytes = Vectors.of(compiler), cache_size(2)
        self.dot_byte, self.prefers_bfloat16 = dot_byte(compiler), dots_bfloat16(compiler)
        self.dot_byte_by_7_bits = dot_byte(compiler, by_7_bits=True)
        # The last level also holds the weights, and serves other programs.
        self.cache_bytes = self.threads * self.level2_bytes + cache_size(3) // 8

    def compile(self, source: str, entry: str) -> Program:
        return self._thread_pool.program(build_program(self._compiler, source, entry), ENTRY)

    def targets(self, names: Sequence[str]) -> Sequence[Target]:
        chosen = best_first(names or [own_name(self._compiler, self.prefers_bfloat16)])
        return [CpuTarget(name, self._compiler, partial(_Aimed, self)) for name in chosen]

    def record(self, launches: Sequence[Launch]) -> Replay:
        return self._thread_pool.record(launches)

    def record_template(
        self, launches: Sequence[tuple[Program, slice, slice, int]]
    ) -> Callable[[bytes, hal.Queue], None]:
        return self._thread_pool.record_template(launches)


class _Aimed(CpuDevice):
    """Chooses kernels for another processor. Weights are still packed on this one."""

    def __init__(self, host: CpuDevice, compiler: Compiler) -> None:
        super().__init__(host.info, host.registry, host._compiler, host.threads)
        self._aim(compiler)

    def compile(self, source: str, entry: str) -> Program:
        return _Deferred(cache(partial(super().compile, source, entry)))


class _Deferred(Program):
    def __init__(self, compiled: Callable[[], Program]) -> None:
        self._compiled = compiled

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        self._compiled().launch(window, arguments, queue)
