"""Finding the layers in which a quantised model, or a lower precision, loses its accuracy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hal.base import ArgumentError, Array, is_float
from hal.comparison.layers import Layers
from hal.core import Device
from hal.function.executor import Executor
from hal.onnx.model import Model, Node, every_node
from hal.terminal.status import tracked

_FLOAT32_NOISE = 1e-5


@dataclass(frozen=True)
class LayerError:
    """One layer's errors. Each is a root mean square, over that of the float tensor."""

    label: str
    nodes: tuple[str, ...]
    """The original's nodes, from the last tensors that both models have up to this one."""
    tensor: str
    added: float
    """The distance from what the original's nodes make of the same inputs."""
    accumulated: float
    """The distance from the original's own run."""


@dataclass(frozen=True)
class Ranking:
    layers: Sequence[LayerError]
    """In the model's order."""
    outputs: Mapping[str, float]
    """The error of each."""

    @property
    def worst_first(self) -> list[LayerError]:
        adding = (one for one in self.layers if one.added > _FLOAT32_NOISE)
        return sorted(adding, key=lambda one: -one.added)


def rank(original: Model, lowered: Model, device: Device, feeds: Mapping[str, Array]) -> Ranking:
    """Run both models whole, and then the original's nodes one by one on `lowered`'s tensors."""
    floats = Executor(replace(original, precision="float32", keep_float32=()), device)
    ours = Executor(lowered, device, always_rounds=True)
    exact = {**feeds, **floats.values(feeds, original.computed)}
    forms = _integer_forms(original, lowered, exact)
    rounded = dict(_counterparts(lowered, forms, ours, feeds, exact))
    if not rounded.keys() - feeds.keys():
        raise ArgumentError(
            "the two models share no name of a tensor; give the file's own original"
        )
    parts = Layers(original, feeds, floats.constants, exact.get)
    followed, behind = {**feeds, **parts.given}, defaultdict[str, list[Node]](list)

    def measured(names: Iterable[str]) -> Iterator[LayerError]:
        for name in filter(rounded.__contains__, names):
            nodes, y = behind.pop(name, []), rounded[name]
            label = " + ".join(node.label for node in nodes) or f'the input "{name}"'
            known_as = tuple(node.name or node.outputs[0] for node in nodes)
            errors = (relative_error(y, own[name]) for own in (followed, exact))
            yield LayerError(label, known_as, name, *errors)
            followed[name] = y

    layers, queue = list(measured(feeds)), device.queue()
    for layer in tracked(parts.layers, "node by node", shown=True):
        _, (results,) = layer.run(queue, floats.constants, followed)
        earlier = [
            node for x in layer.graph.inputs if is_float(exact[x].dtype) for node in behind[x]
        ]
        behind |= {y: [*dict.fromkeys(earlier), layer.node] for y in results}
        followed |= results
        layers += measured(results)
    names = [y.name for y in original.outputs if y.name in rounded and lowered.declared(y.name)]
    outputs = ours.values(feeds, names)  # With all that is fused when no other tensor is read.
    return Ranking(layers, {name: relative_error(outputs[name], exact[name]) for name in names})


def relative_error(ours: Array, exact: Array) -> float:
    """The relative root mean square error, which is infinite if different elements are finite."""
    x, y = ours.astype(float), exact.astype(float)
    if ((is_finite := np.isfinite(y)) != np.isfinite(x)).any():
        return np.inf
    x, y = x[is_finite], y[is_finite]
    return float(np.linalg.norm(x - y) / (np.linalg.norm(y) or 1))


class _Integers(NamedTuple):
    q: str
    scale: str
    zero: str = ""


def _counterparts(
    model: Model,
    forms: Mapping[str, _Integers],
    executor: Executor,
    feeds: Mapping[str, Array],
    exact: Mapping[str, Array],
) -> Iterator[tuple[str, Array]]:
    """What the next layers read in place of each float tensor, where the model has that."""
    wanted = [x for x in model.computed if x in exact] + [form.q for form in forms.values()]
    values = {**feeds, **executor.values(feeds, list(dict.fromkeys(wanted)))}
    for name, like in exact.items():
        y = values.get(name)
        if (form := forms.get(name)) and form.q in values:
            scale, zero = (model.constants[x].value if x else 0 for x in form[1:])
            y = (values[form.q].astype(float) - zero) * scale
        if y is not None and is_float(like.dtype) and like.size and y.shape == like.shape:
            yield name, y.astype(like.dtype)


def _integer_forms(original: Model, model: Model, tensors: Iterable[str]) -> dict[str, _Integers]:
    """The integer form of each tensor that is only quantised, or that the quantiser renamed."""
    readers, made = defaultdict[str, list[Node]](list), set(model.computed)
    for node in every_node(model.nodes):
        for name in node.inputs:
            readers[name].append(node)
    forms = {}
    for name in tensors:
        if {node.kind for node in readers[name]} == {"QuantizeLinear"}:
            forms[name] = _Integers(readers[name][0].outputs[0], *readers[name][0].inputs[1:])
        elif name not in made and f"{name}_quantized" in made:
            forms[name] = _Integers(*(f"{name}_{x}" for x in ("quantized", "scale", "zero_point")))
    for node in every_node(original.nodes):  # The quantiser leaves these to the rounding.
        x, y = (*node.inputs, "")[0], node.outputs[0]
        if node.kind in ("Relu", "Clip") and x in forms and y not in forms and y not in made:
            forms[y] = forms.pop(x)
    return {
        name: form
        for name, form in forms.items()
        if all(x in model.constants and model.constants[x].size == 1 for x in form[1:] if x)
    }
