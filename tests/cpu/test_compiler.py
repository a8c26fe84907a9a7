import os
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hal
from arrays import arranged, assert_close, sample
from filters import Filter
from hal_cpu import processor
from hal_cpu.compiler import Compiler
from hal_cpu.device import CpuDevice
from hal_cpu.processor import NEON, Vectors, dot_byte
from models import from_text


def new_cpu():
    """A second device, which finds its compiler under the present environment."""
    usual = hal.device("cpu")
    return CpuDevice(usual.info, usual.registry, Compiler.find(), usual.threads)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PATH": "", "CC": ""}, "no C compiler was found.*compute-hal.compiler.*apt install gcc"),
        ({"CC": "/no/such/cc"}, "no C compiler was found as /no/such/cc"),
        ({"CC": "true"}, "not a C compiler"),
        ({"HAL_CFLAGS": "--no-such-flag"}, "(?s)failed.*no-such-flag"),
    ],
)
def test_missing_or_broken_compiler_is_named(monkeypatch, variables, message):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(hal.CompileError, match=message):
        Compiler.find()


def test_compiling_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    before, y = (Path.cwd(), dict(os.environ)), hal.device("cpu").empty(1)
    hal.portable_kernel("fresh", "out = 20260101;")(out=y)
    assert list(tmp_path.rglob("*.bin"))
    assert (Path.cwd(), dict(os.environ)) == before
    assert np.float32(1e-40) * np.float32(2) > 0  # -ffast-math would flush this to zero.


def test_kernel_loads_from_a_folder_whose_name_is_not_utf8(tmp_path, monkeypatch):
    cpu = hal.device("cpu")
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path / os.fsdecode(b"caf\xe9")))
    hal.portable_kernel("from_a_latin1_folder", "out = 7;")(out=(out := cpu.empty(1)))
    assert out.numpy() == 7


