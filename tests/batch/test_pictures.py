import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import hal
from hal.batch.pictures import list_pictures
from hal.batch.preparation import PictureReader, Preparation, Size

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
ANY_SIZE = ("batch", 3, "height", "width")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("plain.png")


def read(path="plain.png", shape=ANY_SIZE, dtype="float32", **steps):
    reader = PictureReader(hal.Field("x", np.dtype(dtype), shape), Preparation(**steps))
    sample = reader.read(Path(path))
    assert sample.dtype == dtype
    assert reader.shape in (None, sample.shape)
    return sample


def pixels_of(path, channels=3):
    return read(path, ("batch", "height", "width", channels), "uint8")


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("orientation", "upright"),
    [(3, np.rot90(PIXELS, 2)), (6, np.rot90(PIXELS, -1)), (2, PIXELS[:, ::-1])],
)
def test_exif_orientation_is_applied_once(suffix, orientation, upright):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(f"turned.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(pixels_of(f"turned.{suffix}"), upright)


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
    picture = Image.fromarray(random.integers(256, size=(300, 451, 3), dtype=np.uint8))
    picture.save("photo.bmp")
    centre = picture.resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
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
        ({"shape": (1, 3, 8, 8), "resize": 7}, "resized picture is 7x7, .* too small"),
        ({"shape": (1, 3, 8, 8), "crop": Size(2, 2)}, "cropped picture is 2x2, but"),
        ({"crop": Size(5, 5)}, "plain.png is 6x4, which is too small"),
        ({"resize": 10**6}, "more than 268435456 pixels"),
        ({"shape": (1, 6)}, "no batch of pictures"),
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
    listed = list_pictures(Path("photos"))
    assert listed == ["a.Png", "b/2.JPG", "c.png/1.gif", "linked/3.jpg", "phone.heic"]
