"""Write a kernel or load an ONNX network once, and run it on any device."""

from hal import array, backend, onnx_backend, ops
from hal.batch.arrays import map_model
from hal.comparison.compare import Comparison, compare
from hal.comparison.measurement import Measurement
from hal.core.block import Block
from hal.core.device import Device, DeviceInfo
from hal.core.dtypes import Precision
from hal.core.errors import (
    ArgumentError,
    BoundsError,
    CancelledError,
    CompileError,
    ConfigError,
    DeviceError,
    DTypeError,
    ExtensionError,
    FileError,
    HalError,
    ModelError,
    OutOfMemoryError,
    ShapeError,
    StateError,
    TimedOutError,
    UnsupportedError,
)
from hal.core.extension import Extension
from hal.core.geometry import Border
from hal.core.kernel import Kernel
from hal.core.layout import CHANNELS_LAST, Layout
from hal.core.pool import MemoryStats
from hal.core.queue import Event, Queue
from hal.core.tensor import Tensor
from hal.core.window import Axis, Window
from hal.extension.abi import get_include
from hal.extension.build import build_extension
from hal.function.function import Function, load
from hal.importer.field import Field, FieldType
from hal.importer.file import ModelSource
from hal.kernels.native import NativeKernel, native_kernel
from hal.kernels.user import (
    PortableKernel,
    group_kernel,
    portable_kernel,
    reduction_kernel,
    scan_kernel,
)
from hal.plugin.selection import DeviceSpec, device, devices
from hal.pytorch import torch_operator
from hal.tracer.jit import jit
from hal.validation.outcomes import Check, Outcome, Validation, Verdict
from hal.validation.suite import Suite, validate
from hal.validation.user import validate_kernel
from hal.worker.cancel import CancelEvent
from hal.worker.context import WorkerContext, WorkerLog
from hal.worker.shutdown import shutdown
from hal.worker.worker import Worker

__version__ = "0.1.0"

__all__ = [
    "CHANNELS_LAST",
    "ArgumentError",
    "Axis",
    "Block",
    "Border",
    "BoundsError",
    "CancelEvent",
    "CancelledError",
    "Check",
    "Comparison",
    "CompileError",
    "ConfigError",
    "DTypeError",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "DeviceSpec",
    "Event",
    "Extension",
    "ExtensionError",
    "Field",
    "FieldType",
    "FileError",
    "Function",
    "HalError",
    "Kernel",
    "Layout",
    "Measurement",
    "MemoryStats",
    "ModelError",
    "ModelSource",
    "NativeKernel",
    "OutOfMemoryError",
    "Outcome",
    "PortableKernel",
    "Precision",
    "Queue",
    "ShapeError",
    "StateError",
    "Suite",
    "Tensor",
    "TimedOutError",
    "UnsupportedError",
    "Validation",
    "Verdict",
    "Window",
    "Worker",
    "WorkerContext",
    "WorkerLog",
    "array",
    "backend",
    "build_extension",
    "compare",
    "device",
    "devices",
    "get_include",
    "group_kernel",
    "jit",
    "load",
    "map_model",
    "native_kernel",
    "onnx_backend",
    "ops",
    "portable_kernel",
    "reduction_kernel",
    "scan_kernel",
    "shutdown",
    "torch_operator",
    "validate",
    "validate_kernel",
]
