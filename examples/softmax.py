"""A softmax of each row. `hal.jit` makes one kernel of these five operations."""

import hal
from hal import array as xp


@hal.jit
def softmax(x: hal.Tensor) -> hal.Tensor:
    powers = xp.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


if __name__ == "__main__":
    print(softmax(xp.asarray([[1.0, 2.0, 3.0], [0.0, 0.0, 1000.0]])).numpy())
