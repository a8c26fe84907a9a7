"""An ONNX file as it was parsed, before anything in it is understood."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from hal.base import ArgumentError, FileError, ModelError, cached_property
from hal.files.reading import COMPILED, as_pointer, stamp
from hal.graph import limits
from hal.onnx.skimming import is_in_another_file, skim
from hal.onnx.weights import LARGE_BYTES, inner_path

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | onnx.ModelProto
Kind: TypeAlias = tuple[str, str]
"""A domain and an operator type."""

CONSTANT: Kind = ("", "Constant")


@dataclass(frozen=True)
class ModelFile:
    proto: onnx.ModelProto
    path: Path | None
    """External weights lie beside it."""
    stamp: tuple[int, ...] | None = None
    """The file's `stamp`, from before it was read."""

    @classmethod
    def read(cls, source: ModelSource) -> ModelFile:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        described = str(path or "this")
        if isinstance(source, onnx.ModelProto):
            file = cls(source, None)
        elif path is not None:
            before = stamp(path)
            file = cls(_read(path), path, before)
        elif isinstance(source, bytes | bytearray | memoryview):
            file = cls(_parse(bytes(source), described), None)
        elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
            file = cls(_parse(source.read(), described), None)
        else:
            raise ArgumentError(
                f"a model is a path, bytes, a file opened with 'rb', a ModelProto or the result of "
                f"torch.export.export, not {type(source).__name__}"
            )
        if not file.proto.graph.output:
            raise ModelError(
                f"{described} is empty, or is not an ONNX model: it has no graph outputs"
            )
        file._check_limits()
        return file

    @cached_property
    def opsets(self) -> dict[str, int]:
        """The version of each domain, including those that only local functions use."""
        owners = (*self.proto.functions, self.proto)
        return {domain: n for one in owners for domain, n in versions_of(one).items()}  # type: ignore[arg-type]

    @property
    def metadata(self) -> dict[str, Any]:
        model = self.proto
        return {
            "producer_name": str(model.producer_name),
            "domain": str(model.domain),
            "description": str(model.doc_string),
            "graph_description": str(model.graph.doc_string),
            "version": model.model_version,
            "custom_metadata_map": {str(x.key): str(x.value) for x in model.metadata_props},
        }

    def tensors(self) -> Iterator[onnx.TensorProto]:
        """The weights, and the tensors in nodes' attributes."""
        yield from self.proto.graph.initializer
        for owner in (self.proto.graph, *self.proto.functions):
            yield from _tensors(owner.node)  # type: ignore[attr-defined]

    def external_files(self) -> set[PurePosixPath]:
        entries = (x for t in filter(is_in_another_file, self.tensors()) for x in t.external_data)
        return {inner_path(entry.value) for entry in entries if entry.key == "location"}

    def _check_limits(self) -> None:
        graph = self.proto.graph
        limits.check_count(len(graph.node), limits.MOST_NODES, "nodes")
        names = len(graph.input) + len(graph.output) + len(graph.initializer)
        names += sum(len(node.input) + len(node.output) for node in graph.node)
        limits.check_count(names, limits.MOST_NAMES, "inputs and outputs")
        for tensor in self.tensors():
            limits.check_shape(tensor.dims, f'the weight "{tensor.name}"')


def kind_of(node: onnx.NodeProto) -> Kind:
    return (_domain(node.domain), node.op_type)


def versions_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for node in nodes:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            if attribute.HasField("g"):
                yield from (*attribute.g.initializer, *_tensors(attribute.g.node))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _read(path: Path) -> onnx.ModelProto:
    try:
        limits.check_count(size := path.stat().st_size, limits.MOST_FILE_BYTES, f"bytes in {path}")
        with path.open("rb") as file:
            if size >= LARGE_BYTES:
                with suppress(DecodeError, LookupError, ValueError):  # Protobuf will say why.
                    return skim(file)
                file.seek(0)
            return _parse(file.read(), str(path))
    except OSError as error:
        raise FileError(f"cannot read the model {path}: {error.strerror}") from error


def _parse(content: bytes, described: str) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if content.startswith(COMPILED):
            raise ModelError(
                f"{described} is a compiled model, where an ONNX model is needed. Only hal.load "
                f"and `hal run` take one, by a path that ends in .hal"
            ) from None
        if complaint := as_pointer(content):
            raise ModelError(f"{described} is {complaint}") from None
        raise ModelError(f"{described} is damaged, or is not an ONNX model: {error}") from None
