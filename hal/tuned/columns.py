"""The textbook convolution, from whatever kernels a device has for im2col and matmul."""

import itertools
import math
from dataclasses import replace

from hal.core import FilterGeometry, Kernel, Layout, Passes, Problem, Stage, Tensor
from hal.ops.arithmetic import Add
from hal.ops.convolution import Conv2d
from hal.ops.linear import Matmul

_BAND_BYTES = 1 << 26


def conv2d(problem: Problem[Conv2d]) -> Kernel:
    """The column matrix is many times the image, so it is made for a band of rows at a time."""
    (x, w, *bias), device, out = problem.inputs, problem.device, problem.out
    geometry, groups = problem.operator.geometry(w.shape), problem.operator.groups
    (batch, filters, height, width), dtype = out.shape, out.dtype
    per_group, entries = filters // groups, math.prod(w.shape[1:])

    # A quarter leaves room for matmul to pack the columns, widened and padded.
    room = min(_BAND_BYTES, device.largest_buffer // 4)
    row_bytes = max(groups * entries, filters) * width * dtype.itemsize
    rows = min(max(room // row_bytes, 1), height)
    images = min(max(room // (row_bytes * height), 1), batch)
    columns_block, product_block = (device.new_block(images * rows * row_bytes) for _ in range(2))

    kernels = [device.kernel("reshape_weights", w)]
    weights = kernels[0].outputs[0].reshape(groups, per_group, entries)
    add_bias = tuple(Stage(Add(), (None, one.reshape(groups, per_group, 1))) for one in bias)
    for image, top in itertools.product(range(0, batch, images), range(0, height, rows)):
        band = out[image : image + images, :, top : top + rows]
        count, patches = band.shape[0], band.shape[2] * width
        columns = Tensor(columns_block, Layout.dense((count, groups, entries, patches), dtype))
        product = Tensor(product_block, Layout.dense((count, groups, per_group, patches), dtype))
        seen, local = _rows_under(x[image : image + images], geometry, top, band.shape[2])
        flat = columns.reshape(count, groups * entries, patches)
        kernels += [
            device.kernel("im2col", seen, out=flat, **local.options),
            device.configure(Problem(Matmul(), (weights, columns), (product,), add_bias)),
            device.kernel("copy", product.reshape(band.shape), out=band),
        ]
    return Passes(kernels, problem.outputs)


def _rows_under(
    x: Tensor, geometry: FilterGeometry, top: int, rows: int
) -> tuple[Tensor, FilterGeometry]:
    """The rows of `x` that some rows of output read, and the geometry that gives just those."""
    start = top * geometry.stride[0] - geometry.pad_before[0]
    reach = (rows - 1) * geometry.stride[0] + geometry.span[0]
    seen = x[:, :, max(start, 0) : max(start + reach, 0)]
    before = min(max(-start, 0), reach)
    (_, left), (_, right) = geometry.pad_before, geometry.pad_after
    after = reach - before - seen.shape[2]
    return seen, replace(geometry, pad_before=(before, left), pad_after=(after, right))
