import os
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import hal
from hal.batch import images
from hal.batch.images import decode, list_images
from hal.batch.preparation import ImageReader, Preparation, Size

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
ANY_SIZE = ("batch", 3, "height", "width")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("plain.png")


def read(path="plain.png", shape=ANY_SIZE, dtype="float32", **steps):
    reader = ImageReader(hal.Field("x", np.dtype(dtype), shape), Preparation(**steps))
    sample = reader.read(Path(path))
    assert sample.dtype == dtype
    assert reader.shape in (None, sample.shape)
    return sample


def pixels_of(path, channels=3):
    return read(path, ("batch", "height", "width", channels), "uint8")


def exif_block(*entries, order="<", count=None):
    """Of entries (tag, type, count, value), whose value is bytes or a 16-bit number."""
    block = b"Exif\0\0" + {"<": b"II", ">": b"MM"}[order]
    block += struct.pack(f"{order}HIH", 42, 8, count or len(entries))
    for *head, value in entries:
        data = struct.pack(f"{order}H", value) if isinstance(value, int) else value
        block += struct.pack(f"{order}HHI4s", *head, data)
    return block + bytes(4)


UPRIGHT = {
    1: lambda stored: stored,
    2: np.fliplr,
    3: lambda stored: np.rot90(stored, 2),
    4: np.flipud,
    5: lambda stored: stored.swapaxes(0, 1),
    6: lambda stored: np.rot90(stored, -1),
    7: lambda stored: np.rot90(stored, 2).swapaxes(0, 1),
    8: np.rot90,
}
TURNED, IN_INCHES, FAR = (274, 3, 1, 6), (296, 3, 1, 2), b"\x7f" * 4
DAMAGED_EXIF = {
    "resolution as text": (exif_block(TURNED, (282, 2, 3, b"72"), IN_INCHES), 6),
    "resolution as one digit": (exif_block(TURNED, (282, 2, 2, b"7"), IN_INCHES), 6),
    "resolution as a byte": (exif_block(TURNED, (282, 1, 1, b"H"), IN_INCHES), 6),
    "maker outside the block": (exif_block((271, 2, 10, FAR), TURNED), 6),
    "the same, big-endian": (exif_block((271, 2, 10, FAR), TURNED, order=">"), 6),
    "directory outside the block": (exif_block(TURNED, (34665, 4, 1, FAR)), 6),
    "unknown type": (exif_block((271, 99, 1, 0), TURNED), 6),
    "cut short": (exif_block(TURNED, count=50), 6),
    "no such orientation": (exif_block((274, 3, 1, 9)), 1),
    "no directory": (b"Exif\0\0II*\0", 1),
    "junk": (b"Exif\0\0not a TIFF header", 1),
}


def assert_turned(suffix, exif, orientation):
    Image.fromarray(PIXELS).save(f"stored.{suffix}", lossless=True)
    Image.fromarray(PIXELS).save(f"turned.{suffix}", exif=exif, lossless=True)
    with Image.open(f"stored.{suffix}") as stored:
        upright = UPRIGHT[orientation](np.asarray(stored))
    np.testing.assert_array_equal(pixels_of(f"turned.{suffix}"), upright)


@pytest.mark.parametrize("suffix", ["avif", "jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", UPRIGHT)
def test_exif_orientation_is_applied_once(suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_turned(suffix, exif, orientation)


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("damage", DAMAGED_EXIF)
def test_damaged_exif_costs_neither_the_image_nor_its_orientation(suffix, damage):
    assert_turned(suffix, *DAMAGED_EXIF[damage])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "name"), [("1", "a.pbm"), pytest.param("RGB", "a.jpg", marks=pytest.mark.slow)]
)
def test_a_phones_200_megapixels_are_within_the_limit(mode, name):
    Image.new(mode, (16320, 12240), "white").save(name)
    np.testing.assert_array_equal(read(name, crop=Size(4, 2)), np.ones((3, 2, 4)))


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("side", [2**14 + 1, 60_000])
def test_an_image_past_the_limit_is_refused_by_its_header(side):
    Path("huge.ppm").write_text(f"P6 {side} {side} 255 ")
    with pytest.raises(hal.HalError, match=r"huge\.ppm: it has more than 268,435,456 pixels"):
        read("huge.ppm", resize=8)


def test_only_a_large_image_makes_other_threads_wait(monkeypatch):
    monkeypatch.setattr(images, "_one_large_image", lock := threading.Lock())
    for large, waits in [(24, False), (23, True)]:
        monkeypatch.setattr(images, "_LARGE_PIXELS", large)
        with decode(Path("plain.png"), grey=False):
            assert lock.locked() == waits
        assert not lock.locked()


