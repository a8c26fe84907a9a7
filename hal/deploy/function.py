"""A function of a compiled model, which looks its executables up."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from hal.base import ArgumentError, DeviceError, Precision, UnsupportedError, as_precision
from hal.core import Device, DeviceInfo, Layout, UnrepeatableError
from hal.deploy.container import Reader, opened
from hal.deploy.executables import DecodingRunner
from hal.deploy.host import StoredDevice, runs_here
from hal.deploy.values import Decoder
from hal.graph import Field, Interface, Symbol
from hal.runtime.arguments import Arguments, Shaped
from hal.runtime.executable import Entry, Executable
from hal.runtime.plan import Plan
from hal.runtime.runner import Instance, Only

if TYPE_CHECKING:
    from hal.plugin.selection import DeviceSpec


class StoredModel:
    """All that its target needs has been read and checked, so nothing depends on the file later."""

    def __init__(self, path: Path, spec: DeviceSpec) -> None:
        self._path, self.placement = path.absolute(), dict[str, str]()
        with opened(path) as file:
            self._file, (self._target, self.device) = file, _chosen(file, spec)
            self.model = _interface(file)
            self.takes_tensors = not isinstance(self.device, StoredDevice)
            (file.keep_aside if self.takes_tensors else file.keep)(self._target["blobs"])

    def at(self, precision: Precision, keep_float32: Sequence[str]) -> StoredModel:
        if as_precision(precision) not in ("float32", self.model.precision) or keep_float32:
            raise ArgumentError(
                f"{self._file.path} was compiled in {self.model.precision}; give precision and "
                f"keep_float32 to `hal compile`"
            )
        return self

    def executor(self, model: Interface, caches: Mapping[str, int]) -> _StoredRunner:
        return _StoredRunner(self._file, self._target, self.device, self.model.constants)

    def traced(self, trace: object, feeds: object) -> NoReturn:
        raise UnrepeatableError(f"{self._path.name} is compiled already")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._path, self.device.info.spec, self._file.index["blobs"])


class _StoredRunner(DecodingRunner):
    def __init__(
        self, file: Reader, target: dict[str, Any], device: Device, stored: Mapping[str, Symbol]
    ) -> None:
        super().__init__(device, file.index["model"].get("caches", {}), file.blob, 0)
        self._file, self._target = file, target
        self._stored = {name: np.asarray(one.value) for name, one in stored.items()}

    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        return super().results(self._completed(inputs), only)

    def _run(self, instance: Instance, entry: Entry, feeds: Any, *rest: Any) -> Plan:
        return super()._run(instance, entry, self._completed(feeds), *rest)

    def _entry(self, only: Only) -> Entry:
        if only is not None:
            raise UnsupportedError(f'a compiled model keeps only its outputs, and not "{only[0]}"')
        return self._whole

    def _listed(self) -> Iterable[Any]:
        own: list[Any] = self._target["executables"]
        if self._file.version > 1:
            return own
        shapes = ([x for name in sorted(named) for x in named[name]] for named, _ in own)
        constants = ([None if isinstance(x, str) else x for x in one] for one in shapes)
        return [(0, one, blob) for one, (_, blob) in zip(constants, own, strict=True)]

    def _decode(self, text: bytes) -> Executable:
        if self._file.version > 1:
            return super()._decode(text)
        from hal.deploy.version1 import translate  # It needs a part of the compiler.

        return translate(json.loads(text), self, self._target["programs"])

    def _missing(self, entry: Entry, arguments: Arguments, earlier: object) -> Iterator[Executable]:
        yield from self._fitting(entry, arguments)
        held = " and ".join(map("=".join, self._target.get("extents", {}).items()))
        scope = f" It was compiled for all sizes that the model takes within {held}." * bool(held)
        raise UnsupportedError(
            f"{self._file.path} has no kernels for {self._described(entry, arguments)}.{scope} If "
            f"the ONNX model takes these shapes, compile it again with an --extent that has them"
        )

    def _described(self, entry: Entry, arguments: Arguments) -> str:
        if entry.depth:
            return f"the values {list(arguments.numbers)} that the model computes for these inputs"
        kinds: Any = arguments.key
        extents = iter(arguments.numbers)
        shapes = [f'"{name}" {tuple(islice(extents, rank))}' for name, _, rank in kinds]
        caches = f" and caches whose extents are among {sorted({*extents})}"
        return ", ".join(shapes) + caches * bool(self.caches)

    def _completed(self, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
        """An executable takes either all of the stored weights that may be fed, or none."""
        if not (fed := [name for name in self._stored if name in feeds]):
            return feeds
        if refusal := self._target.get("refusal of state"):
            raise UnsupportedError(
                f'{self._file.path} cannot be fed the stored weight "{fed[0]}": {refusal}'
            )
        return {**self._stored, **feeds}


def _chosen(file: Reader, spec: DeviceSpec) -> tuple[dict[str, Any], Device]:
    """The first target that runs here. Without a spec, the file chooses the backend."""
    backend, targets = file.index["backend"], file.index["targets"]
    info = spec.info if isinstance(spec, Device) else spec
    asked = info.spec if isinstance(info, DeviceInfo) else backend if info is None else info
    if str(asked).partition(":")[0].strip().casefold() != backend:
        raise DeviceError(f"{file.path} was compiled for {backend}, and cannot run on {asked}")
    if "library" in targets[0]:
        for target in targets:
            if runs_here(file, target):
                return target, StoredDevice(file, target)
        names = ", ".join(f"{x['name']} ({x['system']}, {x['machine']})" for x in targets)
        raise UnsupportedError(
            f"{file.path} was compiled for {names}, which this machine is not; "
            f"add a --target for it to `hal compile`"
        )

    from hal.plugin import selection  # Finding the plugins takes longer than all the rest.

    device = selection.device(backend if spec is None else spec)
    if device.info.name != targets[0]["name"]:
        raise UnsupportedError(
            f"{file.path} was compiled for {targets[0]['name']}, but {device.info.spec} is "
            f"{device.info.name}; compile it again there"
        )
    return targets[0], device


def _interface(file: Reader) -> Interface:
    stored, value = file.index["model"], Decoder(file.index["calls"], file.blob)
    inputs, overridable, outputs = (
        tuple(Field(*value(one)) for one in stored[key])
        for key in ("inputs", "optional", "outputs")
    )
    return Interface(
        name=stored["name"],
        inputs=inputs,
        overridable=overridable,
        outputs=outputs,
        constants={
            name: Symbol.constant(value(elements).reshape(shape))
            for name, (elements, shape) in stored.get("weights", {}).items()
        },
        precision=stored["precision"],
        files=(file.path,),
        metadata=stored["metadata"],
    )


def _reopened(path: Path, spec: str, blobs: list[list[int]]) -> StoredModel:
    if (model := StoredModel(path, spec))._file.index["blobs"] != blobs:
        raise ArgumentError(f"{path} has changed since its function was pickled")
    return model
