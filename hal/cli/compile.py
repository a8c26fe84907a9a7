"""Compile an ONNX model ahead of time, to run where there is no compiler."""

import argparse
import re

from hal.base import ArgumentError
from hal.cli.inputs import model_of
from hal.cli.output import print_json
from hal.deploy.c_library import files_for, write_library
from hal.deploy.saving import save
from hal.files.writing import check_destinations
from hal.plugin import selection
from hal.terminal.status import working
from hal.terminal.text import say


def execute(arguments: argparse.Namespace) -> bool:
    output, folder = arguments.output, arguments.c
    if output and (output.suffix.lower() != ".hal" or arguments.name or arguments.state):
        raise ArgumentError("--output writes a .hal file, and takes no --name or --state")
    links = dict(one.partition("=")[::2] for one in arguments.state)
    if len(links) < len(arguments.state) or not all(links.values()):
        raise ArgumentError("--state is OUTPUT=INPUT, once for each output")
    given: dict[str, list[range]] = {}
    for name, sizes in map(_extent, arguments.extent):
        given[name] = list(dict.fromkeys([*given.get(name, ()), *sizes]))
    with working(f"Compiling {arguments.model}"):
        device = selection.device(
            arguments.device or ("cpu" if folder or arguments.target else None)
        )
        targets = device.targets(arguments.target)
        model = model_of(arguments, device)
        if output:
            check_destinations(files := [output], sources=model.files)
            save(model, given, device, targets, output)
        elif len(targets) == 1:
            name = arguments.name or "model"
            files = list(files_for(folder, name, targets[0]))
            check_destinations(files, sources=model.files, parents=True)
            write_library(model, given, links, targets[0], folder, name)
        else:
            raise ArgumentError("--c writes a library for cpu, and for one --target")
    names = [one.name for one in targets] or [device.info.name]
    if arguments.json:
        print_json(files=list(map(str, files)), device=device.info.spec, targets=names)
    else:
        size = sum(one.stat().st_size for one in files) / 2**20
        say(f"wrote {' and '.join(map(str, files))} for {', '.join(names)}: {size:,.1f} MiB")
    return True


def _extent(text: str) -> tuple[str, list[range]]:
    name, _, sizes = text.rpartition("=")
    spans = [re.fullmatch(r"\s*(\d{1,10})(?::(\d{1,10}))?\s*", one) for one in sizes.split(",")]
    ranges = [range(int(x[1]), int(x[2] or x[1]) + 1) if x else range(0) for x in spans]
    if not name or not all(ranges):
        raise ArgumentError(
            f"--extent is NAME=SIZE, NAME=LOW:HIGH or a list of those, not {text!r}"
        )
    return name, ranges