@pytest.mark.parametrize(
    ("mode", "colour", "name", "seen"),
    [
        ("1", 1, "a.png", (255, 255, 255)),
        ("L", 77, "a.JPG", (77, 77, 77)),
        ("P", (10, 20, 30), "a.gif", (10, 20, 30)),
        ("RGB", (10, 20, 30), "a.bmp", (10, 20, 30)),
        ("RGBA", (10, 20, 30, 0), "a.png", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 51), "a.png", (255, 204, 204)),
        ("LA", (0, 51), "a.png", (204, 204, 204)),
        ("CMYK", (255, 0, 0, 0), "a.jpeg", (0, 255, 255)),
        ("CMYK", (0, 0, 0, 255), "a.tif", (0, 0, 0)),
        ("I;16", 77 * 257, "a.png", (77, 77, 77)),
        ("I;16B", 77 * 257, "a.tif", (77, 77, 77)),
        ("I;16", 77 * 257, "a.pgm", (77, 77, 77)),
    ],
)
def test_every_mode_looks_as_in_a_viewer(mode, colour, name, seen):
    Image.new(mode, (6, 4), colour).save(name)
    np.testing.assert_array_equal(pixels_of(name), np.broadcast_to(seen, (4, 6, 3)))
    grey = round(np.dot(seen, [0.299, 0.587, 0.114]))
    np.testing.assert_array_equal(pixels_of(name, channels=1), np.full((4, 6, 1), grey))


def test_a_palettes_transparent_colour_is_white():
    Image.new("P", (6, 4), (10, 20, 30)).save("a.png", transparency=0)
    assert (pixels_of("a.png") == 255).all()


def test_sixteen_bits_of_grey_keep_their_precision():
    Image.new("I;16", (6, 4), 1000).save("deep.png")
    np.testing.assert_allclose(read("deep.png", resize=8), 1000 / 65535, rtol=1e-6)


def test_values_are_reordered_then_scaled_then_normalised():
    sample = read(bgr=True, pixel_max=255, mean=(1, 2, 3), std=(2,))
    np.testing.assert_array_equal(sample.transpose(1, 2, 0), (PIXELS[..., ::-1] - [1, 2, 3]) / 2)
    np.testing.assert_allclose(read(dtype="float16").transpose(1, 2, 0), PIXELS / 255, atol=1e-3)


def test_the_preset_resizes_crops_and_normalises_as_for_imagenet(random):
    image = Image.fromarray(random.integers(256, size=(300, 451, 3), dtype=np.uint8))
    image.save("photo.bmp")
    centre = image.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    sample = read("photo.bmp", preset="imagenet").transpose(1, 2, 0)
    restored = (sample * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]) * 255
    np.testing.assert_allclose(restored, np.asarray(centre), atol=1.01)


@pytest.mark.parametrize(
    ("shape", "steps", "result"),
    [
        (ANY_SIZE, {"resize": 8}, (3, 8, 12)),
        (ANY_SIZE, {"resize": Size(5, 9)}, (3, 9, 5)),
        ((1, 3, 8, 8), {"resize": 8}, (3, 8, 8)),
        ((1, 299, 299, 3), {"preset": "imagenet"}, (299, 299, 3)),
        (ANY_SIZE, {"preset": "imagenet", "crop": Size(8, 8)}, (3, 8, 8)),
        ((None, None, None, None), {}, (3, 4, 6)),
    ],
)
def test_size_follows_from_the_options_and_the_model(shape, steps, result):
    assert read(shape=shape, **steps).shape == result


def test_a_crop_alone_keeps_the_centres_pixels():
    sample = read(shape=(1, 2, 4, 3), dtype="uint8", crop=Size(4, 2))
    np.testing.assert_array_equal(sample, PIXELS[1:3, 1:5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1, 3, 8, 8)}, r"plain.png is 6x4, but .* \(1, 3, 8, 8\).*--resize"),
        ({"shape": (1, 3, 8, 8), "resize": 7}, "resized image is 7x7, .* too small"),
        ({"shape": (1, 3, 8, 8), "crop": Size(2, 2)}, "cropped image is 2x2, but"),
        ({"crop": Size(5, 5)}, "plain.png is 6x4, which is too small"),
        ({"resize": 10**6}, "more than 268435456 pixels"),
        ({"shape": (1, 6)}, "no batch of images"),
        ({"shape": (1, 1, 8, 8), "preset": "imagenet"}, "the mean has 3 values"),
        ({"dtype": "uint8", "preset": "imagenet"}, "cannot be normalised"),
        ({"dtype": "int64"}, "takes int64"),
        ({"path": "cut.png"}, "cannot read cut.png"),
        ({"path": "text.jpg"}, "damaged, or is none of"),
        ({"path": "floats.tif"}, "no agreed white"),
    ],
)
def test_what_cannot_be_prepared_is_named(options, message):
    Path("cut.png").write_bytes(Path("plain.png").read_bytes()[:80])
    Path("text.jpg").write_text("<html>")
    Image.new("F", (6, 4)).save("floats.tif")
    with pytest.raises(hal.HalError, match=message):
        read(**options)


def test_a_folder_is_listed_in_order_with_subfolders_and_links(tmp_path):
    names = [
        "b/2.JPG",
        "b/._2.JPG",
        "a.Png",
        "phone.heic",
        "notes.txt",
        ".cache/1.png",
        "c.png/1.gif",
    ]
    for path in (Path("photos", name) for name in [*names, "../elsewhere/3.jpg"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("photos/linked").symlink_to(tmp_path / "elsewhere")
    Path("photos/b/loop").symlink_to(os.pardir)
    listed = list_images(Path("photos"))
    assert listed == ["a.Png", "b/2.JPG", "c.png/1.gif", "linked/3.jpg", "phone.heic"]
