"""What other drivers do and PoCL does not, imitated on PoCL."""

import dataclasses
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import hal
import hal_opencl
from arrays import sample
from hal.plugin.loading import Plugins
from hal.plugin.selection import Machine, machine
from hal_opencl import driver, program
from hal_opencl.device import OpenClDevice
from models import model, node


def fresh_device(**described):
    usual = hal.device("opencl")
    return OpenClDevice(dataclasses.replace(usual.info, **described), usual.registry, usual.native)


def answering(monkeypatch, kind, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(kind, name, answer)


@pytest.mark.parametrize("when", ["loading", "building", "asking for the kernel"])
def test_binary_that_its_driver_refuses_gives_way_to_the_source(tmp_path, monkeypatch, when):
    usual, refused = cl.Program, []

    def damaged(context, *arguments):
        if len(arguments) == 1:
            return usual(context, *arguments)
        refused.append(when)
        if when == "loading":
            return usual(context, arguments[0], [b"from before an update"])
        return usual(context, "?" if when == "building" else "kernel void another() {}")

    def five():
        out = fresh_device().empty(1)
        hal.portable_kernel("five", "out = 5;")(out=out)
        return out.numpy()

    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(program, "has_src_build_cache", lambda device: False)
    monkeypatch.setattr(program, "cl", SimpleNamespace(**{**vars(cl), "Program": damaged}))
    assert (five(), refused) == (5, [when])
    assert (five(), refused) == (5, [when] * 2)  # This time the binary is from the cache.


@pytest.mark.parametrize(
    ("platform", "vendor", "seconds"),
    [("Apple", "Apple", 1.0), ("Apple", "AMD", 0.024), ("Asahi", "Apple", 0.024)],
)
def test_events_count_ticks_only_on_apples_driver_and_chips(monkeypatch, platform, vendor, seconds):
    device = hal.device("opencl")
    answering(monkeypatch, cl.Platform, name=platform)
    answering(monkeypatch, cl.Device, vendor=vendor)
    queue = device.queue()
    start, end = queue.record(), queue.record()
    times = {start.native: 5, end.native: 24_000_005}
    answering(
        monkeypatch, cl.Event, profile=property(lambda event: SimpleNamespace(end=times[event]))
    )
    assert end.seconds_since(start) == pytest.approx(seconds)


@pytest.fixture
def strict_gpu(monkeypatch):
    """It allows 1,024 bytes of parameters. So PoCL says too, but it takes any number."""

    def set_arg(kernel, position, value, usual=cl.Kernel.set_arg):
        passed[position:] = [len(value) if isinstance(value, bytes) else 8]
        assert sum(passed) <= 1024
        usual(kernel, position, value)

    passed = []
    answering(monkeypatch, cl.Device, max_parameter_size=1024)
    answering(monkeypatch, cl.Kernel, set_arg=set_arg)
    return fresh_device(is_gpu=True)


def parts_for(random, count):
    return [sample(random, (2, 1 + k % 3, 3, 5)) for k in range(count)]


def test_model_concatenates_many_parts_within_the_limit_on_parameters(strict_gpu, random):
    feeds = {f"x{k}": part for k, part in enumerate(parts_for(random, 35))}
    shapes = {name: part.shape for name, part in feeds.items()}
    function = hal.load(model([node("Concat", " ".join(feeds), axis=1)], shapes), strict_gpu)
    np.testing.assert_array_equal(
        function.evaluate(feeds)["y"], np.concatenate(list(feeds.values()), 1)
    )


@pytest.mark.parametrize(("count", "name"), [(10, "portable"), (11, "portable"), (150, "copies")])
def test_kernel_concatenates_many_parts_within_the_limit(strict_gpu, random, count, name):
    parts = parts_for(random, count)
    kernel = strict_gpu.kernel("concat", *map(strict_gpu.tensor, parts), axis=1)
    kernel.run()
    assert kernel.name == f"concat.{name}"
    np.testing.assert_array_equal(kernel.outputs[0], np.concatenate(parts, 1))


def test_kernel_with_too_many_tensors_is_refused_with_the_limit(strict_gpu):
    inputs = {f"x{k}": strict_gpu.tensor([k]) for k in range(130)}
    total = hal.portable_kernel("total", f"out = {' + '.join(inputs)};", inputs=tuple(inputs))
    with pytest.raises(hal.UnsupportedError, match=r"131 tensors .* allows 1,024"):
        total(out=strict_gpu.empty(1, int), **inputs)


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ({"version": "OpenCL 1.1 Mesa"}, "it has OpenCL 1.1 Mesa, and 1.2 is needed"),
        ({"opencl_c_version": "OpenCL C 1.1 "}, "it has OpenCL C 1.1, and 1.2 is needed"),
        ({"compiler_available": 0}, "no compiler"),
        ({"available": 0}, "not available"),
        ({"profile": "EMBEDDED_PROFILE", "extensions": ""}, "no 64-bit integers"),
    ],
)
def test_gpu_that_cannot_run_our_kernels_is_absent_and_says_why(monkeypatch, answers, cause):
    driver.native_devices()
    answering(monkeypatch, cl.Device, type=cl.device_type.GPU, **answers)
    plugins = Plugins([])
    plugins.backends = {name: machine().plugins.backends[name] for name in ("opencl", "cpu")}
    here = Machine(plugins)
    assert [info.spec for info in here.devices()] == [here.find(None).spec] == ["cpu:0"]
    with pytest.raises(hal.DeviceError, match=cause):
        here.find("opencl")


def test_extension_finds_opencl_where_macos_has_it(tmp_path, monkeypatch):
    """The compiler is ours, with a script that takes a framework as Apple's does."""
    (tmp_path / "OpenCL").mkdir()
    (tmp_path / "OpenCL/cl.h").write_text("enum { FROM_THE_FRAMEWORK = 1 };")
    (tmp_path / "uses.c").write_text("#include <CL/cl.h>\nint found = FROM_THE_FRAMEWORK;")
    (tmp_path / "cc.sh").write_text(
        f'case "$*" in *-lOpenCL*) exit 1;; esac\n'
        f'exec cc $(echo "$*" | sed "s|-framework OpenCL|-I{tmp_path}|")'
    )
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        backend = runpy.run_path(hal_opencl.__file__)["OpenClBackend"]()
    monkeypatch.setitem(machine().plugins.backends, "opencl", backend)
    monkeypatch.setenv("CC", f"sh {tmp_path / 'cc.sh'}")
    built = hal.build_extension(tmp_path / "uses.c", tmp_path / "uses.so", backend="opencl")
    assert b"found" in built.read_bytes()
