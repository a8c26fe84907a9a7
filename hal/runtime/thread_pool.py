"""Running kernels in machine code on the processor's threads.

The pool is C, and comes from the `cpu` backend or from a compiled model. Such models are stored, so
the layout of a task and the functions that are called here must stay as they are.
"""

import ctypes
from array import array
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import _cffi_backend  # It parses simple types itself, and `cffi` would import a whole C parser.

from hal.base import Array, CompileError, openmp
from hal.base.libraries import open_library
from hal.base.processors import allowed_processors, thread_count
from hal.core import Queue, Window
from hal.core.program import Arguments, Launch, Program, Replay, TableLaunch

MOST_THREADS: ContextVar[int | None] = ContextVar("most_threads", default=None)
"""For the launches that are recorded meanwhile."""

_ffi: Any = _cffi_backend.FFI()


class ThreadPool:
    """Runs launches to completion, each split over the threads. The caller is one of them.

    `library` was built from the `cpu` backend's pool.c.
    """

    def __init__(self, library: Path | ctypes.CDLL, threads: int | None = None) -> None:
        self.threads, library = threads or thread_count(), _opened(library)
        if openmp.may_bind() and hasattr(library, "hal_place_workers"):  # An old model's lacks it.
            processors = allowed_processors()
            library.hal_place_workers(
                (ctypes.c_int * len(processors))(*processors), len(processors)
            )
        self._run = _function(library, "hal_run", "int64_t(*)(void*, const char*, int64_t)")
        self._scratch = _function(library, "hal_thread_scratch", "void*")

    def program(self, library: Path | ctypes.CDLL, name: str) -> Program:
        """The kernel whose address a library's function gives."""
        entry = _function(_opened(library), name, "intptr_t(*)(void*)")(self._scratch)
        return _HostProgram(self, entry)

    def record(self, launches: Sequence[Launch]) -> Replay:
        table = bytearray()

        def placed(words: bytes) -> slice:
            table.extend(bytes(-len(table) % 8) + words)
            return slice(len(table) - len(words), len(table))

        def addresses(buffers: Sequence[Array]) -> bytes:
            pointers = _ffi.new("void*[]", [_ffi.from_buffer(x.data) for x in buffers])
            return bytes(_ffi.buffer(pointers))

        run = self.record_template(
            [
                (one, placed(window.packed), placed(x.values), placed(addresses(x.buffers)).start)
                for one, window, x in launches
            ]
        )
        words = bytes(table)

        def replay(queue: Queue, _keep_alive: object = launches) -> None:
            run(words, queue)

        return replay

    def record_template(self, launches: Sequence[TableLaunch]) -> Callable[[bytes, Queue], None]:
        """The launches as an array that C runs through, pausing only to let Ctrl-C in."""
        words = array("q", [min(self.threads, MOST_THREADS.get() or self.threads), len(launches)])
        for program, window, values, buffers in launches:
            assert isinstance(program, _HostProgram)
            words.extend((program.entry, window.start, window.stop, values.start, buffers, 0))
        recording, run = _ffi.from_buffer(words), self._run

        def replay(table: bytes, queue: Queue) -> None:
            progress = run(recording, table, 0)
            while progress:
                progress = run(recording, table, progress)

        return replay


class _HostProgram(Program):
    def __init__(self, pool: ThreadPool, entry: int) -> None:
        self._pool, self.entry = pool, entry

    def launch(self, window: Window, arguments: Arguments, queue: Queue) -> None:
        self._pool.record([Launch(self, window, arguments)])(queue)


def _opened(library: Path | ctypes.CDLL) -> ctypes.CDLL:
    try:
        return library if isinstance(library, ctypes.CDLL) else open_library(library)
    except OSError as error:
        raise CompileError(f"cannot load the compiled kernel {library}: {error}") from error


def _function(library: ctypes.CDLL, name: str, kind: str) -> Any:
    return _ffi.cast(kind, ctypes.cast(library[name], ctypes.c_void_p).value)
