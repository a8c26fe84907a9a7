"""What keeps a model from running on a device, found without compiling it."""

from collections.abc import Mapping

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.function.constants import Constants
from hal.function.model import Model
from hal.function.passes import optimize
from hal.function.plans import Plans, layouts_of
from hal.function.tracing import trace


def obstacles(model: Model, feeds: Mapping[str, Array], device: Device) -> list[str]:
    """The kernels and dtypes that the device lacks. A node that no device takes raises."""
    constants, values = Constants(device), Plans(model, device).values(feeds)
    graph = optimize(trace(model, layouts_of(feeds), constants, None, values), constants)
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
