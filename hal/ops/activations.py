"""The nonlinear functions between a network's layers. A NaN passes through each."""

import math
from dataclasses import dataclass

import numpy as np

from hal.base import Array
from hal.core import Rounding
from hal.ops.arithmetic import erf
from hal.ops.checks import body_source
from hal.ops.elementwise import Elementwise, Formula


def _clip(x: Array, low: Array, high: Array) -> Array:
    lifted = np.where(x < low, low, x)
    return np.where(lifted > high, high, lifted)


_CLIP = "out = x < low ? low : x; out = out > high ? high : out;"
_PRELU = "out = x < 0 ? x * slope : x;", "out = x < 0 ? HAL_WRAPPED(x, *, slope) : x;"
_SOFTPLUS = "out = max(x, 0) + HAL_OWN(log1p, (HAL_OWN(exp, (-fabs(x)))));"

Relu = Formula.of("relu", lambda x: np.maximum(x, 0), "out = x < 0 ? 0 : x;", is_exact=True)
Clip = Formula.of("clip", _clip, _CLIP, is_exact=True)
PRelu = Formula.of("prelu", lambda x, slope: np.where(x < 0, x * slope, x), *_PRELU, roundings=1)
Sigmoid = Formula.of("sigmoid", lambda x: 1 / (1 + np.exp(-x)), "out = HAL_LOGISTIC(x);", kinds="f")
Tanh = Formula.of("tanh", np.tanh, "out = HAL_TANH(x);", kinds="f")
Softplus = Formula.of("softplus", lambda x: np.logaddexp(0, x), _SOFTPLUS, kinds="f")


@dataclass(frozen=True, kw_only=True)
class Elu(Elementwise):
    name, kinds, source = "elu", "f", "out = x < 0 ? alpha * HAL_OWN(expm1, (x)) : x;"
    scalars = ("alpha",)
    alpha: float = 1

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(x), x)


@dataclass(frozen=True, kw_only=True)
class HardSigmoid(Elementwise):
    name, kinds, source = "hard_sigmoid", "f", "out = min(max(alpha * x + beta, 0), 1);"
    scalars = ("alpha", "beta")
    alpha: float = 0.2
    beta: float = 0.5

    def reference(self, x: Array) -> Array:
        return np.asarray(np.clip(self.alpha * x + self.beta, 0, 1))

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        return rounding.computed(1 + 2 * abs(self.beta), 4)  # The two terms may cancel.


class _Gate(Elementwise):
    """`x` times a factor between 0 and 1, whose error is absolute."""

    kinds = "f"

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        return rounding.computed(inputs[0], self.roundings)


class HardSwish(_Gate):
    name, source = "hard_swish", "out = x * (min(max(x + 3, 0), 6) * ((real)1 / 6));"

    def reference(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x / 6 + 0.5, 0, 1))


class Gelu(_Gate):
    # With `erfc`, the tail would be subnormal, and the next product many times slower on Intel.
    name, source = "gelu", "out = x / 2 * (1 + HAL_ERF(gain * x));"
    scalars, gain = ("gain",), math.sqrt(0.5)
    roundings = 40  # OpenCL allows erfc 16 units in the last place.

    def reference(self, x: Array) -> Array:
        return np.asarray(x / 2 * (1 + erf(self.gain * x)))


class GeluTanh(_Gate):
    name, source = "gelu_tanh", body_source("gelu_tanh")
    scalars, gain, cubic = ("gain", "cubic"), math.sqrt(2 / math.pi), 0.044715

    def reference(self, x: Array) -> Array:
        return np.asarray(x / 2 * (1 + np.tanh(self.gain * (x + self.cubic * x**3))))
