"""An executable, as `hal inspect --plan` shows it."""

from typing import Any

from hal.cli.output import print_lines, print_table
from hal.function.executor import SegmentPlan
from hal.graph import Symbol
from hal.symbolic.expression import describe


def listing(plan: SegmentPlan) -> dict[str, Any]:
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


def print_listing(listed: dict[str, Any], number: int) -> None:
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
