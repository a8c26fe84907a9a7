"""Build the extension for the device in HAL_DEVICE, and thin out some boxes with it."""

import tempfile
from pathlib import Path

import numpy as np

import hal

SOURCES = {"cpu": "cpu.c", "opencl": "opencl.c", "cuda": "cuda.cu"}


def main() -> None:
    device = hal.device()
    backend = device.info.backend
    boxes = device.tensor(np.float32([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]]))
    scores = device.tensor(np.float32([0.8, 0.9, 0.7]))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name(SOURCES[backend])
        library = hal.build_extension(source, Path(folder, "nms.so"), backend=backend)
        with device.load_extension(library) as extension:
            kept = extension.run("nms", np.float32([0.5]), [boxes, scores])
    print(f"{device.info.spec} keeps the boxes {kept.astype(int).tolist()}")


if __name__ == "__main__":
    main()
