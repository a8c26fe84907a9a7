"""Tiny images, and a classifier for them."""

import json
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from models import model, node

WEIGHTS = np.random.default_rng(0).standard_normal((3 * 4 * 6, 7), np.float32)


def save_classifier(path, batch="batch", weights=WEIGHTS):
    """From images of 6x4 pixels, `x`, to seven scores, `y`. Its weights are in another file."""
    nodes = [node("Flatten", "x", "flat"), node("MatMul", "flat w")]
    proto = model(nodes, {"x": [batch, 3, 4, 6]}, weights={"w": weights})
    (data := Path(f"{path}.data")).unlink(missing_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=data.name, size_threshold=0)


def scores(samples):
    return samples.reshape(len(samples), len(WEIGHTS)).astype(float) @ WEIGHTS


def save_images(folder, count):
    """0000.png and so on. Returns them as the classifier takes them."""
    pixels = np.random.default_rng(count).integers(256, size=(count, 4, 6, 3), dtype=np.uint8)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(Path(folder, f"{number:04}.png"))
    return pixels.transpose(0, 3, 1, 2) / np.float32(255)


def read_results(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
