"""Recording what a function does to its tensors, as the steps of a graph."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from hal.base import Array, is_float
from hal.base.errors import ArgumentError, DTypeError, ShapeError, StateError, UnsupportedError
from hal.builder.constants import Constants
from hal.builder.sharing import SharingBuilder
from hal.core import Allocation, Device, Layout, Operator, check_tensors, device_of
from hal.core.tensor import ELEMENT_IS_A_VALUE, UNKNOWN_VALUES, Tensor
from hal.core.trace import TRACE, UnrepeatableError, refuse_in_trace
from hal.graph import Origin, Step
from hal.graph.limits import FoldingBudget
from hal.graph.symbol import Storage, Symbol, table
from hal.kernels.calling import UserKernel
from hal.kernels.checking import FLAG_LAYOUT
from hal.ops.algebra import Expr
from hal.ops.elementwise import Cast, Copy
from hal.ops.logic import TRUE, Where
from hal.ops.scalars import WithScalars
from hal.passes.in_place import Assign
from hal.symbolic.scalar import as_number, is_number, kind_of
from hal.tracer.user_steps import UserLaunch, as_elementwise
from hal.tuned.winners import Winners

_ANY_SIZE = 2**62  # A caller's buffer has been checked against its tensors already.


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share. Each write gives it another storage."""

    owner: object
    """The trace that this memory belongs to."""
    storage: Storage
    has_values: bool = True
    is_callers: bool = False
    is_read: bool = False
    """Whether the function reads what the memory held before the call."""
    is_written: bool = False
    shared: Symbol | None = None
    """All of the storage, while that is a folded constant or an equal tensor's result."""


class Traced(Tensor):
    """What a function gets while it is traced. It has a layout, and no values."""

    _origin = 0
    is_frozen = False

    def __init__(self, memory: Memory, layout: Layout, device: Device) -> None:
        self.memory, self.layout, self.device = memory, layout, device

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.memory.storage, self.layout)

    def with_layout(self, layout: Layout) -> Self:
        return type(self)(self.memory, layout, self.device)

    @property
    def allocation(self) -> NoReturn:  # type: ignore[override]
        refuse_in_trace(*UNKNOWN_VALUES)
        raise StateError("this tensor has escaped from a function under hal.jit; return it instead")

    @property
    def outline(self) -> str:
        return f"<Tensor {self.dtype} of rank {self.ndim}, traced by hal.jit>"

    def _is_blank(self) -> bool:
        return not self.memory.has_values

    def _has_values(self) -> bool:
        return False


class _Builder(SharingBuilder):
    def _fold_or_add(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: tuple[Layout, ...]
    ) -> tuple[Symbol, ...]:
        """The device computes users' kernels, and whatever is beyond the budget for folding."""
        with suppress(UnsupportedError):
            return super()._fold_or_add(operator, inputs, layouts)
        return self._add(operator, inputs, layouts)


