"""An ONNX model's steps among those of a jitted function, so that the two fuse."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hal.core import Layout, Tensor, UnrepeatableError
from hal.graph import Field, Symbol
from hal.onnx.model import Model
from hal.onnx.segments import Continuation
from hal.onnx.tracing import Tracer
from hal.passes.precision import MixedPrecision
from hal.runtime.within import Within
from hal.tracer.trace import Trace


def inline(trace: Trace, model: Model, feeds: Mapping[str, Any]) -> dict[str, Tensor]:
    """The model's outputs. Each has memory of its own, as after a plain evaluation."""
    device = trace.constants.device
    if model.mixed_precision != MixedPrecision():  # The passes would lower the function's too.
        raise UnrepeatableError(f"the model {model.name} has a precision of its own")
    if not model.takes_symbolic_extents:
        raise UnrepeatableError(f"the model {model.name} has a plugin's operator")
    tensors = {
        k: x if isinstance(x, Tensor) else trace.constant(device, x) for k, x in feeds.items()
    }
    inputs = {k: _as_declared(trace.read(x), model.feedable[k]) for k, x in tensors.items()}
    graph, segment = Tracer(Continuation.of(model), trace.constants).segment(inputs)
    if segment.rest or not all(isinstance(check.verify, Within) for check in graph.checks):
        raise UnrepeatableError(f"the model {model.name} reads values back from the device")
    trace.builder.steps += graph.steps
    for check in graph.checks:
        if check.symbol.size:
            within: Any = check.verify
            indices = trace.tensor_of(check.symbol).astype("int64", copy=False)
            is_outside = (indices < within.low) | (indices >= within.end)
            trace.refuse_if(is_outside.any(), f"{check.label}: an index is out of range")
    return dict(zip(graph.outputs, trace.results(graph.steps, graph.outputs.values()), strict=True))


def _as_declared(x: Symbol, field: Field) -> Symbol:
    """With plain numbers for the extents that the model fixes, since kernels gain by those."""
    pairs = zip(x.shape, field.shape or x.shape, strict=True)
    shape = tuple(stated if type(stated) is int else own for own, stated in pairs)
    if not x.layout.is_contiguous:
        return x.with_layout(replace(x.layout, shape=shape))
    return x.with_layout(replace(Layout.dense(shape, x.dtype), offset=x.layout.offset))
