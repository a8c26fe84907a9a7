"""What the environment and the configuration files ask for."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from hal.base import ConfigError

FORMAT_VERSION = 1
_KEYS = ("device", "version")
_TABLES = ("hal", "compute-hal", "compute_hal")  # The module's name, and the distribution's.
_FLAGS = {"1": True, "true": True, "0": False, "false": False}


class Choice(NamedTuple):
    spec: str
    origin: str


def configured_device() -> Choice | None:
    """`HAL_DEVICE`, else the nearest project file that names a device, else the user's."""
    if spec := os.environ.get("HAL_DEVICE", "").strip():
        return Choice(spec, "HAL_DEVICE")
    for path in _config_files():
        if path.is_file() and (spec := _read_settings(path).get("device", "")):
            return Choice(spec, str(path))
    return None


def tuning_file() -> Path | None:
    chosen = os.environ.get("HAL_TUNING", "").strip()
    usual = platformdirs.user_data_path("hal") / "tuning.json"
    return None if chosen == "0" else Path(chosen).expanduser() if chosen else usual


def flag(variable: str, *, default: bool) -> bool:
    text = os.environ.get(variable, "").strip()
    if text and text.lower() not in _FLAGS:
        raise ConfigError(f"{variable} must be 0 or 1, not {text!r}")
    return _FLAGS.get(text.lower(), default)


def _config_files() -> Iterator[Path]:
    with contextlib.suppress(FileNotFoundError):  # The working folder may have been deleted.
        for folder in (Path.cwd(), *Path.cwd().parents):
            yield folder / "hal.toml"
            yield folder / "pyproject.toml"
    yield platformdirs.user_config_path("hal") / "hal.toml"


def _read_settings(path: Path) -> dict[str, Any]:
    import difflib
    import tomllib

    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from error
    if path.name == "pyproject.toml":
        settings = _our_table(path, settings.get("tool", {}))
    if isinstance(version := settings.get("version", FORMAT_VERSION), str):
        raise ConfigError(f"{path}: version must be a number, as in version = {FORMAT_VERSION}")
    if version != FORMAT_VERSION:
        raise ConfigError(f"{path} has version {version!r}, but this hal reads {FORMAT_VERSION}")
    for key in settings:
        if key not in _KEYS:
            (nearest,) = difflib.get_close_matches(key.casefold(), _KEYS, n=1, cutoff=0)
            raise ConfigError(f"{path} has the unknown key {key!r}; the nearest is {nearest!r}")
    if not isinstance(settings.get("device", ""), str):
        raise ConfigError(f'{path}: device must be a string, as in device = "cpu"')
    return settings


def _our_table(path: Path, tools: Any) -> dict[str, Any]:
    if not isinstance(tools, dict):
        raise ConfigError(f"{path}: [tool.hal] must be a table")
    names = [name for name in tools if name.casefold() in _TABLES]
    settings: dict[str, Any] = {}
    for name in sorted(names, key=lambda name: name == "hal"):  # So that this one wins.
        if not isinstance(tools[name], dict):
            raise ConfigError(f"{path}: [tool.{name}] must be a table")
        settings |= tools[name]
    return settings
