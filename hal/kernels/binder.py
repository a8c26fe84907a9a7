"""The argument binder: named tensors and scalars become C declarations and a launch's bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hal.base import ArgumentError, DTypeError, UnsupportedError, cached_property
from hal.base.dtypes import ALL_DTYPES, BFLOAT16, DTYPES, HALVES, DType, compute_type, is_float
from hal.core import Arguments, BoundArguments, Device, Scalar, Tensor, check_tensors, device_of
from hal.kernels.names import check_names
from hal.kernels.text import read_source
from hal.symbolic.expression import Expression, Formula, hint
from hal.symbolic.extent import Extent
from hal.symbolic.scalar import example_of, word_of


class CType(NamedTuple):
    element: str
    """The type in memory."""
    value: str
    """The type in arithmetic."""
    format: str = "PLAIN"


C_TYPES: Mapping[DType, CType] = {
    **{dtype: CType(f"hal_{dtype}", f"hal_{dtype}") for dtype in DTYPES},
    np.dtype(bool): CType("hal_uint8", "bool", "BOOL"),
    np.dtype(np.float16): CType("hal_uint16", "float", "HALF"),
    BFLOAT16: CType("hal_uint16", "float", "BFLOAT16"),
    np.dtype(np.float32): CType("float", "float"),
    np.dtype(np.float64): CType("double", "double"),
}


@dataclass(frozen=True, kw_only=True)
class Binding:
    """A kernel's arguments by name, checked.

    After `declarations`, an entry point says `const hal_arguments args = HAL_ARGUMENTS;` and has a
    member for each name. A tensor `x` has `args.x.data`, `.shape` and `.stride`; a scalar is its
    value, and a tuple an array. Shapes and strides are passed at launch, except that strides of 1
    and 0 are compiled in, so one program serves every size.
    """

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    scalars: Mapping[str, Scalar] = field(default_factory=dict)
    """Passed at launch. A Python float becomes `real`, and a Python int a 64-bit integer."""
    constants: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)
    """Compiled in."""
    may_narrow: bool = False
    """Whether `hal_index` may have 32 bits, which is faster on a GPU, where sizes allow."""
    member_prefix: str = ""
    """What precedes each name in `hal_arguments`, so that no macro can stand for a member."""
    has_fractions: bool = False
    """Whether the source needs `real` to be a float, even beside integers alone."""
    computes_in: DType | None = None
    """`real`, where it should not follow from all these arguments."""

    def __post_init__(self) -> None:
        check_names([*self.inputs, *self.outputs, *self.scalars, *self.constants])
        if not self.outputs:
            raise ArgumentError("a kernel needs an output")
        check_tensors("the kernel", self.device, *self.tensors.values())
        if is_float(self.real) and self.real not in self.device.info.dtypes:
            raise UnsupportedError(
                f"{self.device.info.spec} has no {self.real}, which `real` is beside integers of "
                f"32 bits or more; pass a scalar as np.float32 to compute in that"
            )

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return {**self.outputs, **self.inputs}

    @property
    def device(self) -> Device:
        return device_of("a kernel", next(iter(self.outputs.values())))

    @cached_property
    def real(self) -> DType:
        """The compute type: a float, if the tensors, the scalars or the source have one."""
        if self.computes_in is not None:
            return self.computes_in
        dtypes = [tensor.dtype for tensor in self.tensors.values()]
        scalars = list(map(example_of, self.scalars.values()))
        if any(is_float(dtype) for dtype in dtypes):
            return compute_type(dtypes)
        if typed := [x.dtype for x in scalars if isinstance(x, np.generic) and is_float(x.dtype)]:
            return compute_type(typed)
        if self.has_fractions or any(isinstance(x, float) for x in scalars):
            return np.result_type(np.float32, *dtypes)  # The narrowest that holds them all.
        return compute_type(dtypes)

    @property
    def arguments(self) -> Arguments:
        allocations = tuple(tensor.allocation for tensor in self.tensors.values())
        words = tuple(word for parameter in self._parameters for word in parameter.words)
        are_known = {Extent, Formula}.isdisjoint(map(type, words))
        values = struct.pack(f"{len(words)}q", *words) if are_known else b""
        return BoundArguments(tuple(one.handle for one in allocations), values, allocations, words)

    def declarations(self, window_rank: int) -> str:
        parameters = self._parameters
        buffers = " ".join(f"EACH({number})" for number in range(len(self.tensors)))
        lines = [
            f"#define HAL_WINDOW_RANK {window_rank}",
            f"typedef hal_int{self._index_bits} hal_index;",
            f"typedef hal_uint{self._index_bits} hal_unsigned_index;",
            f"typedef {C_TYPES[self.real].value} real;",
            read_source("hal.kernels", "source/arguments.h", "source/arithmetic.h"),
            *self._grid_loops,
            *(one.types for one in parameters if one.types),
            f"typedef struct {{ {' '.join(one.slots for one in parameters)} }} hal_values;",
            f"typedef struct {{ {' '.join(one.member for one in parameters)} }} hal_arguments;",
            f"#define HAL_BUFFERS(EACH) {buffers}",
            f"#define HAL_ARGUMENTS {_braces(one.initializer for one in parameters)}",
        ]
        return "\n".join(lines)

    def member(self, name: str) -> str:
        return self.member_prefix + name

    def scalar_type(self, name: str) -> str:
        """The C type of a local variable that stands for a scalar or a constant."""
        value = self.scalars[name] if name in self.scalars else self.constants[name]
        if isinstance(value, tuple):
            return "hal_index*"
        return C_TYPES[self._typed(name, value).dtype].value

    def scalar_dtype(self, name: str) -> DType:
        return self._typed(name, self.scalars[name]).dtype

    @property
    def _grid_loops(self) -> list[str]:
        if (groups := self.device.work_groups) is None:
            return []
        return [f"#define HAL_SPAN {groups.span}", read_source("hal.kernels", "source/grid.h")]

    @cached_property
    def _index_bits(self) -> int:
        groups = self.device.work_groups
        if not self.may_narrow or groups is None or not groups.is_gpu_like:
            return 64
        # These leave room to add an extent, padding on both sides and a stride.
        sizes = [
            n for x in self.tensors.values() for n in (x.size, x.bounds[1] // x.dtype.itemsize)
        ]
        arguments = [*self.scalars.values(), *self.constants.values()]
        numbers = [abs(number) for one in arguments if isinstance(one, tuple) for number in one]
        return 32 if all(n < 2**30 for n in sizes) and all(n < 2**28 for n in numbers) else 64

    @cached_property
    def _parameters(self) -> list[_Parameter]:
        return [
            *(
                _tensor(name, self.member(name), tensor, number, is_output=name in self.outputs)
                for number, (name, tensor) in enumerate(self.tensors.items())
            ),
            *(
                _array(name, self.member(name), value)
                if isinstance(value, tuple)
                else _scalar(self.member(name), self._typed(name, value), value)
                for name, value in self.scalars.items()
            ),
            *(_constant(self.member(name), value) for name, value in self.constants.items()),
        ]

    def _typed(self, name: str, value: object) -> np.generic:
        typed: np.generic
        value = example_of(value)
        if isinstance(value, np.generic) and value.dtype in ALL_DTYPES:
            typed = np.float32(value) if value.dtype in HALVES else value
        elif isinstance(value, bool):
            typed = np.bool_(value)
        elif isinstance(value, int) and -(2**63) <= value < 2**64:
            typed = np.int64(value) if value < 2**63 else np.uint64(value)
        elif isinstance(value, float):
            with np.errstate(over="ignore"):
                typed = self.real.type(value)
        else:
            raise DTypeError(
                f"the scalar {name} must be a number of 64 bits or less, not {value!r}"
            )
        if typed.dtype not in self.device.info.dtypes:
            raise UnsupportedError(f"{self.device.info.spec} has no {typed.dtype} for {name}")
        return typed


class _Parameter(NamedTuple):
    member: str
    """The declaration in `hal_arguments`."""
    initializer: str
    slots: str = ""
    """The declaration in `hal_values`."""
    words: tuple[int, ...] = ()
    """What the slots hold, as 64-bit integers."""
    types: str = ""


def _tensor(name: str, member: str, tensor: Tensor, number: int, *, is_output: bool) -> _Parameter:
    rank, strides = tensor.ndim, tensor.layout.element_strides
    passed = [f"(hal_index)HAL_VALUES.{member}[{slot}]" for slot in range(1 + 2 * rank)]
    # A batch of one would give a stride of 0 where a larger one does not, and so another program.
    compiled = [
        "1" if stride == 1 else "0" if stride == 0 and (axis or rank == 1) else slot
        for axis, (stride, slot) in enumerate(zip(strides, passed[1 + rank :], strict=True))
    ]
    data = f"(HAL_GLOBAL {name}_element*)HAL_BUFFER({number}) + HAL_VALUES.{member}[0]"
    about = f"{name}, {rank}, {', '.join(C_TYPES[tensor.dtype])}"
    writable = f"HAL_TENSOR({about}, ) HAL_WRITABLE({about})"
    first = tensor.offset // tensor.dtype.itemsize
    return _Parameter(
        member=f"{name}_tensor {member};",
        initializer=_braces([data, _braces(passed[1 : 1 + rank]), _braces(compiled)]),
        slots=f"hal_int64 {member}[{len(passed)}];",
        words=(first, *tensor.shape, *strides),
        types=writable if is_output else f"HAL_TENSOR({about}, const)",
    )


def _scalar(member: str, value: np.generic, given: object) -> _Parameter:
    c_type = C_TYPES[value.dtype]
    return _Parameter(
        member=f"{c_type.value} {member};",
        initializer=f"({c_type.value})HAL_VALUES.{member}.value",
        slots=f"HAL_SLOT({c_type.element}) {member};",
        words=(word_of(given if isinstance(given, Expression) else value, value.dtype),),
    )


def _array(name: str, member: str, values: tuple[int, ...]) -> _Parameter:
    values = values or (0,)
    try:
        struct.pack(f"{len(values)}q", *map(hint, values))
    except struct.error:
        raise DTypeError(f"the tuple {name} must hold 64-bit integers, not {values}") from None
    return _Parameter(
        member=f"hal_index {member}[{len(values)}];",
        initializer=_braces(f"(hal_index)HAL_VALUES.{member}[{k}]" for k in range(len(values))),
        slots=f"hal_int64 {member}[{len(values)}];",
        words=values,
    )


def _constant(member: str, value: int | tuple[int, ...]) -> _Parameter:
    if isinstance(value, tuple):
        literals = _braces(f"{number:d}" for number in value)
        return _Parameter(f"hal_index {member}[{len(value) or 1}];", literals)
    return _Parameter(f"hal_index {member};", f"{value:d}")


def _braces(items: Iterable[str]) -> str:
    return f"{{{', '.join(items) or 0}}}"
