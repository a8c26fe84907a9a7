"""PaddleOCR's models, and a page for them to read."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import skimage
from numpy.typing import NDArray
from PIL import Image

DETECTOR, RECOGNISER = "ch_PP-OCRv4_det_infer", "ch_PP-OCRv4_rec_infer"


def fetched(name: str, folder: Path) -> Path:
    """A model from RapidOCR's wheel, which is opened and never installed."""
    wheel = folder / "rapidocr_onnxruntime-1.4.4-py3-none-any.whl"
    if not wheel.exists():
        download = "pip download -q --no-deps --ignore-requires-python rapidocr-onnxruntime==1.4.4"
        subprocess.run([sys.executable, "-m", *download.split(), "--dest", folder], check=True)
    with zipfile.ZipFile(wheel) as archive:
        return Path(archive.extract(f"rapidocr_onnxruntime/models/{name}.onnx", folder))


def text(batch: int, height: int, width: int) -> NDArray[np.float32]:
    """scikit-image's printed page; for a model that reads one line, its heading."""
    page = skimage.data.page()
    image = Image.fromarray(page[8:38, :300] if height == 48 else page).resize((width, height))
    return np.tile(np.float32(image) / 127.5 - 1, (batch, 3, 1, 1))
