"""The arguments that name a model and its inputs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from hal.core.dtypes import Array
from hal.core.errors import ArgumentError
from hal.core.files import read_arrays
from hal.function.field import Field


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument(
        "--input",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a .npy file for a model with one input, or a .npz file keyed by input name",
    )


def read_inputs(paths: Sequence[Path], fields: Sequence[Field]) -> dict[str, Array]:
    names = [field.name for field in fields]
    inputs: dict[str, Array] = {}
    for path in paths:
        arrays = read_arrays(path)
        if isinstance(arrays, dict) and list(arrays) == ["arr_0"] and "arr_0" not in names:
            arrays = arrays["arr_0"]  # What np.savez calls an array that was given no name.
        if not isinstance(arrays, dict):
            if len(names) != 1:
                raise ArgumentError(
                    f"{path} holds one unnamed array, but the model takes {names}; "
                    f"pass a .npz file with those keys"
                )
            arrays = {names[0]: arrays}
        if repeated := inputs.keys() & arrays.keys():
            raise ArgumentError(f"{path} gives the input {min(repeated)!r} a second time")
        inputs.update(arrays)
    return inputs
