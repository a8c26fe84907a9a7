"""A whole process, from its start to its first answer: the time, and the peak memory."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import hal
from benchmarks import networks, zoo
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.base.dtypes import Array

_PEER = "ONNX Runtime"
_ANSWERS = {
    OURS: "import hal; y, = hal.load({model!r}, {spec!r}).evaluate(feeds).values()",
    _PEER: "import onnxruntime; y, = onnxruntime.InferenceSession({model!r}).run(None, feeds)",
}
_SCRIPT = """
import os, pickle, numpy
feeds = pickle.load(open("feeds", "rb"))
{answer}
print(y.max(), flush=True)
os._exit(0)
"""
# A process's peak includes its parent's until `exec`, so this small one stands between.
_WATCHER = r"""
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char** words) {
  if (!fork()) return execv(words[1], words + 1);
  int status;
  struct rusage usage;
  wait3(&status, 0, &usage);
  printf("%ld\n", usage.ru_maxrss);
  return status != 0;
}
"""
_CALLER = Path(__file__).parents[1] / "examples/callers/classify.c"


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    if setting.avx2:  # The peer's process would see AVX-512 again.
        return
    for name, path, feeds in [
        (
            "resnet50",
            networks.exported("resnet50", setting.folder),
            {"image": networks.photograph()},
        ),
        ("minilm", zoo.model("minilm", setting.folder), zoo.typed_tokens(1, 32)),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            yield from _contests(name, str(path.absolute()), feeds, device.info.spec, Path(scratch))


def _contests(
    name: str, model: str, feeds: zoo.Feeds, spec: str, folder: Path
) -> Iterator[Contest]:
    def call(*command: object, **options: str) -> None:
        subprocess.run(list(map(str, command)), cwd=folder, check=True, text=True, **options)

    def python(runtime: str, file: str) -> list[str]:
        answer = _ANSWERS[runtime].format(model=file, spec=spec)
        return [sys.executable, "-c", _SCRIPT.format(answer=answer)]

    def contest(route: str, ours: Sequence[str], *, is_warm: bool = True) -> Contest:
        peaks: dict[str, int] = {}

        def runner(runtime: str, command: Sequence[str]) -> Callable[[], Array]:
            def run() -> Array:
                cache = str(folder / "cache") if is_warm else tempfile.mkdtemp(dir=folder)
                caches = {"HAL_CACHE_DIR": cache, "POCL_CACHE_DIR": cache}
                # Both sides have Python's bytecode, as after `pip install`, from the second run on.
                caches["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
                caches["PYTHONDONTWRITEBYTECODE"] = ""
                *_, largest, kibibytes = subprocess.check_output(
                    ["./watcher", *command], cwd=folder, env=os.environ | caches
                ).split()
                peaks[runtime] = int(kibibytes) << 10
                return np.float32([largest])

            return run

        commands = {OURS: ours, _PEER: python(_PEER, model)}
        contestants = {runtime: runner(runtime, one) for runtime, one in commands.items()}
        return Contest(f"{name} from {route}", contestants, tolerance=1e-4, peak_bytes=peaks)

    (folder / "feeds").write_bytes(pickle.dumps(feeds))
    call("cc", "-x", "c", "-", "-o", "watcher", input=_WATCHER)
    yield contest(".onnx, empty cache", python(OURS, model), is_warm=False)
    yield contest(".onnx, warm cache", python(OURS, model))

    compiling = [sys.executable, "-m", "hal", "compile", model, "--device", spec]
    compiling += ["--extent", "batch=1"] * ("image" in feeds)
    call(*compiling, "--output", "model.hal")
    yield contest(".hal", python(OURS, "model.hal"))
    if "image" in feeds and spec == "cpu:0":
        feeds["image"].tofile(folder / "image.raw")
        call(*compiling, "--c", ".")
        call("cc", _CALLER, "-I.", "-L.", "-lmodel", "-Wl,-rpath,.", "-o", "classify")
        yield contest("C", ["./classify", "image.raw"])
