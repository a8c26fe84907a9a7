"""An ONNX model that is in the compile cache, or will be once it has run.

The cache has the imported model too, so a function can compile for new sizes without the ONNX file.
"""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from xxhash import xxh3_128_hexdigest

from hal.base import HalError, Lock, ModelError, UnsupportedError, cached_property
from hal.core import Allocation, Device, Layout, Recorder, Tensor
from hal.deploy.cache_folder import CacheFolder
from hal.deploy.cache_key import digest_of, files_digest, settings_digest
from hal.deploy.executables import DecodingRunner, Encoding, contents_of
from hal.deploy.values import Encoder
from hal.files.reading import stamp
from hal.function.function import Supplier
from hal.graph import Interface, Symbol
from hal.kernels.cache import cached_build, model_limit, models_folder
from hal.runtime.arguments import Arguments, Feeds, Shaped
from hal.runtime.assembler import Assembler
from hal.runtime.caches import NO_CACHES, Caches
from hal.runtime.executable import Entry, Executable
from hal.runtime.plan import Plan
from hal.runtime.runner import Evaluation, Instance, Only

if TYPE_CHECKING:
    from hal.function.compiling import Compiled
    from hal.function.executor import Executor
    from hal.function.imported import Imported

_SMALLEST_BYTES = 1 << 20
_MOST_EXECUTABLES = 64  # Some models compile for every input.


def cached(path: Path, device: Device, options: object, read: Callable[[], Imported]) -> Supplier:
    """The model by way of the cache, or else as `read` imports it with these options."""
    read, size = cache(read), (stamp(path) or (0, 0))[1]

    def list_files(listing: Path) -> None:
        others = (one.relative_to(path.parent) for one in read().model.files[1:])
        listing.write_text(json.dumps(list(map(str, others))))

    with suppress(OSError):
        # A file with external weights has their "location".
        if size and model_limit() and (size >= _SMALLEST_BYTES or b"location" in path.read_bytes()):
            stamps, own = {path: stamp(path)}, files_digest([path])
            names = json.loads(cached_build("external weights", own, list_files).read_text())
            others = [path.parent / name for name in names]
            stamps |= {one: stamp(one) for one in others}
            size += sum(one.stat().st_size for one in others)
            if _SMALLEST_BYTES <= size <= model_limit() // 2:  # Both plain and packed weights.
                settings = settings_digest(device)
                key = digest_of(own, names, files_digest(others), options, settings)
                folder = CacheFolder(models_folder() / key)
                return CachedModel(folder, device, settings, stamps, read)
    return read()


@dataclass(frozen=True, kw_only=True)
class _Interface(Interface):
    names: list[str]

    @property
    def tensor_names(self) -> list[str]:
        return self.names


