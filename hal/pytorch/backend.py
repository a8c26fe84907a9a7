"""`torch.compile(backend="hal")`. PyTorch sees to mutation, and hands over a pure graph."""

import operator
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Node, map_arg
from xxhash import xxh3_128_digest

from hal.base import Lock, UnsupportedError, dlpack
from hal.function.function import Function
from hal.function.imported import Imported
from hal.graph import Symbol
from hal.onnx.importing import import_model
from hal.plugin import selection
from hal.pytorch.exporting import DECOMPOSITIONS, graph_as_onnx

# Otherwise nn.MultiheadAttention is traced as one operator, which the exporter does not know.
torch.backends.mha.set_fastpath_enabled(False)

_digests = weakref.WeakKeyDictionary[torch.UntypedStorage, bytes]()
_marking = Lock()


def compile_graph(module: Any, inputs: Any, *, options: dict[str, Any] | None = None) -> Any:
    compilers = {"fw_compiler": _refuse, "inference_compiler": partial(_Graph, **options or {})}
    return aot_autograd(**compilers, decompositions=DECOMPOSITIONS)(module, inputs)


def _refuse(*_: object) -> NoReturn:
    raise UnsupportedError("hal has no gradients; call under torch.no_grad() or inference_mode()")


class _Graph:
    """A traced graph, which serves all instances of a module. So the weights are arguments."""

    _boxed_call = True  # PyTorch passes the arguments as one list.

    def __init__(self, module: Any, _: Any, device: Any = None, precision: Any = "float32") -> None:
        self._device, end = selection.device(device), module.graph.output_node()
        outputs = _bases(end) or [next(iter(module.graph.nodes))]  # A model must have one.
        self._results, self._outputs = end.args[0], {y: _form(y.meta["val"]) for y in outputs}
        proto = graph_as_onnx(module, [*self._outputs])
        self._model = import_model(proto, self._device.registry.onnx_rules, precision)
        traced: Any = torch._guards.TracingContext.get().fw_metadata
        fixed = {*traced.static_input_indices} - {*traced.mutated_inp_runtime_indices}
        self._weights = [self._model.inputs[k].name for k in fixed]
        self._functions: dict[object, tuple[list[bytes], Function, object]] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        given = {field.name: x for field, x in zip(self._model.inputs, arguments, strict=True)}
        function = self._function({name: given.pop(name) for name in self._weights})
        feeds = {name: self._feed(x) for name, x in given.items()}
        pairs = zip(self._outputs.items(), function.evaluate(feeds).values(), strict=True)
        known = {node: form(torch.from_dlpack(dlpack.exported(y))) for (node, form), y in pairs}  # type: ignore[attr-defined]

        def value(y: Any) -> Any:
            return known[y] if y in known else y.target(*map_arg(y.args, value), **y.kwargs)

        return map_arg(self._results, value)

    def _function(self, weights: dict[str, torch.Tensor]) -> Function:
        """The model with copies of these weights as constants, kept until one changes or dies."""
        tensors, model = weights.values(), self._model
        storages, digests = [x.untyped_storage() for x in tensors], list(map(_digest, tensors))
        key = (*map(id, storages), *((x.storage_offset(), x.shape, x.stride()) for x in tensors))
        if (kept := self._functions.get(key)) and kept[0] == digests:
            return kept[1]
        copies = {name: dlpack.imported(x.detach().cpu().clone()) for name, x in weights.items()}
        constants = {**model.constants, **{name: Symbol.constant(x) for name, x in copies.items()}}
        inputs = tuple(x for x in model.inputs if x.name not in weights)
        model = replace(model, inputs=inputs, constants=constants)
        function = Function(Imported(model, self._device), {}, is_read=False)
        watchers = [weakref.ref(one, partial(self._functions.pop, key)) for one in storages]
        self._functions[key] = digests, function, watchers
        return function

    def _feed(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if not x.is_cpu and x.__dlpack_device__() == self._device.dlpack_device:
            return self._device.from_dlpack(x.detach())
        return dlpack.imported(x.detach().cpu())


def _bases(node: Node) -> list[Node]:
    """What a result is a view of. PyTorch makes the views, so that results share their memory."""
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    if node.op == "output" or getattr(source.target, "is_view", False):
        return [base for one in node.all_input_nodes for base in _bases(one)]
    return [node]


def _form(traced: Any) -> Any:
    """What gives a result the type, the device and the order in memory that PyTorch expects."""
    if not isinstance(traced, torch.Tensor):
        return torch.Tensor.item
    order, device = traced.dim_order(), traced.device
    return lambda y: y.to(device).permute(order).contiguous().movedim([*range(y.ndim)], order)


def _digest(weight: torch.Tensor) -> bytes:
    """The digest of a weight's storage, which is read again only if it may have been written.

    A tensor's version misses writes through `.data`, but every write by PyTorch ends the mark of
    copy-on-write that a lazy clone sets. Memory that NumPy or a file shares gets no such mark.
    """
    storage = weight.untyped_storage()
    if not torch._C._is_cow_tensor(weight) or storage not in _digests:  # type: ignore[attr-defined]
        with _marking:
            content = weight.new_empty(0, dtype=torch.uint8).set_(storage)
            _digests[storage] = xxh3_128_digest(dlpack.imported(content.cpu()).data)
            with suppress(RuntimeError):
                if storage.resizable():
                    torch._lazy_clone(content)
    return _digests[storage]
