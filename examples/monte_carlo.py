"""Pi by Monte Carlo. Every device draws the same numbers, and so counts the same hits."""

import numpy as np

import hal

throw = hal.reduction_kernel(
    "throw",
    """
    const float x = random_uniform(seed, i, 0), y = random_uniform(seed, i, 1);
    hits = x * x + y * y < 1;
    """,
    combine="a.hits += b.hits;",
    identity={"hits": 0},
    index="i",
    scalars="seed",
)


def estimate_pi(samples: int, seed: int = 0, device: hal.DeviceSpec = None) -> float:
    hits = hal.array.empty((), dtype=np.int64, device=device)
    throw(samples, seed=seed, hits=hits)
    return 4 * int(hits) / samples


if __name__ == "__main__":
    print(estimate_pi(1 << 22))
