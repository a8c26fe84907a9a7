"""Write a kernel or load an ONNX network once, and run it on any device."""

import atexit
import sys
import typing

from hal.base.dtypes import Precision as Precision
from hal.base.errors import (
    ArgumentError as ArgumentError,
    BoundsError as BoundsError,
    CancelledError as CancelledError,
    CompileError as CompileError,
    ConfigError as ConfigError,
    DeviceError as DeviceError,
    DTypeError as DTypeError,
    ExtensionError as ExtensionError,
    FileError as FileError,
    HalError as HalError,
    ModelError as ModelError,
    OutOfMemoryError as OutOfMemoryError,
    ShapeError as ShapeError,
    StateError as StateError,
    TimedOutError as TimedOutError,
    UnsupportedError as UnsupportedError,
)
from hal.base.lazy import lazy_imports as _lazy_imports
from hal.core.arithmetic import FUNCTIONS as _FUNCTIONS
from hal.core.block import Block as Block
from hal.core.closing import close_all as _close_all
from hal.core.device import Device as Device, DeviceInfo as DeviceInfo
from hal.core.extension import Extension as Extension, take_unclosed as _take_unclosed
from hal.core.geometry import Border as Border
from hal.core.kernel import Kernel as Kernel
from hal.core.layout import CHANNELS_LAST as CHANNELS_LAST, Layout as Layout
from hal.core.pool import MemoryStats as MemoryStats
from hal.core.queue import Event as Event, Queue as Queue
from hal.core.tensor import Tensor as Tensor
from hal.core.window import Axis as Axis, Window as Window
from hal.function.function import Function as Function
from hal.graph.field import Field as Field, FieldType as FieldType
from hal.loading import load as load

if typing.TYPE_CHECKING:  # Imported at first use, so that a compiled model starts without them.
    from hal import array as array, backend as backend, onnx_backend as onnx_backend, ops as ops
    from hal.batch.arrays import map_model as map_model
    from hal.comparison.compare import Comparison as Comparison, compare as compare
    from hal.comparison.measurement import Measurement as Measurement
    from hal.extension.abi import get_include as get_include
    from hal.extension.build import build_extension as build_extension
    from hal.kernels.native import NativeKernel as NativeKernel, native_kernel as native_kernel
    from hal.kernels.user import (
        PortableKernel as PortableKernel,
        group_kernel as group_kernel,
        portable_kernel as portable_kernel,
        reduction_kernel as reduction_kernel,
        scan_kernel as scan_kernel,
    )
    from hal.onnx.file import ModelSource as ModelSource
    from hal.plugin.selection import DeviceSpec as DeviceSpec, device as device, devices as devices
    from hal.pytorch import torch_operator as torch_operator
    from hal.tracer.jit import jit as jit
    from hal.validation.outcomes import (
        Check as Check,
        Outcome as Outcome,
        Validation as Validation,
        Verdict as Verdict,
    )
    from hal.validation.suite import Suite as Suite, validate as validate
    from hal.validation.user import validate_kernel as validate_kernel
    from hal.worker.cancel import CancelEvent as CancelEvent
    from hal.worker.context import WorkerContext as WorkerContext, WorkerLog as WorkerLog
    from hal.worker.shutdown import shutdown as shutdown
    from hal.worker.worker import Worker as Worker
else:
    __getattr__ = _lazy_imports(__name__)

    def __dir__() -> list[str]:
        return list({*globals(), *__getattr__("__all__")})


__version__ = "0.1.0"


def _array_function(name: str) -> typing.Any:
    """What a tensor's operator or method calls."""
    from hal import array

    return getattr(array if hasattr(array, name) else sys.modules["hal.array.indexing"], name)


_FUNCTIONS.find = _array_function


@atexit.register
def _at_exit() -> None:
    """Functions need no closing, and stay usable for exit handlers that run later."""
    # An import now would make Python forget that Ctrl-C had ended the program.
    if jobs := sys.modules.get("hal.worker.job"):
        jobs.at_exit()
    _close_all(_take_unclosed())
