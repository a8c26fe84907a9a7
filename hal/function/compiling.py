"""The one way from a model to an executable."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

from hal.core.dtypes import DType
from hal.core.expression import Assuming, Sizes, variable
from hal.core.extent import SMALLEST_VARIABLE, extent_of
from hal.core.layout import Layout, Shape
from hal.graph.constants import Constants
from hal.graph.graph import Graph
from hal.graph.passes import optimize
from hal.importer.model import Model
from hal.importer.tracing import Lookup, trace
from hal.runtime.executable import Executable
from hal.runtime.fallback import Fallback
from hal.runtime.memory import plan_memory


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True)
class Signature:
    """The inputs of an evaluation, with a variable for each extent that the model leaves open.

    Two extents are one variable only if the model gives them one name and they are equal.
    """

    inputs: tuple[tuple[str, DType, tuple[int | str, ...]], ...]
    sizes: Sizes

    @classmethod
    def of(cls, model: Model, feeds: Mapping[str, Shaped]) -> Self:
        inputs, values = [], dict[str, int]()
        for name, field in model.feedable.items():
            if (feed := feeds.get(name)) is None:
                continue
            shape: list[int | str] = list(feed.shape)
            for axis, extent in enumerate(feed.shape if model.takes_symbolic_extents else ()):
                declared = field.shape and field.shape[axis]
                if extent >= SMALLEST_VARIABLE and not isinstance(declared, int):
                    label = declared or f"{name}[{axis}]"
                    while values.setdefault(label, extent) != extent:
                        label += "'"
                    shape[axis] = label
            inputs.append((name, feed.dtype.newbyteorder("="), tuple(shape)))
        return cls(tuple(inputs), Sizes({variable(name): size for name, size in values.items()}))

    @property
    def key(self) -> Hashable:
        return self.inputs

    def layouts(self) -> dict[str, Layout]:
        def extent(one: int | str) -> int:
            return extent_of(variable(one)) if isinstance(one, str) else one

        return {n: Layout.dense(list(map(extent, shape)), dtype) for n, dtype, shape in self.inputs}


def compile_model(
    model: Model,
    signature: Signature,
    constants: Constants,
    values: Lookup,
    only: str | None = None,
    fallback: Fallback | None = None,
) -> tuple[Graph, Executable]:
    """The plain graph of a model or of one tensor in it, and the executable that it becomes."""
    with Assuming(signature.sizes) as assumed:
        plain = trace(model, signature.layouts(), constants, only, values)
        graph = optimize(plain, constants, model.precision)
        return plain, Executable(graph, plan_memory(graph), assumed.guards, constants, fallback)


def compile_graph(graph: Graph, constants: Constants) -> Executable:
    """For a graph with no symbolic extent, as it is."""
    with Assuming(Sizes()) as assumed:
        return Executable(graph, plan_memory(graph), assumed.guards, constants)