def test_cache_key_has_the_compilers_version_and_the_processors_features(tmp_path, monkeypatch):
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    ours = Compiler.find()
    assert ours.defines("__VERSION__")
    assert ours.defines("__SSE2__") or ours.defines("__ARM_NEON")
    elsewhere = Compiler(ours.command, f"{ours.macros}\n#define __ANOTHER_FEATURE__ 1")
    assert ours.build("int x;") != elsewhere.build("int x;")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("vectors", "x86_flags"),
    [
        pytest.param(Vectors(64, 32), "", id="AVX-512"),
        pytest.param(Vectors(32, 16), "-mno-avx512f", id="AVX2"),
        pytest.param(NEON, "", id="NEON's tiles"),
        pytest.param(Vectors(16, 16), "-mno-avx", id="SSE"),
    ],
)
@pytest.mark.slow
def test_one_source_serves_every_vector_width(monkeypatch, random, vectors, x86_flags, dtype):
    if platform.machine() == "x86_64":
        monkeypatch.setenv("HAL_CFLAGS", f"{os.environ.get('HAL_CFLAGS', '')} {x86_flags}")
    cpu = new_cpu()
    cpu.vectors = vectors
    x, same = sample(random, (2, 70, 9, 11), dtype), ((1, 1), (1, 1))
    images = arranged(cpu, x, "channels_last")
    for algorithm, filters, groups in [
        ("gemm", 150, 1),
        ("winograd4", 24, 1),
        ("depthwise", 70, 70),
    ]:
        w = sample(random, (filters, 70 // groups, 3, 3), dtype)
        y = hal.ops.conv2d(images, cpu.tensor(w), padding=1, groups=groups, algorithm=algorithm)
        assert_close(y, Filter((), (3, 3), (1, 1), (1, 1), same).convolve(x, w, groups=groups))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's flags")
@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-mno-avx512f", "-mno-avx2"])
def test_integers_and_small_groups_pass_with_fewer_instructions(monkeypatch, flags):
    monkeypatch.setenv("HAL_CFLAGS", flags)
    cpu = new_cpu()
    tried = {"conv2d.grouped", "hal_integer_conv2d.gemm", "hal_integer_conv2d.depthwise"}
    cpu.candidates = [
        one
        for one in cpu.candidates
        if "conv2d" not in one.operator or f"{one.operator}.{one.name}" in tried
    ]
    report = hal.validate(cpu, operators=["conv2d", "hal_integer_conv2d"])
    assert report.failures == ()
    assert tried <= {one.subject for one in report.outcomes if one.verdict == "passed"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's flags")
@pytest.mark.parametrize("flags", ["-mno-avx512f -mno-avxvnni", "-mno-avx512vnni"])
def test_weights_at_the_edge_of_7_bits_do_not_saturate_without_vnni(monkeypatch, flags):
    monkeypatch.setenv("HAL_CFLAGS", flags)
    cpu = new_cpu()
    weights = {name: np.tile(np.int8([64, -64]), (64, 16)) for name in ("fits", "high", "low")}
    weights["high"][-1, 0], weights["low"][-1, 1] = 65, -65
    products = " ".join(f"by_{name} = MatMulInteger(a, {name})" for name in weights)
    graph = (
        f"(uint8[3, 64] a) => (int32[] by_fits, int32[] by_high, int32[] by_low) {{ {products} }}"
    )
    a = np.full((3, 64), 255, np.uint8)
    results = hal.load(from_text(graph, weights), cpu).evaluate({"a": a})
    for name, w in weights.items():
        np.testing.assert_array_equal(results[f"by_{name}"], a.astype(int) @ w)


def test_programs_with_one_tile_share_one_compiled_gemm(tmp_path, monkeypatch, random):
    cpu = new_cpu()
    monkeypatch.setenv("HAL_CACHE_DIR", str(tmp_path))
    a, b = sample(random, (9, 20), "float32"), sample(random, (20, 64), "float32")
    x, w = sample(random, (1, 20, 3, 3), "float32"), b.T[..., None, None].copy()
    assert_close(hal.ops.matmul(cpu.tensor(a), cpu.tensor(b)), a @ b)
    fused = hal.jit(lambda a, b: (c := a @ b) * (c + 1))
    assert_close(fused(cpu.tensor(a), cpu.tensor(b)), (a @ b) * (a @ b + 1))
    y = hal.ops.conv2d(cpu.tensor(x), cpu.tensor(w))
    assert_close(y, np.einsum("nchw,cf->nfhw", x, b))
    libraries = [path.read_bytes() for path in tmp_path.rglob("*.bin")]
    assert sum(b"hal_gemm_digest" in one for one in libraries) == 3
    assert sum(b"hal_shared_gemm" in one for one in libraries) == 1


def test_tuned_kernels_are_the_ones_chosen():
    cpu = hal.device("cpu")
    x, w = cpu.empty((1, 8, 8, 8)), cpu.empty((8, 1, 3, 3))
    assert cpu.kernel("conv2d", x, x).name == "conv2d.gemm"
    assert cpu.kernel("conv2d", x, w, groups=8).name == "conv2d.depthwise"
    assert cpu.kernel("conv2d", x, cpu.empty((8, 1, 31, 31)), groups=8, padding=15).name == (
        "conv2d.depthwise"
    )
    assert cpu.kernel("max_pool2d", x, kernel_size=7).name == "max_pool2d.runs"
    assert cpu.kernel("reduce_mean", x, axes=(2, 3)).name == "reduce_mean.loops"
    assert cpu.kernel("concat", x, x, axis=3).name == "concat.copies"
    assert cpu.kernel("concat", x, x, axis=1).name == "concat.portable"
    assert cpu.kernel("matmul", x, x).name == "matmul.gemm"
    assert cpu.kernel("im2col", x, kernel_size=3).name == "im2col.runs"


def refusing(folder, pattern):
    """A compiler that fails on arguments that match."""
    script = f'#!/bin/sh\ncase "$*" in {pattern}) echo unknown >&2; exit 1;; esac\nexec cc "$@"\n'
    (path := folder / "compiler").write_text(script)
    path.chmod(0o700)
    return str(path)


def test_compiler_that_cannot_tell_the_processor_is_aimed_at_it(tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("HAL_CFLAGS", raising=False)
    native = Compiler.find()
    monkeypatch.setenv("CC", refusing(tmp_path, "*=native*"))
    probed = Compiler.find()
    assert (Vectors.of(probed), dot_byte(probed)) == (Vectors.of(native), dot_byte(native))
    assert not caplog.text
    if native.defines("__AVX2__"):
        monkeypatch.setenv("CC", refusing(tmp_path, "*=native*|*=haswell*"))
        assert not Compiler.find().defines("__AVX2__")
        assert "avx2 is left unused" in caplog.text


def test_cache_sizes_are_the_smallest_of_the_allowed_processors(tmp_path, monkeypatch):
    for number, kibibytes in enumerate([256, 2048, 1024]):
        (cache := tmp_path / f"cpu{number}/cache/index2").mkdir(parents=True)
        (cache / "level").write_text("2\n")
        (cache / "size").write_text(f"{kibibytes}K\n")
    monkeypatch.setattr(processor, "_PROCESSORS", tmp_path)
    monkeypatch.setattr(processor, "allowed_processors", lambda: {1, 2})
    monkeypatch.setattr(sys, "platform", "linux")
    assert processor.cache_size(2) == 1 << 20


def test_apples_cores_each_get_their_part_of_a_shared_cache(monkeypatch):
    told = (
        "hw.l2cachesize: 4194304\nhw.perflevel0.l2cachesize: 12582912\nhw.perflevel0.cpusperl2: 4"
    )
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=told))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert processor.cache_size(2) == 3 << 20
