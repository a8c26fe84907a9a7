"""Stream compaction: a scan counts the elements that pass, which tells each one its place."""

import numpy as np

import hal

pack = hal.scan_kernel(
    "compact",
    "count = x(i) > limit;",
    combine="a.count += b.count;",
    identity={"count": np.int32(0)},
    finish="""
    if (x(i) > limit) out(count - 1) = x(i);
    if (i == x_shape[0] - 1) total() = count;
    """,
    index="i",
    inputs="x",
    outputs=("out", "total"),
    scalars="limit",
)


def above(x: hal.Tensor, limit: float) -> hal.Tensor:
    out, total = hal.array.empty_like(x), hal.array.zeros((), dtype=np.int32, device=x.device)
    pack(x=x, limit=limit, out=out, total=total)
    return out[: int(total)]


if __name__ == "__main__":
    print(above(hal.array.asarray([3.0, -1.0, 4.0, -1.0, 5.0]), 0.0).numpy())
