"""Execution providers, which are hal's backends."""

import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any

from hal.base import ArgumentError, Precision
from hal.ort.options import check_key
from hal.plugin import selection

__all__ = ["get_all_providers", "get_available_providers", "get_device"]
_SPELLINGS = {"cpu": "CPU", "cuda": "CUDA", "opencl": "OpenCL"}
installed_device: selection.DeviceSpec = None


def get_all_providers() -> list[str]:
    return [provider_of(x) for x in selection.machine().plugins.backends if x != "reference"]


def get_available_providers() -> list[str]:
    """A provider for each backend that has a device here, the best first, but not `reference`."""
    present = sorted(selection.devices(), key=lambda x: (not x.is_gpu, x.backend != "cpu"))
    backends = [one.backend for one in present if one.backend != "reference"]
    return list(map(provider_of, dict.fromkeys([*backends, "cpu"])))


def get_device() -> str:
    return "GPU" if any(one.is_gpu for one in selection.devices()) else "CPU"


def provider_of(backend: str) -> str:
    return _SPELLINGS.get(backend, backend.capitalize()) + "ExecutionProvider"


def chosen(providers: Sequence[Any], listed: Any) -> tuple[selection.DeviceSpec, Precision]:
    """The user's device, or else the first of the application's providers that is present."""
    if isinstance(providers, str) or (listed and len(listed) != len(providers)):
        raise ArgumentError("providers is a list, and provider_options has a dict for each")
    is_overruled = installed_device or os.environ.get("HAL_DEVICE", "").strip()
    for k, one in enumerate(providers):
        name, given = (one, listed[k] if listed else {}) if isinstance(one, str) else one
        backend = name.removesuffix("ExecutionProvider").casefold()
        # A compiled model runs on the processor even where `cpu` finds no compiler.
        if backend == "cpu" or selection.machine().devices_of(backend):
            options = {check_key(key): str(value).lower() for key, value in given.items()}
            spec = backend if backend == "cpu" else f"{backend}:{options.get('device_id', 0)}"
            rounds = options.get("use_tf32") in ("1", "true")
            return installed_device if is_overruled else spec, "tf32" if rounds else "float32"
        logging.getLogger("hal").warning("%s is not available here, and is passed over", name)
    if is_overruled or not providers:
        return installed_device, "float32"
    warnings.warn(f"none of {providers} is available, so the model runs on cpu", stacklevel=2)
    return "cpu", "float32"
