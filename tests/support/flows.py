"""Graphs with branches and loops, for `models.from_text`."""

import numpy as np

# Collatz's map until it reaches 1: a branch inside a loop, which reads values from two levels up.
COLLATZ = """(int64 start, int64 most, int64 factor) => (int64 last, int64[] path)
    <int64 one = {1}, int64 two = {2}> {
    goes = Greater(start, one)
    last, path = Loop(most, goes, start) <body = step (int64 trip, bool going, int64 n) =>
                                                      (bool more, int64 next, int64 seen) {
        rest = Mod(n, two)
        odd = Equal(rest, one)
        next = If(odd) <
            then_branch = up () => (int64 raised) {
                product = Mul(n, factor) raised = Add(product, one) },
            else_branch = down () => (int64 halved) { halved = Div(n, two) }>
        more = Greater(next, one)
        seen = Identity(n)
    }>
}"""
BRANCH = """(float[N, 4] x, bool wide) => (float[] y) {
    bent = Tanh(x)
    y = If(wide) <
        then_branch = a () => (float[] joined) {
            grown = Exp(bent) joined = Concat<axis = 1>(grown, x) },
        else_branch = b () => (float[] product) { product = MatMul(bent, w) }>
}"""
POWERS = """(float[N, 4] x, int64 trips) => (float[] last, float[] all) {
    last, all = Loop(trips, "", x) <body = step (int64 trip, bool going, float[N, 4] h) =>
                                                (bool more, float[] next, float[] doubled) {
        more = Identity(going) product = MatMul(h, w) next = Tanh(product) doubled = Add(next, next)
    }>
}"""
ENDLESS = """(float x) => (float y) {
    y = Loop("", "", x) <body = step (int64 trip, bool going, float a) => (bool more, float b) {
        more = Identity(going) b = Neg(a) }>
}"""
W = np.random.default_rng(0).standard_normal((4, 4), np.float32)
