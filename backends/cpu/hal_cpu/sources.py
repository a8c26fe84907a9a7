"""The tuned kernels' C source."""

from collections.abc import Mapping, Sequence

import hal
from hal.backend import Source, read_source
from hal_cpu.device import CpuDevice


def cpu_of(tensor: hal.Tensor) -> CpuDevice:
    assert isinstance(tensor.device, CpuDevice)
    return tensor.device


def is_channels_last(x: hal.Tensor) -> bool:
    return x.shape[1] > 1 and x.layout.element_strides[1] == 1


def tuned_source(
    device: CpuDevice,
    entry: str,
    headers: Sequence[str] = (),
    defines: Mapping[str, int | str] | None = None,
    shared: str = "",
) -> Source:
    """`source/{entry}.c` for this processor's vectors, after the core's text and its headers."""
    files = [f"source/{name}" for name in (*headers, f"{entry}.c")]
    parts = [read_source("hal_cpu", "source/vector.h"), shared, read_source("hal_cpu", *files)]
    all_defines = {"VECTOR_BYTES": device.vectors.nbytes, **(defines or {})}
    return Source("\n".join(parts), entry, all_defines)
