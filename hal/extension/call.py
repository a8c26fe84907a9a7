"""One call into a library, and the services that it may use meanwhile."""

import ctypes
import logging
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import numpy as np

from hal.base import ArgumentError, Array, DType, ExtensionError, OutOfMemoryError, ShapeError
from hal.core import Allocation, Queue
from hal.core.layout import MAX_RANK, Layout
from hal.extension.abi import constant, ffi, pointer, text

_log = logging.getLogger("hal.extension")
_Callback = ctypes.CFUNCTYPE(None)  # cffi's need writable code, which hardened systems refuse.


class Call:
    """Answers a library's requests, and holds what they gave it."""

    def __init__(
        self, label: str, queue: Queue, precision: DType, address: Callable[[Any], int]
    ) -> None:
        self._label, self._queue, self._precision, self._address = label, queue, precision, address
        self.struct = ffi.new("hal_call*")
        self.lasting: list[Allocation] = []
        """What was allocated until the extension closes."""
        self.results: list[Array] = []
        self._scratch: list[Allocation] = []
        self._message = "it gave no message"
        self._error: BaseException | None = None

    def make(self, function: Any) -> None:
        """Call a C function with `struct`, and raise if it or a request of its failed."""
        try:
            with closing(self._server()) as server, self._queue.device.current(self._queue):
                next(server)
                callback = _Callback(server.__next__)
                self.struct.serve = pointer(ctypes.cast(callback, ctypes.c_void_p).value or 0)
                code = function(self.struct)
        finally:
            self._scratch.clear()
            if self.results:
                self._queue.synchronize()
        if self._error is not None:
            raise self._error
        if code:
            raise ExtensionError(f"{self._label} failed with code {code}: {self._message}", code)

    def _server(self) -> Generator[None, None, None]:
        """Answers one request for each `next`, and keeps an exception until C has returned.

        A Ctrl-C that came while C ran is raised as soon as Python runs again. In a function that
        is before any `try`, and ctypes would swallow it. A generator wakes up inside one.
        """
        services = {
            constant("ASK_ALLOCATE"): self._allocate,
            constant("ASK_RESULT"): self._result,
            constant("ASK_LOG"): self._write_log,
            constant("ASK_FAIL"): self._fail,
        }
        while True:
            try:
                while True:
                    yield
                    services.get(self.struct.request.service, self._refuse)(self.struct.request)
            except GeneratorExit:
                return
            except BaseException as error:
                self._error = self._error or error

    def _allocate(self, request: Any) -> None:
        owners = {constant("UNTIL_RETURN"): self._scratch, constant("UNTIL_CLOSE"): self.lasting}
        if (lifetime := request.option) not in owners:
            raise ArgumentError(f"{self._label} asked for memory with the lifetime {lifetime}")
        allocation = self._queue.device.new_block(request.count).allocation
        allocation.use_on(self._queue)
        owners[lifetime].append(allocation)
        request.answer = pointer(self._address(allocation.handle))

    def _result(self, request: Any) -> None:
        if not 0 <= (rank := request.count) <= MAX_RANK:
            raise ShapeError(f"{self._label} asked for a result of rank {rank}")
        extents = ffi.unpack(ffi.cast("int64_t*", request.data), rank) if rank else []
        layout = Layout.dense(list(extents), self._precision)
        try:
            self.results.append(np.zeros(layout.shape, layout.dtype))
        except MemoryError as error:
            raise OutOfMemoryError(f"{self._label} asked for too large a result: {error}") from None
        request.answer = pointer(self.results[-1].ctypes.data)

    def _refuse(self, request: Any) -> None:
        raise ArgumentError(f"{self._label} asked for the unknown service {request.service}")

    def _write_log(self, request: Any) -> None:
        _log.log(request.option, "%s: %s", self._label, text(request.data))

    def _fail(self, request: Any) -> None:
        self._message = text(request.data) or self._message
