"""What all kinds of user's kernel share: being configured, called again and traced."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hal.base import ArgumentError, cached_property
from hal.core import Allocation, Kernel, Layout, Passes, Tensor, Window, check_tensors, device_of
from hal.core.overlap import check_writable
from hal.core.trace import current_trace, refuse_in_trace
from hal.kernels.binder import Binding
from hal.kernels.checking import FLAG, FLAG_LAYOUT, flagged, is_checking
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.names import as_names, check_names
from hal.runtime.call import Call, Footprint, bounds_by_slot, call_of, describe_call, remember
from hal.symbolic.scalar import NUMBERS, number_variable

Scratch: TypeAlias = Callable[..., tuple[Tensor, ...]]
"""Gives a tensor for each layout. Without one, a kernel allocates its own."""

_CLEAR = Source(
    "HAL_KERNEL(hal_clear) { hal_arguments own = HAL_ARGUMENTS; HAL_FOR(0, i) *own.out.data = 0; }",
    "hal_clear",
)


@dataclass(frozen=True)
class UserKernel(ABC):
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    scalars: Sequence[str]

    def __post_init__(self) -> None:
        for field in ("inputs", "outputs", "scalars"):
            object.__setattr__(self, field, as_names(getattr(self, field)))
        if not self.outputs:
            raise ArgumentError("a kernel needs an output")
        check_names(self._names)

    @abstractmethod
    def bind(self, window: Any, arguments: Mapping[str, Any]) -> Binding:
        """Check all that follows from shapes and dtypes."""

    def check_memory(self, binding: Binding) -> None:
        """Raise if an output cannot be written, or overlaps what it must not."""
        check_writable(list(binding.outputs.values()), list(binding.inputs.values()))

    @abstractmethod
    def build(
        self, window: Any, arguments: Mapping[str, Any], scratch: Scratch | None = None
    ) -> Kernel: ...

    @property
    def scattered(self) -> Collection[str]:
        """The outputs of which the kernel may write only some elements."""
        return self.outputs

    @property
    def updated(self) -> Collection[str]:
        """The scattered outputs that the kernel is known to read."""
        return ()

    def possible_fault(self, window: Any, arguments: Mapping[str, Any]) -> str | None:
        """The error that `FLAG` stands for, if `build` should get that among its arguments."""
        return None

    def __call__(self, window: Any = None, /, **arguments: Any) -> None:
        """Enqueue the kernel on the default queue of its tensors' device."""
        if trace := current_trace():
            trace.launch(self, window, arguments)
            return
        head = [window, arguments.get(self._option), *arguments]
        key, buffers, numbers = describe_call(head, arguments.values(), NUMBERS)
        try:
            call = self._calls.get(key)
        except TypeError:
            call = None
        if call is None or call(buffers, numbers) is None:
            if is_checking() or not all(map(_travels_as_usual, numbers)):
                self.configure(window, **arguments).run()
            else:
                remember(self._calls, key, call := self._prepared(window, arguments, buffers))
                call(buffers, numbers, is_checked=True)

    def configure(self, window: Any = None, /, **arguments: Any) -> Kernel:
        """Check the arguments, and bind them for any number of runs."""
        refuse_in_trace(f"{self.name} cannot be configured", "call it with its tensors")
        self.check_memory(binding := self.bind(window, arguments))
        if not (fault := self.possible_fault(window, arguments)):
            return self.build(window, arguments)
        flag = binding.device.tensor(np.int32(0))
        return flagged(self.build(window, {**arguments, FLAG: flag}), flag, fault)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_calls"}

    _option = ""
    """A keyword that is no argument of the C, and whose value decides the launches."""

    @cached_property
    def _calls(self) -> dict[Hashable, Call]:
        return {}

    @property
    def _names(self) -> tuple[str, ...]:
        return (*self.outputs, *self.inputs, *self.scalars)

    def _binding(self, arguments: Mapping[str, Any], has_fractions: bool = False) -> Binding:
        if set(arguments) != set(self._names):
            given = ", ".join(arguments) or "none"
            raise ArgumentError(f"{self.name} takes {', '.join(self._names)}; it got {given}")
        outputs, inputs, scalars = (
            {name: arguments[name] for name in names}
            for names in (self.outputs, self.inputs, self.scalars)
        )
        tensors = [*outputs.values(), *inputs.values()]
        check_tensors(self.name, device_of(self.name, tensors[0]), *tensors)
        return Binding(inputs=inputs, outputs=outputs, scalars=scalars, has_fractions=has_fractions)

    def _prepared(
        self, window: Any, arguments: Mapping[str, Any], buffers: list[Allocation]
    ) -> Call:
        binding, places, own = self.bind(window, arguments), list(buffers), dict[int, int]()
        self.check_memory(binding)

        def scratch(*layouts: Layout) -> tuple[Tensor, ...]:
            for tensor in (tensors := tuple(map(binding.device.new_tensor, layouts))):
                own[len(places)] = tensor.nbytes
                places.append(tensor.allocation)
            return tensors

        numeric = [name for name, value in arguments.items() if type(value) in NUMBERS]
        symbolic = {
            name: number_variable(position, type(arguments[name]))
            for position, name in enumerate(numeric)
            if name in binding.scalars
        }
        faults = list(filter(None, [self.possible_fault(window, arguments)]))
        flags = {FLAG: scratch(FLAG_LAYOUT)[0]} if faults else {}
        kernel = clearing(self.build(window, {**arguments, **symbolic, **flags}, scratch), flags)
        launches = [one for one in kernel.launches or () if one.window.size]
        read = [*binding.inputs.values(), *(binding.outputs[name] for name in self.updated)]
        slots = [(places.index(x.allocation), x) for x in binding.tensors.values()]
        footprint = Footprint(
            arguments=len(buffers),
            reads=[places.index(x.allocation) for x in read if x.size and launches],
            writes=[places.index(y.allocation) for y in binding.outputs.values() if launches],
            bounds=bounds_by_slot(slots, len(buffers)),
            own=own,
            results=[(len(buffers), FLAG_LAYOUT) for _ in faults],
            errors=faults,
        )
        return call_of(kernel, places, footprint, [arguments[name] for name in numeric])


def clearing(kernel: Kernel, arguments: Mapping[str, Any]) -> Kernel:
    """The kernel, after one that clears its flag if it has any."""
    if FLAG not in arguments:
        return kernel
    binding = Binding(inputs={}, outputs={"out": arguments[FLAG]})
    clear = SourceKernel(_CLEAR, binding, window=Window.over([1]))
    return Passes([clear, kernel], kernel.outputs)


def _travels_as_usual(number: Any) -> bool:
    """A Python integer is an int64, unless it is too large."""
    return type(number) is not int or -(2**63) <= number < 2**63
