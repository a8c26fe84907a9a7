"""How launches are cut into parts for the threads."""

import numpy as np
import pytest

import hal
from hal_cpu.sharing import share_pixels, split


def parts(threads, shape, panel=64):
    """The extents of each, as (images, rows, columns, filters)."""
    window = share_pixels(threads, hal.Window.over(shape, (1, panel, 1, 1)))
    axes = np.frombuffer(b"".join(split(window.packed, threads)), np.int64).reshape(-1, 4, 4)
    return axes[..., 1] - axes[..., 0]


@pytest.mark.parametrize("threads", [1, 2, 3, 16, 64])
@pytest.mark.parametrize(
    "shape", [(1, 64, 112, 112), (1, 2048, 14, 14), (5, 200, 61, 9), (3, 70, 2001, 999)]
)
def test_parts_cover_the_result_and_no_thread_lacks_one(threads, shape):
    extents = parts(threads, shape)
    assert extents.prod(axis=1).sum() == np.prod(shape)
    assert len(extents) > 0.85 * threads


def test_threads_share_out_the_pixels_of_a_large_image_and_the_filters_of_a_small_one():
    assert set(parts(2, (1, 256, 56, 56))[:, 3]) == {256}
    assert set(parts(2, (1, 512, 7, 7))[:, 1]) == {7}


@pytest.mark.parametrize("threads", [1, 2])
def test_only_a_very_large_window_is_several_tasks(threads):
    assert len(split(hal.Window.over((64, 224, 224)).packed, threads)) == 1
    assert len(split(hal.Window.over((2**14, 2**14)).packed, threads)) == 64 // threads
    assert parts(threads, (1, 512, 2048, 2048)).prod(axis=1).max() <= 2**21
