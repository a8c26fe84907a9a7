"""Which way up an image is, however damaged the rest of its EXIF block may be."""

import struct
from contextlib import suppress

from PIL import ExifTags, Image, TiffTags

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ENTRY_BYTES = 12


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What makes a loaded image upright. An orientation that cannot be read counts as none.

    `ImageOps.exif_transpose` also writes the other tags back, and fails on any that is malformed.
    """
    with suppress(Exception):  # Pillow has several for a damaged block.
        stated = image.getexif().get(ExifTags.Base.Orientation)
        return _TURNS.get(stated or _in_first_directory(image.info.get("exif", b"")))
    return None


def _in_first_directory(exif: bytes) -> int:
    """Pillow stops at a tag whose value lies outside the block, and so misses the later ones."""
    block = exif.removeprefix(b"Exif\0\0")
    if order := {b"II": "<", b"MM": ">"}.get(block[:2]):
        (start,) = struct.unpack_from(f"{order}I", block, 4)
        (count,) = struct.unpack_from(f"{order}H", block, start)
        for entry in range(start + 2, start + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, kind, _, value = struct.unpack_from(f"{order}HHIH", block, entry)
            if (tag, kind) == (ExifTags.Base.Orientation, TiffTags.SHORT):
                return int(value)
    return 1
