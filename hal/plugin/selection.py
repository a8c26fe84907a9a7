"""Listing, choosing and opening devices."""

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import TypeAlias

from hal.base import ArgumentError, DeviceError, HalError, Lock, cached_property
from hal.core import Backend, Device, DeviceInfo
from hal.plugin.config import configured_device
from hal.plugin.loading import Plugins

DeviceSpec: TypeAlias = str | DeviceInfo | Device | None

_lock, _log = Lock(), logging.getLogger("hal")
_preferred: ContextVar[Device | None] = ContextVar("preferred_device", default=None)


class Machine:
    """The devices that some plugins find here. Each is opened once. Thread-safe."""

    def __init__(self, plugins: Plugins) -> None:
        self.plugins = plugins
        self.absent: dict[str, str] = {}
        """Why a backend that was asked has no device, or by its spec, why one cannot be used."""
        self._found: dict[str, Sequence[DeviceInfo]] = {}
        self._opened: dict[DeviceInfo, Device] = {}

    def devices(self) -> list[DeviceInfo]:
        return [info for backend in self.plugins.backends for info in self.devices_of(backend)]

    def find(self, spec: str | None) -> DeviceInfo:
        """The device that `spec` names; without one, the configured or else the best."""
        if spec is not None:
            return self._named(spec, repr(spec))
        if choice := configured_device():
            return self._named(choice.spec, f"{choice.spec!r} (from {choice.origin})")
        return self._best

    def open(self, info: DeviceInfo) -> Device:
        with _lock:
            if info not in self._opened:
                backend = self.plugins.backends[info.backend.casefold()]
                with _as_device_error(backend):
                    self._opened[info] = backend.open(info, self.plugins)
            return self._opened[info]

    def opened(self) -> list[Device]:
        with _lock:
            return list(self._opened.values())

    def devices_of(self, name: str) -> Sequence[DeviceInfo]:
        return [info for info in self._listed_by(name) if info.spec not in self.absent]

    def _listed_by(self, name: str) -> Sequence[DeviceInfo]:
        """A backend lists a device that it cannot use with no dtypes, and `open` says why."""
        with _lock:
            if name not in self._found and (backend := self.plugins.backends.get(name)):
                listed = []
                with self._noting_absence(name, backend):
                    if not (listed := list(backend.devices())):
                        raise DeviceError("it found no device")
                for info in listed:
                    if not info.dtypes:
                        with self._noting_absence(info.spec, backend):
                            self._opened[info] = backend.open(info, self.plugins)
                self._found[name] = listed
            return self._found.get(name, [])

    @contextmanager
    def _noting_absence(self, name: str, backend: Backend) -> Iterator[None]:
        try:
            with _as_device_error(backend):
                yield
        except HalError as error:
            self.absent[name] = str(error)

    def _named(self, spec: str, described: str) -> DeviceInfo:
        backend, _, wanted = (part.strip() for part in spec.casefold().partition(":"))
        missing = backend
        for info in self._listed_by(backend):
            if info.index == int(wanted) if wanted.isdecimal() else wanted in info.name.casefold():
                if info.spec not in self.absent:
                    return info
                missing = info.spec
        cause = f": {self.absent[missing]}" if missing in self.absent else ""
        raise DeviceError(f"the device {described} is not present{cause}. {self._inventory()}")

    @cached_property
    def _best(self) -> DeviceInfo:
        for backend in ("cuda", "opencl", "cpu"):
            for info in self._listed_by(backend):
                if info.is_gpu or backend == "cpu":
                    if info.spec not in self.absent:
                        return info
                    _log.warning("%s is passed over: %s", info.spec, self.absent[info.spec])
        cause = self.absent.get("cpu", "its backend is not installed")
        raise DeviceError(f"there is no GPU, and cpu is not present: {cause}. {self._inventory()}")

    def _inventory(self) -> str:
        present = ", ".join(f"{info.spec} ({info.name})" for info in self.devices()) or "none"
        return "; ".join([f"Present: {present}", *map(str, self.plugins.faults)])


@contextmanager
def _as_device_error(backend: Backend) -> Iterator[None]:
    try:
        yield
    except HalError:
        raise
    except (Exception, SystemExit) as error:
        raise DeviceError(f"{backend.name} failed with {type(error).__name__}: {error}") from error


@functools.cache
def _discover() -> Machine:
    return Machine(Plugins(entry_points(group="hal")))


def machine() -> Machine:
    """This machine, as the installed plugins see it."""
    with _lock:
        return _discover()


def devices() -> list[DeviceInfo]:
    """Every device that is present."""
    return machine().devices()


def device(spec: DeviceSpec = None) -> Device:
    """Open a device: `"backend"`, `"backend:index"` or `"backend:part-of-name"`.

    Without a spec, `HAL_DEVICE` chooses, then `device` in the nearest hal.toml or `[tool.hal]`,
    then the user's hal.toml. Failing those it is the best present: CUDA, an OpenCL GPU, `cpu`.
    A device that was named opens or raises; another never stands in for it. In a worker's thread,
    no spec means the worker's device.
    """
    if spec is None:
        spec = _preferred.get()
    if isinstance(spec, Device):
        return spec
    if not isinstance(spec, str | DeviceInfo | None):
        raise ArgumentError(f'a device is named by a string such as "cpu", not {spec!r}')
    return machine().open(machine().find(spec.spec if isinstance(spec, DeviceInfo) else spec))


def remembered_device() -> Device:
    """As `device()`, but without reading the files again, which takes up to a millisecond."""
    with suppress(FileNotFoundError):  # The working folder may have been deleted.
        return _preferred.get() or _chosen(machine(), os.environ.get("HAL_DEVICE"), os.getcwd())  # noqa: PTH109
    return device()


@functools.lru_cache(maxsize=16)
def _chosen(*circumstances: object) -> Device:
    return device()


@contextmanager
def preferring(chosen: Device) -> Iterator[None]:
    """A context in which `chosen` is this thread's device for every call that names none."""
    token = _preferred.set(chosen)
    try:
        yield
    finally:
        _preferred.reset(token)


def several(specs: DeviceSpec | Sequence[DeviceSpec]) -> list[Device]:
    """Open one device or a list of them. One that is named twice is listed once."""
    listed = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    return list(dict.fromkeys(map(device, listed)))
