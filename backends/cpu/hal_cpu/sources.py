"""The tuned kernels' C source."""

from collections.abc import Mapping, Sequence

import hal
from hal.backend import Source, read_source
from hal_cpu.device import CpuDevice


def cpu_of(tensor: hal.Tensor) -> CpuDevice:
    assert isinstance(tensor.device, CpuDevice)
    return tensor.device


def tuned_source(
    device: CpuDevice,
    entry: str,
    headers: Sequence[str] = (),
    defines: Mapping[str, int] | None = None,
) -> Source:
    """`source/{entry}.c` after its headers, for this processor's vectors."""
    files = [f"source/{name}" for name in ("vector.h", *headers, f"{entry}.c")]
    all_defines = {"VECTOR_BYTES": device.vectors.nbytes, **(defines or {})}
    return Source(read_source("hal_cpu", *files), entry, all_defines)
