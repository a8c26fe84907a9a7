"""Running an operator at once, as the functions of `hal.ops` do.

Configuring a kernel takes longer than many kernels run. So a call remembers its launches, and a
later one with the same options and layouts repeats them on its own buffers.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hal.core.guard import Guard
from hal.core.kernel import Kernel, claim
from hal.core.layout import Layout
from hal.core.problem import device_of
from hal.core.program import Arguments, Program
from hal.core.tensor import Tensor
from hal.core.window import Window

_CALLS_KEPT = 1024


class _Launch(NamedTuple):
    program: Program
    window: Window
    values: bytes
    buffers: tuple[int, ...]
    """Positions among the call's inputs and result."""


@dataclass(frozen=True)
class _Call:
    result: Layout
    launches: Sequence[_Launch]

    def repeat(self, inputs: Sequence[Tensor]) -> Tensor:
        device = inputs[0].device
        result, queue = device.new_tensor(self.result), device.default_queue
        claim(inputs, [result], queue)
        handles = [tensor.allocation.handle for tensor in (*inputs, result)]
        with Guard(device.info.spec):
            for program, window, values, buffers in self.launches:
                program.launch(window, Arguments(tuple(handles[k] for k in buffers), values), queue)
        return result


_calls: dict[Hashable, _Call] = {}


def run_now(operator: str, *inputs: Tensor | None, out: Tensor | None, **options: Any) -> Tensor:
    """Enqueue an operator that has one output on its first input's device."""
    device, given = device_of(operator, inputs[0]), [x for x in inputs if x is not None]
    placements = tuple((device_of(operator, x), x.layout, x.offset, x.is_frozen) for x in given)
    # A caller's `out` must be checked for overlap every time.
    key = (operator, repr(options), placements) if out is None else None
    if call := _calls.get(key):
        return call.repeat(given)

    kernel = device.kernel(operator, *inputs, out=out, **options)
    kernel.run()
    if key and (call := _remember(kernel, given)):
        if len(_calls) >= _CALLS_KEPT:
            _calls.clear()
        _calls[key] = call
    return kernel.outputs[0]


def _remember(kernel: Kernel, inputs: Sequence[Tensor]) -> _Call | None:
    """The call, if it only launches programs, and only on the distinct buffers of its tensors."""
    tensors, launches = (*inputs, *kernel.outputs), kernel.launches
    positions = {id(tensor.allocation.handle): k for k, tensor in enumerate(tensors)}
    if launches is None or len(positions) < len(tensors):
        return None
    remembered = []
    for program, window, arguments in launches:
        if any(id(buffer) not in positions for buffer in arguments.buffers):
            return None
        buffers = tuple(positions[id(buffer)] for buffer in arguments.buffers)
        remembered.append(_Launch(program, window, arguments.values, buffers))
    return _Call(kernel.outputs[0].layout, remembered)
