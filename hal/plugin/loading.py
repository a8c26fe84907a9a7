"""Loading plugins so that a broken one stops nothing else."""

import functools
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution, EntryPoint
from pathlib import Path
from typing import Any

import pluggy

from hal.base import Lock
from hal.core import Candidate, Operator
from hal.core.device import API_VERSION, Backend, Device
from hal.core.extension import Extension
from hal.graph import Delegate, OnnxRule, Rewrite
from hal.plugin import hooks

_log = logging.getLogger("hal")
_LAZY = ("onnx", "operators", "tuned")
"""Our own plugins that are imported when they are first needed, which a cached model spares."""


@dataclass(frozen=True)
class PluginFault:
    plugin: str
    cause: str
    device: str | None = None
    """The spec of the device whose kernels it failed to offer, if it did load."""

    def __str__(self) -> str:
        return f"the plugin {self.plugin} is broken: {self.cause}"


class Plugins:
    """What a set of entry points offers. This is the `Registry` that devices are handed.

    Each plugin has a pluggy manager of its own. So a failing hook is traced to its plugin, and a
    rejected plugin leaves nothing half registered.
    """

    def __init__(self, entry_points: Iterable[EntryPoint]) -> None:
        self.backends: dict[str, Backend] = {}
        self.modules: list[str] = []
        self._operators: dict[str, type[Operator]] = {}
        self._onnx_rules: dict[tuple[str, str], OnnxRule] = {}
        self._faults: list[PluginFault] = []
        self._waiting: list[EntryPoint] = []
        self._lock = Lock()
        self._hooks: list[tuple[str, pluggy.HookRelay]] = []
        self._rewrites: dict[Device, list[Rewrite | Delegate]] = {}
        self._own_rules: set[tuple[str, str]] = set()
        """The built-in rules, which give way to a plugin's rule for the same node."""
        # Our own come first, so that a clash of names is the newcomer's fault.
        for entry in sorted(entry_points, key=lambda one: (not _is_ours(one), one.name)):
            if is_lazy := _is_ours(entry) and entry.name in _LAZY:
                self._waiting.append(entry)
            if is_lazy or self._add(entry):
                self.modules.append(entry.module)

    @property
    def operators(self) -> dict[str, type[Operator]]:
        self._complete("operators")
        return self._operators

    @property
    def onnx_rules(self) -> dict[tuple[str, str], OnnxRule]:
        self._complete("onnx")
        return self._onnx_rules

    @property
    def faults(self) -> list[PluginFault]:
        self._complete(*_LAZY)
        return self._faults

    def candidates(self, device: Device) -> list[Candidate]:
        self._complete("operators", "tuned")
        candidates = []
        for label, relay in self._hooks:
            with self._isolating(label, device):
                offered = _collect(relay.hal_kernels(device=device), Candidate)
                if unknown := {one.operator for one in offered} - self.operators.keys():
                    raise ValueError(f"it has a kernel for {min(unknown)!r}, which is no operator")
                candidates += offered
        return candidates

    def rewrites(self, device: Device) -> list[Rewrite | Delegate]:
        if device not in self._rewrites:
            offered = []
            for label, relay in self._hooks:
                with self._isolating(label, device):
                    offered += _collect(relay.hal_rewrites(device=device), Rewrite, Delegate)
            self._rewrites[device] = offered
        return self._rewrites[device]

    def kernel_faults(self, device: Device) -> list[str]:
        return [str(fault) for fault in self._faults if fault.device == device.info.spec]

    def load_extension(self, device: Device, path: Path) -> Extension | None:
        # Our backends come last, since they raise for a format that is not theirs.
        relays = [relay for _, relay in reversed(self._hooks)]
        results = (relay.hal_load_extension(device=device, path=path) for relay in relays)
        return next((result for result in results if result is not None), None)

    def _complete(self, *names: str) -> None:
        """Load those of our own plugins that are still waiting."""
        if any(entry.name in names for entry in self._waiting):
            with self._lock:
                for entry in [one for one in self._waiting if one.name in names]:
                    self._add(entry)
                    self._waiting = [one for one in self._waiting if one is not entry]

    def _add(self, entry: EntryPoint) -> bool:
        with self._isolating(label := f"{entry.name} ({_package(entry)})"):
            self._hooks.append((label, self._load(entry)))
            return True
        return False

    def _load(self, entry: EntryPoint) -> pluggy.HookRelay:
        manager = pluggy.PluginManager("hal")
        manager.add_hookspecs(hooks)
        manager.register(plugin := entry.load(), entry.name)
        manager.check_pending()
        if not manager.get_hookcallers(plugin):
            raise ValueError("it implements no hook; mark each with @hal.backend.hookimpl")

        backends = _collect(manager.hook.hal_backends(), Backend)
        for backend in backends:
            if backend.api_version not in range(1, API_VERSION + 1):
                raise ValueError(
                    f"its backend {backend.name} has api_version {backend.api_version}, "
                    f"but this hal has {API_VERSION}"
                )
        offered = _collect(manager.hook.hal_operators(), type, OnnxRule)
        operators = [one for one in offered if not isinstance(one, OnnxRule)]
        if strays := [one for one in operators if not issubclass(one, Operator)]:
            raise TypeError(f"a hook returned {strays[0]!r} in place of an Operator")
        rules = {(one.domain, one.op_type): one for one in offered if isinstance(one, OnnxRule)}
        if offered and not _is_ours(entry):
            self._complete(*_LAZY)
        additions: list[tuple[dict[Any, Any], dict[Any, Any]]] = [
            (self.backends, {backend.name.casefold(): backend for backend in backends}),
            (self._operators, {one.name: one for one in operators}),
            (self._onnx_rules, rules),
        ]
        in_use = (name for table, added in additions for name in added if name in table)
        if taken := [name for name in in_use if name not in self._own_rules]:
            raise ValueError(f"the name {taken[0]!r} is already in use")
        for table, added in additions:
            table.update(added)
        if _is_ours(entry):
            self._own_rules = set(self._onnx_rules)
        else:
            self._own_rules -= rules.keys()
        return manager.hook

    @contextmanager
    def _isolating(self, plugin: str, device: Device | None = None) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            self._faults.append(PluginFault(plugin, cause, device.info.spec if device else None))
            _log.warning("%s", self._faults[-1])


@functools.cache
def _name_of(distribution: Distribution) -> str:
    return distribution.name  # Slow, since this parses all the metadata.


def _package(entry: EntryPoint) -> str:
    return _name_of(entry.dist) if entry.dist else entry.module


def _is_ours(entry: EntryPoint) -> bool:
    return _package(entry) == "compute-hal"


def _collect(results: Iterable[Iterable[Any]], *kinds: type) -> list[Any]:
    offered = [item for result in results for item in result]
    for item in offered:
        if not isinstance(item, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"a hook returned {item!r} in place of a {expected}")
    return offered
