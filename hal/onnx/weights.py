"""Reading the tensors that a model stores, in its own file or beside it."""

import math
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import onnx

from hal.base import Array, DType, ModelError
from hal.base.paging import SpillFile
from hal.files.reading import reading, stamp
from hal.graph.limits import MOST_REREADS
from hal.graph.onnx_rule import NARROW_INTEGERS, stored_dtype
from hal.onnx.skimming import OWN_FILE
from hal.symbolic.integers import ceil_div

LARGE_BYTES = 16 << 20
"""The size from which a file's weights are worth keeping out of memory."""


class Weights:
    def __init__(self, model_path: Path | None, model_stamp: object = None) -> None:
        self._model_path = model_path
        self.files: dict[Path, object] = {model_path: model_stamp} if model_path else {}
        """The model's and those of its external weights, each with its stamp from before."""
        self._bytes_read: Counter[tuple[int, int]] = Counter()
        """The bytes read from each file, by device and inode, since a file may have many names."""
        self._spill = SpillFile()

    def close(self) -> None:
        """Raise if the weights may be of two versions of the model."""
        self._spill.close()
        for path, before in self.files.items():
            if stamp(path) != before:
                raise ModelError(f"{path} changed while it was being read; load it again")

    def read(self, tensor: onnx.TensorProto, name: str) -> Array:
        dtype, shape = stored_dtype(tensor.data_type, name), tuple(tensor.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor).astype(dtype, copy=False)
            entries = {entry.key: entry.value for entry in tensor.external_data}
            if bits := NARROW_INTEGERS.get(tensor.data_type):
                packed = self._read_external(entries, dtype, ceil_div(math.prod(shape) * bits, 8))
                whole = onnx.TensorProto(data_type=tensor.data_type, dims=shape)
                whole.raw_data = packed.tobytes()
                return self.read(whole, name)
            return self._read_external(entries, dtype, math.prod(shape)).reshape(shape)
        except (OSError, TypeError, ValueError) as error:
            raise ModelError(f'cannot read the weights "{name}": {error}') from error

    def _read_external(self, entries: dict[str, str], dtype: DType, count: int) -> Array:
        path = self._locate(entries.get("location", ""))
        if path not in self.files:
            with reading(path):  # It refuses a Git LFS pointer.
                self.files[path] = stamp(path)
        offset, nbytes, status = int(entries.get("offset", 0)), count * dtype.itemsize, path.stat()
        if int(entries.get("length", nbytes)) != nbytes:
            raise ValueError(f"its length of {entries['length']} bytes is not its shape's {nbytes}")
        if not 0 <= offset <= status.st_size - nbytes:
            raise ValueError(f"{path} is too short for {nbytes} bytes at offset {offset}")
        self._bytes_read[identity := (status.st_dev, status.st_ino)] += nbytes
        if self._bytes_read[identity] > MOST_REREADS * status.st_size:
            raise ValueError(f"the model reads {path} more than the limit of {MOST_REREADS} times")
        if nbytes and status.st_size >= LARGE_BYTES:
            # Where no temporary file can be written, the weights stay in memory.
            with suppress(OSError), path.open("rb") as source:
                source.seek(offset)
                return self._spill.copy(source, nbytes).view(dtype.newbyteorder("<"))
        return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)

    def _locate(self, location: str) -> Path:
        """`onnx.load` will not do, since it refuses all symbolic links."""
        if (model := self._model_path) is None:
            raise ValueError(f"they are in the file {location!r}; load the model by its path")
        if location == OWN_FILE:
            return model
        target = _resolved(path := model.parent / inner_path(location))
        # In the Hugging Face cache, the model and its data are both links to blobs.
        folders = {_resolved(model.parent), (blob := _resolved(model)).parent}
        if folders.isdisjoint(target.parents) and not _are_blobs_of_one_cache(target, blob):
            raise ValueError(f"{path} links to a file outside the model's folder")
        if not path.is_file():
            raise ValueError(f"{path} is not a plain file")
        return path


def inner_path(location: str) -> PurePosixPath:
    relative = PurePosixPath(location)
    if not location or relative.is_absolute() or ".." in relative.parts:
        raise ModelError(f"the location {location!r} is not inside the model's folder")
    return relative


def _are_blobs_of_one_cache(*files: Path) -> bool:
    """A hub cache with this marker has blobs in `blobs/xx/` as well as in `repository/blobs/`."""
    cache, *others = {file.parent.parent.parent for file in files}
    is_marked = (cache / "blobs" / ".huggingface-shared-blobs").is_file()
    return is_marked and not others and all("blobs" in file.parts[-3:-1] for file in files)


def _resolved(path: Path) -> Path:
    try:
        # Unless it is strict, this stops resolving at a loop of links, and takes the rest as it is.
        return Path(os.path.realpath(path, strict=True))
    except FileNotFoundError:
        raise ValueError(f"{path} is missing; keep it beside the model") from None
