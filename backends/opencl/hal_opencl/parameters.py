"""Keeping a kernel's parameters within the device's limit, which may be as low as 1,024 bytes."""

import re

import pyopencl as cl

import hal

_AXIS_BYTES, _SLOT_BYTES = 32, 8  # Of the core's arguments.h.


def passes_values_in_memory(native: cl.Device, source: str) -> bool:
    """Whether `hal_values` must travel in a buffer. If even that is too much, it raises.

    A driver may refuse to compile an entry point that takes too much, so the sizes are read from
    the declarations that the core's binder wrote.
    """
    rank = re.search(r"^#define HAL_WINDOW_RANK (\d+)$", source, re.MULTILINE)
    slots = re.search(r"^typedef struct \{(.*)\} hal_values;$", source, re.MULTILINE)
    buffers = re.search(r"^#define HAL_BUFFERS\(EACH\)(.*)$", source, re.MULTILINE)
    if not (rank and slots and buffers):  # A plugin's own entry point.
        return False
    values = _SLOT_BYTES * sum(int(n or 1) for n in re.findall(r"(?:\[(\d+)\])?;", slots[1]))
    pointer, limit = native.address_bits // 8, native.max_parameter_size
    tensors = buffers[1].split()
    others = _AXIS_BYTES * int(rank[1]) + pointer * len(tensors)
    if others + pointer > limit:
        raise hal.UnsupportedError(
            f"its {len(tensors)} tensors and {rank[1]} loops take {others + pointer:,} bytes of "
            f"parameters, but {native.name} allows {limit:,}"
        )
    return others + values > limit
