"""Compare a model node by node: on devices, with its quantised form, or in a lower precision."""

import argparse
import shlex
from dataclasses import replace
from pathlib import Path

from hal.base import ArgumentError
from hal.cli.inputs import Inputs
from hal.cli.output import print_json, print_lines, print_table
from hal.comparison.baseline import RECORDED
from hal.comparison.compare import Comparison, feeds_for
from hal.comparison.measurement import Measurement
from hal.comparison.ranking import Ranking, rank
from hal.comparison.report import by_series, render
from hal.comparison.reproducer import reproducer_files
from hal.core import Device
from hal.files.writing import check_apart, check_destinations, with_ending
from hal.onnx.importing import import_model
from hal.plugin import selection

_OTHER_FAULTS_SHOWN, _LAYERS_SHOWN = 10, 15


def execute(arguments: argparse.Namespace) -> bool:
    if arguments.quantised or arguments.precision != "float32":
        return _rank_layers(arguments)
    if arguments.keep_float32:
        raise ArgumentError("--keep-float32 goes with --quantised or --precision")
    place = arguments.reproducer or with_ending(Path(arguments.model.stem), "-reproducer")
    devices = _devices(arguments)
    model = import_model(arguments.model, devices[0].registry.onnx_rules)
    given = Inputs(arguments, model)
    written = [arguments.save, arguments.report, *reproducer_files(place)]
    check_apart(written, [*given.files, arguments.against])
    check_destinations([arguments.save, arguments.report], sources=())
    if arguments.reproducer:  # The default one is seldom written, and must not bar a folder.
        check_destinations(reproducer_files(place), sources=(), parents=True)
    inputs = given.single() if given.paths else None
    comparison = Comparison(
        model, devices, inputs, arguments.against, arguments.seed, progress=True
    )
    folder = place if comparison.faults and comparison.faults[0].nodes else None

    # The verdict comes first, so that a file that cannot be written does not lose it.
    if arguments.json:
        print_json(
            passed=comparison.passed,
            baseline=comparison.baseline,
            devices=comparison.devices,
            faults=comparison.faults,
            reproducer=folder and str(folder),
            distances=comparison.distances,
            measurements=comparison.measurements,
        )
    else:
        _print_summary(comparison)
        if comparison.measurements:
            _print_faults(comparison.faults)
        else:
            print("No element was compared: every result is empty, or a constant.")
    if arguments.save:
        comparison.save(arguments.save)
    if arguments.report:
        comparison.write_report(arguments.report)
    if folder:
        comparison.write_reproducer(folder)
        if not arguments.json:
            _print_command(folder, comparison.faults[0])
    return comparison.passed


def _devices(arguments: argparse.Namespace) -> list[Device]:
    uses_recording = arguments.save or arguments.against
    default = [None] if uses_recording else ["reference", None]
    devices = selection.several(arguments.devices.split(",") if arguments.devices else default)
    if len(devices) < 2 and not uses_recording:
        raise ArgumentError(
            f"there is nothing to compare {devices[0].info.spec} with; "
            f"name two devices in --devices, or use --save or --against"
        )
    return devices


def _print_summary(comparison: Comparison) -> None:
    table = []
    for (spec, check), rows in by_series(comparison.measurements).items():
        faults, worst = sum(row.is_fault for row in rows), max(row.excess for row in rows)
        table.append([spec, check, len(rows), faults or "-", f"{worst:.2g}"])
    headings = ["device", "check", "measured", "beyond tolerance", "worst error over tolerance"]
    print_table(headings, table)
    print()
    for spec, distances in comparison.distances.items():
        for name, distance in distances.items():
            apart = f"{distance:.2g} of its largest value from that on {comparison.baseline}"
            print_lines(f'"{name}" on {spec} is {apart}.')


def _print_faults(faults: tuple[Measurement, ...]) -> None:
    if not faults:
        print("No fault was found.")
        return
    first, *others = faults
    where = f", after {first.kernel}" if first.rewrites else ", in the fused plan" * first.is_fused
    print_lines("", f"The first fault is {first.label}{where}.", "")
    rows = [
        [first.device, first.kernel, f"{first.value:.9g}"],
        [first.baseline, first.baseline_kernel, f"{first.baseline_value:.9g}"],
        *[["exact", "float64", f"{first.exact:.9g}"]] * (not first.is_fused),
        ["tolerance", "", f"{first.tolerance:.2g}"],
    ]
    print_table([f"at {list(first.index)}", "kernel", "value"], rows)
    for fault in others[:_OTHER_FAULTS_SHOWN]:
        print(f"\nAlso {fault}", end="")
    if rest := others[_OTHER_FAULTS_SHOWN:]:
        print(f"\nand {len(rest)} more, which --json lists", end="")
    print("\n" * bool(others))


def _print_command(folder: Path, fault: Measurement) -> None:
    devices = f"reference,{fault.suspect.removeprefix(RECORDED)}"
    model, inputs = map(str, reproducer_files(folder))
    command = shlex.join(["hal", "compare", model, "--input", inputs, "--devices", devices])
    print_lines(f"{fault.suspect} is further from the exact value. To see it alone:")
    print_lines(f"  {command}")


def _rank_layers(arguments: argparse.Namespace) -> bool:
    uses_files = arguments.save or arguments.against or arguments.reproducer
    if uses_files or "," in (arguments.devices or ""):
        raise ArgumentError(
            "--quantised and --precision take one device, and no --save, --against or --reproducer"
        )
    device = selection.device(arguments.devices)
    original = import_model(arguments.model, rules := device.registry.onnx_rules)
    lowered = import_model(arguments.quantised, rules) if arguments.quantised else original
    lowered = replace(
        lowered, precision=arguments.precision, keep_float32=(*arguments.keep_float32,)
    )
    given = Inputs(arguments, original)
    check_destinations([arguments.report], sources=[*given.files, *lowered.files])
    feeds = feeds_for(original, given.single() if given.paths else None, arguments.seed)
    lowered.checked_feeds(feeds)
    ranking = rank(original, lowered, device, feeds)
    if arguments.json:
        print_json(device=device.info.spec, outputs=ranking.outputs, layers=ranking.worst_first)
    else:
        _print_ranking(ranking, arguments)
    if arguments.report:
        form = arguments.quantised.name if arguments.quantised else arguments.precision
        render(arguments.report, "ranking.html", model=original.name, form=form, ranking=ranking)
    return True


def _print_ranking(ranking: Ranking, arguments: argparse.Namespace) -> None:
    if worst := ranking.worst_first:
        print_table(
            ["layer", "adds", "with what it inherits"],
            ([x.label, f"{x.added:.2g}", f"{x.accumulated:.2g}"] for x in worst[:_LAYERS_SHOWN]),
        )
        if rest := worst[_LAYERS_SHOWN:]:
            print(f"and {len(rest)} more, which --json and --report list")
        print("\nEach error is a root mean square, over that of the float tensor.")
    else:
        print("No layer adds an error on this device.")
    for name, error in ranking.outputs.items():
        print_lines(f'The output "{name}" has an error of {error:.2g}.')
    if not arguments.input:
        print("The inputs were random. Real ones, through --input, may rank the layers otherwise.")
    if nodes := next((one.nodes for one in worst if one.nodes), None):
        if arguments.quantised:
            print_lines(f"To spare the worst, quantise with nodes_to_exclude={list(nodes)}.")
        else:
            print_lines(f"To spare the worst, add --keep-float32 {shlex.quote(nodes[-1])}")
