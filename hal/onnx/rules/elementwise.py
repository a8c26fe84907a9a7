"""ONNX operators on each element by itself."""

import math
from functools import reduce

import numpy as np

from hal.base import is_float, limits
from hal.graph import OnnxNode, OnnxRule, onnx_dtype
from hal.ops.activations import Elu, HardSigmoid
from hal.ops.algebra import Expr, total, where
from hal.ops.checks import require_dtype
from hal.ops.composition import Maybe, rule
from hal.ops.functions import elementwise

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875

_OF_THE_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp
Expm1 Floor Less Log Log1p Mul PRelu Relu Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Where"""
_FUNCTIONS = {
    **{name: name.lower() for name in _OF_THE_SAME_NAME.split()},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "BitwiseNot": "bitwise_invert",
    "HardSwish": "hard_swish",
    "LessOrEqual": "less_equal",
    "Round": "rint",
    "Xor": "bitwise_xor",
}


def _calling(op_type: str, function: str) -> OnnxRule:
    return OnnxRule(op_type, lambda node: node.apply(elementwise(function), *node.every))


_rules = [
    *map(_calling, _FUNCTIONS, _FUNCTIONS.values()),
    Elu.standing_for("Elu", "alpha"),
    HardSigmoid.standing_for("HardSigmoid", "alpha", "beta"),
    rule("Sum")(lambda *terms: total(terms)),
    rule("Max")(lambda *terms: reduce(Expr.maximum, terms)),
    rule("Min")(lambda *terms: reduce(Expr.minimum, terms)),
    rule("Mod")(lambda x, y, *, fmod=0: x.call("mod", y, truncates=bool(fmod))),
    rule("Neg")(lambda x: x * -1),
    rule("Reciprocal")(lambda x: 1 / x),
    rule("Greater")(lambda x, y: x > y),
    rule("GreaterOrEqual")(lambda x, y: x >= y),
    rule("IsNaN")(lambda x: x.differs(x)),
    rule("Not")(lambda x: x.equals(x.like(False, bool))),
    rule("And")(lambda x, y: x.call("where", y, False)),
    rule("Or")(lambda x, y: x.call("where", True, y)),
    rule("CastLike")(lambda x, other: x.astype(other.dtype)),
]


@rule("Cast")
def _cast(x: Expr, *, to: int) -> Expr:
    """A float that an integer type cannot hold saturates, and NaN gives 0."""
    return x.astype(onnx_dtype(to, "its result"))


@rule("Pow")
def _pow(x: Expr, y: Expr) -> Expr:
    exponent = y.symbol.value if y.size == 1 and y.ndim <= x.ndim else None
    if exponent == 2:
        return x * x
    if exponent == 3 and x.dtype in (np.float32, np.float64):
        return x * x * x  # As in GELU with tanh.
    if is_float(x.dtype) or not is_float(y.dtype):
        return x**y
    # A float's power may fall just short of a whole number, and would then be cut to the one below.
    whole, power = x ** y.astype(np.int64), x.astype(np.float64) ** y
    above = power.call("ceil")
    snapped = where(power * (1 + 2**-50) < above, power, above).astype(x.dtype)
    return where(y.equals(y.floor()), whole, snapped)


@rule("Mean")
def _mean(*inputs: Expr) -> Expr:
    terms = [x.wide for x in inputs]
    mean, shares = total(terms) / len(terms), total(x / len(terms) for x in terms)
    return where(abs(mean) < math.inf, mean, shares).astype(inputs[0].dtype)


@rule("BitShift")
def _bit_shift(node: OnnxNode, x: Expr, y: Expr) -> Expr:
    return x.call(f"{node.choice('direction', 'LEFT', 'RIGHT').lower()}_shift", y)


@rule("IsInf")
def _is_inf(x: Expr, *, detect_positive: bool = True, detect_negative: bool = True) -> Expr:
    require_dtype("it", x, kinds="f")
    is_positive = x.equals(math.inf if detect_positive else math.nan)
    return is_positive | x.equals(-math.inf if detect_negative else math.nan)


@rule("Clip")
def _clip(node: OnnxNode, x: Expr, low: Maybe, high: Maybe) -> Expr:
    lowest, highest = limits(x.dtype)
    if node.opset < 11 and is_float(x.dtype):  # The attributes' defaults are finite.
        lowest, highest = -_LARGEST_FLOAT32, _LARGEST_FLOAT32
    bounds = low or node.attributes.get("min", lowest), high or node.attributes.get("max", highest)
    return x.call("clip", *(x.like(one).reshape() for one in bounds))


@rule("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    require_dtype("it", x, kinds="f")
    return x.call("prelu", alpha)


@rule("Gelu")
def _gelu(node: OnnxNode, x: Expr) -> Expr:
    return x.call("gelu" if node.choice("approximate", "none", "tanh") == "none" else "gelu_tanh")


@rule("Selu", widens=True)
def _selu(x: Expr, *, alpha: float = _SELU_ALPHA, gamma: float = _SELU_GAMMA) -> Expr:
    return x.call("elu", alpha=alpha) * gamma  # The standard's body subtracts nearly equal numbers.


@rule("Shrink", widens=True)
def _shrink(x: Expr, *, lambd: float = 0.5, bias: float = 0) -> Expr:
    # The standard's body is wrong for integers.
    real = x if is_float(x.dtype) else x.astype(np.float32 if x.dtype.itemsize < 4 else float)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).astype(x.dtype)
