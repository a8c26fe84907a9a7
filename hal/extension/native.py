"""A loaded library that follows hal_extension.h."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hal.base import Array, Lock, as_array, as_numbers, has_no_dtype
from hal.base.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from hal.core import Allocation, Device, Tensor, check_tensors
from hal.core.closing import Closeable, while_open
from hal.core.extension import Extension, hold_until_closed
from hal.core.kernel import claim
from hal.core.overlap import check_writable
from hal.core.queue import Event, Queue, queue_for
from hal.extension.abi import constant, ffi, pointer
from hal.extension.call import Call
from hal.extension.library import open_library
from hal.symbolic.integers import as_integer


class NativeExtension(Closeable, Extension):
    """What a backend's `hal_load_extension` returns.

    This class suits a device whose buffers have addresses and which has no queue to hand
    over. Any other overrides the two methods that give pointers.
    """

    def __init__(self, device: Device, path: Path) -> None:
        self.device, self.path = device, path
        self._library, self._exports = open_library(path, device.info.backend)
        self._state: Any = ffi.NULL
        self._lasting: list[Allocation] = []
        self._pending: list[Event] = []
        self._turn = Lock()
        if self._library.init:
            self._state = self._call("init", self._library.init, device.default_queue).struct.state
            self._wait()
        super().__init__()
        hold_until_closed(self)

    def buffer_pointer(self, handle: Any) -> int:
        """What a library gets for one of the device's native buffers."""
        address = self.device.address(handle)
        assert address is not None, "buffers without an address need their own buffer_pointer"
        return address

    def driver_pointers(self, queue: Queue) -> tuple[int, int, int]:
        """A call's `queue`, `context` and `device`."""
        return (0, 0, 0)

    @property
    def functions(self) -> tuple[str, ...]:
        return tuple(self._exports)

    @while_open
    def run(
        self,
        function: int | str,
        params: ArrayLike = (),
        tensors: Sequence[Tensor] = (),
        *,
        queue: Queue | None = None,
    ) -> Array:
        name, values = self._name(function), _parameters(params)
        if not isinstance(tensors, Sequence):
            raise ArgumentError(f"{name} takes a list of tensors, not {tensors!r}")
        check_tensors(name, self.device, *tensors)
        inputs, outputs = _operands(name, export := self._exports[name], len(values), tensors)
        queue = queue_for(name, self.device, queue)
        check_writable(outputs, (), pointwise=inputs)
        claim(inputs, outputs, queue)
        results = self._call(name, export.run, queue, values, tensors).results
        return results[-1] if results else values[:0].copy()

    def _name(self, function: int | str) -> str:
        names = self.functions
        if isinstance(function, str):
            if function not in names:
                raise ArgumentError(f"{self.path.name} has no function {function!r}, only {names}")
            return function
        if not 0 <= (index := as_integer(function, "a function's index")) < len(names):
            raise BoundsError(
                f"{self.path.name} has no function {index}, only the {len(names)} in {names}"
            )
        return names[index]

    def _call(
        self,
        name: str,
        function: Any,
        queue: Queue,
        params: Array | None = None,
        tensors: Sequence[Tensor] = (),
    ) -> Call:
        params = np.zeros(0) if params is None else params
        call = Call(f"{name} in {self.path.name}", queue, params.dtype, self.buffer_pointer)
        struct, info = call.struct, self.device.info
        # A structure does not keep alive what it points to, so each pointee has a local name.
        extents = [[ffi.new("int64_t[]", one) for one in (x.shape, x.strides)] for x in tensors]
        buffers = [pointer(self.buffer_pointer(x.allocation.handle)) for x in tensors]
        described = [
            (buffer, x.offset, constant(x.dtype.name), x.ndim, shape, strides)
            for x, buffer, (shape, strides) in zip(tensors, buffers, extents, strict=True)
        ]
        struct.tensors = _tensors = ffi.new("hal_tensor[]", described)
        struct.backend = _backend = ffi.new("char[]", info.backend.encode())
        struct.params, struct.param_count = pointer(params.ctypes.data), len(params)
        struct.precision, struct.tensor_count = constant(params.dtype.name), len(tensors)
        struct.queue, struct.context, struct.device = map(pointer, self.driver_pointers(queue))
        struct.state, struct.device_index = self._state, info.index
        with self._turn:
            try:
                call.make(function)
            finally:
                self._lasting += call.lasting
                self._pending = [*(one for one in self._pending if not one.done), queue.record()]
        return call

    def _release(self) -> None:
        self._wait()
        try:
            if self._library.clean_up:
                self._call("clean_up", self._library.clean_up, self.device.default_queue)
                self._wait()
        finally:
            self._lasting.clear()

    def _wait(self) -> None:
        while self._pending:
            self._pending.pop().synchronize()

    def __repr__(self) -> str:
        return f"<Extension {self.path.name} on {self.device.info.spec}>"


def _operands(
    name: str, export: Any, params: int, tensors: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The inputs and outputs, if a `hal_function` takes so many. A negative count allows any."""
    if 0 <= export.params != params:
        raise ArgumentError(f"{name} takes {export.params} parameters, not {params}")
    if (count := len(tensors) - export.outputs) < 0 or 0 <= export.inputs != count:
        raise ArgumentError(
            f"{name} takes {'any' if export.inputs < 0 else export.inputs} input and "
            f"{export.outputs} output tensors, but was given {len(tensors)} in all"
        )
    return tensors[:count], tensors[count:]


def _parameters(params: ArrayLike) -> Array:
    values = as_array(params)
    # NumPy makes float64 of a list with integers and floats, and objects of huge integers.
    if values.dtype.kind in "biuO" or (values.dtype == np.float64 and has_no_dtype(params)):
        values = as_numbers(params, np.dtype(np.float64), "parameters")
    if (dtype := values.dtype.newbyteorder("=")) not in (np.float32, np.float64):
        raise DTypeError(f"parameters are float32 or float64, not {values.dtype}")
    if values.ndim > 1:
        raise ShapeError(f"parameters are a flat list, not of shape {values.shape}")
    return np.array(values, dtype, ndmin=1)
