"""A problem for every operator that is small enough for a simulator, and leaves tiles partial."""

import contextlib

import numpy as np

import hal
from arrays import sample
from hal.backend import Uniform

IMAGES, PER_CHANNEL = (2, 4, 7, 9), (4, 1, 1)
SLIDING = {"kernel_size": (3, 2), "stride": (2, 1), "dilation": (1, 2), "padding": ((1, 0), (2, 1))}
OTHER_FORM = {"transposed": True, "patch_order": "hwc"}
UNARY = """abs ceil copy elu erf exp floor gelu gelu_tanh hard_sigmoid hard_swish log log1p relu
sigmoid softplus sqrt tanh"""
INTERNAL = """sort true_places cumulative_prod cumulative_sum function iota recurrence
reduce_prod roi_align scatter suppress with_scalars"""
BINARY = "add div equal less maximum minimum mod mul pow prelu sub"


def own_case(name, number):
    """One of the operator's conformance cases."""
    case = list(hal.device("reference").registry.operators[name].cases())[number]
    return name, case.inputs, vars(case.operator)


# An operator, its inputs as shapes or as arrays, and its options.
CASES = [
    *((name, [IMAGES], {}) for name in UNARY.split()),
    *((name, [IMAGES, PER_CHANNEL], {}) for name in BINARY.split()),
    *((name, [np.int32([7, -7]), np.int32([-1, 0])], {}) for name in ("div", "mod", "pow")),
    ("pow", [IMAGES, np.int64([3])], {}),
    ("where", [np.arange(9) % 2 == 0, IMAGES, PER_CHANNEL], {}),
    ("cast", [IMAGES], {"to": "int64"}),
    ("cast", [IMAGES], {"to": "float32"}),
    ("clip", [IMAGES, (), PER_CHANNEL], {}),
    ("batch_norm", [IMAGES, *[PER_CHANNEL] * 4], {"epsilon": 9.0}),
    *((f"reduce_{how}", [IMAGES], {"axes": (0, 2, -1)}) for how in ("sum", "mean", "max", "min")),
    ("arg_max", [IMAGES], {"axis": 2, "prefers_last": True}),
    ("resample", [IMAGES, np.array([[-1, 0], [6, 7], [2, 3]]), (3, 2)], {"axis": 2}),
    ("reduce_sum", [(2, 1000)], {"axes": (1,)}),
    ("max_pool2d", [IMAGES], {**SLIDING, "ceil_mode": True}),
    ("average_pool2d", [IMAGES], {**SLIDING, "ceil_mode": True, "count_include_pad": True}),
    ("average_pool2d", [IMAGES], SLIDING),
    ("concat", [IMAGES, (2, 0, 7, 9), (2, 1, 7, 9)], {"axis": 1}),
    ("pad", [(3, 4), ()], {"padding": ((1, -1), (-2, 3))}),
    ("gather", [IMAGES, np.array([[0, -7, 6], [7, -8, 2]])], {"axis": 2}),
    ("matmul", [(2, 1, 3, 5), (4, 5, 6)], {}),
    ("matmul", [(1, 256), (256, 5)], {}),
    ("matmul", [(67, 35), (35, 70)], {}),
    ("conv2d", [IMAGES, (70, 4, 3, 3)], {"padding": 1}),
    ("conv2d", [(1, 16, 5, 3), (9, 16, 3, 3)], {"padding": 1}),  # Tensor cores need 8n channels.
    ("conv2d", [(1, 34, 5, 3), (3, 34, 3, 3), (3,)], {"padding": 1}),
    ("conv2d", [IMAGES, (4, 1, 3, 3), (4,)], {"groups": 4, "padding": 2, "dilation": 2}),
    ("conv2d", [IMAGES, (6, 2, 3, 2), (6,)], {"groups": 2, "stride": 2, "padding": (1, 2)}),
    *(
        ("conv2d", [(1, 32, 3, 9), (32, n, 3, 3)], {"groups": 32 // n, "padding": 1})
        for n in (4, 16)
    ),
    *(("im2col", [IMAGES], {**SLIDING, **form, "bias": True}) for form in ({}, OTHER_FORM)),
    ("col2im", [(2, 24, 30)], {**SLIDING, "output_size": (7, 9)}),
    ("col2im", [(2, 30, 24)], {**SLIDING, **OTHER_FORM, "output_size": (7, 9)}),
    *(("reshape_weights", [(35, 4, 3, 3), (35,)], form) for form in ({}, OTHER_FORM)),
    ("reduce_mean", [(1, 70_001)], {"axes": (1,)}),
    own_case("hal_fusion", 0),
    *(own_case("hal_row_fusion", number) for number in range(3)),
    own_case("hal_subgraph", 0),
    ("hal_bit_cast", [np.int32([1, -1])], {"to": "float32"}),
    *(own_case(f"hal_{name}", 0) for name in INTERNAL.split()),
    *(own_case("hal_attention", number) for number in (1, 2)),
    own_case("hal_recurrence", 1),
    *(
        own_case(f"hal_{name}", 0)
        for name in ("quantise", "dequantise", "add_mask", "mend_product")
    ),
    *(own_case("hal_integer_conv2d", number) for number in (1, 2, 6)),
    *(own_case("hal_packed_matmul", number) for number in (0, 1)),
    own_case("hal_byte_matmul", 1),
    own_case("hal_round_blocks", 0),
    *(own_case("hal_rounding_matmul", number) for number in (0, 4)),
]


def arrays_for(inputs, dtype):
    random = np.random.default_rng(0)
    if [getattr(one, "dtype", None) for one in inputs[:2]] == [np.uint8, np.int8]:
        dtype = "float32"  # That of the sums which an integer product's epilogue scales.

    def array(one):
        if isinstance(one, Uniform):
            return random.uniform(one.low, one.high, one.shape).astype(dtype)
        if isinstance(one, tuple):
            return sample(random, one, float).astype(dtype)
        return one.astype(dtype) if one.dtype.kind == "f" else one

    return list(map(array, inputs))


def every_kernel(device, name, tensors, options):
    """The kernel of each candidate that takes the problem."""
    for candidate in device.candidates:
        if candidate.operator == name:
            with contextlib.suppress(hal.UnsupportedError):
                yield device.kernel(name, *tensors, algorithm=candidate.name, **options)
