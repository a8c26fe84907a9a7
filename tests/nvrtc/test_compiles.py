"""Every CUDA kernel compiles for three generations of GPU. That needs none, and runs nothing."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import hal
from cases import CASES, arrays_for, every_kernel
from hal.backend import HostDevice, Program
from hal.base.dtypes import ALL_DTYPES
from hal.cli.demo_network import INPUT_SHAPE, build_network
from hal.core.doubt import Doubt
from hal.ops import functions
from hal_cuda import nvrtc
from hal_cuda.device import WORK_GROUPS
from processes import run_script
from programs import PROGRAMS, example

ARCHITECTURES = [
    *(pytest.param(old, marks=pytest.mark.slow) for old in ("sm_75", "sm_80")),
    "sm_90",
]
USUAL = ["float32", "float16", "float32", "bfloat16"]


class Unrun(Program):
    def launch(self, window, arguments, queue):
        """There is no GPU to launch it on."""


class CompilingDevice(HostDevice):
    """The core builds for this what it builds for a CUDA device."""

    prelude, work_groups, prefers_channels_last = nvrtc.PRELUDE, WORK_GROUPS, True

    def allocate(self, nbytes):
        """What a kernel would have written reads as 1, so that programs go on."""
        return np.ones(nbytes // 4, np.int32).view(np.uint8)

    def compile(self, source, entry):
        cubin = nvrtc.build(source, self.info.name).read_bytes()
        assert cubin.startswith(b"\x7fELF")
        assert f".text.{entry}".encode() in cubin
        return Unrun()


@pytest.fixture(scope="module", params=ARCHITECTURES)
def compiler(request):
    info = hal.DeviceInfo(backend="cuda", name=request.param, memory=1 << 30, dtypes=ALL_DTYPES)
    return CompilingDevice(info, hal.device("reference").registry)


@pytest.mark.parametrize(
    ("name", "inputs", "options", "dtype"),
    [  # Each case takes float32, or else one of the halves.
        pytest.param(*case, dtype, marks=[pytest.mark.slow] * (dtype != USUAL[number % 4]))
        for number, case in enumerate(CASES)
        for dtype in ("bfloat16", "float16", "float32", "float64")
    ],
)
def test_every_candidate_compiles(compiler, name, inputs, options, dtype):
    tensors = list(map(compiler.tensor, arrays_for(inputs, dtype)))
    names = {kernel.name for kernel in every_kernel(compiler, name, tensors, options)}
    others = {"hal_attention": "groups", "hal_row_fusion": "loops", "hal_subgraph": "delegate"}
    plainest = others.get(name, "portable")
    assert f"{name}.{plainest}" in names or ("reduce_" in name and f"{name}.loops" in names)
    if name in ("conv2d", "hal_integer_conv2d", "hal_packed_matmul", "matmul"):
        assert f"{name}.tiled" in names


def test_fused_plan_compiles(compiler):
    before = compiler.program_count
    hal.load(build_network(), compiler).evaluate({"image": arrays_for([INPUT_SHAPE], "f")[0]})
    assert compiler.program_count > before


@pytest.mark.parametrize("name", PROGRAMS)
def test_example_compiles(compiler, name, monkeypatch):
    monkeypatch.setattr(Doubt, "settle", lambda self: None)  # No kernel runs to clear its flag.
    PROGRAMS[name](device := CompilingDevice(compiler.info, compiler.registry))
    assert device.program_count


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
def test_atomics_random_numbers_and_checks_compile(compiler, dtype, monkeypatch):
    body = """each(k, 9) {
        atomic_max(t(k), random_normal(1, i, k)); atomic_add(t(0), 1);
        atomic_add(out(k), atomic_cas(out(0), 1, 2)); out(k + 9) -= t(k);
    }"""
    kernel = hal.group_kernel("all", body, index="i", shared={"t": (dtype, 9)})
    before, out = compiler.program_count, compiler.tensor(np.zeros(18, dtype))
    kernel.configure(1, out=out)
    kernel.build(1, {"out": out}, finds_races=True)
    monkeypatch.setenv("HAL_CHECK", "1")
    kernel.configure(1, out=out)
    assert compiler.program_count == before + 3


def test_layers_kernels_and_each_function_compile(compiler):
    before, layer, x = (
        compiler.program_count,
        example("torch_layer"),
        compiler.tensor(np.ones(3, "f")),
    )
    layer.forward(x=x, a=x, y=compiler.empty(3))
    layer.backward(x=x, a=x, grad_y=x, grad_x=compiler.empty(3), grad_a=compiler.empty(3))
    for function, entry in functions._TABLE.items():
        operand = x if "f" in entry.kinds else compiler.tensor(np.ones(3, np.int8))
        compiler.kernel("hal_function", *[operand] * len(entry.inputs), function=function)
    assert compiler.program_count >= before + len(functions._TABLE)


def test_names_may_be_those_of_the_compilers_own_things(compiler):
    inputs, scalars = ("exp", "assert", "NULL"), ("threadIdx", "char16_t", "dim3")
    source = f"out = exp(i) + assert(i) + NULL(i) + {' + '.join(scalars)};"
    total = hal.portable_kernel("total", source, index="i", inputs=inputs, scalars=scalars)
    before, x = compiler.program_count, compiler.tensor([1.0])
    total(out=compiler.empty(1), **dict.fromkeys(inputs, x), **dict.fromkeys(scalars, 1))
    assert compiler.program_count == before + 1


def test_cubin_is_whole():
    cubin = nvrtc.build("__global__ void f(int* x) { *x = 1; }", "sm_90").read_bytes()
    elf = ELFFile(io.BytesIO(cubin))
    for table in ("ph", "sh"):
        assert elf[f"e_{table}off"] + elf[f"e_{table}num"] * elf[f"e_{table}entsize"] <= len(cubin)


def test_error_has_the_compilers_message():
    with pytest.raises(hal.CompileError, match="misspelt"):
        nvrtc.build("__global__ void f(int* x) { *x = misspelt; }", "sm_80")


def test_discovery_and_other_devices_never_import_cupy(tmp_path):
    script = "import hal, sys; hal.device('reference').candidates; print('cupy' in sys.modules)"
    assert run_script(tmp_path, script) == "False"


def test_cupy_without_a_gpu_says_what_to_install(tmp_path):
    script = """
        import hal
        try:
            hal.device("cuda")
        except hal.DeviceError as error:
            print(error)
    """
    assert "NVIDIA driver" in run_script(
        tmp_path, script, CUDA_VISIBLE_DEVICES="", HAL_CUDA_SIMULATE=""
    )
