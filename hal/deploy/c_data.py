"""A model's executables in the form that source/model.c reads.

Long arrays go into the file of weights, which the assembler includes. The rest is C.
"""

import itertools
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from hal.base import KEY, Array, UnsupportedError
from hal.core import Allocation
from hal.deploy.executables import contents_of
from hal.deploy.saving import entries_from
from hal.function.state import State
from hal.graph import Field
from hal.onnx.model import Model
from hal.runtime.bytecode import Bytecode, Register
from hal.runtime.executable import BORROWED, Entry, Executable, Place, Table, Verification, View
from hal.runtime.within import Within

_ALIGNMENT = 64
_OPERATIONS = "add sub mul floordiv mod min max lt eq require argument inherit define".split()  # noqa: SIM905
"""In the order of model.c."""


def executables_from(first: Entry) -> list[Executable]:
    """All that may run. Those of one entry are neighbours."""
    return [one for entry in entries_from(first) for one in entry.executables]


class Data:
    """Writes the long arrays to `weights` as it is made."""

    def __init__(
        self, model: Model, state: State, caches: Mapping[str, int], first: Entry, weights: BinaryIO
    ) -> None:
        self._model, self._state, self._caches, self._weights = model, state, caches, weights
        self._first, self.programs = first, dict[Any, int]()
        self._slots, self._variables = dict[int, int](), dict[str, int]()
        self._stored, self._all = dict[Allocation, int](), executables_from(first)
        self._given = [x for x in model.inputs if x not in state.fields.values()]
        self._ports = [*self._given, *state.fields.values()]
        self._ports += [x for x in model.overridable if x.name == KEY]
        outputs = list(map(self._output, model.outputs))
        state.check_results({y.name: y.fixed_shape for y in outputs if y.fixed_shape is not None})
        self._arrays = {
            "port PORTS": list(map(self._port, self._ports)),
            "port OUTPUTS": [_braced([_field(y)]) for y in outputs],
            "executable EXECUTABLES": list(map(self._executable, self._all)),
        }
        views = [x for one in self._all for x in (*one.inputs.values(), *one.outputs.values())]
        views += [x.view for one in self._all for x in one.verifications]
        rank = max(1, *(len(x.shape) for x in views))
        self._counts = {
            "INPUT_COUNT": len(self._given),
            "STATE_END": len(self._given) + len(state.fields),
            "PORT_COUNT": len(self._ports),
            "OUTPUT_COUNT": len(outputs),
            "IS_DYNAMIC": int(any(x.fixed_shape is None for x in (*self._given, *outputs))),
            "EXECUTABLE_COUNT": len(self._all),
            "FIRST_SEGMENT_END": len(first.executables),
            "PROGRAM_COUNT": len(self.programs),
            "SLOT_COUNT": len(self._slots),
            "MAX_RANK": rank,
            "MAX_ARGUMENTS": rank + max(len(one.bytecode.arguments) for one in self._all),
            "MAX_VARIABLES": len(self._variables),
        }

    def lines(self, programs: Collection[str]) -> Iterator[str]:
        """data.h, given the names of the functions that stand for `self.programs`."""
        for name, _ in zip(programs, self.programs, strict=True):
            yield f"void* {name}(void* (*)(void));"
        yield f"static void* (*const PROGRAMS[])(void* (*)(void)) = {_braced(programs)};"
        yield from (f"enum {{ {name} = {count} }};" for name, count in self._counts.items())
        yield from (f"static const {name}[] = {_braced(x)};" for name, x in self._arrays.items())

    def _output(self, y: Field) -> Field:
        """With the extents on which all executables agree, whatever the model declares."""
        last = [one for one in self._all if not one.following]
        shapes = {tuple(x.bytecode.initial[k] for k in x.outputs[y.name].shape) for x in last}
        shape = tuple(x[0] if len({*x}) == 1 else None for x in zip(*shapes, strict=False))
        dtype = last[0].outputs[y.name].dtype
        return Field(y.name, dtype, shape if len({*map(len, shapes)}) == 1 else None)

    def _port(self, x: Field) -> str:
        feeding = {name: y for y, name in self._state.links.items()}.get(x.name)
        output = next((k for k, y in enumerate(self._model.outputs) if y.name == feeding), -1)
        extents = enumerate(extent for one in self._given for extent in one.shape or ())
        named: dict[Any, int] = {name: -2 - k for k, name in extents if isinstance(name, str)}
        growing, data = {**self._state.growing, **self._caches}.get(x.name), "NULL"
        shape = [
            one if isinstance(one, int) else named.get(one, 0 if axis == growing else -1)
            for axis, one in enumerate(x.shape or ())
        ]
        if feeding and (weight := self._model.constants.get(x.name)):
            shape, data = [*weight.shape], self._embedded(weight.value, x.dtype)
        return _braced([_field(x), x.dtype.itemsize, output, _array(shape, "int64_t"), data])

    def _executable(self, one: Executable) -> str:
        is_first = one in self._first.executables
        initial, code = self._bytecode(one, is_first)
        needs = [(self._place(slot), nbytes) for slot, nbytes, _ in one.needs]
        commands, places = [], list[int]()
        for _, condition, program, *words, buffers in one.commands:
            own = (len(places), len(places) + len(buffers))
            commands.append((condition, _number(self.programs, program), *words, *own))
            places += map(self._place, buffers)
        arrays: list[Any] = [code, needs, commands, one.words, places]
        tables, checks = [*map(self._table, one.tables)], [*map(self._check, one.verifications)]
        inputs = [self._view(one.inputs[x.name]) for x in self._ports if is_first]
        names = one.outputs if one.following else [y.name for y in self._model.outputs]
        outputs = [self._view(one.outputs[y], self._is_appended(one, y)) for y in names]
        following = one.following.executables if one.following else ()
        # A segment that refuses all values has an empty span, which must not begin at 0.
        start = self._all.index(following[0]) if following else int(bool(one.following))
        counts = map(len, (initial, *arrays, tables, checks, inputs))
        embedded = [self._embedded(initial, np.int64), *map(self._embedded, arrays)]
        listed = map(_array, [tables, checks, inputs, outputs], ["table", "check", "view", "view"])
        return _braced([*counts, start, start + len(following), *embedded, *listed])

    def _bytecode(self, one: Executable, is_first: bool) -> tuple[list[int], list[Any]]:
        """The first registers, and code that also does what `Bytecode.run` does around it."""
        bytecode, initial, code = one.bytecode, list(one.bytecode.initial), list[Any]()
        for x in sorted(initial, key=lambda x: type(x) is not tuple):  # A function is named first.
            if not (x is None or (isinstance(x, int | np.integer) and -(2**63) <= x < 2**63)):
                raise _needs_python(f"a size or a table follows from {_name_of(x)}")

        def new(value: int | None = None) -> Register:
            initial.append(value)
            return len(initial) - 1

        shape: Any = one.key
        given = self._in_order(bytecode) if is_first else [*map(new, shape), *bytecode.arguments]
        loaded, spare = set[Register](), new()
        for position, register in enumerate(given):
            is_known = initial[register] is not None or register in loaded
            code.append(("argument", target := new() if is_known else register, new(position), 0))
            code += [("require", spare, target, register)] * is_known
            loaded.add(register)
        for name, register in bytecode.inherited.items():
            code.append(("inherit", register, new(_number(self._variables, name)), 0))
        code += bytecode.instructions
        for name, register in bytecode.defined.items():
            code.append(("define", spare, new(_number(self._variables, name)), register))
        return [x or 0 for x in initial], [(_OPERATIONS.index(x), *rest) for x, *rest in code]

    def _in_order(self, bytecode: Bytecode) -> list[Register]:
        """The arguments in the order of the ports, and not that of `Arguments.of_all`."""
        ranks = {x.name: len(x.shape or ()) for x in self._ports}
        names = [*sorted(ranks.keys() - self._caches), *self._caches]
        registers = iter(bytecode.arguments)
        own = {name: list(itertools.islice(registers, ranks[name])) for name in names}
        return [register for name in ranks for register in own[name]]

    def _is_appended(self, one: Executable, y: str) -> bool:
        slots, fed = dict(zip(self._caches, itertools.count(BORROWED))), self._state.fields.get(y)
        return bool(fed and y in one.appended and one.outputs[y].place == slots.get(fed.name))

    def _table(self, table: Table) -> str:
        slot, dtype, elements = table
        if isinstance(elements, int) or (dtype.kind not in "biu" and dtype.itemsize < 4):
            raise _needs_python(f"a table of {dtype} follows from the sizes")
        return _braced(
            [self._place(slot), dtype.itemsize, ord(dtype.kind), len(elements), _array(elements)]
        )

    def _check(self, check: Verification) -> str:
        if not isinstance(within := check.verify, Within):
            raise _needs_python(f"{check.label} checks its input with {_name_of(within)}")
        return _braced([self._view(check.view), within.low, within.end])

    def _view(self, x: View, is_appended: bool = False) -> str:
        place, kind = self._place(x.place), ord(x.dtype.kind)
        numbers = [place, x.dtype.itemsize, kind, x.offset, len(x.shape)]
        return _braced([*numbers, _array(x.shape), _array(x.strides), int(is_appended)])

    def _place(self, place: Place) -> int:
        if isinstance(place, int):
            return _number(self._slots, place)
        if place not in self._stored:
            self._stored[place] = self._write(contents_of(place))
        return ~(self._stored[place] // _ALIGNMENT)

    def _embedded(self, items: Any, dtype: Any = np.int32) -> str:
        return f"(const void*)(hal_weights + {self._write(np.asarray(items, dtype))})"

    def _write(self, content: Array) -> int:
        offset = self._weights.tell()
        self._weights.write(np.ravel(content).view(np.uint8).data)
        self._weights.write(bytes(-content.nbytes % _ALIGNMENT))
        return offset


def _number(numbers: dict[Any, int], key: Hashable) -> int:
    return numbers.setdefault(key, len(numbers))


def _name_of(value: Any) -> str:
    """A call begins with a tuple that holds its function."""
    value = value[0] if type(value) is tuple and value else value
    return getattr(value, "__qualname__", None) or repr(value)


def _needs_python(cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"{cause}, which takes Python, and so cannot be in a library for C. One size for each "
        f"--extent avoids that, unless it follows from an input's values"
    )


def _field(x: Field) -> str:
    text = "".join(
        chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\{byte:03o}"
        for byte in x.name.encode()
    )
    shape = [one if isinstance(one, int) else -1 for one in x.shape or ()]
    rank = -1 if x.shape is None else len(shape)
    nbytes = 0 if x.fixed_shape is None else math.prod(shape) * x.dtype.itemsize
    return _braced([f'"{text}"', f'"{x.dtype.name}"', _array(shape, "int64_t"), rank, nbytes])


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _array(items: Sequence[object], kind: str = "int32_t") -> str:
    return f"(const {kind}[]){_braced(items or [0])}"
