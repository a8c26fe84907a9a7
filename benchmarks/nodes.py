"""A model of one node for each ONNX operator, with inputs of any size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hal.base.dtypes import Array

_NO_WORK = """Constant Identity Shape Size Reshape Flatten Squeeze Unsqueeze BitCast Dropout If Loop
Scan Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct SequenceEmpty
SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence ConcatFromSequence"""
_CONSTANT = """ConstantOfShape EyeLike Range BlackmanWindow HammingWindow HannWindow
MelWeightMatrix"""
_RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
_RETIRED = "Scatter Upsample"
_TOO_NEW = """CausalConvWithState CumProd Expm1 GeGLU GroupedMatMul LinearAttention Log1p
LogCumSumExp Pack SwiGLU Swish TensorScatter Unpack"""
UNTIMED = {
    **dict.fromkeys(_NO_WORK.split(), "it moves no element, or only directs other nodes"),
    **dict.fromkeys(_CONSTANT.split(), "its result is computed when the model is loaded"),
    **dict.fromkeys(_RANDOM.split(), "two runtimes' results cannot be compared"),
    **dict.fromkeys(_RETIRED.split(), "a newer operator, which is timed, replaces it"),
    **dict.fromkeys(_TOO_NEW.split(), "it is newer than the opset that is timed"),
}
"""Why an operator of the default domain has no node here."""

_OPSET = 23
_OLDER_OPSETS = {"GlobalLpPool": 21, "MaxRoiPool": 21, "RoiAlign": 21}  # ONNX Runtime's last.
_SAME_SHAPES = """Abs Add ArgMax ArgMin Asinh Atan Ceil Celu Cos Cosh Div Elu Equal Erf Exp Floor
Gelu Greater GreaterOrEqual HardSigmoid HardSwish Hardmax IsInf IsNaN LeakyRelu Less LessOrEqual
LogSoftmax LpNormalization MatMul Max Mean Min Mish Mul Neg Reciprocal Relu Round Selu Shrink
Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sub Sum Tan Tanh ThresholdedRelu Transpose Trilu"""
_TWO_INPUTS = """Add Div Equal Greater GreaterOrEqual Less LessOrEqual MatMul Max Mean Min Mul Sub
Sum"""
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"


@dataclass(frozen=True)
class Weight:
    """An input that is stored in the model. The others are fed."""

    value: Array


class Node:
    """`label` is the operator's type, which a comma and more words may follow."""

    def __init__(
        self, label: str, *inputs: Array | Weight | None, outputs: int = 1, **attributes: Any
    ) -> None:
        self.label, self.op_type = label, label.partition(",")[0]
        self._inputs, self._outputs, self._attributes = inputs, outputs, attributes
        self.feeds = {f"x{k}": x for k, x in enumerate(inputs) if isinstance(x, np.ndarray)}

    def model(self) -> bytes:
        names = ["" if x is None else f"x{k}" for k, x in enumerate(self._inputs)]
        results = [f"y{k}" for k in range(self._outputs)]
        weights = zip(names, self._inputs, strict=True)
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, **self._attributes)],
            self.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in self.feeds.items()
            ],
            list(map(helper.make_empty_tensor_value_info, results)),
            [numpy_helper.from_array(x.value, k) for k, x in weights if isinstance(x, Weight)],
        )
        opset = helper.make_opsetid("", _OLDER_OPSETS.get(self.op_type, _OPSET))
        model = helper.make_model_gen_version(graph, opset_imports=[opset])
        if self.op_type == "SimplifiedLayerNormalization":  # It has no schema.
            model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
        return onnx.shape_inference.infer_shapes(model).SerializeToString()


