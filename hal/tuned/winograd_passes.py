"""Winograd's convolution on a device with work-groups: a transform, a GEMM, and a transform."""

from hal.base import UnsupportedError, compute_type
from hal.core import CHANNELS_LAST, Axis, Kernel, Layout, Problem, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.text import read_source
from hal.ops.convolution import Conv2d
from hal.symbolic.integers import ceil_div
from hal.tuned.operands import Operands, with_bias_fused
from hal.tuned.tiles import Tile
from hal.tuned.winograd import Winograd

_MOST_PLANE_BYTES = 1 << 28


def conv2d(method: Winograd, tile: Tile, problem: Problem[Conv2d]) -> Kernel:
    (x, w, *_), out, side = problem.inputs, problem.out, method.square
    (batch, filters, *image), channels, real = out.shape, x.shape[1], compute_type([x.dtype])
    tiles = (batch, *(ceil_div(extent, side) for extent in image))
    layouts = [Layout.dense((method.planes, *tiles, last), real) for last in (channels, filters)]
    if max(one.nbytes for one in layouts) > min(_MOST_PLANE_BYTES, problem.device.largest_buffer):
        raise UnsupportedError("its planes would take too much memory")
    patches, products = problem.scratch(*layouts)
    operands, packing = method.pack(problem, tile.packed_width)
    scalars = {"pad": problem.operator.geometry(w.shape).pad_before}

    def source(entry: str, *, has_filters: bool) -> Source:
        text = read_source("hal.tuned", f"source/{entry}.c")
        return Source(f"{method.header('real', has_filters=has_filters)}\n{text}", entry)

    def loops(part: Window) -> Window:
        images, rows, columns, lanes = (part[axis] for axis in CHANNELS_LAST)
        counted = (Axis(one.start // side, ceil_div(one.end, side)) for one in (rows, columns))
        return Window(images, *counted, lanes)

    transform = SourceKernel(
        source("winograd_patches", has_filters=False),
        Binding(inputs={"x": x}, outputs={"out": patches}, scalars=scalars, may_narrow=True),
        loops=(1, 2, 3, 4),
    )
    by_plane = operands["packed"].transpose(1, 0, 2, 3)
    matrices = {"a": patches.reshape(method.planes, -1, channels), "packed": by_plane}
    gemm = tile.multiply(Operands(matrices, packing), products.reshape(method.planes, -1, filters))
    inputs = {"x": x, "w": w, "products": products}
    return SourceKernel(
        source("winograd_tiles", has_filters=True),
        Binding(inputs=inputs, outputs={"out": out}, scalars=scalars, may_narrow=True),
        epilogue=with_bias_fused(problem),
        window=Window.over(out.shape, (1, 1, side, side)),
        loops=loops,
        setup=[transform, gemm],
    )
