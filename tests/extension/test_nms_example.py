import shutil
from pathlib import Path

import numpy as np
import pytest

import hal
from processes import run_python

SOURCES = {"cpu": "cpu.c", "opencl": "opencl.c", "cuda": "cuda.cu"}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A copy, away from the checkout."""
    original = Path(__file__).parents[2] / "examples/nms"
    return shutil.copytree(original, tmp_path_factory.mktemp("example") / "nms")


@pytest.fixture(scope="module")
def nms(compiling_device, example):
    backend = compiling_device.info.backend
    library = hal.build_extension(example / SOURCES[backend], example / "nms.so", backend=backend)
    with compiling_device.load_extension(library) as extension:
        yield extension


def with_numpy(boxes, scores, threshold):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), []
    left = np.argsort(-scores, kind="stable")
    while left.size:
        best, left = left[0], left[1:]
        low = np.maximum(boxes[best, :2], boxes[left, :2])
        shared = (np.minimum(boxes[best, 2:], boxes[left, 2:]) - low).clip(0).prod(axis=1)
        left = left[shared / (areas[best] + areas[left] - shared) <= threshold]
        kept.append(best)
    return kept


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [0, 1, 33, 500])
def test_example_gives_numpys_answer(nms, random, dtype, count):
    corners, sides = random.uniform(0, 60, (count, 2)), random.uniform(10, 40, (count, 2))
    scores = random.integers(100, size=count) / 100  # With ties.
    rows = np.column_stack([scores, corners, corners + sides]).astype(dtype)
    rows[5:8, 0] = np.nan
    table = nms.device.tensor(rows)
    kept = nms.run("nms", np.array([0.4], dtype), [table[:, 1:], table[:, 0]])
    assert kept.dtype == dtype
    assert kept.tolist() == with_numpy(rows[:, 1:], rows[:, 0], 0.4)
    assert count < 500 or 10 < len(kept) < 250


def test_example_refuses_tensors_that_do_not_fit(nms):
    boxes, scores = nms.device.tensor(np.ones((3, 4))), nms.device.tensor(np.ones(2))
    with pytest.raises(hal.ExtensionError, match=r"boxes must be \(count, 4\)"):
        nms.run("nms", [0.5], [boxes, scores])


def test_examples_script_runs(compiling_device, example):
    done = run_python(example, "run.py", HAL_DEVICE=compiling_device.info.spec)
    assert done.stdout.endswith("keeps the boxes [1, 2]\n"), done.stderr
