"""The bytes of a .hal file: a header, numbered blobs, and an index in JSON.

A user's file is read and never mapped, since a map would show whatever is later copied over it.
"""

import json
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from hal.base import Array, FileError, HalError, ModelError, UnsupportedError, allocating
from hal.base.paging import SpillFile, mapped, page_out
from hal.core.host import host_buffer
from hal.files.reading import COMPILED

VERSION = 2
_HEADER = struct.Struct("<8sIIQQ")  # The magic, the version, and the index's CRC, start and end.
_ALIGNMENT = 64
_LARGE_BYTES = 64 << 10
_WORTH_A_DESCRIPTOR = 1 << 20  # A map holds one.
_CHECKSUMS: dict[int, Callable[[Array], int]] = {
    1: lambda padded: int(padded.view("<u8").sum()),
    2: lambda padded: xxh3_64_intdigest(padded.data),
}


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
        self._file, self.numbers, self._blobs = file, dict[str, int](), list[list[int]]()
        file.write(bytes(_ALIGNMENT))

    def add(self, content: bytes | Array, digest: str | None = None) -> int:
        """Equal blobs are stored once. `digest` is the blob's xxh3_128, if that is known."""
        data = np.frombuffer(content, np.uint8)
        if (digest := digest or xxh3_128_hexdigest(data.data)) not in self.numbers:
            padded = np.pad(data, (0, lack)) if (lack := -len(data) % _ALIGNMENT) else data
            self.numbers[digest] = len(self._blobs)
            self._blobs.append([self._file.tell(), len(data), _CHECKSUMS[VERSION](padded)])
            self._file.write(padded.data)
        return self.numbers[digest]

    def finish(self, index: dict[str, Any]) -> None:
        start, text = self._file.tell(), json.dumps({**index, "blobs": self._blobs}).encode()
        self._file.write(text)
        self._file.seek(0)
        self._file.write(
            _HEADER.pack(COMPILED, VERSION, zlib.crc32(text), start, start + len(text))
        )


class Reader:
    """The blobs that are asked for while the file is open are checked, and stay."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self._file, self._blobs = path, file, dict[int, Array]()
        size = os.fstat(file.fileno()).st_size
        _, version, crc, start, end = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if (end != size and version <= VERSION) or size < _HEADER.size:
            raise self._damaged("it is not as long as it says")
        if version > VERSION:
            raise UnsupportedError(
                f"{path} has the format version {version}, but this hal reads up to {VERSION}; "
                f"upgrade hal, or compile the model again"
            )
        file.seek(min(start, end))
        if zlib.crc32(text := file.read()) != crc or not text or not version:
            raise self._damaged("its index does not match its checksum")
        self.index: dict[str, Any] = json.loads(text)
        self.version, self._checksum = version, _CHECKSUMS[version]
        self._whole: Array | None = None

    def map(self) -> None:
        """For a file that never changes: any blob can then be asked for later."""
        if os.fstat(self._file.fileno()).st_size < _WORTH_A_DESCRIPTOR:
            self.keep(range(len(self.index["blobs"])))
        else:
            self._whole = mapped(self._file)

    def blob(self, number: int) -> Array:
        if number not in self._blobs and self._whole is not None:
            start, size, _ = self.index["blobs"][number]
            self._accept(number, self._whole[start : start + _padded(size)])
        elif number not in self._blobs:
            self.keep([number])
        return self._blobs[number]

    def keep(self, numbers: Iterable[int]) -> None:
        """They share one buffer, which the system can then give large pages."""
        places = self._unread(numbers)
        free = host_buffer(sum(_padded(size) for _, size in places.values()))
        for number, (start, size) in places.items():
            padded, free = free[: _padded(size)], free[_padded(size) :]
            self._file.seek(start)
            count = self._file.readinto(padded.data)  # type: ignore[attr-defined]
            self._accept(number, padded[:count])

    def keep_aside(self, numbers: Sequence[int]) -> None:
        """For blobs that go to another device: out of memory, if there is a temporary folder."""
        with suppress(OSError), closing(SpillFile()) as spill:
            for number, (start, size) in self._unread(numbers).items():
                if size >= _LARGE_BYTES:
                    self._file.seek(start)
                    self._accept(number, padded := spill.copy(self._file, _padded(size)))
                    page_out(padded)
        self.keep(numbers)

    def _unread(self, numbers: Iterable[int]) -> dict[int, list[int]]:
        """The start and the size of each."""
        return {n: self.index["blobs"][n][:2] for n in numbers if n not in self._blobs}

    def _accept(self, number: int, padded: Array) -> None:
        start, size, checksum = self.index["blobs"][number]
        if len(padded) != _padded(size) or self._checksum(padded) != checksum:
            raise self._damaged(f"the {size:,} bytes from {start:,} do not match their checksum")
        padded.flags.writeable = False
        self._blobs[number] = padded[:size]

    def _damaged(self, symptom: str) -> ModelError:
        return ModelError(f"{self.path} is damaged: {symptom}. Copy or compile it again")


@contextmanager
def opened(path: Path) -> Iterator[Reader]:
    try:
        with path.open("rb") as file, allocating(str(path)):
            yield Reader(path, file)
    except HalError:
        raise
    except OSError as error:
        raise FileError(f"cannot read the model {path}: {error.strerror}") from error


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
