"""The `cpu` device."""

from collections.abc import Callable, Sequence

import hal
from hal.backend import (
    BFLOAT16,
    C_PRELUDE,
    DTYPES,
    Backend,
    HostDevice,
    Launch,
    Program,
    Registry,
    Replay,
    host_memory,
    read_source,
)
from hal_cpu.compiler import Compiler
from hal_cpu.processor import (
    Vectors,
    cache_size,
    dot_byte,
    dots_bfloat16,
    processor_name,
    thread_count,
)
from hal_cpu.runtime import Template, ThreadPool


class CpuBackend(Backend):
    name = "cpu"
    api_version = 1

    def devices(self) -> list[hal.DeviceInfo]:
        self._compiler = Compiler.find()
        name, dtypes = processor_name(), (*DTYPES, BFLOAT16)
        return [hal.DeviceInfo(backend=self.name, name=name, memory=host_memory(), dtypes=dtypes)]

    def open(self, info: hal.DeviceInfo, registry: Registry) -> hal.Device:
        return CpuDevice(info, registry, self._compiler, thread_count())


class CpuDevice(HostDevice):
    prelude = f"{C_PRELUDE}\n{read_source('hal_cpu', 'source/elementary.h')}"
    prefers_channels_last = True

    def __init__(
        self, info: hal.DeviceInfo, registry: Registry, compiler: Compiler, threads: int
    ) -> None:
        super().__init__(info, registry)
        self.vectors, self.level2_bytes = Vectors.of(compiler), cache_size(2)
        self.dot_byte, self.prefers_bfloat16 = dot_byte(compiler), dots_bfloat16(compiler)
        # The last level also holds the weights, and serves other programs.
        self.cache_bytes = threads * self.level2_bytes + cache_size(3) // 8
        self.threads = self.optimal_thread_count = threads
        self._thread_pool = ThreadPool(compiler, threads)

    def compile(self, source: str, entry: str) -> Program:
        return self._thread_pool.compile(source, entry)

    def record(self, launches: Sequence[Launch]) -> Replay:
        return self._thread_pool.record(launches)

    def record_template(self, launches: Sequence[Template]) -> Callable[[bytes, hal.Queue], None]:
        return self._thread_pool.record_template(launches)
