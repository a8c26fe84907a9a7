"""Normalising by stored statistics, or by a tensor's own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hal.base import Array, ShapeError
from hal.core import Case, Layout, Rounding, Uniform
from hal.graph import OnnxNode, onnx_dtype
from hal.ops.algebra import Expr
from hal.ops.checks import require_dtype
from hal.ops.composition import Axis, Count, Maybe, rule
from hal.ops.elementwise import CASE_SHAPE, Elementwise
from hal.ops.pooling import AveragePool2d
from hal.symbolic.integers import as_axis

_VECTOR = 16  # Elements.


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Elementwise):
    name, inputs = "batch_norm", ("x", "scale", "shift", "mean", "variance")
    source = "out = (x - mean) / sqrt(variance + epsilon) * scale + shift;"
    scalars = ("epsilon",)
    epsilon: float = 1e-5

    def check_dtypes(self, *inputs: Layout) -> None:
        # Half-precision models keep their statistics in float32.
        for layout in inputs:
            require_dtype(self.name, layout, kinds="f")

    def reference(
        self, x: Array, scale: Array, shift: Array, mean: Array, variance: Array
    ) -> Array:
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + shift)

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        # The terms may be taken in any order, and may cancel.
        x, scale, shift, mean, variance = map(np.abs, inputs)
        return rounding.computed(self.reference(x, scale, shift, -mean, variance), self.roundings)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        each = (CASE_SHAPE[1], 1)
        yield Case("plain", cls(epsilon=0.25), [CASE_SHAPE, each, each, each, Uniform(each, 0, 2)])


@rule("BatchNormalization")
def _batch_norm(node: OnnxNode, x: Expr, *statistics: Expr, momentum: float = 0.9) -> list[Expr]:
    """`training_mode`, by which some networks standardise their weights, needs opset 14."""
    channels = x[:, None] if x.ndim == 1 else x  # A vector holds the samples of one channel.
    scale, shift, *stored = (_by_channel(one, channels) for one in statistics)
    is_training = node.attributes.get("training_mode")
    moments = _moments(channels, 0, *range(2, x.ndim)) if is_training else stored
    y = channels.apply(_normaliser(node), scale, shift, *moments)

    def running(old: Expr, new: Expr) -> Expr:
        kept = (old.astype(new.dtype) - new) * momentum
        return (new + kept).astype(old.dtype).reshape(channels.shape[1])

    return [y[:, 0] if x.ndim == 1 else y, *(map(running, stored, moments) if is_training else ())]


@rule("InstanceNormalization")
def _instance_norm(x: Expr, scale: Expr, shift: Expr, *, epsilon: float = 1e-5) -> Expr:
    scale, shift = _by_channel(scale, x), _by_channel(shift, x)
    # PyTorch spells group norm as this, between two reshapes.
    images = Expr(x.graph, x.graph.unreshaped(x.symbol))
    if x.ndim == 3 and _has_channel_vectors(images, x.shape[1]) and images.shape[0] == x.shape[0]:
        return _channelwise(images, x.shape[1], scale, shift, epsilon).reshape(*x.shape)
    return x.apply(BatchNorm(epsilon=epsilon), scale, shift, *_moments(x, *range(2, x.ndim)))


@rule("GroupNormalization")
def _group_norm(node: OnnxNode, x: Expr, scale: Expr, shift: Expr, *, num_groups: Count) -> Expr:
    """Before opset 21, scale and bias have a value for each group."""
    if x.ndim < 2 or x.shape[1] % num_groups:
        raise ShapeError(f"the channels of {x.shape} cannot be divided into {num_groups} groups")
    by_group, norm = (num_groups, x.shape[1] // num_groups), _normaliser(node)
    grouped = x.reshape(x.shape[0], *by_group, *x.shape[2:])
    if node.opset >= 21:
        scale, shift = scale.reshape(*by_group), shift.reshape(*by_group)
    scale, shift = _by_channel(scale, grouped), _by_channel(shift, grouped)
    if _has_channel_vectors(x, num_groups):
        return _channelwise(x, num_groups, scale[:, :, 0, 0], shift[:, :, 0, 0], norm.epsilon)
    moments = _moments(grouped, *range(2, grouped.ndim))
    return grouped.apply(norm, scale, shift, *moments).reshape(*x.shape)


def _has_channel_vectors(x: Expr, groups: int) -> bool:
    is_last = x.ndim == 4 and x.layout.element_strides[1] == 1 and x.size > 0
    return is_last and x.shape[1] >= _VECTOR and not x.shape[1] % groups


def _channelwise(x: Expr, groups: int, scale: Expr, shift: Expr, epsilon: float) -> Expr:
    """Group normalisation whose passes over the images run along all channels, not a group's few.

    `scale` and `shift` broadcast to (groups, channels of a group).
    """
    images, channels, *_ = x.shape
    by_group, wide = (images, groups, channels // groups), x.wide

    def group_means(values: Expr) -> Expr:
        return values.mean(2, 3).reshape(*by_group).mean(2)

    def spread(statistic: Expr) -> Expr:
        return statistic.broadcast_to(by_group).reshape(images, channels, 1, 1)

    centred = wide - spread(mean := group_means(wide))
    deviation = (group_means(centred * centred) + epsilon).sqrt()
    factor, offset = scale.astype(wide.dtype), shift.astype(wide.dtype)
    again = wide + spread(0 - mean)  # With a second reader, `centred` would be stored.
    return (again * spread(factor / deviation) + spread(offset)).astype(x.dtype)


@rule("LayerNormalization")
def layer_norm(node: OnnxNode, x: Expr, scale: Expr, bias: Maybe, *, axis: Axis = -1) -> list[Expr]:
    normaliser, (mean, variance) = _normaliser(node), _moments(x, *range(axis, x.ndim))
    affine = (one.broadcast_to(x.shape) for one in (scale, bias or x.like(0)))
    y = x.apply(normaliser, *affine, mean, variance)
    if node.output_count == 1:
        return [y]
    inverse = 1 / (variance + normaliser.epsilon).sqrt()
    stash = onnx_dtype(node.attributes.get("stash_type", 1), "stash_type")
    return [y, mean.astype(stash), inverse.astype(stash)]


@rule("LRN", widens=True)
def _lrn(x: Expr, *, size: Count, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Expr:
    if x.ndim < 2:
        raise ShapeError(f"shape {x.shape} has no channels")
    # The channels become the rows of an image, so that a pool averages the neighbouring ones.
    squares = (x * x).reshape(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    padding = (((size - 1) // 2, size // 2), (0, 0))
    pool = AveragePool2d(kernel_size=(size, 1), padding=padding, count_include_pad=True)
    return x / ((squares.apply(pool) * alpha + bias) ** beta).reshape(*x.shape)


def _normaliser(node: OnnxNode) -> BatchNorm:
    return BatchNorm(epsilon=node.attributes.get("epsilon", 1e-5))


def _by_channel(statistic: Expr, x: Expr) -> Expr:
    if not statistic.ndim or statistic.shape != x.shape[1 : 1 + statistic.ndim]:
        raise ShapeError(f"statistics of shape {statistic.shape} do not fit x of {x.shape}")
    return statistic[(..., *[None] * (x.ndim - 1 - statistic.ndim))]


def _moments(x: Expr, *axes: int) -> list[Expr]:
    """The mean and the variance, in two passes, so that a large mean cancels nothing."""
    centred = (wide := x.wide) - (mean := wide.mean(*axes))
    return [mean, (centred * centred).mean(*axes)]


@rule("Softmax", widens=True)
def _softmax(node: OnnxNode, x: Expr) -> Expr:
    return x.softmax(*softmax_axes(node, x))


@rule("LogSoftmax", widens=True)
def _log_softmax(node: OnnxNode, x: Expr) -> Expr:
    shifted = x - x.max(*(axes := softmax_axes(node, x)))
    # The maximum's power is 1, beside which tiny ones would round away. So it is summed apart.
    ones = (powers := shifted.exp()).floor()
    ties = ones.sum(*axes) - 1
    return shifted - ((powers - ones).sum(*axes) + ties).call("log1p")


def softmax_axes(node: OnnxNode, x: Expr) -> range:
    """Before opset 13, every axis from `axis` on is flattened."""
    axis = as_axis(node.attributes.get("axis", 1 if node.opset < 13 else -1), x.ndim)
    return range(axis, x.ndim if node.opset < 13 else axis + 1)
