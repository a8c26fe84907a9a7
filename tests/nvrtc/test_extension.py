from pathlib import Path

import pytest

import hal


def test_cuda_example_compiles_and_links(tmp_path):
    source = Path(__file__).parents[2] / "examples/nms/cuda.cu"
    library = hal.build_extension(source, tmp_path / "nms.so", backend="cuda")
    # Only a library that loads, and has our ABI, can say which backend it is for.
    with pytest.raises(hal.UnsupportedError, match="is for cuda, not cpu"):
        hal.device("cpu").load_extension(library)
