"""Loading compiled kernels, and running them on the thread pool."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cffi

import hal
from hal.backend import Arguments, Array, Launch, Program, Replay, read_source
from hal_cpu.compiler import Compiler
from hal_cpu.sharing import split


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
        source = read_source("hal_cpu", "source/pool.h", "source/scratch.h", "source/pool.c")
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
        """The launches as an array that C runs through, pausing only to let Ctrl-C in."""
        ffi, described, pointees = _ffi(), [], []
        for program, window, arguments in launches:
            assert isinstance(program, CpuProgram)
            values, size = ffi.from_buffer(arguments.values), len(window.packed)
            buffers = ffi.new("void*[]", list(map(_pointer, arguments.buffers)))
            described += [
                (program.entry, ffi.from_buffer(parts), size, len(parts) // size, values, buffers)
                for parts in split(window.packed, self.threads)
            ]
            pointees.append(arguments)
        tasks = ffi.new("hal_task[]", described)

        def replay(queue: hal.Queue, _keep_alive: object = (described, pointees)) -> None:
            done = 0
            while done < len(tasks):
                done += self._library.hal_run(tasks + done, len(tasks) - done, self.threads)

        return replay


class CpuProgram(Program):
    def __init__(self, pool: ThreadPool, entry: Any) -> None:
        self._pool, self.entry = pool, entry

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        self._pool.record([Launch(self, window, arguments)])(queue)


def _pointer(buffer: Array) -> Any:
    return _ffi().from_buffer(buffer.data)
