"""A model on a device."""

from collections import namedtuple
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count, repeat
from os import PathLike
from typing import Any

import numpy as np

from hal.base import KEY, ArgumentError, BoundsError, DTypeError, StateError, UnsupportedError
from hal.function.function import Function
from hal.graph import Field
from hal.loading import supplier_of
from hal.ort.options import SessionOptions
from hal.ort.providers import chosen, provider_of
from hal.ort.values import IOBinding, OrtValue, type_name
from hal.runtime.thread_pool import MOST_THREADS

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg", "set_seed"]
ModelMetadata = namedtuple(
    "ModelMetadata",
    "producer_name graph_name domain description graph_description version custom_metadata_map",
)
NodeArg = namedtuple("NodeArg", "name type shape")
_seeds: list[int] = []


class _InputError(ArgumentError, BoundsError, DTypeError):
    """To ONNX Runtime, a wrong index or dtype is an `InvalidArgument` too."""


def set_seed(seed: int) -> None:
    _seeds[:] = [seed]


class InferenceSession:
    """A model on the user's device, or else on the first of `providers` that is present."""

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Any = None,
        provider_options: Any = None,
        **ignored: object,
    ) -> None:
        self._source, self._options = path_or_bytes, deepcopy(sess_options or SessionOptions())
        self._model_path = str(self._source) if isinstance(self._source, str | PathLike) else None
        if self._options.enable_profiling or self._options.optimized_model_filepath:
            raise UnsupportedError("hal.ort has no enable_profiling or optimized_model_filepath")
        self.set_providers(providers, provider_options)

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        supplier: Any = supplier_of(self._source, *chosen(providers or (), provider_options))
        inputs = tuple(map(self._overridden, supplier.model.inputs))
        self._model = supplier.model = replace(supplier.model, inputs=inputs)
        self._scalars = {one.name for one in inputs if one.shape == ()}
        self._function = function = Function(supplier, {}, is_read=False)
        if _seeds and function._keys:
            function._keys = map(np.array, zip(repeat(_seeds[0]), count()))
        info = function.device.info
        own = {provider_of(info.backend): {"device_id": str(info.index)} if info.is_gpu else {}}
        # An application that finds CUDA first moves its tensors there, perhaps without the means.
        if info.backend == "cuda" and providers and "CUDA" not in str(providers):
            own = {"CPUExecutionProvider": {}} | own
        self._providers, self._provider_options = list(own), own

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> list[Any]:
        return list(map(np.asarray, self._run(output_names, input_feed, run_options)))

    def run_with_ort_values(self, *arguments: Any, **named: Any) -> list[OrtValue]:
        return list(map(OrtValue, self.run(*arguments, **named)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        self._function.device.synchronize()  # Another library may be writing the bound memory.
        iobinding.store(self._run([*iobinding.outputs], iobinding.inputs, run_options))
        self._function.device.synchronize()

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        with suppress(ArgumentError, StateError):  # Shapes may follow from what a run is fed.
            found = self._function._executor.results(self._function._layouts_for({}))
            return _node_args(replace(y, shape=found[y.name].shape) for y in self._model.outputs)
        return _node_args(map(self._overridden, self._model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(one for one in self._model.overridable if one.name != KEY)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(graph_name=self._model.name, **self._model.metadata)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def get_session_options(self) -> SessionOptions:
        return self._options

    def disable_fallback(self) -> None:
        """A session never changes its device by itself, and has no profile to end."""

    enable_fallback = end_profiling = disable_fallback

    def _run(self, names: Any, feed: Any, options: Any) -> list[Any]:
        if options and options.terminate:
            raise StateError("the run was not begun, since its options say to terminate")
        feeds = {name: x.data if type(x) is OrtValue else x for name, x in feed.items()}
        for name in self._scalars.intersection(feeds):  # ONNX Runtime does not check their rank.
            if getattr(x := feeds[name], "ndim", None) != 0 and np.size(x) == 1:
                feeds[name] = x.reshape(()) if hasattr(x, "dtype") else np.ravel(x).item()
        token = MOST_THREADS.set(max(self._options.intra_op_num_threads, 0))
        try:
            outputs = self._function.evaluate(feeds, outputs=names or None)
        except (BoundsError, DTypeError) as error:
            raise _InputError(*error.args) from error
        finally:
            MOST_THREADS.reset(token)
        return [outputs[name] for name in names or self._model._output_names]

    def _overridden(self, field: Field) -> Field:
        extents: dict[Any, Any] = self._options._extents
        return replace(field, shape=field.shape and tuple(extents.get(x, x) for x in field.shape))


def _node_args(fields: Iterable[Field]) -> list[NodeArg]:
    return [NodeArg(x.name, type_name(x.dtype), list(x.shape or ())) for x in fields]
