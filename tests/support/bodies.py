"""Random expressions of C, each with its value by the rules of docs/kernel-language.md."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SPELLINGS = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "uint8_t",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long",
    "uint64": "hal_uint64",
    "float32": "float",
    "float64": "double",
}
_RANKED = ["int32", "uint32", "int64", "uint64", "float32", "float64"]
_PLAIN = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_COMPARING = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
_EXACT = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "fabs": np.abs}


class Term(NamedTuple):
    code: str
    values: np.ndarray


def extremes(dtype: str) -> np.ndarray:
    if dtype == "bool":
        return np.array([False, True])
    if "float" in dtype:
        info = np.finfo(dtype)
        edges = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)]
        sizes = [0, 0.5, 1, 2.5, info.max, info.tiny, info.smallest_subnormal, np.inf, *edges]
        return np.array([*sizes, *(-np.array(sizes)), np.nan], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    wanted = [low, low + 1, high - 1, high, high // 2 + 1, -7, -1, -1, 0, 0, 1, 2, 31, 32, 63, 64]
    return np.array([n for n in wanted if low <= n <= high], dtype)


def cast(x: np.ndarray, dtype: str) -> np.ndarray:
    if x.dtype.kind != "f" or "int" not in dtype:
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(
        [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()], dtype
    )


def _common(*operands: np.ndarray) -> list[np.ndarray]:
    names = [x.dtype.name if x.dtype.name in _RANKED else "int32" for x in operands]
    return [x.astype(max(names, key=_RANKED.index)) for x in operands]


def _on_integers(function: Callable[[int, int], int], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    exact = map(function, a.tolist(), b.tolist())
    return np.array([n % 2**64 for n in exact], np.uint64).astype(a.dtype)


def _quotient(a: int, b: int) -> int:
    return (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _binary(sign: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if sign in ("<<", ">>"):
        bits = 8 * (a := _common(a)[0]).itemsize
        if sign == "<<":
            return _on_integers(lambda x, n: x << n if 0 <= n < bits else 0, a, b)
        return _on_integers(lambda x, n: x >> n if 0 <= n < bits else -(x < 0), a, b)
    a, b = _common(a, b)
    if sign in _COMPARING:
        return _COMPARING[sign](a, b).astype("int32")
    if sign == "/":
        return a / b if a.dtype.kind == "f" else _on_integers(_quotient, a, b)
    if sign == "%":
        return _on_integers(lambda x, y: x - y * _quotient(x, y) if y else 0, a, b)
    return (_PLAIN | _BITWISE)[sign](a, b)


class Generator:
    """Over one input of each dtype, which has that name."""

    def __init__(self, seed: int, points: int) -> None:
        self._random, self._points = np.random.default_rng(seed), points
        self.inputs = {
            x: self._random.choice(extremes(x), points) for x in SPELLINGS if x != "bool"
        }

    def pick(self, choices):
        return list(choices)[self._random.integers(len(choices))]

    @np.errstate(all="ignore")
    def statement(self, target: str) -> Term:
        """It assigns to `target` by way of a variable, an array or a compound assignment."""
        dtype, first, second = self.pick(SPELLINGS), self.term(3), self.term(2)
        sign, kept = self.pick("+-*/"), cast(first.values, dtype)
        updated = cast(_binary(sign, kept, second.values), dtype)
        match self.pick(["variable", "update", "array"]):
            case "variable":
                code, values = f"v = {first.code}; {target} = v;", kept
            case "update":
                code, values = f"v = {first.code}; v {sign}= {second.code}; {target} = v;", updated
            case _:
                at = self._integer(self.term(1))
                at = at._replace(code=f"{at.code} + (i < 0)")  # A constant would be refused.
                code = f"w[3]; w[{at.code}] = {first.code}; w[{at.code}] {sign}= {second.code};"
                code += f" {target} = w[{at.code}];"
                values = np.where(
                    (at.values >= 0) & (at.values < 3), updated, updated.dtype.type(0)
                )
        return Term(f"{{ {SPELLINGS[dtype]} {code} }}", values)

    def term(self, depth: int) -> Term:
        if not depth:
            name = self.pick(self.inputs)
            if self._random.random() < 0.8 or "float" in name:
                return Term(f"{name}(i)", self.inputs[name])
            constant = int(self.pick(extremes(name)))
            code = f"(({SPELLINGS[name]}){constant % 2**64}u)"
            return Term(code, np.full(self._points, constant, name))
        a, b = self.term(depth - 1), self.term(self._random.integers(depth))
        match self.pick(["arithmetic"] * 3 + ["bits"] * 2 + ["cast", "unary", "choice", "exact"]):
            case "arithmetic":
                sign = self.pick([*"+-*/+-*/", *_COMPARING])
            case "bits":
                sign, a, b = (
                    self.pick(["%", "%", "<<", ">>", *_BITWISE]),
                    *map(self._integer, (a, b)),
                )
            case "cast":
                return self._cast(a, self.pick(SPELLINGS))
            case "unary":
                name, function = self.pick([("-", np.negative), ("abs", np.abs)])
                return Term(f"({name}({a.code}))", function(_common(a.values)[0]))
            case "choice":
                x, y = _common(a.values, b.values)
                name, takes_second = self.pick([("min", y < x), ("max", x < y)])
                return Term(f"{name}({a.code}, {b.code})", np.where(takes_second, y, x))
            case _:
                name, x = self.pick(_EXACT), a.values
                x = x if x.dtype.kind == "f" else x.astype("float64")
                return Term(f"{name}({a.code})", _EXACT[name](x))
        return Term(f"({a.code} {sign} {b.code})", _binary(sign, a.values, b.values))

    def _integer(self, term: Term) -> Term:
        integers = [name for name in SPELLINGS if "int" in name]
        return self._cast(term, self.pick(integers)) if term.values.dtype.kind == "f" else term

    def _cast(self, term: Term, dtype: str) -> Term:
        return Term(f"(({SPELLINGS[dtype]}){term.code})", cast(term.values, dtype))
