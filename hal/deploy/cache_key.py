"""All that a model's executables follow from, as the key under which they are cached."""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from hal.base import IMPORTED_NS, FileError
from hal.core import Device
from hal.files.reading import stamp
from hal.kernels.cache import cached_build
from hal.plugin.config import tuning_file

_UNRELATED = ("HAL_CACHE_DIR", "HAL_CACHE_MB", "HAL_CACHE_MODELS", "HAL_DEVICE")
_TICK_NS = 3 * 10**9  # Longer than any file system's.


def digest_of(*facts: object) -> str:
    return xxh3_128_hexdigest(json.dumps(facts, default=repr).encode())


def settings_digest(device: Device) -> str:
    """Of all but the model: the device, the environment, the tuning file and the source."""
    variables = sorted(
        x for x in os.environ.items() if x[0][:4] == "HAL_" and x[0] not in _UNRELATED
    )
    tuning = [path for path in [tuning_file()] if path and os.path.isfile(path)]  # noqa: PTH113
    packages = sorted({name.partition(".")[0] for name in ("hal", *device.registry.modules)})
    source = [*(path for name in packages for path in _source(name)), *_source("onnx", deep=False)]
    return digest_of(
        {name: x for name, x in vars(device).items() if isinstance(x, int | str)},
        [device.info, device.work_groups, device.prelude, sys.version, np.__version__],
        [variables, files_digest(tuning), sorted(device.registry.modules)],
        files_digest(source, before=IMPORTED_NS),
    )


def files_digest(paths: Iterable[Path | str], before: int | None = None) -> str:
    """Of the contents of files, which must not have changed since the time `before`.

    They are read again unless their stamps are known. As in Git, a stamp counts only once the clock
    has left it behind, since another write in the same tick would not show.
    """
    stamps = {os.fspath(path): stamp(path) or () for path in paths}
    changed = max((max(one[2:], default=0) for one in stamps.values()), default=0)
    if not all(stamps.values()) or (before and changed >= before):
        raise FileError("a file is missing, or has changed since it was imported")

    def read() -> str:
        digest = xxh3_128(repr([one[1] for one in stamps.values()]).encode())
        for path, known in stamps.items():
            with Path(path).open("rb", buffering=0) as file:
                while block := file.read(1 << 18):
                    digest.update(block)
            if stamp(path) != known:
                raise FileError(f"{path} changed while it was being read")
        return digest.hexdigest()

    # Windows has no time of change that a program cannot set.
    if not stamps or sys.platform == "win32" or time.time_ns() - changed < _TICK_NS:
        return read()
    return cached_build("digest", ascii(stamps), lambda path: path.write_text(read())).read_text()


def _source(package: str, *, deep: bool = True) -> Iterator[str]:
    """The files of a package or a module, which is not imported for this."""
    spec = find_spec(package)
    if spec is None or not spec.origin or not os.path.isfile(spec.origin):  # noqa: PTH113
        raise FileError(f"the source of {package} is not in plain files")
    yield spec.origin
    for root in spec.submodule_search_locations or ():
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(name for name in folders if deep and name != "__pycache__")
            yield from (f"{folder}/{name}" for name in sorted(names))
