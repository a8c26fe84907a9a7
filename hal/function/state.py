"""Outputs that come back as inputs of the next evaluation."""

import dataclasses
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import ArgumentError, DTypeError, ShapeError
from hal.core.locks import Lock
from hal.core.tensor import Tensor
from hal.importer.field import Field
from hal.importer.model import Model
from hal.runtime.plan import Plan


class State:
    """The values of the inputs that outputs feed. A value is replaced, and never written to."""

    def __init__(self, model: Model, links: Mapping[str, str]) -> None:
        self.fields = _linked_fields(model, links)
        """The input that each output feeds."""
        self.turn: AbstractContextManager[object] = Lock() if links else nullcontext()
        """Held from reading the values until replacing them, so that no step is lost."""
        self._initial: dict[str, Array | Tensor] = {}
        for field in self.fields.values():
            if field.name in model.constants:
                self._initial[field.name] = np.asarray(model.constants[field.name].value)
            elif (shape := field.fixed_shape) is not None:
                self._initial[field.name] = np.zeros(shape, field.dtype)
        self.values = self._initial

    def optional_in(self, model: Model) -> Model:
        """The model, with these inputs no longer asked of the caller."""
        fed = self.fields.values()
        return dataclasses.replace(
            model,
            inputs=tuple(field for field in model.inputs if field not in fed),
            overridable=tuple(dict.fromkeys((*model.overridable, *fed))),
        )

    def check_fed(self, given: Mapping[str, object]) -> None:
        if missing := [field.name for field in self.fields.values() if field.name not in given]:
            raise ArgumentError(
                f'the state "{missing[0]}" has a dynamic shape, and so cannot start at zeros; '
                f'give its first value with reset({{"{missing[0]}": array}})'
            )

    def check_results(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        for output, field in self.fields.items():
            if not field.fits(shapes[output]):
                raise ShapeError(
                    f'the output "{output}" has shape {shapes[output]}, and so cannot feed '
                    f'"{field.name}", which takes {field.shape_text}'
                )

    def following(self, plan: Plan) -> dict[str, Array | Tensor]:
        """The values after a plan's run, once its queue has finished."""
        self.check_results({name: plan.outputs[name].shape for name in self.fields})
        return {field.name: plan.copy(plan.outputs[name]) for name, field in self.fields.items()}

    def reset(self, values: Mapping[str, Array | Tensor]) -> None:
        with self.turn:
            self.values = {**self._initial, **values}


def _linked_fields(model: Model, links: Mapping[str, str]) -> dict[str, Field]:
    inputs, outputs = model.feedable, {field.name: field for field in model.outputs}
    if not isinstance(links, Mapping):
        raise ArgumentError(f'state is a dict such as {{"output": "input"}}, not {links!r}')
    linked: dict[str, Field] = {}
    for output, name in links.items():
        if output not in outputs or not isinstance(name, str) or name not in inputs:
            raise ArgumentError(
                f"state maps an output to the input that it feeds, which {output!r}: {name!r} "
                f"does not. The outputs are {list(outputs)}, and the inputs {list(inputs)}"
            )
        if inputs[name] in linked.values():
            raise ArgumentError(f'state feeds the input "{name}" from more than one output')
        if outputs[output].dtype != inputs[name].dtype:
            raise DTypeError(
                f'the output "{output}" is {outputs[output].dtype}, and so cannot feed '
                f'"{name}", which takes {inputs[name].dtype}'
            )
        linked[output] = inputs[name]
    return linked