class Nodes:
    """Each matrix has 256 x 4 `n` elements, and each image about as many."""

    def __init__(self, n: int, dtype: type[np.floating[Any]]) -> None:
        self._n, self._dtype, self._random = n, dtype, np.random.default_rng(0)
        self._side = int(32 * n**0.5)
        self._pixels = max(int(4 * n**0.5), 4)

    def __iter__(self) -> Iterator[Node]:
        for family in (
            self._elementwise,
            self._reductions,
            self._movement,
            self._products,
            self._images,
            self._quantised,
        ):
            yield from family()

    def _normal(self, *shape: int) -> Array:
        return self._random.normal(size=shape).astype(self._dtype)

    def _weight(self, *shape: int) -> Weight:
        return Weight(self._normal(*shape) / 8)

    def _below(self, end: int, *shape: int, dtype: Any = np.int64) -> Array:
        return self._random.integers(0, end, shape).astype(dtype)

    def _number(self, value: float) -> Weight:
        return Weight(np.array(value, self._dtype))

    def _elementwise(self) -> Iterator[Node]:
        x, y = self._normal(2, self._side, self._side)
        i, j = self._below(30, 2, self._side, self._side, dtype=np.uint32)
        for name in _SAME_SHAPES.split():
            yield Node(name, *(x, y)[: 1 + (name in _TWO_INPUTS.split())])
        yield from (Node(name, np.tanh(x / 2)) for name in ("Acos", "Asin", "Atanh"))
        yield from (Node(name, abs(x) + 1) for name in ("Acosh", "Log", "Sqrt"))
        yield from (Node(name, x > 0, y > 0) for name in ("And", "Or", "Xor"))
        yield from (Node(f"Bitwise{name}", i, j) for name in ("And", "Or", "Xor"))
        yield Node("Not", x > 0)
        yield Node("BitwiseNot", i)
        yield Node("BitShift", i, j, direction="LEFT")
        yield Node("Pow", abs(x), y / 4)
        yield Node("Pow, a cube", x, self._number(3))
        yield Node("Mod", x, y, fmod=1)
        yield Node("Mod, integers", i.astype(np.int32) * 99, j.astype(np.int32) + 1)
        yield Node("Clip", x, self._number(-1), self._number(1))
        yield Node("PRelu", x, self._weight(self._side))
        yield Node("Where", x > 0, x, y)
        yield Node("Cast", x * 99, to=onnx.TensorProto.INT32)
        yield Node("CastLike", x, Weight(np.zeros(1, np.float16)))

    def _reductions(self) -> Iterator[Node]:
        side = self._side
        x, scale, bias = self._normal(side, side), self._weight(side), self._weight(side)
        for name in _REDUCTIONS.split():
            yield from (Node(f"Reduce{name}, axis {k}", np.exp(x / 99), _list(k)) for k in (0, 1))
        yield Node("ArgMax, axis 1", x, axis=1)
        yield Node("Softmax, axis 0", x, axis=0)
        yield from (Node(f"CumSum, axis {k}", x, Weight(np.array(k))) for k in (0, 1))
        yield Node("LayerNormalization", x, scale, bias)
        yield Node("RMSNormalization", x, scale)
        yield Node("SimplifiedLayerNormalization", x, scale)
        yield Node("NegativeLogLikelihoodLoss", x, self._below(side, side))
        yield Node("SoftmaxCrossEntropyLoss", x, self._below(side, side))
        yield Node("TopK", x, _list(10), outputs=2)
        yield Node("TopK, one long line", x.ravel(), _list(min(side, 300)), outputs=2)
        yield Node("TopK, a whole sort", x, _list(side), outputs=2)
        yield Node("Unique", np.round(x[: side // 8].ravel() * 99))
        yield Node("NonZero", x > 1)
        yield Node("Compress", x, x[0] > 0, axis=0)
        yield Node("Det", self._normal(side * 8, 3, 3))
        yield Node("DFT", x[..., None], None, Weight(np.array(1)))
        yield Node("STFT", x.reshape(1, -1, 1)[:, : 160 * side], *_scalars(160, None, 400))
        counts = {"ngram_counts": [0], "ngram_indexes": range(20), "pool_int64s": range(20)}
        grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
        yield Node("TfIdfVectorizer", self._below(40, side, 64), mode="TF", **counts, **grams)

    def _movement(self) -> Iterator[Node]:
        side, half = self._side, self._side // 2
        x, y = self._normal(2, side, side)
        rows, cells = self._random.permutation(side), np.argsort(y, axis=1)
        yield from (Node(f"Concat, axis {k}", x, y, axis=k) for k in (0, 1))
        yield Node("Split", x, outputs=2, axis=1, num_outputs=2)
        yield Node("Slice", x, _list(1, 1), _list(side, side), _list(0, 1), _list(1, 2))
        yield Node("Expand", x[:, :1].copy(), _list(side, side))
        yield Node("Tile", x[:half, :half].copy(), _list(2, 2))
        for mode in ("constant", "reflect", "edge"):
            yield Node(f"Pad, {mode}", x, _list(3, 3, 3, 3), mode=mode)
        yield Node("CenterCropPad", x, _list(side - 5, side + 5))
        yield from (Node(f"Gather, axis {k}", x, rows, axis=k) for k in (0, 1))
        yield Node("GatherElements", x, cells, axis=1)
        yield Node("GatherND", x, rows[:, None])
        yield Node("ScatterElements", x, cells, y, axis=1)
        yield Node("ScatterND", x, rows[:half, None], y[:half])
        pairs = self._below(side, side * 8, 2)
        yield Node("ScatterND, adding cells", x, pairs, y[:8].ravel(), reduction="add")
        yield Node("OneHot", rows, Weight(np.array(side)), Weight(np.array([0, 1], self._dtype)))
        yield Node("ReverseSequence", x.reshape(side // 8, 8, side), 1 + self._below(side // 8, 8))

    def _products(self) -> Iterator[Node]:
        side, width = self._side, self._side // 4
        x, steps = self._normal(side, side), self._normal(width // 4, 4, width)
        yield Node("MatMul, matrix by vector", x, x[0])
        yield Node("MatMul, vector by matrix", x[0], x)
        yield Node("Gemm", x[:width], self._weight(side, side), self._weight(side), transB=1)
        yield Node("Einsum", *self._normal(2, 8, width, width), equation="bik,bjk->bij")
        yield Node("Attention", *self._normal(3, 1, 8, width, 64))
        waves = [self._weight(1, width, 32) for _ in range(2)]
        yield Node("RotaryEmbedding", self._normal(1, 32, width, 64), *waves)
        for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
            w, r = (Weight(self._normal(1, gates * width, width) / width) for _ in range(2))
            yield Node(name, steps, w, r, hidden_size=width)

    def _images(self) -> Iterator[Node]:
        side, weight = self._pixels, self._weight
        x, volume = self._normal(1, 64, side, side), self._normal(1, 8, 8, side, side)
        scale, same = weight(64), {"kernel_shape": [3, 3], "pads": [1] * 4}
        yield Node("Conv", x, weight(64, 64, 3, 3), **same)
        yield Node("Conv, depthwise", x, weight(64, 1, 3, 3), group=64, **same)
        yield Node("Conv, one axis", x.reshape(1, 64, -1), weight(64, 64, 5))
        yield Node("Conv, three axes", volume, weight(16, 8, 3, 3, 3))
        yield Node("ConvTranspose", x, weight(64, 16, 4, 4), strides=[2, 2])
        yield Node("DeformConv", x, weight(16, 64, 3, 3), self._normal(1, 18, side, side), **same)
        for name in ("MaxPool", "AveragePool", "LpPool"):
            yield Node(name, x, strides=[2, 2], **same)
            yield Node(f"{name}, three axes", volume, kernel_shape=[2] * 3, strides=[2] * 3)
        yield from (Node(f"Global{name}Pool", x) for name in ("Average", "Max", "Lp"))
        places = np.arange(x.size).reshape(x.shape) * 4
        yield Node("MaxUnpool", x, places, kernel_shape=[2, 2], strides=[2, 2])
        yield Node("BatchNormalization", x, scale, scale, scale, Weight(abs(scale.value)))
        yield Node("InstanceNormalization", x, scale, scale)
        yield Node("GroupNormalization", x, scale, scale, num_groups=8)
        yield Node("MeanVarianceNormalization", x)
        yield Node("LRN", x, size=5)
        yield from (Node(name, x, blocksize=2) for name in ("DepthToSpace", "SpaceToDepth"))
        columns = self._normal(1, 8 * 9, side * side)
        yield Node("Col2Im", columns, _list(side, side), _list(3, 3), pads=[1] * 4)
        for mode in ("nearest", "linear", "cubic"):
            yield Node(
                f"Resize, {mode}", x[:, :16], None, Weight(np.float32([1, 1, 2, 2])), mode=mode
            )
        yield Node("GridSample", x[:, :16], np.tanh(self._normal(1, side, side, 2)))
        yield Node("AffineGrid", self._normal(16, 2, 3), _list(16, 3, side, side))
        yield from self._detection(x)

    def _detection(self, x: Array) -> Iterator[Node]:
        def boxes(count: int) -> Array:
            corners = self._random.uniform(0, 0.8 * self._pixels, (count, 2))
            sizes = self._random.uniform(0.05, 0.2, (count, 2)) * self._pixels
            return np.hstack([corners, corners + sizes]).astype(self._dtype)

        count, cells = self._pixels, {"output_height": 7, "output_width": 7}
        yield Node("RoiAlign", x, boxes(count), np.zeros(count, int), sampling_ratio=2, **cells)
        yield Node("MaxRoiPool", x, np.pad(boxes(count), [(0, 0), (1, 0)]), pooled_shape=[7, 7])
        scores = self._random.uniform(size=(1, 4, 32 * count)).astype(self._dtype)
        limits = _list(100), *(Weight(np.float32([one])) for one in (0.5, 0.3))
        yield Node("NonMaxSuppression", boxes(32 * count)[None], scores, *limits)

    def _quantised(self) -> Iterator[Node]:
        side, pixels = self._side, self._pixels
        x, levels = self._normal(side, side), self._below(256, side, side, dtype=np.uint8)
        image = self._below(256, 1, 64, pixels, pixels, dtype=np.uint8)
        matrix, filters = (
            Weight(self._below(120, *shape, dtype=np.int8) - 60)
            for shape in [(side, side), (64, 64, 3, 3)]
        )
        unsigned = self._number(0.02), Weight(np.array(128, np.uint8))
        signed = self._number(0.0005), Weight(np.array(0, np.int8))
        yield Node("QuantizeLinear", x, *unsigned)
        yield Node("DequantizeLinear", levels, *unsigned)
        yield Node("DynamicQuantizeLinear", x, outputs=3)
        yield Node("MatMulInteger", levels, matrix)
        yield Node("ConvInteger", image, filters)
        yield Node("QLinearMatMul", levels, *unsigned, matrix, *signed, *unsigned)
        yield Node("QLinearConv", image, *unsigned, filters, *signed, *unsigned)


def _list(*values: int) -> Weight:
    return Weight(np.array(values, np.int64))


def _scalars(*values: int | None) -> list[Weight | None]:
    return [None if one is None else Weight(np.array(one, np.int64)) for one in values]
