"""Packing weights into the panels that tuned kernels stream through."""

from hal.core.dtypes import compute_type
from hal.core.integers import ceil_div
from hal.core.kernel import Kernel
from hal.core.operator import Body
from hal.core.tensor import Tensor
from hal.kernels.portable import bind_body
from hal.kernels.text import read_source


def pack_panels(source: Tensor, width: int, *, outer: int = 0) -> tuple[Tensor, list[Kernel]]:
    """Cut the last axis into panels of `width`, and move the panel number after `outer` axes.

    So (outer..., inner..., M) becomes a dense (outer..., panels, inner..., width) in the compute
    type, with zeros beyond M. A frozen source is packed now, and only once. Otherwise the
    returned kernels pack it, and must run before each use.
    """
    *leading, extent = source.shape
    shape = (*leading[:outer], ceil_div(extent, width), *leading[outer:], width)

    def configure() -> Kernel:
        body = Body(
            source=read_source("hal.tuned", "source/pack_panels.c"),
            index=(),
            inputs=("source",),
            constants={"outer": outer},
        )
        return bind_body(body, [source], [source.device.empty(shape, compute_type([source.dtype]))])

    def pack_now() -> Tensor:
        kernel = configure()
        kernel.run()
        return kernel.outputs[0]

    if source.is_frozen:
        return source.derive(("panels", width, outer), pack_now), []
    kernel = configure()
    return kernel.outputs[0], [kernel]
