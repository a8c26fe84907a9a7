"""A Hypothesis strategy for random networks, made of what the passes rewrite."""

import math

import numpy as np
from hypothesis import strategies as st
from onnx import helper

from arrays import SEEDS, sample
from models import model, node

# These stand for the extents of a dynamic input, while a network is drawn.
_OPEN_SHAPE, _LARGEST_FIXED = (10**9 + 7, 3, 10**9 + 9, 10**9 + 21), 10**5


class _Network:
    """Each method adds a layer after `x`, and gives its name. All named results are images."""

    def __init__(self, draw, dtype, shape):
        self.draw, self.dtype, self.random = draw, dtype, draw(SEEDS)
        self.nodes, self.weights, self.shapes = [], {}, {"x": shape}

    def one_of(self, *options):
        return self.draw(st.sampled_from(options))

    def stored(self, array):
        self.weights[name := f"w{len(self.weights)}"] = array
        return name

    def weight(self, *shape, scale=1.0):
        return self.stored(np.asarray(sample(self.random, shape) * scale, self.dtype))

    def add(self, op_type, inputs, shape, **attributes):
        name = f"t{len(self.nodes)}"
        self.nodes.append(node(op_type, " ".join(inputs), name, **attributes))
        if shape:
            self.shapes[name] = tuple(shape)
        return name

    def is_fixed(self, x, *axes):
        return all(self.shapes[x][axis] < _LARGEST_FIXED for axis in axes)

    def sliding(self, x):
        size, stride = self.one_of(1, 3), self.one_of(1, 1, 2)
        image = [(extent - 1) // stride + 1 for extent in self.shapes[x][2:]]
        return image, {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}

    def convolve(self, x):
        if not self.is_fixed(x, 1):
            return self.activate(x)
        (batch, channels, *_), (image, options) = self.shapes[x], self.sliding(x)
        groups = self.one_of(1, 1, channels)
        filters = channels if groups > 1 else self.one_of(channels, 1, 5, 18)
        taps = (channels // groups, *options["kernel_shape"])
        stored = [self.weight(filters, *taps, scale=math.prod(taps) ** -0.5), self.weight(filters)]
        inputs = [x, *stored[: self.one_of(1, 2)]]
        return self.add("Conv", inputs, (batch, filters, *image), group=groups, **options)

    def normalise(self, x):
        if not self.is_fixed(x, 1):
            return self.activate(x)
        channels = self.shapes[x][1]
        variance = self.stored(self.random.uniform(0.5, 2, channels).astype(self.dtype))
        statistics = [*(self.weight(channels) for _ in range(3)), variance]
        return self.add("BatchNormalization", [x, *statistics], self.shapes[x])

    def convolve_and_normalise(self, x):
        return self.normalise(self.convolve(x))

    def activate(self, x):
        kind = self.one_of("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Neg", "Identity")
        return self.add(kind, [x], self.shapes[x])

    def combine(self, x):
        """With any earlier tensor that broadcasts to it, itself among them, or with a constant."""
        shape = self.shapes[x]
        fitting = [
            name
            for name, other in self.shapes.items()
            if all(extent in (1, ours) for extent, ours in zip(other, shape, strict=True))
        ]
        if (other := self.one_of(*fitting, None)) is None:
            fixed = [extent if extent < _LARGEST_FIXED else 1 for extent in shape]
            other = self.add("Abs", [self.weight(*self.one_of((), (fixed[1], 1, 1), fixed))], None)
        inputs = self.draw(st.permutations([x, other]))
        return self.add(self.one_of("Add", "Sub", "Mul", "Max"), inputs, shape)

    def pool(self, x):
        kind = self.one_of("MaxPool", "AveragePool", "GlobalAveragePool")
        image, options = ((1, 1), {}) if kind.startswith("Global") else self.sliding(x)
        return self.add(kind, [x], (*self.shapes[x][:2], *image), **options)

    def join(self, x):
        axis, shape = self.one_of(1, 0, 3), list(self.shapes[x])
        other = self.one_of(*(name for name, one in self.shapes.items() if list(one) == shape))
        shape[axis] *= 2
        return self.add("Concat", [x, other], shape, axis=axis)

    def transpose(self, x):
        order = self.draw(st.permutations(range(4)))
        return self.add("Transpose", [x], [self.shapes[x][axis] for axis in order], perm=order)

    def cut(self, x):
        axis, step, shape = self.one_of(0, 1, 2, 3), self.one_of(2, -1), list(self.shapes[x])
        ends = (
            (int(shape[axis] > 1 and self.one_of(0, 1)), 2**40) if step > 0 else (2**40, -(2**40))
        )
        shape[axis] = len(range(shape[axis])[ends[0] : ends[1] : step])
        bounds = [self.stored(np.array([number])) for number in (*ends, axis, step)]
        return self.add("Slice", [x, *bounds], shape)

    def reshape(self, x):
        """To the shape of its transpose, by shape arithmetic."""
        order = self.one_of((0, 1, 3, 2), (1, 0, 2, 3), (0, 2, 1, 3))
        extents = [self.add("Shape", [x], None), self.stored(np.array(order))]
        shape = [self.shapes[x][axis] for axis in order]
        return self.add("Reshape", [x, self.add("Gather", extents, None)], shape)

    def pad(self, x):
        *leading, height, width = self.shapes[x]
        pads = self.stored(np.array([0, 0, 1, 0, 0, 0, 1, 1]))
        mode = self.one_of("constant", "edge")
        return self.add("Pad", [x, pads], (*leading, height + 2, width + 1), mode=mode)

    def softmax(self, x):
        return self.add("Softmax", [x], self.shapes[x], axis=self.one_of(1, 0, 3))

    def reduce(self, x):
        axes, shape = self.one_of([3], [1], [2, 3], [0, 2]), self.shapes[x]
        kept = [1 if axis in axes else extent for axis, extent in enumerate(shape)]
        return self.add(self.one_of("ReduceMean", "ReduceMax"), [x], kept, axes=axes)

    def standardise(self, x):
        shape, floor = self.shapes[x], self.stored(np.asarray(0.5, self.dtype))
        known = len(self.shapes)
        centred = self.add("Sub", [x, self.reduce(x)], shape)
        variance = self.reduce(self.add("Mul", [centred, centred], shape))
        spread = self.add("Sqrt", [self.add("Add", [variance, floor], None)], None)
        for name in list(self.shapes)[known:]:  # Their means would be nothing but rounding.
            del self.shapes[name]
        return self.add("Add", [self.add("Div", [centred, spread], None), floor], shape)

    def attend(self, x):
        *stack, rows, _ = self.shapes[x]
        x = self.add("Tanh", [x], self.shapes[x])
        keys = self.add("Transpose", [x], None, perm=[0, 1, 3, 2])
        scores = self.add("Softmax", [self.add("MatMul", [x, keys], None)], (*stack, rows, rows))
        return self.add("MatMul", [scores, x], self.shapes[x])

    def scale_by_size(self, x):
        """A shape that is used as a value."""
        axis, to = self.stored(np.array(self.one_of(0, 3))), _onnx_type(self.dtype)
        extent = self.add("Gather", [self.add("Shape", [x], None), axis], None)
        size = self.add("Sqrt", [self.add("Cast", [extent], None, to=to)], None)
        return self.add("Div", [x, size], self.shapes[x])


_LAYERS = """activate combine convolve convolve_and_normalise activate combine normalise pool join
transpose cut reshape pad softmax reduce standardise attend scale_by_size"""
_DTYPES = st.sampled_from(["float32", "float64"]).map(np.dtype)
_onnx_type = helper.np_dtype_to_tensor_dtype


def _drawn(draw, network, declared):
    for layer in draw(st.lists(st.sampled_from(_LAYERS.split()), min_size=4, max_size=12)):
        latest = list(network.shapes)[::-1]
        getattr(network, layer)(network.one_of(*latest[:1] * 2 * len(latest), *latest))
    results = list(network.shapes)[1:]
    outputs = {results[-1], *draw(st.lists(st.sampled_from(results), max_size=2))}
    names, dtype = " ".join(sorted(outputs)), _onnx_type(network.dtype)
    return model(network.nodes, {"x": declared}, names, network.weights, dtype=dtype)


@st.composite
def networks(draw):
    """A model, and its input."""
    shape = tuple(
        draw(st.sampled_from(options)) for options in [(4, 1, 3), (3, 17), (6, 1), (7, 4)]
    )
    network = _Network(draw, draw(_DTYPES), shape)
    return _drawn(draw, network, shape), sample(network.random, shape, network.dtype)


@st.composite
def dynamic_networks(draw):
    """A model, and some inputs. The first often has equal extents, and others may have 0 and 1."""
    network = _Network(draw, draw(_DTYPES), _OPEN_SHAPE)
    proto = _drawn(draw, network, ["n", 3, *network.one_of(("h", "w"), ("s", "s"), (None, None))])
    extents, random = [0, 1, 1, *range(2, 10), *range(2, 20)], network.random
    sizes = [network.one_of((3, 3, 3), (2, 4, 4), (1, 1, 1)), *random.choice(extents, (4, 3))]
    return proto, [sample(random, (min(n, 3), 3, h, w), network.dtype) for n, h, w in sizes]
