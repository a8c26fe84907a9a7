"""How launches are cut into parts for the threads."""

import os
from unittest import mock

import numpy as np
import pytest

import hal
from hal.backend import Arguments, ThreadPool
from hal.deploy.frozen import guided_step
from hal_cpu.compiler import Compiler
from hal_cpu.libraries import ENTRY, build_pool, program_source

PROBE = """
typedef struct { long long start, end, step, size; } axis;
static void probe(const axis* window, const void* values, void* const* buffers) {
  long long *count = buffers[0], *own = count + 1 + 8 * __sync_fetch_and_add(count, 1);
  for (int k = 0; k < 4; ++k) own[2 * k] = window[k].start, own[2 * k + 1] = window[k].end;
}
"""
GEMM = ".is_gemm = 1, .rows_axis = 1, .columns_axis = 3"


def bounds(threads, window, sharing="0"):
    """The start and end along each axis, of each part that the pool runs."""
    with mock.patch.dict(os.environ, HAL_CFLAGS=f"-DPOOL_OF={threads}"):  # Workers of its own.
        compiler, log = Compiler.find(), np.zeros(1 << 18, np.int64)
    pool = ThreadPool(build_pool(compiler), threads)
    source = f"{PROBE} static const hal_sharing hal_shared_as = {{{sharing}}};"
    pool.program(compiler.build(program_source(source, "probe")), ENTRY).launch(
        window, Arguments((log,), b""), None
    )
    return log[1 : 1 + 8 * log[0]].reshape(-1, 4, 2)


def launched(threads, window, sharing="0"):
    return np.diff(bounds(threads, window, sharing))[..., 0]


def parts(threads, shape, panel=64):
    """As (images, rows, columns, filters)."""
    window = hal.Window.over([shape[axis] for axis in hal.CHANNELS_LAST], (1, 1, 1, panel))
    return launched(threads, window, GEMM)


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


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 7, 48])
def test_a_gemm_is_cut_as_in_older_files(threads, in_place):
    random = np.random.default_rng(threads)
    for shape in (2 ** random.uniform(0, [3, 8, 8, 11], (40, 4))).astype(int).tolist():
        images, rows, columns, filters = shape
        sizes = (images, rows, columns) if rows > 1 else (images, columns, 1)
        down, across = (
            guided_step(axis, in_place, threads, *sizes, -(-filters // 16), 16) for axis in (0, 1)
        )
        steps = (1, down, columns, 16 * across) if rows > 1 else (1, 1, down, 16 * across)
        sharing = f"{GEMM}, .is_in_place = {in_place:d}"
        cut = bounds(threads, hal.Window.over(shape, (1, 1, 1, 16)), sharing)
        assert sorted(cut.tolist()) == sorted(
            bounds(threads, hal.Window.over(shape, steps)).tolist()
        )


def test_lines_side_by_side_are_cut_only_if_nothing_else_can_be():
    assert sorted(launched(3, hal.Window.over((1, 1, 1, 100)), ".lanes = 8")[:, 3]) == [20, 40, 40]
    assert set(launched(3, hal.Window.over((1, 1, 2, 100)), ".lanes = 8")[:, 3]) == {100}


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
