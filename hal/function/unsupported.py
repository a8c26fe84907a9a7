"""What keeps a model from running on a device, found without compiling it."""

from collections.abc import Mapping

from hal.core.device import Device
from hal.core.guard import Guard
from hal.core.layout import Layout
from hal.graph.constants import Constants
from hal.graph.passes import optimize
from hal.importer.model import Model
from hal.importer.tracing import Lookup, trace


def unsupported(
    model: Model, layouts: Mapping[str, Layout], values: Lookup, device: Device
) -> list[str]:
    """The kernels and dtypes that the device lacks. A node that no device takes raises."""
    constants = Constants(device)
    with Guard(device.info.spec):
        graph = optimize(trace(model, layouts, constants, None, values), constants)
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
