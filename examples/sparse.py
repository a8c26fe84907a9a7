"""The product of a matrix in compressed sparse rows (CSR) and a vector."""

import numpy as np

import hal

multiply = hal.portable_kernel(
    "csr",
    """
    for (hal_int64 k = starts(row), end = starts(row + 1); k < end; ++k) {
        out += values(k) * x(columns(k));
    }
    """,
    index="row",
    inputs=("values", "columns", "starts", "x"),
)


def product(
    values: hal.Tensor, columns: hal.Tensor, starts: hal.Tensor, x: hal.Tensor
) -> hal.Tensor:
    out = x.device.empty(len(starts) - 1, x.dtype)
    multiply(values=values, columns=columns, starts=starts, x=x, out=out)
    return out


if __name__ == "__main__":
    matrix = np.float32([2, 1, 3]), np.int32([0, 2, 1]), np.int32([0, 2, 2, 3])
    print(product(*map(hal.array.asarray, (*matrix, [1.0, 10.0, 100.0]))).numpy())
