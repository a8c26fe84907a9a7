"""Loading compiled kernels, and running them on the thread pool."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import cffi

import hal
from hal.backend import Arguments, Array, Launch, Program, Replay, read_source
from hal_cpu.compiler import Compiler

Template: TypeAlias = tuple[Program, slice, slice, int]


@functools.cache
def _ffi() -> cffi.FFI:
    """The pool's interface, and nothing else: kernels are only ever passed on as addresses."""
    ffi = cffi.FFI()
    ffi.cdef(read_source("hal_cpu", "source/pool.h").partition("\n")[2])
    return ffi


def _open(path: Path) -> Any:
    try:
        # Never unloaded: idle workers sit in the pool's code, and recordings hold addresses.
        library = ctypes.CDLL(str(path), os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise hal.CompileError(f"cannot load a compiled kernel: {error}") from error
    # Given a path, cffi needs it to be UTF-8, and on a failure searches the system's libraries.
    handle: Any = _ffi().cast("void*", library._handle)
    return _ffi().dlopen(handle)


class ThreadPool:
    """Runs launches to completion, each split over the threads. The caller is one of them."""

    def __init__(self, compiler: Compiler, threads: int) -> None:
        self.threads = threads
        self._compiler = compiler
        files = ("pool.h", "partition.h", "scratch.h", "pool.c")
        source = read_source("hal_cpu", *(f"source/{name}" for name in files))
        self._library = _open(compiler.build(f"#include <stdint.h>\n{source}"))

    def compile(self, source: str, entry: str) -> Program:
        export = (
            "void* hal_entry_point(void* (*scratch)(void)) "
            f"{{ hal_scratch = scratch; return (void*){entry}; }}"
        )
        text = "\n".join([read_source("hal_cpu", "source/scratch.h"), source, export])
        library = _open(self._compiler.build(text))
        return CpuProgram(self, library.hal_entry_point(self._library.hal_thread_scratch))

    def record(self, launches: Sequence[Launch]) -> Replay:
        ffi, table = _ffi(), bytearray()

        def placed(words: bytes) -> slice:
            table.extend(bytes(-len(table) % 8) + words)
            return slice(len(table) - len(words), len(table))

        def addresses(buffers: Sequence[Array]) -> bytes:
            return ffi.buffer(ffi.new("void*[]", [ffi.from_buffer(x.data) for x in buffers]))[:]

        run = self.record_template(
            [
                (one, placed(window.packed), placed(x.values), placed(addresses(x.buffers)).start)
                for one, window, x in launches
            ]
        )
        words = bytes(table)

        def replay(queue: hal.Queue, _keep_alive: object = launches) -> None:
            run(words, queue)

        return replay

    def record_template(self, launches: Sequence[Template]) -> Callable[[bytes, hal.Queue], None]:
        """The launches as an array that C runs through, pausing only to let Ctrl-C in."""
        tasks = []
        for program, window, values, buffers in launches:
            assert isinstance(program, CpuProgram)
            tasks.append((program.entry, window.start, window.stop, values.start, buffers))
        recording = _ffi().new("hal_recording*", (self.threads, len(tasks), tasks))
        run = self._library.hal_run

        def replay(table: bytes, queue: hal.Queue) -> None:
            progress = run(recording, table, 0)
            while progress:
                progress = run(recording, table, progress)

        return replay


class CpuProgram(Program):
    def __init__(self, pool: ThreadPool, entry: Any) -> None:
        self._pool, self.entry = pool, entry

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        self._pool.record([Launch(self, window, arguments)])(queue)
