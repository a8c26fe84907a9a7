"""Reading version 1 of a .hal file, which has formulas where later ones have bytecode."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hal.core import Allocation, LaunchTemplate
from hal.deploy.executables import DecodingRunner
from hal.deploy.values import Decoder
from hal.graph import Storage, Symbol
from hal.graph.graph import Check, Graph
from hal.lowering.assembling import Assembly, Variant
from hal.lowering.memory import MemoryPlan
from hal.runtime.arguments import Arguments
from hal.runtime.executable import Executable
from hal.symbolic.expression import Assuming, Sizes


def translate(stored: dict[str, Any], source: DecodingRunner, programs: list[Any]) -> Executable:
    value, device = Decoder(stored["calls"], source.blob), source.device

    def symbols(named: Mapping[str, Any]) -> dict[str, Symbol]:
        return {name: value(x) for name, x in named.items()}

    def launch(program: int, window: Any, values: Any, buffers: list[Any]) -> LaunchTemplate:
        places = tuple(x if type(x) is int else source.weights(x["blob"]) for x in buffers)
        loader: Any = source.program(programs[program])
        return LaunchTemplate(loader, value(window), value(values), places)

    def variant(guards: Any, scratch: Any, launches: list[Any]) -> Variant:
        return Variant(value(guards), tuple(launch(*one) for one in launches), value(scratch))

    def weights(constant: Storage) -> Allocation:
        assert constant.contents is not None
        return device.adopt(constant.contents).allocation

    with Assuming(Sizes()):
        checks = [Check(*map(value, one)) for one in stored["checks"]]
        graph = Graph(symbols(stored["inputs"]), (), symbols(stored["outputs"]), checks)
        memory = MemoryPlan(
            {value(storage): slot for storage, slot in stored["tenants"]},
            {slot: value(size) for slot, size, _ in stored["slots"]},
            {slot: label for slot, _, label in stored["slots"]},
        )
        key, extents = Arguments.of_inputs(graph.inputs)
        assembly = Assembly(extents, value(stored["guards"]), memory, weights)
        for label, variants in zip(stored["labels"], stored["steps"], strict=True):
            assembly.add_step(label, [variant(*one) for one in variants])
        executable = assembly.finish(key, graph)
    code = executable.bytecode
    initial = list(code.initial)
    for register in code.inherited.values():  # The only such variable is the number of threads.
        initial[register] = device.optimal_thread_count
    return replace(executable, bytecode=replace(code, initial=initial, inherited={}))
