"""Weights of a few bits, packed into bytes, with a scale for each block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hal.base import Array, DTypeError, ModelError, ShapeError, UnsupportedError, compute_type
from hal.core import Body, Case, Kernel, Operator, Passes, Rounding, Uniform
from hal.core.layout import Layout, Strided
from hal.core.problem import KernelOperator, Problem
from hal.kernels.portable import build_portable
from hal.ops.algebra import Expr, total
from hal.ops.checks import body_from, require_dtype, require_shape
from hal.ops.composition import Maybe, OnnxNode, layer
from hal.ops.gathers import checked
from hal.ops.quantisation import dequantised, spread
from hal.symbolic.integers import as_axis, as_integer, ceil_div


@dataclass(frozen=True, kw_only=True)
class PackedMatmul(Operator):
    """`a` times weights of 4 bits, of which a byte has the earlier one in its low half.

    `packed` is (columns, blocks, bytes), and the last block may reach beyond `a`. `scales` and
    `zeros` are (columns, blocks).
    """

    name = "hal_packed_matmul"
    bits: int = field(default=4, init=False)

    def block(self, packed: Layout | Strided | Array) -> int:
        return packed.shape[2] * 8 // self.bits

    def infer(self, a: Layout, packed: Layout, scales: Layout, zeros: Layout) -> Layout:
        require_shape(self.name, "a", a, "rows, depth")
        require_shape(self.name, "packed", packed, "columns, blocks, bytes")
        require_dtype(self.name, a, scales, kinds="f")
        blocks = (packed.shape[0], ceil_div(a.shape[1], max(self.block(packed), 1)))
        require_shape(self.name, "packed", packed, (*blocks, "bytes"))
        require_shape(self.name, "scales", scales, blocks)
        require_shape(self.name, "zeros", zeros, blocks)
        if packed.dtype != np.uint8:
            raise DTypeError(f"its weights are packed into uint8, not {packed.dtype}")
        return Layout.dense((a.shape[0], packed.shape[0]), a.dtype)

    def reference(self, a: Array, *weights: Array) -> Array:
        return np.asarray(a @ self._dequantised(*weights)[: a.shape[1]])

    def portable(self, *inputs: Layout) -> Body | None:
        names, constants = ("a", "packed", "scales", "zeros"), {"bits": self.bits}
        return body_from("packed_matmul", *names, index=("row", "column"), constants=constants)

    def operations(self, a: Layout, packed: Layout, *others: Layout) -> int:
        return 2 * a.size * packed.shape[0]

    def tolerance(self, rounding: Rounding, a: Array, *weights: Array) -> Array:
        magnitudes = np.abs(a) @ np.abs(self._dequantised(*weights)[: a.shape[1]])
        return rounding.summed(magnitudes, a.shape[1] + 2)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        return cls()._cases("")

    def _cases(self, suffix: str) -> Iterator[Case]:
        random = np.random.default_rng(0)
        for name, (rows, depth, block) in {
            "one row, and a partly filled block": (1, 150, 32),
            "blocks of 16": (3, 48, 16),
            "many rows, and long blocks": (37, 700, 512),
        }.items():
            blocks = (103, ceil_div(depth, block))
            packed = random.integers(256, size=(*blocks, block * self.bits // 8), dtype=np.uint8)
            zeros = packed[..., 0] >> 8 - self.bits
            inputs = ((rows, depth), packed, Uniform(blocks, 0.1, 1), zeros)
            yield Case(name + suffix, self, inputs, dtypes=["float32"], fused=rows > 1)

    def _dequantised(self, packed: Array, scales: Array, zeros: Array) -> Array:
        """(depth, columns), to the end of the last block."""
        levels = np.stack([packed & 15, packed >> 4], -1) if self.bits == 4 else packed
        levels = levels.reshape(*scales.shape, self.block(packed))
        weights = (levels - zeros[..., None].astype(float)) * scales[..., None]
        return np.asarray(weights.reshape(len(packed), math.prod(weights.shape[1:])).T)


@dataclass(frozen=True, kw_only=True)
class ByteMatmul(PackedMatmul):
    """The same, for weights of 8 bits."""

    name = "hal_byte_matmul"
    bits: int = field(default=8, init=False)


@dataclass(frozen=True, kw_only=True)
class RoundBlocks(Operator):
    """Rounds each block of a row to the multiples of a scale, which is its peak over 127.

    Every step is one operation of float32, so all devices give the same bits.
    """

    name, is_exact = "hal_round_blocks", True
    block: int

    def infer(self, x: Layout) -> Layout:
        require_shape(self.name, "x", x, "rows, depth")
        require_dtype(self.name, x, kinds="f")
        return Layout.dense(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        single, starts = x.astype(np.float32), np.arange(0, x.shape[1], self.block)
        peaks = np.maximum.reduceat(np.abs(single), starts, axis=1) if x.size else single
        scales = np.repeat(peaks / np.float32(127), self.block, axis=1)[:, : x.shape[1]]
        inverses = 1 / np.maximum(scales, np.finfo(np.float32).tiny)
        return np.asarray(np.rint(single * inverses) * scales)

    def portable(self, x: Layout) -> Body:
        constants = {"block": self.block}
        return body_from("round_blocks", "x", index=("row", "column"), constants=constants)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("a partly filled block", cls(block=32), [(3, 150)], dtypes=["float32"])
        odd = np.array([[0, 0, 127, 2.5, np.nan, 1, np.inf, 1, 3e38, -1e38]], np.float32)
        yield Case("zeros, a tie and no numbers", cls(block=2), [odd], dtypes=["float32"])


@dataclass(frozen=True, kw_only=True)
class RoundingMatmul(PackedMatmul, KernelOperator):
    """`RoundBlocks` and then the product, for a kernel that multiplies them as integers."""

    name, portable = "hal_rounding_matmul", Operator.portable
    bits: int = 4

    def reference(self, a: Array, *weights: Array) -> Array:
        rounded = RoundBlocks(block=self.block(weights[0])).reference(a)
        return super().reference(rounded, *weights)

    def build(self, problem: Problem[Any]) -> Kernel:
        (a, *weights), out = problem.inputs, problem.outputs
        rounded = problem.scratch(Layout.dense(a.shape, compute_type([a.dtype])))
        product = PackedMatmul() if self.bits == 4 else ByteMatmul()
        first = Problem(RoundBlocks(block=self.block(weights[0])), (a,), rounded)
        second = Problem(product, (*rounded, *weights), out)
        return Passes([build_portable(first), build_portable(second)], out)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        for bits in (4, 8):
            yield from cls(bits=bits)._cases(f", {bits} bits")


def _unpacked(x: Expr, bits: int) -> Expr:
    """The integers of `bits` bits that each byte holds, along the last axis."""
    if bits == 8:
        return x
    shifts = x.arange(8 // bits, dtype=np.uint8) * bits
    levels: Expr = x[..., None] >> shifts & 2**bits - 1
    return levels.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)


def _bits(node: OnnxNode) -> int:
    if (bits := node.attributes.get("bits", 4)) not in (2, 4, 8):
        raise UnsupportedError(f"bits={bits} is not supported")
    return int(bits)


def _block(node: OnnxNode, default: int | None = None) -> int:
    block = as_integer(node.attributes.get("block_size", default), "block_size", minimum=16)
    if block.bit_count() > 1:
        raise ModelError(f"block_size is {block}, but must be a power of 2")
    return block


@layer("MatMulNBits", "K N accuracy_level bits block_size weight_prepacked")
def _matmul_n_bits(
    node: OnnxNode, a: Expr, packed: Expr, scales: Expr, zeros: Maybe, groups: Maybe, bias: Maybe
) -> Expr:
    """Weights of 4 or 8 bits stay packed. Those of 2, or with `g_idx`, become floats at load.

    With `accuracy_level=4`, the input of packed weights is rounded to int8, block by block.
    """
    if node.attributes.get("weight_prepacked"):
        raise UnsupportedError("weight_prepacked is not supported")
    depth, columns = (as_integer(node.attributes.get(name), name, minimum=1) for name in "KN")
    if a.shape[-1:] != (depth,):
        raise ShapeError(f"its input has shape {a.shape}, but K is {depth}")
    bits, block = _bits(node), _block(node)
    if not packed.size:  # That stands for a projection which is left out.
        return total([a.full([*a.shape[:-1], columns], 0), bias])
    blocks = (columns, ceil_div(depth, block))
    packed, scales = packed.reshape(*blocks, block * bits // 8), scales.reshape(*blocks)
    zeros = zeros or a.full(blocks, 2 ** (bits - 1))
    if zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(columns, -1), bits)[:, : blocks[1]]
    zeros = zeros.reshape(*blocks)
    if bits > 2 and not groups:
        rows = a.reshape(a.size // depth, depth)
        if node.attributes.get("accuracy_level") == 4:
            rows = rows.apply(RoundBlocks(block=block))
        y = rows.apply(PackedMatmul() if bits == 4 else ByteMatmul(), packed, scales, zeros)
        return total([y.reshape(*a.shape[:-1], columns), bias])
    places = checked(groups[:depth], blocks, 1) if groups else a.arange(depth) / block
    levels = _unpacked(packed, bits).reshape(columns, -1)[:, :depth].astype(a.dtype)
    weights = (levels - zeros.astype(a.dtype).take(places, 1)) * scales.take(places, 1)
    return total([a @ weights.mT, bias])


@layer("GatherBlockQuantized", "bits block_size gather_axis quantize_axis")
def _gather_blocks(node: OnnxNode, data: Expr, indices: Expr, scales: Expr, zeros: Maybe) -> Expr:
    stated = node.attributes
    axis = as_axis(stated.get("gather_axis", 0), data.ndim)
    blocked = as_axis(stated.get("quantize_axis", 1), data.ndim)
    places = indices.reshape(indices.size)

    def gathered(x: Expr, is_late: bool = False) -> Expr:
        """Before it is unpacked, unless the blocks lie along the same axis.

        An index out of range reads a scale of 0, and so gives the zeros that the schema asks for.
        """
        return x.take(places, axis) if is_late == (axis == blocked) else x

    levels, scales, zeros = gathered(data), gathered(scales), zeros and gathered(zeros)
    if not stated.get("is_unpacked"):
        levels, bits = _unpacked(levels, _bits(node)), _bits(node)
        middle = levels.like(2 ** (bits - 1))
        zeros = _unpacked(zeros, bits)[..., : scales.shape[-1]] if zeros else middle
    scales = spread(scales, levels, blocked, block := _block(node, 128))
    zeros = zeros and spread(zeros, levels, blocked, block)
    y = gathered(dequantised(levels, scales, zeros), is_late=True)
    return y.reshape(*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :])
