"""Users' kernels as PyTorch's custom operators. PyTorch is imported when one is made."""

from __future__ import annotations

import importlib.util
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from hal.base import ArgumentError, UnsupportedError
from hal.core import Device, Tensor
from hal.kernels.calling import UserKernel
from hal.kernels.user import PortableKernel
from hal.plugin import selection

if TYPE_CHECKING:
    import torch

_Allocate: TypeAlias = Callable[..., Any]
_GRADIENT = "grad_"


def torch_operator(
    name: str,
    kernel: UserKernel,
    *,
    backward: UserKernel | None = None,
    allocate: _Allocate | None = None,
    window: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Register a kernel as the operator `name`, such as "mine::swish". No tensor is copied.

    The operator takes the kernel's inputs and then its scalars, and returns its outputs. Those are
    what `allocate` returns for the same arguments by keyword, as in `lambda x: x.new_empty(8)`. By
    default each is like the first input, broadcast if the kernel is elementwise. An output that the
    body indexes starts at 0. `window` likewise gives what a call of the kernel would get first.

    `backward` reads `grad_y` for an output `y`, and any of the kernel's own arguments by their
    names. It writes `grad_x` for each input `x` that has a gradient.
    """
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError("torch_operator needs PyTorch; install it with `pip install torch`")
    for one in (kernel, backward or kernel):
        if not isinstance(one, UserKernel) or not one.inputs:
            raise ArgumentError(f"torch_operator takes kernels that have an input, not {one!r:.60}")
    if not isinstance(name, str) or name.count("::") != 1:
        raise ArgumentError(
            f'an operator is named with its namespace, as "mine::swish", not {name!r}'
        )
    for word in filter(keyword.iskeyword, (*kernel.inputs, *kernel.scalars)):
        raise ArgumentError(f"PyTorch cannot call an argument {word!r}; rename it")

    def like_first(**given: Any) -> tuple[torch.Tensor, ...]:
        return tuple(_like(given[kernel.inputs[0]], kernel, given) for _ in kernel.outputs)

    if allocate is None and getattr(kernel, "kind", "") == "reduction":
        raise ArgumentError(f"{kernel.name} is a reduction; say with allocate= what it returns")
    forward: Callable[..., Any] = _register(name, kernel, allocate or like_first, window)
    if backward is not None:
        _differentiate(name, forward, kernel, backward)
    return forward


def _register(
    name: str,
    kernel: UserKernel,
    allocate: _Allocate,
    window: Callable[..., Any] | None,
    unread: Sequence[str] = (),
) -> Any:
    """`unread` names further inputs, which only `allocate` gets."""
    import torch

    inputs, count = (*kernel.inputs, *unread), len(kernel.outputs)
    names = (*inputs, *kernel.scalars)

    def allocated(*arguments: Any) -> Any:
        # PyTorch would take the tangent to be 0, and does not show an operator whether it has one.
        if torch.autograd.forward_ad._current_level >= 0:
            raise UnsupportedError(
                f"{name} has no forward-mode derivative, which torch.func.jvp and dual tensors "
                f"need; use torch.autograd.grad"
            )
        results = allocate(**dict(zip(names, arguments, strict=True)))
        results = tuple(results) if isinstance(results, tuple | list) else (results,)
        if len(results) != count:
            raise ArgumentError(
                f"allocate must return a tensor for each of {', '.join(kernel.outputs)}"
            )
        return results if count > 1 else results[0]

    def run(*arguments: Any) -> Any:
        given, results = dict(zip(names, arguments, strict=True)), allocated(*arguments)
        outputs = dict(zip(kernel.outputs, results if count > 1 else (results,), strict=True))
        for one in kernel.scattered:
            outputs[one].zero_()
        device = _device_of(name, arguments[0])
        tensors = {**{one: given[one] for one in kernel.inputs}, **outputs}
        with _borrowed(device, tensors) as shared:
            kernel(window and window(**given), **shared, **{x: given[x] for x in kernel.scalars})
        return results

    parameters = [*(f"Tensor {x}" for x in inputs), *(f"Scalar {x}" for x in kernel.scalars)]
    returned = f"({', '.join(['Tensor'] * count)})" if count > 1 else "Tensor"
    schema = f"({', '.join(parameters)}) -> {returned}"
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    operator.register_fake(allocated)
    return operator


@contextmanager
def _borrowed(device: Device, tensors: Mapping[str, torch.Tensor]) -> Iterator[dict[str, Tensor]]:
    """The same memory as hal's tensors, of which nothing is held afterwards."""
    import torch

    shared = {name: device.from_dlpack(x.detach()) for name, x in tensors.items()}
    try:
        yield shared
        for tensor in shared.values():
            tensor.allocation.settle()  # PyTorch will read it without asking.
    finally:
        if device.info.is_gpu:
            # PyTorch's stream waits for ours, and so does whatever it next does with this memory.
            ours = torch.cuda.ExternalStream(device.default_queue.native.ptr, device.info.index)  # type: ignore[no-untyped-call]
            torch.cuda.current_stream(device.info.index).wait_stream(ours)
            for name in shared:
                shared[name].allocation.forget_queues()
        shared.clear()
        device.memory_stats()  # The pool lets go of dead tensors when it is next asked something.


def _differentiate(name: str, forward: Any, kernel: UserKernel, backward: UserKernel) -> None:
    incoming = [_GRADIENT + y for y in kernel.outputs]
    _require(backward, backward.inputs, [*incoming, *kernel.inputs, *kernel.outputs])
    _require(backward, backward.scalars, kernel.scalars)
    _require(backward, backward.outputs, [_GRADIENT + x for x in kernel.inputs])
    wanted = [one.removeprefix(_GRADIENT) for one in backward.outputs]
    # The gradients are shaped after these, which the kernel need not read.
    unread = [x for x in wanted if x not in backward.inputs]

    def allocate(**given: Any) -> list[torch.Tensor]:
        return [_like(given[x], backward, given) for x in wanted]

    gradients = _register(f"{name}_backward", backward, allocate, None, unread)
    kept = [x for x in (*backward.inputs, *unread) if x not in incoming]

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        outputs = output if len(kernel.outputs) > 1 else (output,)
        names = (*kernel.inputs, *kernel.scalars, *kernel.outputs)
        known = dict(zip(names, (*inputs, *outputs), strict=True))
        ctx.save_for_backward(*(known[x] for x in kept))
        ctx.scalars = [known[x] for x in backward.scalars]

    def propagate(ctx: Any, *given: Any) -> tuple[Any, ...]:
        for x, is_needed in zip(kernel.inputs, ctx.needs_input_grad, strict=False):
            if is_needed and x not in wanted:
                raise ArgumentError(
                    f"{x} of {name} requires a gradient, but {backward.name} writes no "
                    f"{_GRADIENT}{x}; write it, or pass {x}.detach()"
                )
        known = dict(zip((*kept, *incoming), (*ctx.saved_tensors, *given), strict=True))
        results = gradients(*(known[x] for x in (*backward.inputs, *unread)), *ctx.scalars)
        found = dict(zip(wanted, results if len(wanted) > 1 else (results,), strict=True))
        return tuple(map(found.get, (*kernel.inputs, *kernel.scalars)))

    forward.register_autograd(propagate, setup_context=save)


def _require(backward: UserKernel, names: Sequence[str], known: Sequence[str]) -> None:
    if strays := [name for name in names if name not in known]:
        raise ArgumentError(
            f"{backward.name} has {strays[0]}, where it may have {', '.join(known) or 'none'}"
        )


def _like(x: torch.Tensor, kernel: UserKernel, given: Mapping[str, Any]) -> torch.Tensor:
    """An empty result like `x`. Autograd sums a broadcast gradient down to its input's shape."""
    import torch

    if not isinstance(kernel, PortableKernel):  # A native one may take its output as flat.
        return x.new_empty(x.shape)
    if kernel.index is None and not kernel.scattered:
        x = torch.broadcast_tensors(x, *(given[name] for name in kernel.inputs))[0]  # type: ignore[no-untyped-call]
    return torch.empty_like(x)


def _device_of(name: str, x: torch.Tensor) -> Device:
    if x.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"{name} takes tensors on cpu and cuda, not on {x.device}")
    return selection.device(f"{x.device.type}:{x.device.index or 0}")
