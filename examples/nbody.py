"""Gravity between all pairs of bodies, as a reduction over the second of each pair."""

import numpy as np

import hal
from hal import array as xp

pull = hal.reduction_kernel(
    "gravity",
    """
    const real dx = at(0, j) - at(0, i), dy = at(1, j) - at(1, i), dz = at(2, j) - at(2, i);
    const real strength = mass(j) / cube(sqrt(dx * dx + dy * dy + dz * dz + softening));
    x = strength * dx, y = strength * dy, z = strength * dz;
    """,
    helpers="real cube(real v) { return v * v * v; }",
    combine="a.x += b.x, a.y += b.y, a.z += b.z;",
    identity={"x": 0.0, "y": 0.0, "z": 0.0},
    index=("i", "j"),
    inputs=("at", "mass"),
    scalars="softening",
)


@hal.jit
def advance(at: hal.Tensor, velocity: hal.Tensor, mass: hal.Tensor, dt: float) -> None:
    """One step in time. Positions and velocities have the shape (3, bodies)."""
    a, count = xp.empty_like(at), mass.shape[0]
    pull((count, count), at=at, mass=mass, softening=0.01, x=a[0], y=a[1], z=a[2], axis=1)
    velocity += dt * a
    at += dt * velocity


if __name__ == "__main__":
    at = xp.asarray(np.random.default_rng(0).standard_normal((3, 500), np.float32))
    velocity, mass = xp.zeros_like(at), xp.full(500, 1 / 500)
    for _ in range(100):
        advance(at, velocity, mass, 0.01)
    print("spread:", float(at.std()), "momentum:", (velocity * mass).sum(axis=1).numpy())
