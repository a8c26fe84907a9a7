"""ONNX operators that rearrange a tensor: views, reshapes that may have to copy, and padding."""

import math
from functools import partial

import numpy as np

from hal.base import ModelError, ShapeError, UnsupportedError
from hal.core import broadcast_shapes
from hal.ops.algebra import Expr, concat
from hal.ops.checks import distinct_axes
from hal.ops.composition import Axis, Count, Images, Integers, Maybe, OnnxNode, rule
from hal.ops.movement import Pad, kept
from hal.symbolic.integers import as_axis, as_integers, ceil_div

_rules = [
    rule("Concat")(lambda *parts, axis: concat(parts, axis)),
    rule("Transpose")(lambda x, *, perm=(): x.transpose(perm)),
]


@rule("Dropout")
def _dropout(node: OnnxNode, x: Expr, ratio: Maybe, is_training: Maybe) -> tuple[Expr, Expr]:
    """Training is refused, unless it drops nothing."""
    if is_training and node.known(2).any() and (not ratio or node.known(1).any()):
        raise UnsupportedError("training_mode is not supported; export the model for inference")
    return x, x.full(x.shape, 1, x.dtype if node.opset < 10 else np.bool_)


@rule("Reshape")
def _reshape(x: Expr, shape: Integers, *, allowzero: bool = False) -> Expr:
    if allowzero:
        return x.reshape(*shape)
    if 0 in shape[x.ndim :]:
        raise ShapeError(f"the shape {shape} copies an axis that {x.shape} does not have")
    return x.reshape(*(extent or x.shape[axis] for axis, extent in enumerate(shape)))


@rule("Flatten")
def _flatten(x: Expr, *, axis: int = 1) -> Expr:
    cut = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@rule("Squeeze")
def _squeeze(x: Expr, axes: Integers | None) -> Expr:
    single = {axis for axis, extent in enumerate(x.shape) if extent == 1}
    dropped = single if axes is None else {as_axis(axis, x.ndim) for axis in axes}
    if not dropped <= single:
        raise ShapeError(f"axes {axes} of shape {x.shape} are not all of extent 1")
    return x.without(*dropped)


@rule("Unsqueeze")
def _unsqueeze(x: Expr, axes: Integers) -> Expr:
    added = distinct_axes(axes, rank := x.ndim + len(axes))
    return x[tuple(None if axis in added else slice(None) for axis in range(rank))]


@rule("Expand")
def _expand(x: Expr, shape: Integers) -> Expr:
    return x.broadcast_to(broadcast_shapes(x.shape, as_integers(shape, "an extent", minimum=0)))


@rule("Tile")
def _tile(x: Expr, repeats: Integers) -> Expr:
    if len(as_integers(repeats, "repeats", minimum=0)) != x.ndim:
        raise ShapeError(f"repeats {repeats} do not fit the shape {x.shape}")
    pairs = list(zip(repeats, x.shape, strict=True))
    repeated = x[(None, slice(None)) * x.ndim].broadcast_to([n for pair in pairs for n in pair])
    long = repeated[tuple(0 if extent == 1 else slice(None) for extent in repeated.shape)]
    return long.reshape(*map(math.prod, pairs))


@rule("Slice")
def _slice(x: Expr, starts: Integers, ends: Integers, axes: Integers, steps: Integers) -> Expr:
    sliced, steps = distinct_axes(axes or range(len(starts)), x.ndim), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(sliced) == len(steps):
        raise ModelError(f"starts {starts}, ends {ends}, axes and steps {steps} differ in length")
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(sliced, starts, ends, steps, strict=True):
        # Going backwards from before the first element, Python takes nothing and ONNX takes that.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


