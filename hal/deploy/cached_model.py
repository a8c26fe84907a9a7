"""An ONNX model that is in the compile cache, or will be once it has run.

The cache has the imported model too, so a function can compile for new sizes without the ONNX file.
"""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hal.base import ModelError, cached_property
from hal.core import Device, Recorder, Tensor
from hal.deploy.cache_folder import CacheFolder
from hal.deploy.cache_key import digest_of, files_digest, settings_digest
from hal.deploy.cached_runner import CachedRunner
from hal.files.reading import stamp
from hal.function.function import Supplier
from hal.graph import Interface, Symbol
from hal.kernels.cache import cached_build, model_limit, models_folder
from hal.runtime.arguments import Feeds

if TYPE_CHECKING:
    from hal.function.imported import Imported

_SMALLEST_BYTES = 1 << 20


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
                return CachedModel(
                    CacheFolder(models_folder() / key), device, settings, stamps, read
                )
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

    def executor(self, model: Interface, caches: Mapping[str, int]) -> CachedRunner:
        return CachedRunner(self, model, caches)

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
