"""Conjugate gradients for Poisson's equation on a grid, with zeros around it."""

import hal
from hal import array as xp

# The product with the matrix, and while it is at hand, its dot product with the direction.
laplacian = hal.reduction_kernel(
    "laplacian",
    """
    const real value = 4 * p(i, j) - p(i - 1, j) - p(i + 1, j) - p(i, j - 1) - p(i, j + 1);
    q(i, j) = value;
    pq = p(i, j) * value;
    """,
    combine="a.pq += b.pq;",
    identity={"pq": 0.0},
    index=("i", "j"),
    inputs="p",
    outputs=("q", "pq"),
    fill=0,
)


@hal.jit
def iterate(x: hal.Tensor, r: hal.Tensor, p: hal.Tensor, rr: hal.Tensor) -> hal.Tensor:
    """Updates the solution, the residual and the direction. Gives the residual's squared norm."""
    q, pq = xp.empty_like(p), xp.empty_like(rr)
    laplacian(p=p, q=q, pq=pq)
    step = rr / pq
    r -= step * q
    next_rr = (r * r).sum()
    x += step * p
    p[...] = r + next_rr / rr * p
    return next_rr


def solve(b: hal.Tensor, tolerance: float = 1e-5, iterations: int = 10_000) -> hal.Tensor:
    x, r, p, rr = xp.zeros_like(b), b.copy(), b.copy(), (b * b).sum()
    enough = float(rr) * tolerance**2
    for _ in range(iterations):
        if float(rr) <= enough:
            break
        rr = iterate(x, r, p, rr)
    return x


if __name__ == "__main__":
    print(float(solve(xp.ones((64, 64))).max()))
