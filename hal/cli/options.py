"""The command line: each command with its options. A command's work is in the file of its name."""

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

from hal.base import PRECISIONS
from hal.batch.preparation import Size
from hal.batch.samples import DEFAULT_BATCH_SIZE
from hal.cli.summaries import DEFAULT_TOP

_Options: TypeAlias = argparse._ActionsContainer
"""A command's parser, or a group of its options."""

_REPEATED: dict[str, Any] = {"action": "append", "default": []}
_TYPES = {"FILE": Path, "FOLDER": Path, "N": int}


def parser() -> argparse.ArgumentParser:
    # With abbreviations, any new flag could make somebody's command ambiguous.
    top = argparse.ArgumentParser(
        "hal", description="Run networks on any device.", allow_abbrev=False
    )
    top.add_argument("--version", action="version", version=version("compute-hal"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, *options: Callable[[_Options], None]) -> Callable[..., None]:
        one = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        for add_options in options:
            add_options(one)
        _add(one, "--json", "print the result as JSON")
        return partial(_add, one)

    evaluating = (_model, _inputs, _device)
    text = "Run a small network on every device present, and compare each with the reference."
    command("demo", text)("--device SPEC", "run on this device and the reference alone")
    command("devices", "List the devices that are present, and say why others are not.")

    add = command("inspect", "Describe a model, and say what a device cannot run.", *evaluating)
    add("--plan", "compile it, and list the kernels")

    command("run", "Evaluate a model on arrays, an image or a folder of images.", *evaluating, _run)
    text = "Compile a model ahead of time, to run where there is no compiler."
    command("compile", text, _model, _device, _compile)

    add = command("profile", "Time each node of a model on a device.", *evaluating)
    add("--rounds N", "take the median of so many runs", default=11)
    add("--trace FILE", "write JSON that Perfetto opens")

    text = "Check and time every kernel that a model could use on a device, and keep the quickest."
    command("tune", text, *evaluating)("--rounds N", "take the median of so many runs", default=15)

    text = "Check a device's contracts, and each of its kernels against the reference."
    add = command("validate", text, _device)
    add("--operator NAME", "check only this one, such as conv2d; may be repeated", action="append")
    add("--full", "run each case in every dtype and more memory layouts")
    add("--seed N", "for the cases' random values", default=0)

    text = "Compare a model node by node: on devices, with its quantised form, or in low precision."
    command("compare", text, _model, _inputs, _compare)
    return top


def _add(options: _Options, usage: str, text: str, **settings: Any) -> None:
    """Add a flag such as `--full`, or an option such as `--report FILE`. `|` joins spellings."""
    flags, _, value = usage.partition(" ")
    usual = {"metavar": value, "type": _TYPES.get(value)} if value else {"action": "store_true"}
    options.add_argument(*flags.split("|"), help=text, **{**usual, **settings})


def _device(options: _Options) -> None:
    _add(options, "--device SPEC", "such as cpu or opencl; see `hal devices`")


def _model(options: _Options) -> None:
    options.add_argument("model", help="an .onnx file, or hf://owner/name/path.onnx")
    text = "what a float32 model's convolutions and matrix products may compute in"
    options.add_argument("--precision", help=text, choices=PRECISIONS, default="float32")
    text = "spare a node the lower precision, or the rounding of a QDQ file"
    _add(options, "--keep-float32 NODE", text, **_REPEATED)


def _inputs(options: _Options) -> None:
    text = "an image or a .npy file, named if the model has several inputs; or a .npz file of them"
    _add(options, "--input [NAME=]FILE", text, **_REPEATED)
    add = partial(_add, options.add_argument_group("preparing images, in this order"))
    text = "imagenet: resize, crop and normalise as for ImageNet; other options override its parts"
    add("--preset NAME", text, choices=["imagenet"])
    add("--resize SIZE", "the shorter side, or WIDTHxHEIGHT to stretch", type=_side_or_size)
    text = "keep the centre: a square's side or WIDTHxHEIGHT; after --resize, the model's size"
    add("--crop SIZE", text, type=_size)
    add("--bgr", "order the channels blue, green, red")
    add("--pixel-max VALUE", "the value of white; by default 1", type=_positive)
    add("--mean VALUES", "subtract one value, or three such as 1,2,3", type=_each(_number))
    add("--std VALUES", "then divide by one value, or three", type=_each(_positive))


def _run(options: _Options) -> None:
    text = "a .npz file keyed by output name; for a folder, a .jsonl file or a folder of .npz files"
    _add(options, "--output FILE", text)
    _add(options, "--top N", f"how many classes to list; by default {DEFAULT_TOP}")
    _add(options, "--labels FILE", "the classes' names: a line for each, or JSON")
    add = partial(_add, options.add_argument_group("when an --input is a folder of images"))
    add("--batch-size N", f"by default what the model fixes, or else {DEFAULT_BATCH_SIZE}")
    add("--scheduler ADDRESS", "run on this Dask cluster's workers")
    add("--resume", "keep the results that --output has so far")


def _compile(options: _Options) -> None:
    add, results = partial(_add, options), options.add_mutually_exclusive_group(required=True)
    _add(results, "--output FILE", "write a .hal file for hal.load")
    _add(results, "--c FOLDER", "write a header and a library for C")
    add("--name NAME", "of that library and its functions; by default `model`")
    text = "a kind of processor, such as avx2, avx512 or aarch64; by default this one's"
    add("--target NAME", text, **_REPEATED)
    text = "the sizes of a dynamic extent, such as batch=1 or length=1:512 or height=224,448"
    add("--extent NAME=SIZES", text, **_REPEATED)
    text = "for --c, an output that feeds an input; * stands for any text"
    add("--state OUTPUT=INPUT", text, **_REPEATED)


def _compare(options: _Options) -> None:
    add, recording = partial(_add, options), options.add_mutually_exclusive_group()
    add(
        "--devices|--device SPECS",
        "such as cpu,opencl, with the baseline first; by default reference and the default "
        "device, or that alone with --save or --against",
    )
    add("--seed N", "for random data, without --input", default=0)
    add("--report FILE", "write an HTML page")
    add("--reproducer FOLDER", "where to save the first faulty node; by default MODEL-reproducer")
    text = "rank the layers by the error that each adds in this form of the model"
    add("--quantised|--quantized MODEL", text)
    _add(recording, "--save FILE", "record the baseline's run")
    _add(recording, "--against FILE", "take a recording as the baseline")


def _side_or_size(text: str) -> int | Size:
    if not (match := re.fullmatch(r"([1-9][0-9]*)(?:x([1-9][0-9]*))?", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 224 or 640x480")
    return Size(int(match[1]), int(match[2])) if match[2] else int(match[1])


def _size(text: str) -> Size:
    size = _side_or_size(text)
    return size if isinstance(size, Size) else Size(size, size)


def _number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")


def _positive(text: str) -> float:
    if (number := _number(text)) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return number


def _each(convert: Callable[[str], float]) -> Callable[[str], tuple[float, ...]]:
    return lambda text: tuple(map(convert, text.split(",")))
