"""Classify images: one worker decodes and uploads batches while another evaluates them.

python examples/prefetch.py resnet18.onnx images/*.jpg

It needs Pillow, and a model with ImageNet's input and a dynamic batch.
"""

import logging
import queue
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import hal

BATCH, SIZE = 8, (224, 224)
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
PATIENCE = 0.1  # Seconds between looks at the cancel event, while waiting for the other worker.


def decode(path: str) -> NDArray[np.float32]:
    with Image.open(path) as image:
        fitted = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), SIZE)
    return ((np.asarray(fitted, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def classify(network: hal.Function, paths: list[str]) -> list[int]:
    ready: queue.Queue[hal.Tensor] = queue.Queue(maxsize=2)

    def prefetch(context: hal.WorkerContext) -> None:
        try:
            for start in range(0, len(paths), BATCH):
                images = np.stack([decode(path) for path in paths[start : start + BATCH]])
                batch = context.device.tensor(images)
                while True:
                    if context.cancel.is_set():
                        return
                    with suppress(queue.Full):
                        ready.put(batch, timeout=PATIENCE)
                        break
        except Exception:
            context.cancel.set()  # The other worker follows, and stops waiting for batches.
            raise

    def evaluate(context: hal.WorkerContext) -> list[int]:
        classes: list[int] = []
        while len(classes) < len(paths) and not context.cancel.is_set():
            with suppress(queue.Empty):
                outputs = network.evaluate({network.inputs[0].name: ready.get(timeout=PATIENCE)})
                classes += outputs[network.outputs[0].name].numpy().argmax(axis=1).tolist()
                context.log.progress(len(classes), len(paths))
        return classes

    with (
        hal.Worker(prefetch, network.device, name="prefetch") as reader,
        hal.Worker(evaluate, network.device, name="classify", follow=reader.context.cancel) as user,
    ):
        classes = user.result()
        reader.result()  # This raises if an image could not be read.
    return classes


def main(model: str, *paths: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with hal.load(model) as network:
        for path, number in zip(paths, classify(network, list(paths)), strict=True):
            print(f"{path}: {number}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
