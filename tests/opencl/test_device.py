"""What is particular to OpenCL and PyOpenCL, on PoCL."""

import dataclasses
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest

import hal
from arrays import assert_close, sample
from cases import CASES, arrays_for, every_kernel
from filters import Filter
from hal.cli.demo_network import INPUT_SHAPE, build_network
from hal_opencl import driver, program
from hal_opencl.device import OpenClDevice
from processes import run_python, run_script

IMAGE = {"image": sample(np.random.default_rng(0), INPUT_SHAPE)}


@pytest.fixture(params=["vector", "tiled"])
def style(request, monkeypatch):
    monkeypatch.setenv("HAL_OPENCL_KERNELS", request.param)
    return request.param


def fresh_device(kind=OpenClDevice, **described):
    """The usual device, opened again and perhaps described otherwise."""
    usual = hal.device("opencl")
    return kind(dataclasses.replace(usual.info, **described), usual.registry, usual.native)


def scores(device):
    return np.asarray(*hal.load(build_network(), device).evaluate(IMAGE).values())


def test_processor_gets_vector_kernels_and_a_gpu_tiled_ones(monkeypatch):
    monkeypatch.delenv("HAL_OPENCL_KERNELS", raising=False)
    for is_gpu, expected in ((False, "matmul.vector"), (True, "matmul.tiled")):
        device = fresh_device(is_gpu=is_gpu)
        assert device.kernel("matmul", *[device.empty((9, 9))] * 2).name == expected
    monkeypatch.setenv("HAL_OPENCL_KERNELS", "fast")
    with pytest.raises(hal.ConfigError, match="HAL_OPENCL_KERNELS"):
        fresh_device()


def test_devices_are_numbered_across_platforms(monkeypatch):
    (native, *_) = driver.native_devices()

    class Platform:
        def __init__(self, *devices):
            self.devices = devices

        def get_devices(self):
            return self.devices or cl.Buffer(cl.Context([native]), 0, 0)  # Raises, as drivers do.

    monkeypatch.setattr(
        cl, "get_platforms", lambda: [Platform(), Platform("a", "b"), Platform("c")]
    )
    assert driver.native_devices.__wrapped__() == ["a", "b", "c"]


def test_opening_asks_no_questions(monkeypatch):
    monkeypatch.delattr(cl, "create_some_context")
    assert fresh_device().tensor([1]).numpy() == 1


def test_machine_without_a_driver_is_told_what_to_install(tmp_path):
    done = run_python(tmp_path, "-m", "hal", "devices", OCL_ICD_VENDORS=tmp_path)
    assert "opencl is absent" in done.stdout
    assert "pocl-opencl-icd" in done.stdout


class WithoutDouble(OpenClDevice):
    """PoCL has fp64. This rejects any source that would need it, if only for a literal."""

    only_checks = False

    def compile(self, source, entry):
        strict = '#pragma clang diagnostic error "-Wdouble-promotion"\n#define double absent\n'
        cl.Program(self.context, strict + source).build()
        return Mock() if self.only_checks else super().compile(source, entry)


def without_double():
    usual = hal.device("opencl").info.dtypes
    return fresh_device(WithoutDouble, dtypes=tuple(one for one in usual if one != "float64"))


def test_device_without_fp64_or_fp16_arithmetic_refuses_only_float64(style):
    device = without_double()
    assert_close(scores(device), scores("reference"))
    with pytest.raises(hal.UnsupportedError, match=r"opencl:0 \(.+\) does not support float64"):
        device.tensor([1.0])
    with pytest.raises(cl.RuntimeError, match="precision"):
        device.compile("float tenth(float x) { return x * 0.1; }", "")


@pytest.mark.slow
def test_no_float16_kernel_needs_an_extension(monkeypatch):
    monkeypatch.setenv("HAL_OPENCL_KERNELS", "tiled")
    device = without_double()
    device.only_checks = True
    assert "cl_khr_fp16" not in device.native.extensions
    for name, inputs, options in CASES:
        tensors = list(map(device.tensor, arrays_for(inputs, "float16")))
        assert list(every_kernel(device, name, tensors, options))


@pytest.mark.parametrize("limit", [1, 32])
def test_small_work_group_limit_works(tmp_path, style, limit):
    script = """
        import hal
        from hal.cli import main
        assert hal.device("opencl").work_groups.max_size <= 32
        assert main(["demo", "--device", "opencl"]) == 0
        wide = hal.native_kernel("wide", {"opencl": ""}, group_size=64)
        try:
            wide(out=hal.device("opencl").empty(1))
        except hal.UnsupportedError as error:
            print(error)
    """
    printed = run_script(tmp_path, script, POCL_MAX_WORK_GROUP_SIZE=limit)
    assert f"needs groups of 64, but those of opencl:0 have {limit} at most" in printed


def test_kernel_whose_own_limit_is_too_small_gives_way_to_the_next(monkeypatch):
    def limited(kernel, question, device, asked=cl.Kernel.get_work_group_info):
        is_limit = question == cl.kernel_work_group_info.WORK_GROUP_SIZE
        return 1 if is_limit else asked(kernel, question, device)

    monkeypatch.setenv("HAL_OPENCL_KERNELS", "tiled")
    monkeypatch.setattr(cl.Kernel, "get_work_group_info", limited)
    device = fresh_device()
    x = device.tensor(np.float32([[1, 2], [3, 4]]))
    assert hal.ops.matmul(x, x).numpy().tolist() == [[7, 10], [15, 22]]
    with pytest.raises(hal.UnsupportedError, match="tiled declines: it needs groups of 128"):
        device.kernel("matmul", x, x, algorithm="tiled")


