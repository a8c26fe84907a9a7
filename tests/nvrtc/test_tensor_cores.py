"""The tensor-core kernels, on an imitation of their instructions. That is no proof on a card."""

import ctypes
import dataclasses
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hal
from arrays import arranged, assert_close, sample
from filters import Filter
from hal.backend import C_PRELUDE, HostDevice, Program, WorkGroups
from hal.core.dtypes import ALL_DTYPES
from hal_cpu.compiler import Compiler
from hal_cuda.tensor_cores import TensorCores, are_asked_for

HERE = Path(__file__).parent
INSTRUCTIONS = (HERE / "tensor_cores.h").read_text()
CANDIDATES = [one.name for one in TensorCores().candidates()]
SKEWED = Filter((), (3, 2), (2, 1), (1, 2), ((1, 0), (2, 1)))


class WarpProgram(Program):
    def __init__(self, source, entry):
        usual, size = Compiler.find(), re.search(r"#define HAL_GROUP_SIZE (\d+)", source)
        quick = dataclasses.replace(usual, command=(*usual.command, "-O1"))
        self.library = ctypes.CDLL(str(quick.build(source)))
        self.entry, self.size = self.library[entry], int(size[1]) if size else 1

    def launch(self, window, arguments, queue):
        buffers = np.array([one.ctypes.data for one in arguments.buffers], np.uintp)
        passed = (ctypes.c_char_p * 3)(window.packed, arguments.values, buffers.ctypes.data)
        self.library.launch(self.entry, passed, *map(ctypes.c_int64, (window.size, self.size)))


class Imitation(HostDevice):
    prelude = C_PRELUDE + (HERE / "warps.h").read_text()

    def __init__(self, units):
        super().__init__(
            hal.DeviceInfo(backend="imitation", name="", memory=1 << 30, dtypes=ALL_DTYPES),
            hal.device("reference").registry,
        )
        self.work_groups = WorkGroups(max_size=128, local_bytes=0, units=units)
        tensor = TensorCores(INSTRUCTIONS).candidates()
        helpers = [one for one in self.registry.candidates(self) if one.operator == "pad"]
        self.candidates = [*sorted(tensor, key=lambda one: -one.priority), *helpers]

    def compile(self, source, entry):
        return WarpProgram(source, entry)


def convolved(device, x, w, *bias, shape=SKEWED, **options):
    """The kernel, which has run in two parts."""
    tensors = arranged(device, x, "channels_last"), *map(device.tensor, (w, *bias))
    kernel = device.kernel("conv2d", *tensors, **shape.options, **options)
    for part in kernel.window.split(2, 2):
        kernel.run(part)
    return kernel


@pytest.mark.parametrize(
    ("dtype", "precision", "tolerance"),
    [
        ("float32", "float32", 1e-6),
        ("float32", "tf32", 5e-4),
        ("float16", "float32", None),
        ("bfloat16", "float32", 2**-8),
    ],
)
@pytest.mark.parametrize(
    ("units", "groups", "filters", "name"),
    [
        (1, 1, 250, "tensor"),
        (1, 2, 20, "tensor"),
        (7, 1, 130, "tensor"),
        (99, 1, 70, "tensor_split"),
    ],
)
def test_equals_pytorch(random, dtype, precision, tolerance, units, groups, filters, name):
    shapes = (2, 48 * groups, 17, 8), (filters, 48, 3, 2), (filters,)
    arrays = [sample(random, one).astype(dtype) for one in shapes]
    kernel = convolved(Imitation(units), *arrays, groups=groups, precision=precision)
    assert kernel.name == f"conv2d.{name}"
    assert_close(kernel.outputs[0], SKEWED.convolve(*arrays, groups=groups), tolerance)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_infinity_and_the_largest_float_survive_rounding(random, precision):
    x, w = sample(random, (2, 4, 9, 8)), sample(random, (5, 4, 3, 2)) / 10
    x[0, 1, 1, 1], x[0, 2, 6, 6], x[1, 0, 3, 3] = np.inf, np.nan, np.finfo("f").max
    y = convolved(Imitation(1), x, w, precision=precision).outputs[0].numpy()
    for ours, exact in zip(y, SKEWED.convolve(x, w), strict=True):
        assert_close(ours, exact, 5e-4 if precision == "tf32" else None)


def test_three_products_keep_a_long_sum_of_one_sign_as_exact_as_float32(random):
    x, w = (random.uniform(0.5, 1, (n, 512, 3, 3)).astype("f") for n in (1, 8))
    plain = Filter((), (3, 3), (1, 1), (1, 1), ((0, 0), (0, 0)))
    y = convolved(Imitation(1), x, w, shape=plain, algorithm="tensor").outputs[0]
    assert_close(y, plain.convolve(x, w), 1e-6)


@pytest.mark.parametrize("view", [np.s_[:, :6], np.s_[:, 1:5], np.s_[:, ::2]])
def test_channels_that_cannot_be_copied_in_aligned_chunks_are_declined(view):
    device = Imitation(1)
    x = arranged(device, np.ones((1, 8, 3, 3), "f"), "channels_last")[view]
    with pytest.raises(hal.UnsupportedError, match="aligned runs of 16 bytes"):
        device.kernel("conv2d", x, x)


def test_conformance_cases_reach_each_candidate_in_each_precision():
    class Noting(Imitation):
        """It computes nothing, since the imitation takes minutes over these cases."""

        def compile(self, source, entry):
            form = dict(re.findall(r"#define (IS_HALF|IS_SPLIT) (\d)", source))
            return SimpleNamespace(launch=lambda *_: launched.add((subject, *form.values())))

    launched = set()
    for check in hal.Suite(Noting(132), operators=["conv2d"]).checks():
        if (subject := check.subject).startswith("conv2d."):
            check.run()
    forms = [("1", "0"), ("0", "1"), ("0", "0")]  # float16, three products and tf32.
    assert launched >= {(f"conv2d.{name}", *form) for name in CANDIDATES for form in forms}


@pytest.mark.slow
def test_conformance_cases_pass():
    validation = hal.validate(Imitation(132), operators=["conv2d"])
    assert validation, validation.failures
    reached = {one.subject for one in validation.outcomes if one.reached}
    assert reached == {f"conv2d.{name}" for name in CANDIDATES}


def test_they_are_off_unless_asked_for(monkeypatch):
    monkeypatch.delenv("HAL_CUDA_KERNELS", raising=False)
    assert not are_asked_for()
    monkeypatch.setenv("HAL_CUDA_KERNELS", "Tensor")
    assert are_asked_for()
    monkeypatch.setenv("HAL_CUDA_KERNELS", "fast")
    with pytest.raises(hal.ConfigError, match="HAL_CUDA_KERNELS"):
        are_asked_for()
