"""Opening a model's file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hal.base import Precision
from hal.deploy.container import is_compiled
from hal.deploy.function import StoredModel
from hal.function.function import Function, Supplier

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.onnx import ONNXProgram

    from hal.core.device import Device
    from hal.function.imported import Imported
    from hal.onnx.file import ModelSource
    from hal.plugin.selection import DeviceSpec


def load(
    model: ModelSource | ExportedProgram | ONNXProgram,
    device: DeviceSpec = None,
    *,
    precision: Precision = "float32",
    keep_float32: Sequence[str] = (),
    fallback: bool = False,
    state: Mapping[str, str] | None = None,
) -> Function:
    """Load an ONNX model onto a device, which is named as for `hal.device`.

    The model is a path, an address `hf://owner/name[@revision]/path.onnx` on the Hugging Face hub,
    bytes, an open file, a `ModelProto`, or PyTorch's `ExportedProgram` or `ONNXProgram`.

    A path that ends in `.hal` is a model from `hal compile`. That is machine code, and is trusted
    as a library is. It runs on the device and at the precision that it was compiled for.

    `precision` trades a float32 model's accuracy for speed, in convolutions and products with
    weights. With "tf32" they may round their operands. With "float16" they store them and their
    results as such, and likewise with "bfloat16" if the device gains by it.

    `keep_float32` names nodes, or their outputs, that are spared this. In a quantised file of the
    QDQ form their results are not rounded to integers, and with `accuracy_level=4` their inputs.

    With `fallback`, a node that the device has no kernel for runs on `cpu`. A warning is logged,
    and the function's `placement` lists it.

    `state` maps outputs to the inputs that they feed in the next evaluation. Those start at their
    stored weights, or else at zeros. One that comes back longer starts empty, and grows in place.
    A `*` stands for any text, as in `{"present.*": "past_key_values.*"}`.
    """
    supplier = supplier_of(model, device, precision, keep_float32, fallback)
    return Function(supplier, {} if state is None else state)


def supplier_of(
    model: ModelSource | ExportedProgram | ONNXProgram,
    device: DeviceSpec,
    precision: Precision,
    keep_float32: Sequence[str] = (),
    fallback: bool = False,
) -> Supplier:
    if isinstance(model, str):
        model = local_path(model)
    if path := is_compiled(model):
        return StoredModel(path, device).at(precision, keep_float32)

    # A compiled model needs none of these.
    from hal.deploy.cached_model import cached
    from hal.plugin import selection

    opened = selection.device(device)
    read = partial(_imported, model, opened, fallback, precision, keep_float32)
    if isinstance(model, os.PathLike) and type(keep_float32) in (list, tuple) and not fallback:
        return cached(Path(model), opened, (precision, keep_float32), read)
    return read()


def local_path(name: str) -> Path:
    """The file that a path or an address on the hub names. The latter is downloaded."""
    if not name.startswith("hf://"):
        return Path(name)
    from hal.onnx.hub import download

    return download(name)


def _imported(model: Any, device: Device, fallback: bool, *options: Any) -> Imported:
    # Nor does a cached one need these.
    from hal.function.imported import Imported
    from hal.onnx.importing import import_model

    if type(model).__module__.startswith("torch."):
        from hal.pytorch.exporting import as_onnx

        model = as_onnx(model)
    return Imported(import_model(model, device.registry.onnx_rules, *options), device, fallback)
