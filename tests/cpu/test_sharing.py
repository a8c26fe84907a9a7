"""How launches are cut into parts for the threads."""

import os
from unittest import mock

import numpy as np
import pytest

import hal
from hal.backend import Arguments, ThreadPool, share_pixels
from hal_cpu.compiler import Compiler
from hal_cpu.libraries import ENTRY, build_pool, program_source

PROBE = """
typedef struct { long long start, end, step, size; } axis;
static void probe(const axis* window, const void* values, void* const* buffers) {
  long long *count = buffers[0], *own = count + 1 + 8 * __sync_fetch_and_add(count, 1);
  for (int k = 0; k < 4; ++k) own[2 * k] = window[k].start, own[2 * k + 1] = window[k].end;
}
"""


def bounds(threads, window):
    """The start and end along each axis, of each part that the pool runs."""
    with mock.patch.dict(os.environ, HAL_CFLAGS=f"-DPOOL_OF={threads}"):  # Workers of its own.
        compiler, log = Compiler.find(), np.zeros(1 << 18, np.int64)
    pool = ThreadPool(build_pool(compiler), threads)
    pool.program(compiler.build(program_source(PROBE, "probe")), ENTRY).launch(
        window, Arguments((log,), b""), None
    )
    return log[1 : 1 + 8 * log[0]].reshape(-1, 4, 2)


def launched(threads, window):
    return np.diff(bounds(threads, window))[..., 0]


def parts(threads, shape, panel=64):
    """As (images, rows, columns, filters)."""
    return launched(threads, share_pixels(threads, hal.Window.over(shape, (1, panel, 1, 1))))


@pytest.mark.parametrize("threads", [1, 2, 3, 16, 64])
@pytest.mark.parametrize(
    "shape", [(1, 64, 112, 112), (1, 2048, 14, 14), (5, 200, 61, 9), (3, 70, 2001, 999)]
)
def test_parts_cover_the_result_and_no_thread_lacks_one(threads, shape):
    extents = parts(threads, shape)
    assert extents.prod(axis=1).sum() == np.prod(shape)
    assert len(extents) > 0.85 * threads


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_point_is_in_one_part_that_starts_at_a_step(threads):
    random = np.random.default_rng(threads)
    for shape, steps in random.integers(1, [[[12]], [[4]]], (2, 50, 4)).swapaxes(0, 1).tolist():
        visits = np.zeros(shape, int)
        for part in bounds(threads, hal.Window.over(shape, steps)):
            assert not (part[:, 0] % steps).any()
            visits[tuple(slice(*axis) for axis in part)] += 1
        assert (visits == 1).all()


def test_each_threads_parts_shrink_by_halves():
    sizes = launched(2, hal.Window.over((1, 1, 64, 100)))[:, 2]
    assert sorted(sizes) == sorted(2 * [16, 8, 4, 2, 2])


def test_threads_share_out_the_pixels_of_a_large_image_and_the_filters_of_a_small_one():
    assert set(parts(2, (1, 256, 56, 56))[:, 3]) == {256}
    assert set(parts(2, (1, 512, 7, 7))[:, 1]) == {7}


@pytest.mark.parametrize("threads", [1, 2])
def test_no_part_is_too_long_to_wait_for(threads):
    assert len(launched(1, hal.Window.over((1, 16, 224, 224)))) == 1
    assert launched(threads, hal.Window.over((1, 1, 2**14, 2**14))).prod(axis=1).max() <= 2**20
    assert parts(threads, (1, 512, 2048, 2048)).prod(axis=1).max() <= 2**21
