"""Write a kernel or load an ONNX network once, and run it on any device."""

from hal import ops
from hal.comparison.compare import Comparison, compare
from hal.comparison.measurement import Measurement
from hal.core.block import Block
from hal.core.device import Device, DeviceInfo
from hal.core.errors import (
    ArgumentError,
    BoundsError,
    CompileError,
    ConfigError,
    DeviceError,
    DTypeError,
    FileError,
    HalError,
    ModelError,
    OutOfMemoryError,
    ShapeError,
    StateError,
    UnsupportedError,
)
from hal.core.extension import Extension
from hal.core.geometry import Border
from hal.core.kernel import Kernel
from hal.core.layout import CHANNELS_LAST, Layout
from hal.core.pool import MemoryStats
from hal.core.queue import Event, Queue
from hal.core.tensor import Tensor
from hal.core.window import Window
from hal.function.field import Field
from hal.function.function import Function, load
from hal.kernels.native import NativeKernel, native_kernel
from hal.kernels.user import PortableKernel, portable_kernel
from hal.plugin.selection import device, devices
from hal.validation.outcomes import Outcome, Validation
from hal.validation.suite import Suite, validate
from hal.validation.user import validate_kernel

__version__ = "0.1.0"

__all__ = [
    "CHANNELS_LAST",
    "ArgumentError",
    "Block",
    "Border",
    "BoundsError",
    "Comparison",
    "CompileError",
    "ConfigError",
    "DTypeError",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "Event",
    "Extension",
    "Field",
    "FileError",
    "Function",
    "HalError",
    "Kernel",
    "Layout",
    "Measurement",
    "MemoryStats",
    "ModelError",
    "NativeKernel",
    "OutOfMemoryError",
    "Outcome",
    "PortableKernel",
    "Queue",
    "ShapeError",
    "StateError",
    "Suite",
    "Tensor",
    "UnsupportedError",
    "Validation",
    "Window",
    "compare",
    "device",
    "devices",
    "load",
    "native_kernel",
    "ops",
    "portable_kernel",
    "validate",
    "validate_kernel",
]
