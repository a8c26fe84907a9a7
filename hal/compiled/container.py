"""The bytes of a .hal file: a header, numbered blobs, and an index in JSON.

Blobs are mapped, so that processes share them, and each is checked when it is first asked for.
"""

import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import FileError, ModelError, UnsupportedError
from hal.core.paging import mapped, page_out
from hal.files.magic import COMPILED

VERSION = 1
_HEADER = struct.Struct("<8sIIQQ")  # The magic, the version, and the index's CRC, start and end.
_ALIGNMENT = 64


def is_compiled(source: object) -> Path | None:
    """Its path, if it is named as a compiled model and begins as one."""
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() != ".hal":
        return None
    try:
        with Path(source).open("rb") as file:
            return Path(source) if file.read(len(COMPILED)) == COMPILED else None
    except OSError as error:
        raise FileError(f"cannot read the model {source}: {error.strerror}") from error


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._numbers, self._blobs = file, dict[bytes, int](), list[list[int]]()
        file.write(bytes(_ALIGNMENT))

    def add(self, content: bytes | Array) -> int:
        """Equal blobs are stored once."""
        from hashlib import sha256  # A reader would wait for OpenSSL.

        data = np.frombuffer(content, np.uint8)
        if (digest := sha256(data.data).digest()) not in self._numbers:
            padded = np.pad(data, (0, -len(data) % _ALIGNMENT))
            self._numbers[digest] = len(self._blobs)
            self._blobs.append([self._file.tell(), len(data), _checksum(padded)])
            self._file.write(padded.data)
        return self._numbers[digest]

    def finish(self, index: dict[str, Any]) -> None:
        start, text = self._file.tell(), json.dumps({**index, "blobs": self._blobs}).encode()
        self._file.write(text)
        self._file.seek(0)
        self._file.write(
            _HEADER.pack(COMPILED, VERSION, zlib.crc32(text), start, start + len(text))
        )


class Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._map = mapped(file)
        except OSError as error:
            raise FileError(f"cannot read the model {path}: {error.strerror}") from error
        _, version, crc, start, end = _HEADER.unpack(self._map[: _HEADER.size].ljust(_HEADER.size))
        if (end != len(self._map) and version <= VERSION) or len(self._map) < _HEADER.size:
            raise self._damaged("it is not as long as it says")
        if version > VERSION:
            raise UnsupportedError(
                f"{path} has the format version {version}, but this hal reads up to {VERSION}; "
                f"upgrade hal, or compile the model again"
            )
        if zlib.crc32(text := self._map[start:end]) != crc or not text:
            raise self._damaged("its index does not match its checksum")
        self.index: dict[str, Any] = json.loads(text)
        self._checked: dict[int, Array] = {}

    def blob(self, number: int) -> Array:
        if number not in self._checked:
            start, size, checksum = self.index["blobs"][number]
            padded = np.frombuffer(self._map, np.uint8)[start : start + size + -size % _ALIGNMENT]
            if _checksum(padded) != checksum:
                raise self._damaged(
                    f"the {size:,} bytes from {start:,} do not match their checksum"
                )
            self._checked[number] = padded[:size]
            page_out(padded)  # Some are hardly ever read.
        return self._checked[number]

    def _damaged(self, symptom: str) -> ModelError:
        return ModelError(f"{self.path} is damaged: {symptom}. Copy or compile it again")


def _checksum(padded: Array) -> int:
    """A sum runs at the speed of memory, where a CRC of the weights would double the start."""
    return int(padded.view("<u8").sum())
