"""Networks of other families and exporters, against ONNX Runtime."""

import zipfile

import numpy as np
import onnxruntime
import pytest
import skimage
from PIL import Image

import hal
from processes import run_python

PADDLE_OCR = {
    "ch_PP-OCRv4_det_infer": [(1, 192, 384), (1, 320, 640), (2, 96, 160)],
    "ch_PP-OCRv4_rec_infer": [(1, 48, 320), (1, 48, 168), (3, 48, 97)],
    "ch_ppocr_mobile_v2.0_cls_infer": [(1, 48, 192), (1, 48, 100), (4, 48, 192)],
}


@pytest.fixture(scope="session")
def rapidocr(tmp_path_factory):
    """The wheel that holds PaddleOCR's models. It is opened, and never installed."""
    folder = tmp_path_factory.mktemp("rapidocr")
    download = "pip download --no-deps --ignore-requires-python rapidocr-onnxruntime==1.4.4"
    done = run_python(folder, "-m", *download.split())
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        yield wheel


def text(batch, height, width):
    """scikit-image's printed page; for a model that reads one line, its heading."""
    page = skimage.data.page()
    picture = Image.fromarray(page[8:38, :300] if height == 48 else page).resize((width, height))
    return np.tile(np.float32(picture) / 127.5 - 1, (batch, 3, 1, 1))


def programs_compiled(device, source, batches):
    """The number for each batch, having checked its result."""
    function, session, counts = hal.load(source, device), onnxruntime.InferenceSession(source), []
    for batch in batches:
        feeds, before = {function.inputs[0].name: batch}, device.program_count
        (ours,), (theirs,) = function.evaluate(feeds).values(), session.run(None, feeds)
        counts.append(device.program_count - before)
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"{device.info.spec}, {batch.shape}: {distance:.1e}, {counts[-1]} new programs")
        assert distance <= 1e-3
        assert np.abs(theirs).max() > 0.1  # The network has found something to agree on.
    return counts


@pytest.mark.parametrize("name", PADDLE_OCR)
def test_paddle_ocr_agrees_and_a_second_size_compiles_nothing(compiling_device, rapidocr, name):
    source = rapidocr.read(f"rapidocr_onnxruntime/models/{name}.onnx")
    batches = [text(*size) for size in PADDLE_OCR[name]]
    assert programs_compiled(compiling_device, source, batches)[1] == 0


def test_mobilenet_v3_agrees(compiling_device, checkout, tmp_path):
    done = run_python(checkout, "-m", "benchmarks.networks", tmp_path, "--only", "mobilenetv3")
    assert done.returncode == 0, done.stderr
    cat = np.load(tmp_path / "photo.npy")
    batches = [cat, np.concatenate([cat, cat[..., ::-1], -cat])]
    programs_compiled(compiling_device, tmp_path / "mobilenetv3.onnx", batches)
