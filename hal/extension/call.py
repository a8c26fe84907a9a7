"""One call into a library, and the services that it may use meanwhile."""

import ctypes
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from hal.core.dtypes import Array, DType
from hal.core.errors import ArgumentError, ExtensionError, OutOfMemoryError
from hal.core.layout import Layout
from hal.core.pool import Allocation
from hal.core.queue import Queue
from hal.extension.abi import constant, ffi, text

_log = logging.getLogger("hal.extension")


class Call:
    """Answers a library's requests, and holds what they gave it."""

    def __init__(
        self, label: str, queue: Queue, precision: DType, pointer: Callable[[Any], int]
    ) -> None:
        self._label, self._queue, self._precision, self._pointer = label, queue, precision, pointer
        self.struct = ffi().new("hal_call*", _services())
        self.lasting: list[Allocation] = []
        """What was allocated until the extension closes."""
        self.results: list[Array] = []
        self._scratch: list[Allocation] = []
        self._message = "it gave no message"
        self._error: BaseException | None = None

    def make(self, function: Any) -> None:
        """Call a C function with `struct`, and raise if it or a request of its failed."""
        _calls[key := _address(self.struct)] = self
        try:
            with self._queue.device.current(self._queue):
                code = function(self.struct)
        finally:
            del _calls[key]
            self._scratch.clear()
            if self.results:
                self._queue.synchronize()
        if self._error is not None:
            raise self._error
        if code:
            raise ExtensionError(f"{self._label} failed with code {code}: {self._message}", code)

    def _allocate(self, nbytes: int, lifetime: int) -> int:
        owners = {constant("UNTIL_RETURN"): self._scratch, constant("UNTIL_CLOSE"): self.lasting}
        if lifetime not in owners:
            raise ArgumentError(f"{self._label} asked for memory with the lifetime {lifetime}")
        allocation = self._queue.device.new_block(nbytes).allocation
        allocation.use_on(self._queue)
        owners[lifetime].append(allocation)
        return self._pointer(allocation.handle)

    def _result(self, rank: int, shape: int) -> int:
        extents = ffi().unpack(ffi().cast("int64_t*", shape), rank) if rank else []
        layout = Layout.dense(list(extents), self._precision)
        try:
            self.results.append(np.zeros(layout.shape, layout.dtype))
        except MemoryError as error:
            raise OutOfMemoryError(f"{self._label} asked for too large a result: {error}") from None
        return int(self.results[-1].ctypes.data)

    def _write_log(self, level: int, message: int) -> None:
        _log.log(level, "%s: %s", self._label, text(ffi().cast("char*", message or 0)))

    def _fail(self, code: int, message: int) -> int:
        self._message = text(ffi().cast("char*", message or 0)) or self._message
        return code


_calls: dict[int, Call] = {}
"""Those that are running, by the address of their structure."""
_callbacks: list[object] = []


@functools.cache
def _services() -> dict[str, Any]:
    pointer, int32, int64 = ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64
    return {
        "allocate": _callback(Call._allocate, pointer, int64, int32),
        "result": _callback(Call._result, pointer, int32, pointer),
        "log": _callback(Call._write_log, None, int32, pointer),
        "fail": _callback(Call._fail, int32, int32, pointer),
    }


def _callback(method: Callable[..., int | None], returns: Any, *takes: Any) -> Any:
    """A C function. cffi's own need writable code, which hardened systems refuse."""

    def answer(address: int, *arguments: int) -> int | None:
        call = _calls[address]
        try:
            return method(call, *arguments)
        except BaseException as error:  # It cannot pass through C, and is raised afterwards.
            call._error = call._error or error
            return None if returns is None else 0

    _callbacks.append(callback := ctypes.CFUNCTYPE(returns, ctypes.c_void_p, *takes)(answer))
    return ffi().cast("void*", ctypes.cast(callback, ctypes.c_void_p).value or 0)


def _address(pointer: Any) -> int:
    return int(ffi().cast("uintptr_t", pointer))