class CachedModel:
    """`stamps` are those of the files that the folder's key was made from."""

    takes_tensors = True

    def __init__(
        self,
        folder: CacheFolder,
        device: Device,
        settings: str,
        stamps: Mapping[Path, object],
        read: Callable[[], Imported],
    ) -> None:
        self.folder, self.device, self.placement = folder, device, dict[str, str]()
        self._settings, self._stamps, self._read = settings, stamps, read
        self.model: Interface
        try:
            parts, weights = self._unpickled("interface")
            constants = {name: Symbol.constant(x) for name, x in weights.items()}
            self.model = _Interface(**parts | {"constants": constants, "files": tuple(stamps)})
        except ModelError:
            self.model = (imported := read()).model
            self.imported = imported
            if imported.model.stamps != stamps:
                raise OSError("the files have changed since the key was made") from None

    @cached_property
    def imported(self) -> Imported:
        from hal.function.imported import Imported

        try:
            model = self._unpickled("model").unpack(self.device.registry.onnx_rules)
        except ModelError as error:
            if any(stamp(path) != known for path, known in self._stamps.items()):
                name = self.model.files[0]
                raise ModelError(f"{error}, and {name} has changed; load it again") from error
            return self._read()
        return Imported(replace(model, files=self.model.files), self.device)

    def executor(self, model: Interface, caches: Mapping[str, int]) -> _CachedRunner:
        return _CachedRunner(self, model, caches)

    def traced(self, trace: Recorder, feeds: Feeds) -> dict[str, Tensor]:
        return self.imported.traced(trace, feeds)

    def has_same_settings(self) -> bool:
        """Whether what is compiled now still belongs under the key."""
        return settings_digest(self.device) == self._settings

    def store(self) -> None:
        """Write the model and its interface, unless the folder has them."""
        from hal.onnx.pickling import PackedModel

        if not (self.folder.path / "model.hal").exists():
            model = self.imported.model
            parts = {x.name: getattr(model, x.name) for x in fields(Interface)}
            parts |= {"constants": {}, "names": model.tensor_names}
            weights = {x: one.value for x, one in model.constants.items() if x in model.feedable}
            with self.folder.new_file("model") as index:
                index["interface"] = self._pickled((parts, weights))
                index["model"] = self._pickled(PackedModel.of(model))

    def _pickled(self, value: object) -> list[str]:
        """Blobs: the pickle, and then its arrays. The cache holds code, and is trusted as such."""
        arrays: list[Any] = []
        text = pickle.dumps(value, 5, buffer_callback=arrays.append)
        return list(map(self.folder.add, [text, *(one.raw() for one in arrays)]))

    def _unpickled(self, name: str) -> Any:
        if not (index := self.folder.indexes.get(self.folder.path / "model.hal")):
            raise ModelError("the compile cache lacks the model")
        text, *arrays = map(self.folder.blob, index[name])
        return pickle.loads(text.data, buffers=arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.imported.__reduce__()


class _MissError(Exception):
    """No cached executable takes these sizes."""


class _CachedRunner(DecodingRunner):
    """An evaluation that the cache cannot finish starts again in an `Executor`."""

    def __init__(self, source: CachedModel, model: Interface, caches: Mapping[str, int]) -> None:
        first = digest_of(caches, list(model.feedable))
        super().__init__(source.device, caches, source.folder.blob, first)
        self._source, self._model, self._folder, self._lock = source, model, source.folder, Lock()
        self._digests: WeakKeyDictionary[Allocation, str] = WeakKeyDictionary()
        self._adopted: dict[Executable, Executable] = {}
        """The executor's executables, and their twins that lead to this runner's entries."""
        self._is_caching = self._is_writing = True

    @cached_property
    def _executor(self) -> Executor:
        imported, own = self._source.imported, self._model
        model = replace(imported.model, inputs=own.inputs, overridable=own.overridable)
        return imported.executor(model, self.caches)

    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        if only is None:
            with suppress(_MissError):
                return super().results(inputs)
        return self._executor.results(inputs, only)

    def _listed(self) -> Iterable[Any]:
        indexes = reversed([*self._folder.indexes.values()])
        return [index["executable"] for index in indexes if "executable" in index]

    def _missing(self, entry: Entry, arguments: Arguments, earlier: object) -> Iterator[Executable]:
        with suppress(ModelError):  # The cache is damaged.
            yield from self._fitting(entry, arguments)
        raise _MissError

    def _run(
        self,
        instance: Instance,
        entry: Entry,
        feeds: Mapping[str, Any],
        evaluation: Evaluation[Any],
        caches: Caches = NO_CACHES,
    ) -> Plan:
        if self._is_caching and evaluation.only is None:
            with suppress(_MissError):
                return super()._run(instance, entry, feeds, evaluation, caches)
        executor, plans, only = self._executor, list[Any](), evaluation.only
        again = Evaluation(only, plans.append if self._is_caching else None, evaluation.lends)
        plan = executor._run(instance, executor._entry(only), feeds, again, caches)
        if plans:
            with self._lock:
                self._learn([one.executable for one in plans], is_whole=only is None)
            if only is None:
                instance.plans.clear()  # They may lead to the same miss.
        return plan

    def _learn(self, chain: Sequence[Executable], *, is_whole: bool) -> None:
        """Take note of the executables that an evaluation has run, one for each segment."""
        try:
            if is_whole:
                self._adopt(chain)
        except UnsupportedError:
            self._is_caching, self._adopted = False, {}
            self._forget(lambda one: True)
        if self._decoded:  # The executor has packed the weights again, so the cache's give way.
            places = {x for one in chain for command in one.commands for x in command.buffers}
            weights = {self._digest(x): x for x in places if not isinstance(x, int)}
            doubled = [key for key, x in weights.items() if self._weights.get(key, x) is not x]
            self._weights.update(weights)
            if doubled:
                self._forget(lambda one: one.origin is None)
            for key in doubled:
                self._folder.page_out(key)

    def _forget(self, is_dropped: Callable[[Executable], bool]) -> None:
        self._decoded = {}
        for entry in [*self._entries.values()]:
            entry.executables = tuple(one for one in entry.executables if not is_dropped(one))

    def _adopt(self, chain: Sequence[Executable]) -> None:
        if len(self._adopted) >= _MOST_EXECUTABLES or any(map(_needs_python, chain)):
            raise UnsupportedError("only the executor can run the model")
        entry: Any = self._whole
        for one in chain:
            if one not in self._adopted:
                later = one.following
                later = later and self.entry(_following_name(entry, one.origin), later.depth)
                self._adopted[one] = replace(one, following=later) if later else one
                self._is_writing = self._is_writing and self._write(self._adopted[one], entry)
            own = self._adopted[one]
            entry.executables = (own, *(x for x in entry.executables if x.origin is not one.origin))
            entry = own.following

    def _write(self, one: Executable, entry: Entry) -> bool:
        """Tells whether the cache took it."""
        with suppress(HalError, MemoryError, OSError):
            self._folder.scan()
            if len(self._folder.indexes) < _MOST_EXECUTABLES and self._source.has_same_settings():
                self._source.store()
                with self._folder.new_file() as index:
                    encoding = Encoding(self._folder.add)
                    encoding.weights = {x: k for x, k in self._digests.items() if k in self._folder}
                    index["executable"] = encoding.add(entry, one)
                self._digests.update(encoding.weights)
                return True
        return False

    def _digest(self, weights: Allocation) -> str:
        if weights not in self._digests:
            self._digests[weights] = xxh3_128_hexdigest(contents_of(weights).data)
        return self._digests[weights]


def _needs_python(one: Executable) -> bool:
    return bool(one.origin.segment.node) or not all(command.program for command in one.commands)


def _following_name(entry: Entry, segment: Compiled) -> str:
    """Equal in all processes whose traces took the same path, and left their tensors alike."""
    code, value = Assembler(segment.signature.arguments), Encoder(lambda x: x.tobytes().hex())
    code.require(segment.guards)
    kept = [
        [segment.memory.slots[x.storage], x.dtype, *map(code.register, numbers)]
        for x in segment.graph.kept
        for numbers in [(x.layout.offset, *x.shape, *x.layout.element_strides)]
    ]
    guards = code.finish()
    constants = list(map(value, (segment.signature.key, *guards.initial)))
    return digest_of(entry.name, replace(guards, initial=constants), value.calls, kept)
