"""RNN, GRU and LSTM: one GEMM for the inputs of all steps, and one kernel that takes the steps."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from hal.base import Array, ModelError, ShapeError
from hal.core import Case, Kernel, KernelOperator, Layout, Problem, Rounding, Uniform
from hal.graph import OnnxNode, OnnxRule
from hal.kernels.user import PortableKernel, group_kernel
from hal.ops.activations import Elu
from hal.ops.algebra import Expr, concat
from hal.ops.checks import body_source, require_dtype, require_shape
from hal.ops.composition import Maybe, rule
from hal.ops.elementwise import Copy
from hal.ops.gathers import check_lengths
from hal.symbolic.integers import ceil_div

_STRIP = 8  # The rows of the recurrent weights that one pass over the gates takes.
_INPUTS = ("x", "r", "bias", "peepholes", "first", "lengths")


class _Curve(NamedTuple):
    source: str
    reference: Callable[..., Any]
    defaults: tuple[float, ...] = ()


_CURVES = {
    "affine": _Curve("a * v + b", lambda v, a, b: a * v + b, (1, 0)),
    "elu": _Curve("v < 0 ? a * expm1(v) : v", lambda v, a: Elu(alpha=a).reference(v), (1,)),
    "hardsigmoid": _Curve(
        "min(max(a * v + b, (real)0), (real)1)", lambda v, a, b: (a * v + b).clip(0, 1), (0.2, 0.5)
    ),
    "leakyrelu": _Curve("v < 0 ? a * v : v", lambda v, a: np.where(v < 0, a * v, v), (0.01,)),
    "relu": _Curve("v < 0 ? 0 : v", lambda v: v.clip(0)),
    "scaledtanh": _Curve("a * tanh(b * v)", lambda v, a, b: a * np.tanh(b * v), (1, 1)),
    "sigmoid": _Curve("HAL_LOGISTIC(v)", lambda v: 1 / (1 + np.exp(-v))),
    "softplus": _Curve("max(v, (real)0) + log1p(exp(-fabs(v)))", lambda v: np.logaddexp(0, v)),
    "softsign": _Curve("v / (1 + fabs(v))", lambda v: v / (1 + abs(v))),
    "tanh": _Curve("HAL_TANH(v)", np.tanh),
    "thresholdedrelu": _Curve("v > a ? v : 0", lambda v, a: np.where(v > a, v, 0), (1,)),
}


class Activation(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()
    clip: float = math.inf

    def __call__(self, v: Array) -> Any:
        return _CURVES[self.name].reference(v.clip(-self.clip, self.clip), *self.parameters)

    @property
    def source(self) -> str:
        named = dict(zip("ab", self.parameters, strict=False))
        lines = [f"const real {name} = (real){value!r};" for name, value in named.items()]
        if self.clip < math.inf:
            lines.append(f"const real c = (real){self.clip!r}; v = v > c ? c : v < -c ? -c : v;")
        return f"{{ {' '.join(lines)} return {_CURVES[self.name].source}; }}"


@dataclass(frozen=True, kw_only=True)
class Recurrence(KernelOperator):
    """A recurrent layer, with its gates in ONNX's order. A second direction runs backwards.

    `x` holds the input's share of each gate. `first` and the second result hold h and c.
    """

    name = "hal_recurrence"
    activations: tuple[tuple[Activation, ...], ...]
    """For each direction: one for an RNN, two for a GRU and three for an LSTM."""
    reverses: bool = False
    linear_before_reset: bool = False
    input_forget: bool = False

    @property
    def gates(self) -> int:
        return (1, 3, 4)[len(self.activations[0]) - 1]

    def infer(self, *inputs: Layout) -> tuple[Layout, Layout]:
        require_dtype(self.name, *inputs[:-1], kinds="f")
        (steps, batch, *_), dtype = inputs[0].shape, inputs[0].dtype
        hidden, ways = inputs[4].shape[-1], len(self.activations)
        width, state = self.gates * hidden, (2, ways, batch, hidden)
        weights = [(ways, _in_strips(hidden), width), (ways, width), (ways, 3 * hidden)]
        wanted = [(steps, batch, ways, width), *weights, state, (batch,)]
        for name, given, shape in zip(_INPUTS, inputs, wanted, strict=True):
            require_shape(self.name, name, given, shape)
        return Layout.dense((steps, *state[1:]), dtype), Layout.dense(state, dtype)

    def reference(self, *inputs: Array) -> tuple[Array, Array]:
        x, r, bias, peepholes, first, lengths = inputs
        y, last = np.zeros((len(x), *first.shape[1:])), np.zeros_like(first)
        for way, row in np.ndindex(*first.shape[1:3]):
            state, times = first[:, way, row], range(min(len(x), int(lengths[row])))
            weights = (r[way, : first.shape[3]], bias[way], peepholes[way])
            for t in reversed(times) if way or self.reverses else times:
                state = last[:, way, row] = self._step(way, x[t, row, way], *state, *weights)
                y[t, way, row] = state[0]
        return y, last

    def _step(self, way: int, x: Array, h: Array, c: Array, *weights: Array) -> Any:
        (r, bias, peepholes), (f, *others) = weights, self.activations[way]
        given, carried = x.reshape(self.gates, -1), (h @ r + bias).reshape(self.gates, -1)
        sums, peeps = given + carried, peepholes.reshape(3, -1)
        if self.gates == 1:
            return f(sums[0]), np.zeros_like(h)
        if self.gates == 3:
            update, reset = f(sums[:2])
            if self.linear_before_reset:
                late = reset * carried[2]
            else:
                late = (reset * h @ r + bias)[-len(h) :]
            return (1 - update) * others[0](given[2] + late) + update * h, np.zeros_like(h)
        admitted, kept = f(sums[::2] + peeps[::2] * c)
        c = (1 - admitted if self.input_forget else kept) * c + admitted * others[0](sums[3])
        return f(sums[1] + peeps[1] * c) * others[1](c), c

    def cell_source(self, hidden: int) -> str:
        """The C that a kernel starts with: these constants, the activations and `next_state`."""
        constants = {
            "HIDDEN": hidden,
            "GATES": self.gates,
            "PHASES": 1 + (self.gates == 3 and not self.linear_before_reset),
            "REVERSES": self.reverses,
            "COUPLES": self.input_forget,
        }
        lines = [f"#define {name} {value:d}" for name, value in constants.items()]
        for name, *ways in zip(("f", "g", "squash"), *self.activations, strict=False):
            body = f"if (!way) {ways[0].source}" * (ways[0] != ways[-1]) + ways[-1].source
            lines.append(f"HAL_FUNCTION real {name}(hal_index way, real v) {{ {body} }}")
        return "\n".join([*lines, body_source("recurrence_cell")])

    def build(self, problem: Problem[Any]) -> Kernel:
        (y, last), inputs = problem.outputs, dict(zip(_INPUTS, problem.inputs, strict=True))
        kernel = _kernel(self, int(last.shape[3]))
        return kernel.build(last.shape[1:3], {**inputs, "y": y, "last": last})

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        return rounding.computed(max(rounding.largest, 1), 64 * math.sqrt(len(inputs[0]) + 1))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        sigmoid, tanh = Activation("sigmoid"), Activation("tanh")
        for name, own in {"GRU": (sigmoid, tanh), "LSTM": (sigmoid, tanh, tanh)}.items():
            width = 11 * (operator := cls(activations=(own, own))).gates
            weights = (Uniform((2, 16, width), -0.4, 0.4), (2, width), (2, 33))
            inputs = ((5, 3, 2, width), *weights, (2, 2, 3, 11), np.array([5, 0, 3], np.int32))
            yield Case(name, operator, inputs, dtypes=["float32"])


def _in_strips(hidden: int) -> int:
    return ceil_div(hidden, _STRIP) * _STRIP


@functools.lru_cache(maxsize=64)
def _kernel(operator: Recurrence, hidden: int) -> PortableKernel:
    return group_kernel(
        "recurrence",
        body_source("recurrence"),
        index=("way", "row"),
        shared={"state": (float, 2, _in_strips(hidden)), "gate": (float, operator.gates * hidden)},
        inputs=_INPUTS,
        outputs=("y", "last"),
        helpers="\n".join([operator.cell_source(hidden), body_source("recurrence_helpers")]),
    )


def _activations(node: OnnxNode, defaults: list[str], ways: int) -> Iterator[tuple[Any, ...]]:
    """Each activation takes the next alpha and the next beta, if it has a use for them."""
    names = [name.lower() for name in node.attributes.get("activations", defaults * ways)]
    if len(names) < (count := len(defaults) * ways) or not _CURVES.keys() >= set(names):
        raise ModelError(f"it needs {count} activations of {[*_CURVES]}, not {names}")
    stated = [iter(node.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    if not (clip := node.attributes.get("clip", math.inf)) > 0:
        raise ModelError(f"clip is {clip}, but must be above 0; leave it out to clip nothing")
    clips = [clip, clip, math.inf]
    for way in range(ways):
        own = zip(names[way * len(defaults) :][: len(defaults)], clips, strict=False)
        yield tuple(Activation(k, (*map(next, stated, _CURVES[k].defaults),), c) for k, c in own)


_Stack = Annotated[Expr, "_, _, _"]


def _recurrent(op_type: str, *defaults: str) -> OnnxRule:
    def lower(node: OnnxNode, x: _Stack, w: _Stack, r: _Stack, *others: Maybe) -> tuple[Expr, ...]:
        """A sequence of length 0 ends in a state of zeros. The hidden size is 2,000 at most."""
        b, lengths, h, c, peepholes = others
        direction = node.choice("direction", "forward", "reverse", "bidirectional")
        operator = Recurrence(
            activations=(*_activations(node, [*defaults], 1 + (direction == "bidirectional")),),
            reverses=direction == "reverse",
            linear_before_reset=bool(node.attributes.get("linear_before_reset")),
            input_forget=bool(node.attributes.get("input_forget")),
        )
        batch_axis = 0 if node.attributes.get("layout") else 1
        x, h, c = (one and one.moveaxis(batch_axis, 1) for one in (x, h, c))  # type: ignore[assignment]
        (steps, batch, _), (ways, width, hidden) = x.shape, r.shape
        if (stated := node.attributes.get("hidden_size", hidden)) != hidden:
            raise ShapeError(f"hidden_size is {stated}, but R has shape {r.shape}")

        def or_zeros(given: Maybe, *shape: int) -> Expr:
            require_shape("it", "an input", given := given or x.full(shape, 0), shape)
            return given

        if lengths:
            check_lengths(lengths, batch, steps)
        biases = or_zeros(b, ways, 2 * width).split(width, width)
        shares = (x @ w.reshape(ways * width, w.shape[2]).mT).reshape(steps, batch, ways, width)
        y, last = (shares + biases[0]).apply_all(
            operator,
            r.mT.resized(1, _in_strips(hidden)).apply(Copy()),  # Its gates become neighbours.
            biases[1],
            or_zeros(peepholes, ways, 3 * hidden),
            concat([or_zeros(one, ways, batch, hidden)[None] for one in (h, c)], 0),
            lengths or x.full([batch], steps, np.int64),
        )
        return y.moveaxis(2, 2 * batch_axis), *(last[k].moveaxis(1, batch_axis) for k in range(2))

    return rule(op_type, most_inputs=8, widens=True)(lower)


LSTM = _recurrent("LSTM", "sigmoid", "tanh", "tanh")
_rules = [_recurrent("RNN", "tanh"), _recurrent("GRU", "sigmoid", "tanh")]
