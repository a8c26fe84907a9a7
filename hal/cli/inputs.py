"""Reading the model and the inputs that a command names."""

import argparse
import os
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hal.base import ArgumentError, Array, DTypeError, FileError, is_float
from hal.batch.images import is_image
from hal.batch.preparation import ImageReader, Preparation
from hal.batch.samples import fixed_batch
from hal.core import Device
from hal.files.reading import read_arrays
from hal.files.writing import archive_key
from hal.graph import Field, Interface
from hal.onnx.importing import import_model
from hal.onnx.model import Model


def model_of(arguments: argparse.Namespace, device: Device) -> Model:
    rules = device.registry.onnx_rules
    return import_model(arguments.model, rules, arguments.precision, arguments.keep_float32)


class InputFile(NamedTuple):
    name: str | None
    path: Path


class Inputs:
    """What a command's `--input` arguments give a model. Nothing is read until it is asked for."""

    def __init__(self, arguments: argparse.Namespace, model: Interface) -> None:
        self._model = model
        self._required = [field.name for field in model.inputs]
        self._fields = model.feedable
        steps = {one.name: getattr(arguments, one.name) for one in fields(Preparation)}
        self._preparation = Preparation(**steps)
        self._sources = [self._parse(text) for text in arguments.input]
        self.paths = [source.path for source in self._sources]
        self.files = [*model.files, *self.paths]
        """All that the model and its inputs are read from, which no result may replace."""
        self.folders = [source for source in self._sources if source.path.is_dir()]
        has_images = self.folders or any(map(is_image, self.paths))
        if self._preparation != Preparation() and not has_images:
            raise ArgumentError("--preset and the like prepare images, but no --input is one")

    def arrays(self) -> dict[str, Array]:
        """The inputs by name, but for those that come from folders."""
        taken, arrays = [self._field(source).name for source in self.folders], {}
        for source in self._sources:
            for name, array in ({} if source in self.folders else self._read(source)).items():
                if name in taken:
                    raise ArgumentError(f"{source.path} gives the input {name!r} a second time")
                taken.append(name)
                arrays[name] = _converted(array, self._fields.get(name))
        return arrays

    def single(self) -> dict[str, Array]:
        """Checked inputs for one evaluation. Some may be missing."""
        if self.folders:
            raise ArgumentError(f"{self.folders[0].path} is a folder; only `hal run` takes one")
        arrays = self.arrays()
        self._model.checked_values(arrays)
        return arrays

    def reader(self, source: InputFile) -> ImageReader:
        return ImageReader(self._field(source), self._preparation)

    def _parse(self, text: str) -> InputFile:
        """Both names and paths may hold `=`, so the reading whose file exists is the one."""
        readings = [InputFile(None, Path(text))] if text else []
        for name in sorted(self._fields, key=len):
            if text.startswith(f"{name}=") and (file := text.removeprefix(f"{name}=")):
                # Not every shell expands a tilde after `=`.
                readings.append(InputFile(name, Path(os.path.expanduser(file))))  # noqa: PTH111
        match [source for source in readings if os.path.lexists(source.path)]:
            case [only]:
                return only
            case [first, second, *_]:
                raise ArgumentError(
                    f"--input {text} could mean the file {first.path} or {second.path}; "
                    f"begin the one that you mean with ./"
                )
        if len(readings) > 1 or (text and "=" not in text):
            raise FileError(f"cannot read {readings[-1].path}: No such file or directory")
        raise ArgumentError(
            f"--input {text!r} is neither a file nor NAME=FILE; the model takes {self._required}"
        )

    def _field(self, source: InputFile) -> Field:
        if source.name is not None:
            return self._fields[source.name]
        if len(self._required) != 1:
            raise ArgumentError(
                f"{source.path} does not say which input it is for, and the model takes "
                f"{self._required}; pass NAME={source.path}, or pass a .npz file with those keys"
            )
        return self._fields[self._required[0]]

    def _read(self, source: InputFile) -> dict[str, Array]:
        if is_image(source.path):
            reader = self.reader(source)
            copies = fixed_batch(reader.field) or 1
            return {reader.field.name: np.stack([reader.read(source.path)] * copies)}
        arrays = read_arrays(source.path)
        if not isinstance(arrays, dict):
            return {self._field(source).name: arrays}
        names = {archive_key(name): name for name in self._fields}
        arrays = {names.get(key, key): array for key, array in arrays.items()}
        if source.name in arrays:
            return {source.name: arrays[source.name]}
        # "arr_0" is what np.savez calls an array that was given no name.
        is_unnamed = list(arrays) == ["arr_0"] and "arr_0" not in self._fields
        if source.name is None and not is_unnamed:
            return arrays
        if len(arrays) != 1:
            raise ArgumentError(f"{source.path} has no {source.name!r}; it holds {list(arrays)}")
        return {self._field(source).name: arrays.popitem()[1]}


def _converted(array: Array, field: Field | None) -> Array:
    """Floats in the input's precision. Whether anything else fits is for the model to say."""
    if field is None or not (is_float(array.dtype) and is_float(field.dtype)):
        return array
    try:
        with np.errstate(over="raise"):
            return array.astype(field.dtype, copy=False)
    except FloatingPointError:
        raise DTypeError(
            f'input "{field.name}" has values too large for {field.dtype}, which the model takes'
        ) from None
