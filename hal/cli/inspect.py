"""Describe an ONNX model, and say what a device cannot run."""

import argparse
import math
from typing import Any

import onnx

from hal.base import HalError
from hal.cli.inputs import Inputs
from hal.cli.output import print_json, print_lines, print_table
from hal.comparison.steps import from_each_segment
from hal.core import Device
from hal.function.executor import Executor, SegmentPlan
from hal.function.random_inputs import MissingInputError, completed
from hal.function.unsupported import unsupported
from hal.graph import Symbol
from hal.onnx.declared import field_of
from hal.onnx.file import ModelFile
from hal.onnx.importing import import_model
from hal.onnx.skimming import is_in_another_file
from hal.onnx.unfolding import unfold
from hal.plugin import selection
from hal.symbolic.expression import describe


def execute(arguments: argparse.Namespace) -> bool:
    device, file = selection.device(arguments.device), ModelFile.read(arguments.model)
    proto, graph, weights = file.proto, file.proto.graph, list(file.tensors())
    rules = device.registry.onnx_rules
    stored = {one.name for one in graph.initializer}
    facts = {
        "name": str(graph.name),
        "producer": f"{proto.producer_name} {proto.producer_version}".strip(),
        "ir_version": proto.ir_version,
        "opsets": {str(domain or "ai.onnx"): n for domain, n in file.opsets.items()},
        "file_bytes": arguments.model.stat().st_size,
        "parameters": sum(math.prod(max(n, 0) for n in one.dims) for one in weights),
        "external_tensors": sum(map(is_in_another_file, weights)),
        "inputs": [_described(value) for value in graph.input if value.name not in stored],
        "outputs": list(map(_described, graph.output)),
        "operators": [one._asdict() for one in unfold(file, rules).usage(rules)],
        "device": device.info.spec,
        **_verdict(arguments, file, device),
    }
    if arguments.json:
        print_json(**facts)
    else:
        _print_facts(facts)
        if plan := facts.get("plan"):
            for number, segment in enumerate([plan, *plan.get("later", ())], start=1):
                _print_listing(segment, number)
    return not facts["obstacles"]


def _described(value: onnx.ValueInfoProto) -> dict[str, Any]:
    try:
        field = field_of(value)
    except HalError:  # The verdict says why.
        return {"name": str(value.name), "dtype": None, "shape": None}
    return {"name": field.name, "dtype": str(field.dtype), "shape": field.shape}


def _verdict(arguments: argparse.Namespace, file: ModelFile, device: Device) -> dict[str, Any]:
    """`unchecked` says why only the operators' types could be checked."""
    verdict: dict[str, Any] = {"checked_shapes": {}, "obstacles": [], "unchecked": None}
    verdict |= {"plan": None} if arguments.plan else {}
    try:
        rules = device.registry.onnx_rules
        model = import_model(file, rules, arguments.precision, arguments.keep_float32)
    except HalError as error:
        return verdict | {"obstacles": [str(error)]}
    given = Inputs(arguments, model).single()
    try:
        feeds, executor = completed(model, given), Executor(model, device)
        first = executor.first_segment(feeds)
        verdict["obstacles"] = unsupported(first.graph, device)
        if (arguments.plan or first.following) and not verdict["obstacles"]:
            if first.following:  # Later segments are known only by running the model.
                made_up = feeds.keys() - given
                plan, *later = from_each_segment(executor, feeds, made_up, lambda x: [_listing(x)])
            else:
                with executor.acquire(feeds) as only:
                    plan, later = _listing(only), []
            if arguments.plan:
                verdict["plan"] = plan | ({"later": later} if later else {})
    except MissingInputError as error:
        return verdict | {"unchecked": str(error)}
    except HalError as error:
        verdict["obstacles"] = [str(error)]
    return verdict | {"checked_shapes": {name: x.shape for name, x in feeds.items()}}


