"""Finding picture files, and decoding them as a viewer would show them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hal.core.errors import FileError
from hal.core.reading import reading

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
_UNREADABLE = [".heic", ".heif", ".jxl"]  # Pictures all the same, so skipping one is reported.
_SUFFIXES = frozenset(_UNREADABLE).union(*_FORMATS.values())


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def list_pictures(folder: Path) -> list[str]:
    """The pictures in a folder and below it, relative to it and in order. Hidden ones are not."""
    try:
        names = list(_walk(folder, "", ancestors=()))
    except OSError as error:
        raise FileError(f"cannot read {error.filename}: {error.strerror}") from error
    if not names:
        raise FileError(f"{folder} holds no picture: no name in it ends in .jpg, .png or the like")
    return names


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # A link has led back up.
        return
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in entries if not entry.name.startswith("."))
    for name in names:
        if (path := folder / name).is_dir():
            yield from _walk(path, f"{prefix}{name}/", (*ancestors, real))
        elif is_picture(path):
            yield prefix + name


def decode(path: Path, *, grey: bool) -> Image.Image:
    """The first frame, upright and opaque, with values from 0 to 255.

    Its mode is L if `grey` and otherwise RGB, except that 16-bit grey keeps its precision as F.
    """
    with reading(path) as file:
        try:
            picture = Image.open(file, formats=list(_FORMATS))
        except UnidentifiedImageError:
            raise ValueError(f"it is damaged, or is none of {', '.join(_FORMATS)}") from None
        ImageOps.exif_transpose(picture, in_place=True)
        return _flattened(picture, grey)


def _flattened(picture: Image.Image, grey: bool) -> Image.Image:
    # `convert` would clip these at 255. Pillow opens a 16-bit PGM file as 32-bit integers.
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        return Image.fromarray(np.asarray(picture, np.float32) / (65535 / 255))
    if picture.mode in ("I", "F"):
        raise ValueError("signed and 32-bit pixels have no agreed white; scale them in a .npy file")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    colour = picture if picture.mode == "RGB" else picture.convert("RGB")
    return colour.convert("L") if grey else colour
