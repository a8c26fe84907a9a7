"""Operators on tensors. Each runs on its inputs' device, and writes to `out` if given one."""

from hal.ops.convolution import conv2d, reshape_weights
from hal.ops.linear import matmul
from hal.ops.patches import col2im, im2col

__all__ = ["col2im", "conv2d", "im2col", "matmul", "reshape_weights"]