def _print_facts(facts: dict[str, Any]) -> None:
    def shape(extents: tuple[Any, ...] | None) -> str:
        listed = ", ".join("?" if one is None else str(one) for one in extents or ())
        return "any" if extents is None else f"({listed})"

    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    external = " and external weights" if facts["external_tensors"] else ""
    print_lines(f"{facts['name']}, from {facts['producer'] or 'an unnamed producer'}")
    print_lines(f"IR version {facts['ir_version']}; opsets: {opsets}")
    print(f"{facts['parameters']:,} parameters; {facts['file_bytes']:,} bytes{external}\n")
    fields = ((role, one) for role in ("input", "output") for one in facts[f"{role}s"])
    rows = ([role, x["name"], x["dtype"] or "unsupported", shape(x["shape"])] for role, x in fields)
    print_table(["field", "name", "dtype", "shape"], rows)
    print()
    used = facts["operators"]
    rows = ([x["operator"], x["nodes"], "" if x["is_known"] else "unsupported"] for x in used)
    print_table(["operator", "nodes", ""], rows)
    shapes = ", ".join(f"{name} {one}" for name, one in facts["checked_shapes"].items())
    verdict = "cannot run it" if facts["obstacles"] else "has all that it needs"
    if facts["unchecked"]:
        verdict = f"knows its operators. Nothing more was checked: {facts['unchecked']}"
    print_lines("", f"{facts['device']} {verdict}{shapes and f', given {shapes}'}.")
    print_lines(*(f"- {obstacle}" for obstacle in facts["obstacles"]))


def _listing(plan: SegmentPlan) -> dict[str, Any]:
    """Extents and sizes are formulas where they follow from the inputs'."""
    executable = plan.lowered
    graph, memory = executable.graph, executable.memory

    def operand(x: Symbol) -> dict[str, Any]:
        slot = memory.slots.get(x.storage)
        shape = [one if isinstance(one, int) else describe(one) for one in x.shape]
        return {"slot": slot, "dtype": str(x.dtype), "shape": shape}

    steps = [
        {
            "operator": step.operator.name,
            "kernel": kernel.name,
            "epilogue": [stage.operator.name for stage in step.epilogue],
            "launches": None if kernel.launches is None else len(kernel.launches),
            "nodes": [node.label for node in step.nodes],
            "rewrites": step.rewrites,
            "reads": list(map(operand, step.reads)),
            "writes": list(map(operand, step.outputs)),
        }
        for step, kernel in zip(graph.steps, plan.kernels, strict=True)
    ]
    return {
        "inputs": {name: operand(x) for name, x in graph.inputs.items()},
        "outputs": {name: operand(y) for name, y in graph.outputs.items()},
        "guards": executable.guards.conditions(),
        "slots": list(map(describe, memory.sizes.values())),
        "steps": steps,
    }


def _print_listing(listed: dict[str, Any], number: int) -> None:
    """Print a model's segment of this number, counted from 1."""
    if number > 1:
        print(f"\nThe host takes those outputs, and goes on to segment {number}.")
    steps = listed["steps"]
    launches = sum(step["launches"] or 0 for step in steps)
    print(f"\nThe plan has {len(steps)} steps and {launches} launches.\n")
    for role in ("input", "output"):
        print_lines(*(f'{role} "{k}" is {_operand(x)}' for k, x in listed[f"{role}s"].items()))
    print("\nIt serves all sizes" + (" at which" if listed["guards"] else "."))
    print_lines(*(f"  {guard}" for guard in listed["guards"]), "")
    print_table(["slot", "bytes"], ([f"%{k}", size] for k, size in enumerate(listed["slots"])))
    for step in steps:
        kernels = " + ".join([step["kernel"], *step["epilogue"]])
        reads, writes = (", ".join(map(_operand, step[key])) for key in ("reads", "writes"))
        print_lines("", f"{writes} = {kernels}({reads})")
        if (count := step["launches"]) != 1:
            print("  runs from Python" if count is None else f"  has {count} launches")
        for word, key in (("for", "nodes"), ("after", "rewrites")):
            if step[key]:
                print_lines(f"  {word} {', '.join(step[key])}")


def _operand(x: dict[str, Any]) -> str:
    place = "constant" if x["slot"] is None else f"%{x['slot']}"
    return f"{place}: {x['dtype']}[{', '.join(map(str, x['shape']))}]"
