"""Running an operator at once, as the functions of `hal.ops` do."""

from collections.abc import Hashable
from typing import Any

from hal.base import UnsupportedError
from hal.core import Allocation, BoundArguments, Kernel, Tensor, current_trace, device_of
from hal.core.dispatch import make_operator
from hal.runtime.call import Call, Footprint, call_of, describe_call, remember

_calls: dict[Hashable, Call] = {}


def run_now(operator: str, *inputs: Tensor | None, out: Tensor | None, **options: Any) -> Tensor:
    """Enqueue an operator that has one output on its first input's device."""
    device, given = device_of(operator, inputs[0]), [x for x in inputs if x is not None]
    if trace := current_trace():
        if options.pop("algorithm", None):
            raise UnsupportedError(f"under hal.jit, the device picks the algorithm of {operator}")
        return trace.apply(make_operator(device, operator, options), *given, out=out)

    frozen = [device_of(operator, x) and x.is_frozen for x in given]
    key, buffers, _ = describe_call([operator, repr(options), *frozen], given)
    # A caller's `out` must be checked for overlap every time.
    if out is None and (call := _calls.get(key)) and (results := call(buffers, [])):
        return results[0]
    kernel = device.kernel(operator, *inputs, out=out, **options)
    kernel.run()
    if out is None and (call := _as_call(kernel, buffers, given)):
        remember(_calls, key, call)
    return kernel.outputs[0]


def _as_call(kernel: Kernel, buffers: list[Allocation], inputs: list[Tensor]) -> Call | None:
    """The kernel as a repeatable call, if it only launches programs on its own tensors."""
    (out,), launches = kernel.outputs, kernel.launches
    places = [*buffers, out.allocation]
    if launches is None or not all(
        isinstance(one.arguments, BoundArguments) and {*one.arguments.allocations} <= {*places}
        for one in launches
    ):
        return None
    footprint = Footprint(
        arguments=len(buffers),
        reads=[places.index(x.allocation) for x in inputs if x.size],
        own={len(buffers): out.nbytes},
        results=[(len(buffers), out.layout)],
    )
    return call_of(kernel, places, footprint)
