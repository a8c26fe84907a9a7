"""Turning an image into what a model's input takes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from hal.base import ArgumentError, Array, DTypeError, ShapeError, is_float
from hal.batch.images import MOST_PIXELS, decode
from hal.batch.samples import fixed_batch
from hal.core import Shape
from hal.graph import Field

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_CROP, _IMAGENET_RESIZE = 224, 256


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The steps, in their order. None leaves a step out."""

    resize: int | Size | None = None
    """One number is the shorter side."""
    crop: Size | None = None
    bgr: bool = False
    pixel_max: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    preset: str | None = None
    """Supplies the steps that are not given."""

    def for_size(self, size: Size | None) -> Self:
        """These steps, completed from the preset and from the size that a model fixes."""
        if not self.preset:
            return replace(self, crop=self.crop or size) if self.resize else self
        crop = self.crop or size or Size(_IMAGENET_CROP, _IMAGENET_CROP)
        return replace(
            self,
            resize=self.resize or round(max(crop) * _IMAGENET_RESIZE / _IMAGENET_CROP),
            crop=crop,
            mean=self.mean or _IMAGENET_MEAN,
            std=self.std or _IMAGENET_STD,
        )


class ImageReader:
    """Reads images for one input of a model. Threads may share it, and it can be pickled."""

    def __init__(self, field: Field, preparation: Preparation) -> None:
        self.field = field
        self._takes = f'the input "{field.name}" takes {field.shape_text}'
        match field.shape:
            case (_, int(channels), height, width) if channels in (1, 3):
                self._channels_last = False
            case (_, height, width, int(channels)) if channels in (1, 3):
                self._channels_last = True
            case (_, str() | None, height, width):
                self._channels_last, channels = False, 3
            case _:
                raise ShapeError(
                    f"{self._takes}, which is no batch of images: that is (N, C, H, W) or "
                    f"(N, H, W, C), with 1 or 3 channels"
                )
        self._channels = channels
        fixed = Size(width, height) if isinstance(width, int) and isinstance(height, int) else None
        self.steps = steps = preparation.for_size(fixed)
        self._check_values()

        size = steps.crop or (steps.resize if isinstance(steps.resize, Size) else fixed)
        self.shape = size and self._shape(size)
        """The shape of every sample, or None if it depends on the image."""
        if size and steps.resize:
            shaped_like_the_crop = self._resized(size)
            self._check_sizes("a resized image", shaped_like_the_crop, size)
        elif steps.crop:
            self._check_sizes("a cropped image", steps.crop, steps.crop)

    def read(self, path: Path) -> Array:
        """One sample, with no batch axis."""
        steps = self.steps
        with decode(path, grey=self._channels == 1) as image:
            resized = self._resized(Size(*image.size))
            size = steps.crop or resized
            self._check_sizes(f"{path}{', once resized,' if steps.resize else ''}", resized, size)
            pixels = np.atleast_3d(_centre(image, resized, size))

        pixels = np.broadcast_to(pixels, (size.height, size.width, self._channels))
        if steps.bgr:
            pixels = pixels[..., ::-1]
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        if self.field.dtype == np.uint8:
            planes = planes.round()
        else:
            planes /= 255 / (steps.pixel_max or 1)
            planes -= np.array(steps.mean or 0, np.float32).reshape(-1, 1, 1)
            planes /= np.array(steps.std or 1, np.float32).reshape(-1, 1, 1)
        sample = planes.transpose(1, 2, 0) if self._channels_last else planes
        return np.ascontiguousarray(sample, self.field.dtype)

    def _shape(self, size: Size) -> Shape:
        plane = (size.height, size.width)
        return (*plane, self._channels) if self._channels_last else (self._channels, *plane)

    def _resized(self, size: Size) -> Size:
        if isinstance(wanted := self.steps.resize, int):
            return Size(*(side * wanted // min(size) for side in size))
        return wanted or size

    def _check_sizes(self, subject: str, whole: Size, cropped: Size) -> None:
        if cropped.width > whole.width or cropped.height > whole.height:
            raise ShapeError(f"{subject} is {whole}, which is too small to crop to {cropped}")
        if cropped.width * cropped.height > MOST_PIXELS:
            raise ShapeError(f"{subject} is {whole}, which is more than {MOST_PIXELS} pixels")
        if not self.field.fits((fixed_batch(self.field) or 1, *self._shape(cropped))):
            is_sized = self.steps.resize or self.steps.crop
            hint = "" if is_sized else ". Say how to fit it with --resize, or --preset imagenet"
            raise ShapeError(f"{subject} is {cropped}, but {self._takes}{hint}")

    def _check_values(self) -> None:
        steps, field = self.steps, self.field
        if not is_float(field.dtype) and field.dtype != np.uint8:
            raise DTypeError(f'"{field.name}" takes {field.dtype}; an image is floats or uint8')
        if field.dtype == np.uint8 and (steps.pixel_max or steps.mean or steps.std):
            raise DTypeError(
                f'"{field.name}" takes uint8, which cannot be normalised; '
                f"leave out --preset, --pixel-max, --mean and --std"
            )
        for name, values in {"mean": steps.mean, "std": steps.std}.items():
            if values and len(values) not in (1, self._channels):
                raise ArgumentError(
                    f"the {name} has {len(values)} values, but {self._takes}; "
                    f"give --{name} one value, or one for each channel"
                )


def _centre(image: Image.Image, resized: Size, size: Size) -> Array:
    """The centre of the resized image. The rest, which may be huge, is never computed."""
    left, top = round((resized.width - size.width) / 2), round((resized.height - size.height) / 2)
    box = (
        left * image.width / resized.width,
        top * image.height / resized.height,
        (left + size.width) * image.width / resized.width,
        (top + size.height) * image.height / resized.height,
    )
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box))