class Trace:
    builder: SharingBuilder
    constants: Constants
    """The builder and the constants are made with the first tensor, which decides the device."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.device: Device | None = None
        self.callers: dict[Memory, Storage] = {}
        """The arguments' memory and then what the function found elsewhere, as it was before."""
        self.found: dict[Allocation, Memory] = {}
        """The memory of the tensors that the walk through the function's surroundings found."""
        self.captured: list[tuple[Memory, Tensor]] = []
        """The tensors that the function used, but that walk missed."""
        self.flags: list[tuple[Tensor, str]] = []
        """Tensors that say whether an error has occurred, each with that error's message."""
        self._has_failed: Expr | None = None
        self._missed = defaultdict[Allocation, Memory](self.callers_memory)
        self._frozen: dict[Hashable, Symbol] = {}
        self._has_model = False

    def callers_memory(self) -> Memory:
        memory = Memory(self, Storage(_ANY_SIZE), is_callers=True)
        self.callers[memory] = memory.storage
        return memory

    def tensor(self, memory: Memory, layout: Layout, device: Device) -> Traced:
        if self.device is None:
            self.device, self.constants = device, Constants(device, Winners(device))
            self.builder = _Builder(self.constants, FoldingBudget(()), False, {}, ())
        check_tensors(self.name, self.device, x := Traced(memory, layout, device))
        if layout.dtype not in device.info.dtypes:
            raise UnsupportedError(
                f"{device.info.spec} ({device.info.name}) does not support {layout.dtype}"
            )
        return x

    def tensor_of(self, x: Symbol, *, shared: Symbol | None = None) -> Traced:
        """A tensor for what the steps so far have computed."""
        assert self.device
        return self.tensor(Memory(self, x.storage, shared=shared), x.layout, self.device)

    def traced(self, x: Tensor) -> Traced:
        """A tensor that is no argument is used by reference, unless it is frozen."""
        device = device_of(self.name, x)
        if isinstance(x, Traced) and x.memory.owner is self:
            return x
        if x.allocation.frozen:
            if not (constant := self._frozen.get(key := (x.allocation, x.placement))):
                token = TRACE.set(None)
                try:
                    constant = self._frozen[key] = Symbol.constant(x.numpy())
                finally:
                    TRACE.reset(token)
            return self.tensor(Memory(self, constant.storage), constant.layout, device)
        if (memory := self.found.get(x.allocation)) is None:
            memory = self._missed[x.allocation]
            self.captured.append((memory, x))
        return self.tensor(memory, replace(x.layout, offset=x.offset // x.dtype.itemsize), device)

    def empty(self, device: Device, layout: Layout) -> Traced:
        return self.tensor(Memory(self, Storage(layout.nbytes), has_values=False), layout, device)

    def constant(self, device: Device, array: Array) -> Tensor:
        constant = Symbol.constant(array.copy())
        memory = Memory(self, constant.storage, shared=constant)
        return self.owned(self.tensor(memory, constant.layout, device))

    def owned(self, tensor: Tensor) -> Traced:
        """Copy on write: the tensor, now with a storage that no other has, to write or return."""
        memory = (x := self.traced(tensor)).memory
        if shared := memory.shared:
            self._add(Copy(), [shared], [copy := Symbol.variable(shared.layout)])
            memory.storage, memory.shared = copy.storage, None
        return x

    def apply(self, operator: Operator, *operands: Any, out: Tensor | None = None) -> Tensor:
        """A number among an elementwise operator's operands has the dtype to compute in."""
        inputs = [x if is_number(x) else self.read(x) for x in operands]
        result = self._computed(operator, inputs)
        if out is None:
            return result
        if (result.shape, result.dtype) != (out.shape, out.dtype):
            error = ShapeError if result.shape != out.shape else DTypeError
            raise error(
                f"{operator.name} gives {result.dtype} {result.shape}, "
                f"but out is {out.dtype} {out.shape}"
            )
        self.assign(out, result)
        return out

    def compose(self, function: Callable[..., Any], *operands: Tensor) -> Tensor:
        inputs, builder = list(map(self.read, operands)), self.builder
        count, builder.nodes = len(builder.steps), self._origin(Copy())
        y = function(*map(builder.expr, inputs)).symbol
        return next(self.results(builder.steps[count:], [y]))

    def results(self, steps: Iterable[Step], symbols: Iterable[Symbol]) -> Iterator[Tensor]:
        """Each in memory of its own: a copy, unless it fills a storage that these steps wrote."""
        unclaimed = {y.storage for step in steps for y in step.outputs}
        for y in symbols:
            is_own = y.storage in unclaimed and y.layout.nbytes == y.storage.nbytes
            unclaimed.discard(y.storage)
            yield self.tensor_of(y) if is_own else self.apply(Copy(), self.tensor_of(y))

    def assign(self, view: Tensor, value: Any) -> None:
        """The value is a tensor of the view's dtype, or a number."""
        target = self._writable(view)
        if is_number(value):
            everywhere = TRUE.broadcast_to(target.shape)
            value = self._computed(Where(), [everywhere, value, value])
            if value.dtype != target.dtype:
                value = self.apply(Cast(to=target.dtype), value)
        source = self.traced(value).broadcast_to(target.shape)
        is_same = source.memory is target.memory and source.layout == target.layout
        if target.size and not is_same:
            new = self.read(source)
            if self._has_failed and target.memory.is_callers:  # Python would have raised by now.
                (new,) = self.builder.apply(Where(), self._has_failed.symbol, target.symbol, new)
            self._add(Copy(), [new], [written := _stand_in(target)])
            self._commit(target, written)

    def refuse_if(self, flag: Tensor, message: str) -> None:
        self.flags.append((flag, message))
        is_set = self.builder.expr(self.read(flag)).astype(bool)
        self._has_failed = is_set | self._has_failed if self._has_failed else is_set

    def launch(self, kernel: UserKernel, window: Any, arguments: Mapping[str, Any]) -> None:
        given = {k: self.traced(x) if isinstance(x, Tensor) else x for k, x in arguments.items()}
        binding = kernel.bind(window, given)
        outputs = {name: self._writable(y) for name, y in binding.outputs.items()}
        for (name, y), (other, z) in itertools.combinations(outputs.items(), 2):
            if y.size and y.memory is z.memory and y.layout == z.layout:
                raise ArgumentError(f"the output {name} overlaps {other}; give it its own tensor")
        if operator := as_elementwise(kernel, binding):
            (out,) = outputs.values()
            operands = (x.broadcast_to(out.shape) for x in binding.inputs.values())
            self.apply(operator, *operands, out=out)
            return
        inputs = list(map(self.read, binding.inputs.values()))
        for name in kernel.updated:
            self.read(outputs[name])
        written, updates, renewed = [], [], dict[Memory, Storage]()
        for number, (name, y) in enumerate(outputs.items()):
            if (is_scattered := name in kernel.scattered) and y.memory not in renewed:
                renewed[y.memory] = Storage(y.memory.storage.nbytes)
                if y.memory.has_values:
                    inputs.append(y.symbol)
                    updates.append(number)
            written.append(Symbol(renewed[y.memory], y.layout) if is_scattered else _stand_in(y))
        if fault := kernel.possible_fault(window, given):
            written.append(Symbol.variable(FLAG_LAYOUT))
        operator = UserLaunch(
            kernel=kernel,
            window=tuple(window) if isinstance(window, list) else window,
            options=tuple((name, x) for name, x in given.items() if name not in binding.tensors),
            layouts=tuple(y.layout for y in written),
            updates=tuple(updates),
        )
        self._add(operator, inputs, written, kernel.name)
        if fault:
            self.refuse_if(self.tensor_of(written[-1]), fault)
        for memory, storage in renewed.items():
            memory.storage, memory.has_values, memory.is_written = storage, True, True
        for (name, y), symbol in zip(outputs.items(), written, strict=False):
            if name not in kernel.scattered:
                self._commit(y, symbol)

    def evaluate(
        self, model: Any, constants: Constants, feeds: Mapping[str, Any]
    ) -> dict[str, Tensor]:
        from hal.tracer.models import inline  # Most functions never need the importer.

        feeds = {name: self.traced(x) if isinstance(x, Tensor) else x for name, x in feeds.items()}
        if constants.device is not self.device:
            raise UnrepeatableError("")  # The plain call says which tensor to move.
        if not self._has_model:  # Then all traces share the model's packed weights.
            self.constants, self._has_model = constants, True
        return inline(self, model, feeds)

    def read(self, tensor: Tensor) -> Symbol:
        x = self.traced(tensor)
        if x.size and not x.memory.has_values:
            raise StateError("this memory is not initialized: nothing has written to it yet")
        if not x.memory.has_values:
            return Symbol.constant(np.zeros(1, x.dtype)).with_layout(x.layout)
        x.memory.is_read |= bool(x.size) and not x.memory.is_written
        return x.symbol

    def _computed(self, operator: Operator, operands: Sequence[Any]) -> Traced:
        assert self.device
        inputs = [x for x in operands if isinstance(x, Symbol)]
        if len(inputs) < len(operands):
            scalars = tuple(None if isinstance(x, Symbol) else as_number(x) for x in operands)
            if any(one.operator == WithScalars.name for one in self.device.candidates):
                operator = WithScalars(operator=operator, scalars=scalars)
            else:
                inputs = [x if isinstance(x, Symbol) else _as_tensor(x, inputs) for x in operands]
        count, self.builder.nodes = len(self.builder.steps), self._origin(operator)
        (result,) = self.builder.apply(operator, *inputs)
        return self.tensor_of(result, shared=None if len(self.builder.steps) > count else result)

    def _writable(self, tensor: Tensor) -> Traced:
        target = self.owned(tensor)
        if tensor._is_element:
            raise StateError(ELEMENT_IS_A_VALUE)
        if target.memory.storage.is_constant:
            raise StateError("this memory is frozen and cannot be written; write to a copy")
        if target.layout.may_repeat:
            raise ArgumentError(
                f"an output of shape {target.shape} repeats elements, as a broadcast does"
            )
        return target

    def _commit(self, target: Traced, written: Symbol) -> None:
        memory = target.memory
        is_whole = not memory.is_callers and target.nbytes == memory.storage.nbytes
        if memory.has_values and not is_whole:
            updated = Symbol(Storage(memory.storage.nbytes), target.layout)
            self._add(Assign(), [written, target.symbol], [updated])
            written = updated
        memory.storage, memory.has_values, memory.is_written = written.storage, True, True

    def _add(
        self, operator: Operator, inputs: list[Symbol], outputs: list[Symbol], name: str = ""
    ) -> None:
        """A step whose outputs are given, as those of a write are. It is never shared."""
        origin = self._origin(operator, name)
        self.builder.steps.append(Step(origin, operator, tuple(inputs), tuple(outputs)))

    def _origin(self, operator: Operator, name: str = "") -> tuple[Origin]:
        return (Origin(len(self.builder.steps), name, name or self.name, operator.name),)


def _stand_in(target: Traced) -> Symbol:
    """New memory with the target's layout, for which `in_place` puts the target's if it can."""
    memory = target.memory
    nbytes = target.layout.bounds[1] if memory.is_callers else memory.storage.nbytes
    return Symbol(Storage(nbytes), target.layout)


def _as_tensor(number: Any, beside: Sequence[Symbol]) -> Symbol:
    """A number as a tensor, where kernels take no scalars. A float takes its neighbours' dtype."""
    dtype = np.dtype(kind_of(number))
    floats = [x.dtype for x in beside if is_float(x.dtype) and is_float(dtype)]
    return table((), floats[0] if floats else dtype, np.asarray, as_number(number))