@rule("Split")
def _split(node: OnnxNode, x: Expr, split: Integers, *, axis: Axis = 0) -> list[Expr]:
    extent, count = x.shape[axis], node.output_count
    if (stated := node.attributes.get("num_outputs", count)) != count:
        raise ModelError(f"num_outputs is {stated}, but it has {count}")
    each = ceil_div(extent, count)
    last = extent - each * (count - 1) if "num_outputs" in node.attributes else each
    sizes = split or (*[each] * (count - 1), last)
    if len(sizes) != count or sum(sizes) != extent or min(sizes) < 0:
        raise ShapeError(f"axis {axis} of {x.shape} cannot be split into {count} parts of {sizes}")
    return x.split(*sizes, axis=axis)


@rule("DepthToSpace")
def _depth_to_space(node: OnnxNode, x: Images, *, blocksize: Count) -> Expr:
    (batch, depth, height, width), block = x.shape, blocksize
    if depth % block**2:
        raise ShapeError(f"{depth} channels cannot be divided into blocks of {block} x {block}")
    channels, is_depth_first = depth // block**2, node.choice("mode", "DCR", "CRD") == "DCR"
    parts = (block, block, channels) if is_depth_first else (channels, block, block)
    order = (0, 3, 4, 1, 5, 2) if is_depth_first else (0, 1, 4, 2, 5, 3)
    woven = x.reshape(batch, *parts, height, width).transpose(order)
    return woven.reshape(batch, channels, height * block, width * block)


@rule("SpaceToDepth")
def _space_to_depth(node: OnnxNode, x: Images, *, blocksize: Count) -> Expr:
    (batch, channels, height, width), block = x.shape, blocksize
    if height % block or width % block:
        raise ShapeError(f"{height} x {width} cannot be divided into blocks of {block} x {block}")
    rows, columns = height // block, width // block
    order = (0, 3, 5, 1, 2, 4) if node.choice("mode", "DCR", "CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    parted = x.reshape(batch, channels, rows, block, columns, block).transpose(order)
    return parted.reshape(batch, channels * block**2, rows, columns)


@rule("Pad")
def _pad(node: OnnxNode, x: Expr, pads: Integers, value: Maybe, axes: Integers | None) -> Expr:
    if len(pads) != 2 * len(padded := distinct_axes(axes, x.ndim)):
        raise ModelError(f"pads {pads} do not fit {len(padded)} axes")
    sides = {axis: (pads[place], pads[place + len(padded)]) for place, axis in enumerate(padded)}
    padding = tuple(sides.get(axis, (0, 0)) for axis in range(x.ndim))
    value = x.like(value or node.attributes.get("value", 0)).reshape()
    if (mode := node.choice("mode", "constant", "reflect", "edge", "wrap")) == "constant":
        return x.padded(padding, value)
    Pad(padding=padding).infer(x.layout, value.layout)
    x = x[kept(x.shape, padding)]
    for axis, amounts in enumerate(padding):
        if any(added := [max(0, amount) for amount in amounts]):
            if not (extent := x.shape[axis]):
                raise ShapeError(f"mode {mode!r} cannot extend the empty axis {axis}")
            period = {"edge": 0, "wrap": extent, "reflect": 2 * extent - 2}[mode]
            x.graph.reserve(2 * (count := extent + sum(added)))
            places = partial(x.iota, extent=extent, period=period)
            if axis == x.layout.order[-1]:  # There, gathering is far slower than copying.
                before, after = places(added[0], start=-added[0]), places(added[1], start=extent)
                x = concat([x.take(before, axis), x, x.take(after, axis)], axis)
            else:
                x = x.take(places(count, start=-added[0]), axis)
    return x


@rule("CenterCropPad")
def _center_crop_pad(x: Expr, shape: Integers, *, axes: Integers | None = None) -> Expr:
    # The standard's body is wrong for some dtypes and extents.
    changed, sides = distinct_axes(axes, x.ndim), [(0, 0)] * x.ndim
    if len(shape) != len(changed) or min(shape, default=0) < 0:
        raise ShapeError(f"the shape {shape} does not fit the axes {changed}")
    for axis, extent in zip(changed, shape, strict=True):
        added = extent - x.shape[axis]
        before = added // 2 if added > 0 else -(-added // 2)
        sides[axis] = (before, added - before)
    return x.padded(sides)
