"""Dense layers on NumPy's BLAS, which stands here for a vendor's library or compiler."""

from collections.abc import Callable

import numpy as np

import hal
from hal.backend import Array, Delegate, HostDevice, Operator, Problem, Site, Subgraph, View

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "matmul": np.matmul,
    "add": np.add,
    "relu": lambda x: np.maximum(x, 0),
}


def _accepts(site: Site) -> bool:
    """A matrix product, and what finishes one."""
    name, producers = site.operator.name, map(site.producer, range(len(site.inputs)))
    if name not in _FUNCTIONS or site.inputs[0].dtype != np.float32:
        return False
    return name == "matmul" or any(map(_accepts, filter(None, producers)))


def _apply(operator: Operator, arguments: list[Array]) -> Array:
    function = operator.reference if isinstance(operator, View) else _FUNCTIONS[operator.name]
    return function(*arguments)


class _Kernel(hal.Kernel):
    def __init__(self, problem: Problem[Subgraph]) -> None:
        super().__init__(problem.inputs, problem.outputs, is_parallelisable=False)
        self._subgraph = problem.operator

    def enqueue(self, window: hal.Window, queue: hal.Queue) -> None:
        assert isinstance(self.device, HostDevice)
        values = self._subgraph.values(list(map(self.device.view, self.inputs)), _apply)
        for output, number in zip(self.outputs, self._subgraph.results, strict=True):
            self.device.view(output)[...] = values[number]


BLAS = Delegate(name="blas", accepts=_accepts, build=_Kernel)
