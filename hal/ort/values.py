"""Values that stay in a device's memory between runs, and their binding to a session."""

import ctypes
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hal.base import Array, DType, ShapeError, as_dtype
from hal.core import Layout, Tensor
from hal.graph import onnx_dtype
from hal.plugin import selection

_SPELLINGS = {"float32": "float", "float64": "double"}


class OrtValue:
    """Its `data` is an array on `cpu`, shared with whoever gave it, and a tensor elsewhere."""

    def __init__(self, data: Any, device_type: str = "cpu", device_id: int = 0) -> None:
        if device_type == "cpu":
            self.data: Any = np.asarray(data, order="C")
        else:
            device = selection.device(f"{device_type}:{device_id}")
            self.data = data.to(device) if isinstance(data, Tensor) else device.tensor(data)

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, *place: Any, **named: Any) -> Self:
        return cls(array, *place, **named)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, *place: Any, **named: Any
    ) -> Self:
        return cls(np.zeros(shape, _dtype(element_type)), *place, **named)

    def numpy(self) -> Array:
        return np.asarray(self.data)

    def shape(self) -> list[int]:
        return list(self.data.shape)

    def data_type(self) -> str:
        return type_name(self.data.dtype)

    def device_name(self) -> str:
        return self.data.device.info.backend if isinstance(self.data, Tensor) else "cpu"

    def data_ptr(self) -> int:
        x = self.data
        return int(x.allocation.address + x.offset if isinstance(x, Tensor) else x.ctypes.data)

    def update_inplace(self, values: Any) -> None:
        old, new = self.data, values.data if isinstance(values, OrtValue) else values
        if (new.dtype, new.shape) != (old.dtype, old.shape):
            raise ShapeError(f"{new.dtype} {new.shape} does not fit in {old.dtype} {old.shape}")
        old[...] = new


class IOBinding:
    def __init__(self, session: object) -> None:
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, OrtValue | tuple[str, int]] = {}
        """The value that each is written to, or the device on which a run makes a new one."""
        self.results: list[OrtValue] = []
        self.clear_binding_inputs = self.inputs.clear

    def clear_binding_outputs(self) -> None:
        self.outputs, self.results = {}, []

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue | Array) -> None:
        self.inputs[name] = ortvalue

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[name] = ortvalue

    def bind_input(self, name: str, *memory: Any, **named: Any) -> None:
        self.inputs[name] = _at(*memory, **named)

    def bind_output(self, name: str, *memory: Any, **named: Any) -> None:
        self.outputs[name] = _at(*memory, **named)

    def store(self, results: Sequence[Any]) -> None:
        """Put a run's results where the outputs are bound."""
        self.results = list(map(_stored, results, self.outputs.values()))

    def get_outputs(self) -> list[OrtValue]:
        return self.results

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(one.data) for one in self.results]

    def synchronize_inputs(self) -> None:
        """A run waits for its inputs, and returns when its outputs are written."""

    bind_cpu_input, synchronize_outputs = bind_ortvalue_input, synchronize_inputs


def type_name(dtype: DType) -> str:
    return f"tensor({_SPELLINGS.get(dtype.name, dtype.name)})"


def _dtype(given: Any) -> DType:
    return onnx_dtype(given, "element_type") if isinstance(given, int) else as_dtype(given)


def _stored(y: Any, target: OrtValue | tuple[str, int]) -> OrtValue:
    if isinstance(target, tuple):
        return OrtValue(y, *target)
    target.update_inplace(y)
    return target


def _at(
    device_type: str = "cpu",
    device_id: int = 0,
    element_type: Any = None,
    shape: Any = None,
    buffer_ptr: int | None = None,
) -> Any:
    """The value in the caller's memory, or without an address only the device."""
    if buffer_ptr is None:
        return device_type, device_id
    layout = Layout.dense(tuple(shape), _dtype(element_type))
    if device_type != "cpu":
        tensor = selection.device(f"{device_type}:{device_id}").tensor_at(buffer_ptr, layout)
        return OrtValue(tensor, device_type, device_id)
    memory = (ctypes.c_byte * layout.nbytes).from_address(buffer_ptr)
    return OrtValue(np.ndarray(layout.shape, layout.dtype, memoryview(memory)))
