"""What keeps a graph from running on a device, found without compiling it."""

from hal.core import Device
from hal.graph import Graph


def unsupported(graph: Graph, device: Device) -> list[str]:
    """The kernels and dtypes that the device lacks."""
    offered = {candidate.operator for candidate in device.candidates}
    lacks: dict[str, list[str]] = {}
    for step in graph.steps:
        operators = {step.operator.name, *(stage.operator.name for stage in step.epilogue)}
        dtypes = {x.dtype for x in (*step.reads, *step.outputs)}
        for lack in [
            *(f"kernel for {name}" for name in sorted(operators - offered)),
            *sorted(map(str, dtypes - set(device.info.dtypes))),
        ]:
            lacks.setdefault(lack, []).append(step.label)
    return [
        f"{device.info.spec} has no {lack} (x{len(labels)}), first needed by {labels[0]}"
        for lack, labels in lacks.items()
    ]