@pytest.mark.parametrize("algorithm", ["im2col", "columns"])
def test_small_buffer_limit_holds_a_convolution_but_not_its_columns(style, random, algorithm):
    device = fresh_device()
    device.largest_buffer = 100_000
    x, w = sample(random, (2, 8, 32, 32)), sample(random, (4, 8, 5, 5))
    shape = Filter((), (5, 5), (2, 1), (1, 1), ((9, 12), (2, 2)))
    y = hal.ops.conv2d(device.tensor(x), device.tensor(w), algorithm=algorithm, **shape.options)
    assert_close(y, shape.convolve(x, w))
    with pytest.raises(hal.OutOfMemoryError, match=r"opencl:0 .* its largest buffer has 100,000"):
        hal.ops.im2col(device.tensor(x), 5)


def test_filling_the_memory_raises_and_the_device_stays_usable():
    device = fresh_device(memory=1 << 20)
    held = [device.new_block(1 << 18) for _ in range(4)]
    with pytest.raises(hal.OutOfMemoryError, match="1,048,576 are in use"):
        device.new_block(1)
    held.clear()
    assert device.tensor([7]).numpy() == 7


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (cl.MemoryError, cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE),
        (cl.RuntimeError, cl.status_code.OUT_OF_HOST_MEMORY),
    ],
)
def test_shortage_that_shows_only_at_first_use_raises_at_allocation(monkeypatch, kind, code):
    def refuse(*arguments, **options):
        raise kind(cl._cl._ErrorRecord("clEnqueueWriteBuffer", code, "full"))

    device = fresh_device()
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_copy", refuse)
        with pytest.raises(hal.OutOfMemoryError, match="cannot allocate"):
            device.new_block(100)
    assert device.tensor([7]).numpy() == 7


def test_plan_sets_no_argument_again_and_a_launch_makes_no_kernel_object(monkeypatch):
    device = hal.device("opencl")
    function, relu = (
        hal.load(build_network(), device),
        device.kernel("relu", device.tensor([-1, 1])),
    )
    expected = function.evaluate(IMAGE)
    monkeypatch.delattr(cl, "Kernel")
    relu.run()
    monkeypatch.delattr(program, "_set_arguments")
    np.testing.assert_equal(function.evaluate(IMAGE), expected)
    assert relu.outputs[0].numpy().tolist() == [0, 1]


def test_cached_binary_is_used_and_a_damaged_one_rebuilt(tmp_path, monkeypatch):
    def run():
        out = fresh_device().empty(1)
        hal.portable_kernel("five", "out = 5;")(out=out)
        (binary,) = tmp_path.rglob("*.bin")
        assert out.numpy() == 5
        return binary, binary.stat().st_ino

    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(program, "has_src_build_cache", lambda device: False)
    binary, inode = run()
    assert run() == (binary, inode)
    binary.write_bytes(binary.read_bytes()[:100])
    out = fresh_device().empty(1)
    hal.portable_kernel("five", "out = 5;")(out=out)
    assert out.numpy() == 5


def test_binary_follows_pyopencls_options_and_stays_out_of_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path / "ours"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "users"))
    for module in (program, cl.characterize):
        monkeypatch.setattr(module, "has_src_build_cache", lambda device: False)
    for number in (1, 2):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-DNUMBER={number}")
        out = fresh_device().empty(1)
        hal.native_kernel("number", {"opencl": "args.out.data[0] = NUMBER;"})(out=out)
        assert out.numpy() == number
    assert not list(tmp_path.rglob("pyopencl-compiler-cache*"))


def test_unwritable_cache_of_pyopencl_is_reported_with_a_remedy_that_works(tmp_path):
    script = """
        import hal
        try:
            print(hal.device("opencl").tensor([1]).copy().numpy())
        except hal.FileError as error:
            print(error)
    """
    (tmp_path / "file").touch()
    folders = {"XDG_CACHE_HOME": tmp_path / "file/cache", "POCL_CACHE_DIR": tmp_path}
    assert "PYOPENCL_NO_CACHE=1" in run_script(tmp_path, script, PYOPENCL_NO_CACHE=0, **folders)
    assert run_script(tmp_path, script, PYOPENCL_NO_CACHE=1, **folders) == "[1]"


def test_dlpack_is_refused_with_the_alternative():
    device = hal.device("opencl")
    with pytest.raises(hal.UnsupportedError, match=r"device\.tensor"):
        device.from_dlpack(np.zeros(1))
    with pytest.raises(hal.UnsupportedError, match=r"\.numpy\(\)"):
        np.from_dlpack(device.tensor([1]))


def test_forked_child_is_refused_rather_than_hung(tmp_path):
    script = """
        import os, hal
        x = hal.device("opencl").tensor([1])
        if not os.fork():
            try:
                x.numpy()
            except hal.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        print(x.numpy())
    """
    refusal, parents = run_script(tmp_path, script).splitlines()
    assert "spawn" in refusal
    assert parents == "[1]"
