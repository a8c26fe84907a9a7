"""Reading the tensors that a model stores, in its own file or beside it."""

import math
from pathlib import Path, PurePosixPath

import numpy as np
import onnx

from hal.core.dtypes import Array
from hal.core.errors import ModelError
from hal.core.onnx_rule import onnx_dtype


def read_tensor(tensor: onnx.TensorProto, name: str, model_path: Path | None) -> Array:
    dtype, shape = onnx_dtype(tensor.data_type, name), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = _external_path(entries.get("location", ""), model_path)
        offset, count = int(entries.get("offset", 0)), math.prod(shape)
        nbytes = count * dtype.itemsize
        if int(entries.get("length", nbytes)) != nbytes:
            raise ValueError(f"its length of {entries['length']} bytes does not fit shape {shape}")
        if not 0 <= offset <= path.stat().st_size - nbytes:
            raise ValueError(f"{path} is too short for {nbytes} bytes at offset {offset}")
        return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset).reshape(shape)
    except (OSError, TypeError, ValueError) as error:
        raise ModelError(f'cannot read the weights "{name}": {error}') from error


def _external_path(location: str, model_path: Path | None) -> Path:
    """Where external data lies. `onnx.load` will not do, since it refuses all symbolic links."""
    if model_path is None:
        raise ValueError(f"they are in the file {location!r}; load the model by its path")
    relative = PurePosixPath(location)
    if not location or relative.is_absolute() or ".." in relative.parts:
        raise ValueError(f"the location {location!r} is not inside the model's folder")
    path = model_path.parent / relative
    # In the Hugging Face cache, the model and its data both link into one folder of blobs.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise ValueError(f"{path} links to a file outside the model's folder")
    if not path.is_file():
        raise ValueError(f"{path} is missing; keep it beside the model")
    return path
