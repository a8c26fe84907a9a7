"""The `cpu` device as `CC` builds it, beside the same source built by GCC."""

import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

import hal
from benchmarks import networks
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.core.layout import Shape
from hal_cpu.compiler import Compiler
from hal_cpu.device import CpuDevice


class Last(tuple[int, ...]):
    """The shape of images whose channels are last in memory."""


_FIRST, _LAST = (1, 64, 56, 56), Last((1, 64, 56, 56))
_SAME, _PATCHES = {"padding": 1}, {"kernel_size": 3, "padding": 1}
_ROWS = {**_PATCHES, "transposed": True, "patch_order": "hwc"}
_POOL = {**_PATCHES, "stride": 2}
KERNELS: dict[str, tuple[str, list[Shape], dict[str, Any]]] = {
    "GEMM": ("matmul", [(384, 512), (512, 512)], {}),
    "GEMV": ("matmul", [(1, 512), (512, 512)], {}),
    "7x7 first layer": ("conv2d", [(1, 3, 224, 224), (64, 3, 7, 7)], {"stride": 2, "padding": 3}),
    "1x1": ("conv2d", [_LAST, (256, 64, 1, 1)], {}),
    "3x3 stride 2": ("conv2d", [_LAST, (128, 64, 3, 3)], {**_SAME, "stride": 2}),
    "3x3 channels first": ("conv2d", [_FIRST, (64, 64, 3, 3)], {**_SAME, "algorithm": "im2col"}),
    "3x3 Winograd": ("conv2d", [_LAST, (64, 64, 3, 3)], _SAME),
    "3x3 grouped": ("conv2d", [_LAST, (64, 8, 3, 3)], {**_SAME, "groups": 8}),
    "3x3 depthwise": ("conv2d", [_LAST, (64, 1, 3, 3)], {**_SAME, "groups": 64}),
    "3x3 depthwise planes": ("conv2d", [_FIRST, (64, 1, 3, 3)], {**_SAME, "groups": 64}),
    "im2col": ("im2col", [(1, 16, 56, 56)], _PATCHES),
    "im2col stride 2": ("im2col", [_FIRST], _POOL),
    "im2col 7 px": ("im2col", [(1, 512, 7, 7)], _PATCHES),
    "im2col rows": ("im2col", [Last((1, 16, 56, 56))], _ROWS),
    "col2im": ("col2im", [(1, 144, 3136)], {**_PATCHES, "output_size": 56}),
    "col2im stride 2": ("col2im", [(1, 576, 784)], {**_POOL, "output_size": 56}),
    "col2im rows": ("col2im", [(1, 784, 576)], {**_ROWS, "output_size": 28}),
    "reshape_weights": ("reshape_weights", [(128, 128, 3, 3)], {}),
    "sums of rows": ("reduce_sum", [(256, 1000)], {"axes": (1,)}),
    "maxima of rows": ("reduce_max", [(256, 1000)], {"axes": (1,)}),
    "means of columns": ("reduce_mean", [(1000, 256)], {"axes": (0,)}),
    "max pool": ("max_pool2d", [_LAST], _POOL),
    "average pool": ("average_pool2d", [_LAST], _POOL),
    **{name: (name, [_LAST], {}) for name in ("relu", "hard_swish", "sigmoid", "gelu")},
}


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    if not isinstance(device, CpuDevice) or not Compiler.find().defines("__clang__"):
        return
    with mock.patch.dict(os.environ, CC="gcc"):
        gcc = CpuDevice(device.info, device.registry, Compiler.find(), setting.threads)
    sides = {OURS: device, "GCC": gcc}
    for name in setting.works or networks.USUAL:
        yield Contest(name, {s: _network(d, name, setting) for s, d in sides.items()}, 1e-4)
    for name, work in KERNELS.items():
        yield Contest(name, {s: _kernel(d, *work) for s, d in sides.items()}, 1e-4)


def _network(device: hal.Device, name: str, setting: Setting) -> Callable[[], Any]:
    function = hal.load(networks.exported(name, setting.folder), device)
    feeds = {function.inputs[0].name: networks.photograph()}
    return lambda: function.evaluate(feeds)[function.outputs[0].name]


def _kernel(
    device: hal.Device, operator: str, shapes: list[Shape], options: dict[str, Any]
) -> Callable[[], Any]:
    x, *weights = (_random(device, shape) for shape in shapes)
    kernel = device.kernel(operator, x, *(one.freeze() for one in weights), **options)

    def run() -> hal.Tensor:
        kernel.run()
        return kernel.outputs[0]

    return run


def _random(device: hal.Device, shape: Shape) -> hal.Tensor:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    if isinstance(shape, Last):
        return device.tensor(values.transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2)
    return device.tensor(values)
