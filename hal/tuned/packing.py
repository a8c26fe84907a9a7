"""Packing weights into the panels that tuned kernels stream through."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from hal.base import BFLOAT16, DType, compute_type
from hal.core import Kernel, Layout, Problem, Tensor, dispatch
from hal.core.weight_log import note_packing
from hal.kernels.portable import bind_body
from hal.ops.elementwise import Copy
from hal.symbolic.integers import ceil_div
from hal.tuned.bodies import tuned_body


def packed_once(
    source: Tensor, form: Hashable, configure: Callable[[], Kernel]
) -> tuple[Tensor, list[Kernel]]:
    """The output of a kernel that turns `source` into another form.

    A frozen source is packed now, and only once. Otherwise the kernel is returned too, and must
    run before each use.
    """

    def pack_now() -> Tensor:
        (kernel := configure()).run()
        note_packing(source, form, kernel)
        return kernel.outputs[0]

    if source.is_frozen:
        return source.derive(form, pack_now), []
    kernel = configure()
    return kernel.outputs[0], [kernel]


def pack_along_depth(
    source: Tensor, depth: int, scratch: Callable[[Layout], Sequence[Tensor]]
) -> tuple[Tensor, list[Kernel]]:
    """A dense copy whose fastest axis is `depth`. The result is as from `packed_once`."""

    def configure() -> Kernel:
        order = (*(axis for axis in range(source.ndim) if axis != depth), depth)
        layout = Layout.dense(source.shape, source.dtype, order)
        out = source.device.new_tensor(layout) if source.is_frozen else scratch(layout)[0]
        return dispatch.build(Problem(Copy(), (source,), (out,)), None)

    return packed_once(source, ("along", depth), configure)


def pack_panels(
    source: Tensor,
    width: int,
    *,
    outer: int = 0,
    scratch: Callable[[Layout], Sequence[Tensor]] | None = None,
    dtype: DType | None = None,
) -> tuple[Tensor, list[Kernel]]:
    """Cuts the last axis into panels of `width`, and moves the panel number after `outer` axes.

    So (outer..., inner..., M) becomes a dense (outer..., panels, inner..., width) with zeros
    beyond M. Its dtype is by default float32 or float64. The result is as from `packed_once`.
    Panels that are packed anew for each use lie in `scratch`, if that is given.
    """

    def configure() -> Kernel:
        *leading, extent = source.shape
        shape = (*leading[:outer], ceil_div(extent, width), *leading[outer:], width)
        body = tuned_body("pack_panels", "source", constants={"outer": outer})
        layout = Layout.dense(shape, dtype or compute_type([source.dtype, np.dtype(np.float32)]))
        if scratch and not source.is_frozen:
            return bind_body(body, [source], scratch(layout))
        return bind_body(body, [source], [source.device.new_tensor(layout)])

    return packed_once(source, (width, outer, dtype), configure)


def narrowest_dtype(weights: Tensor) -> DType:
    """What to pack floats in. bfloat16 halves the bytes to read, where it loses nothing."""
    is_exact = weights.dtype == BFLOAT16 or weights.allocation.fits == "bfloat16"
    return BFLOAT16 if is_exact and weights.is_frozen else compute_type([weights.dtype])


def pack_levels(packed: Tensor, bits: int, width: int) -> tuple[Tensor, list[Kernel]]:
    """A `PackedMatmul`'s weights as words of 32 bits: (panels, blocks, words, width).

    A word's bytes have four consecutive levels. With 4 bits, their high halves have the next four.
    """

    def configure() -> Kernel:
        columns, blocks, nbytes = packed.shape
        layout = Layout.dense((ceil_div(columns, width), blocks, nbytes // 4, width), np.int32)
        point = ("panel", "block", "word", "lane")
        body = tuned_body("pack_levels", "packed", index=point, constants={"bits": bits})
        return bind_body(body, [packed], [packed.device.new_tensor(layout)])

    return packed_once(packed, ("levels", bits, width), configure)
