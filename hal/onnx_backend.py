"""hal behind ONNX's standard interface. Pass this module, or `on(device)`, as a backend."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import onnx
from onnx import helper
from onnx.backend import base

from hal.base import ArgumentError, DeviceError, UnsupportedError, as_array, as_dtype
from hal.function.executor import Executor
from hal.function.function import Function
from hal.graph.onnx_rule import NARROW_INTEGERS
from hal.loading import load
from hal.onnx.importing import import_model
from hal.plugin import selection

__all__ = [
    "Backend",
    "Prepared",
    "is_compatible",
    "on",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class Prepared(base.BackendRep):
    def __init__(self, function: Function) -> None:
        self.function = function
        self._narrow: dict[str, Any] = {}
        """The dtypes of outputs that the function gives in bytes."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position and by name. The inputs are a list, a dict, or one array."""
        names = [field.name for field in self.function.outputs]
        results = self.function.evaluate(_named([one.name for one in self.function.inputs], inputs))
        results |= {name: results[name].astype(dtype) for name, dtype in self._narrow.items()}
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    """`device` is a spec, as ONNX's "CPU" and "CUDA:1" are. None is the configured device."""

    _host: ClassVar[selection.DeviceSpec] = "cpu"

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            selection.device(cls._meant(device))
        except DeviceError:
            return False
        return True

    @classmethod
    def is_compatible(
        cls, model: onnx.ModelProto, device: selection.DeviceSpec = None, **kwargs: Any
    ) -> bool:
        try:
            cls.prepare(model, device, **kwargs).function.close()
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: selection.DeviceSpec = None, **kwargs: Any
    ) -> Prepared:
        """Load a model with the options of `hal.load`. Others, from ONNX's tools, are ignored."""
        options = {name: kwargs[name] for name in load.__kwdefaults__ or () if name in kwargs}
        prepared = Prepared(load(model, cls._meant(device), **options))
        for y in model.graph.output if isinstance(model, onnx.ModelProto) else ():
            if (declared := y.type.tensor_type.elem_type) in NARROW_INTEGERS:
                prepared._narrow[y.name] = helper.tensor_dtype_to_np_dtype(declared)
        return prepared

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: selection.DeviceSpec = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: selection.DeviceSpec = None,
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """The node has the meaning of `opset_version`, by default the newest."""
        if not (names := list(filter(None, node.output))):
            raise ArgumentError(f"the {node.op_type} node has no output")
        given = _named(list(filter(None, node.input)), inputs)
        feeds = {name: as_array(x) for name, x in given.items()}
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(as_dtype(x.dtype)), x.shape
            )
            for name, x in feeds.items()
        ]
        # Outputs that are asked for by name need no declared type, but a model needs an output.
        unread = helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph([node], "node", declared, [unread])
        proto = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        opened = selection.device(cls._meant(device))
        model = import_model(proto, opened.registry.onnx_rules)
        values = Executor(model, opened).values(feeds, names)
        outputs: list[Any] = [values.get(name) for name in names]
        return base.namedtupledict("Outputs", names)(*outputs)

    @classmethod
    def _meant(cls, device: selection.DeviceSpec) -> selection.DeviceSpec:
        is_host = device in ("CPU", "CPU:0") or (device is None and cls is not Backend)
        return cls._host if is_host else device


def on(device: selection.DeviceSpec) -> type[Backend]:
    """A backend that runs on `device` what ONNX's tools, which know no OpenCL, ask of "CPU"."""

    class Placed(Backend):
        _host = device

    return Placed


def _named(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise ArgumentError(f"{len(listed)} inputs were given for {list(names)}")
    return dict(zip(names, listed, strict=True))


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
