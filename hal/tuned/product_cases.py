"""Conformance cases for a GPU's GEMMs, with the sizes that its tiles and vector loads need."""

import functools

import numpy as np

from hal.core import Case, Shape
from hal.ops.convolution import Conv2d
from hal.ops.integer_products import IntegerConv2d
from hal.ops.linear import Matmul


@functools.cache
def product_cases() -> tuple[Case, ...]:
    random = np.random.default_rng(0)

    def floats(name: str, operator: Matmul | Conv2d, *inputs: Shape) -> Case:
        return Case(name, operator, inputs, dtypes=["float32", "float16", "bfloat16"], fused=True)

    def integers(name: str, x: Shape, w: Shape, padding: int) -> Case:
        images = random.integers(256, size=x, dtype=np.uint8)
        filters = random.integers(-128, 128, size=w, dtype=np.int8)
        inputs = [images, filters, np.array(131, np.uint8)]
        return Case(name, IntegerConv2d(padding=padding), inputs, dtypes=["float32"])

    images, filters, pixel = (1, 32, 12, 11), (72, 32, 3, 3), (1, 2048, 1, 1)
    in_tf32 = Conv2d(padding=1, precision="tf32")
    return (
        floats("whole vectors", Matmul(), (131, 272), (272, 72)),
        floats("whole vectors, one row", Matmul(), (1, 2048), (2048, 19)),
        Case("many rows, few columns", Matmul(), [(131, 40), (40, 24)], dtypes=["float32"]),
        floats("whole vectors", Conv2d(padding=1), images, filters, filters[:1]),
        floats("whole vectors, one pixel", Conv2d(), pixel, (19, *pixel[1:])),
        Case("whole vectors, tf32", in_tf32, [images, filters], dtypes=["float32"]),
        integers("whole vectors", images, filters, padding=1),
        integers("whole vectors, one pixel", pixel, (19, *pixel[1:]), padding=0),
    )
