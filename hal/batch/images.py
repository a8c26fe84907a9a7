"""Finding image files, and decoding them as a viewer would show them."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, TiffTags, UnidentifiedImageError

from hal.base import FileError, Lock
from hal.files.reading import reading

# Not all that Pillow opens: some formats hold no pixels, and EPS starts Ghostscript.
_FORMATS = {
    "AVIF": [".avif"],
    "BMP": [".bmp"],
    "GIF": [".gif"],
    "JPEG": [".jfif", ".jpe", ".jpeg", ".jpg"],
    "JPEG2000": [".jp2"],
    "PNG": [".png"],
    "PPM": [".pbm", ".pgm", ".pnm", ".ppm"],
    "TIFF": [".tif", ".tiff"],
    "WEBP": [".webp"],
}
_UNREADABLE = [".heic", ".heif", ".jxl"]  # Images all the same, so skipping one is reported.
_SUFFIXES = frozenset(_UNREADABLE).union(*_FORMATS.values())

MOST_PIXELS = 2**28  # 1 GiB once decoded, and 3 GiB as float32. A phone's photograph has 200e6.
_TOO_LARGE = f"it has more than {MOST_PIXELS:,} pixels, which is the limit"
# Pillow warns above a limit that the whole process shares, and refuses twice as much.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
_LARGE_PIXELS = 2**26
_one_large_image = Lock()

_JPEG_START = b"\xff\xd8"
_JFIF_AT_72_DPI = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x01\x00\x48\x00\x48\x00\x00"

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TAG_BYTES = 12


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def list_images(folder: Path) -> list[str]:
    """The images in a folder and below it, relative to it and in order. Hidden ones are not."""
    try:
        names = list(_walk(folder, "", ancestors=()))
    except OSError as error:
        raise FileError(f"cannot read {error.filename}: {error.strerror}") from error
    if not names:
        raise FileError(f"{folder} holds no image: no name in it ends in .jpg, .png or the like")
    return names


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # A link has led back up.
        return
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if not entry.name.startswith("."))
    for name in names:
        if (path := folder / name).is_dir():
            yield from _walk(path, f"{prefix}{name}/", (*ancestors, real))
        elif is_image(path):
            yield prefix + name


@contextmanager
def decode(path: Path, *, grey: bool) -> Iterator[Image.Image]:
    """The first frame, upright and opaque, with values from 0 to 255, until the context ends.

    The mode is L if `grey` and otherwise RGB, except that 16-bit grey keeps its precision as F.
    Threads take turns with large images, so that a folder of them needs the memory of one.
    """
    with ExitStack() as stack:
        with reading(path) as file:
            image = _opened(file)
            if (pixels := image.width * image.height) > MOST_PIXELS:
                raise ValueError(_TOO_LARGE)
            if pixels > _LARGE_PIXELS:
                stack.enter_context(_one_large_image)
            image.load()
            turn = _upright_turn(image)
            image = _flattened(image, grey)
            if turn is not None:
                image = image.transpose(turn)
        yield stack.enter_context(closing(image))


def _opened(file: io.BufferedReader) -> Image.Image:
    try:
        with suppress(UnidentifiedImageError):
            return Image.open(file, formats=list(_FORMATS))
        # Pillow may trip over the resolution in a JPEG's EXIF, unless a JFIF header gives one.
        file.seek(0)
        if file.read(len(_JPEG_START)) == _JPEG_START:
            with suppress(UnidentifiedImageError):
                headed = io.BytesIO(_JPEG_START + _JFIF_AT_72_DPI + file.read())
                return Image.open(headed, formats=["JPEG"])
    except Image.DecompressionBombError:
        raise ValueError(_TOO_LARGE) from None
    raise ValueError(f"it is damaged, or is none of {', '.join(_FORMATS)}")


def _flattened(image: Image.Image, grey: bool) -> Image.Image:
    # `convert` would clip these at 255. Pillow opens a 16-bit PGM file as 32-bit integers.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return Image.fromarray(np.asarray(image, np.float32) / (65535 / 255))
    if image.mode in ("I", "F"):
        raise ValueError("signed and 32-bit pixels have no agreed white; scale them in a .npy file")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    colour = image if image.mode == "RGB" else image.convert("RGB")
    return colour.convert("L") if grey else colour


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    """What makes a loaded image upright. An EXIF orientation that cannot be read counts as none.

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
        for entry in range(start + 2, start + 2 + count * _TAG_BYTES, _TAG_BYTES):
            tag, kind, _, value = struct.unpack_from(f"{order}HHIH", block, entry)
            if (tag, kind) == (ExifTags.Base.Orientation, TiffTags.SHORT):
                return int(value)
    return 1
