import shutil
from pathlib import Path

import pytest

import hal

PROBE = Path(__file__).with_name("probe.c")


@pytest.mark.parametrize(("suffix", "standard"), [(".c", "gnu99"), (".cpp", "c++11")])
def test_header_serves_c_and_cpp(cpu, build_probe, suffix, standard):
    with cpu.load_extension(build_probe(f"-std={standard}", "-pedantic", suffix=suffix)) as one:
        assert one.run("count") == 1


@pytest.mark.parametrize(
    ("flag", "error", "words"),
    [
        ("-DABI=2", hal.UnsupportedError, "has ABI version 2, but this hal has 1"),
        ('-DBACKENDS="vulkan metal"', hal.UnsupportedError, "is for vulkan and metal, not"),
        ("-Dhal_extension=another", hal.ExtensionError, "lacks the symbol hal_extension"),
        ("-Dusleep=nowhere", hal.ExtensionError, "undefined symbol: nowhere"),
        ('-DFIRST_NAME="fill"', hal.ExtensionError, "function 6 .* a name of its own"),
        ("-DINIT_FAILS", hal.ExtensionError, "init in probe.so failed with code 7: no licence"),
    ],
)
def test_wrong_library_is_refused(compiling_device, build_probe, caplog, flag, error, words):
    with pytest.raises(error, match=words):
        compiling_device.load_extension(build_probe(flag))
    assert not caplog.messages


def test_missing_file_is_named(compiling_device, tmp_path):
    with pytest.raises(hal.FileError, match=r"absent\.so does not exist"):
        compiling_device.load_extension(tmp_path / "absent.so")
    with pytest.raises(hal.ArgumentError, match="by its path"):
        compiling_device.load_extension(b"\x7fELF")


@pytest.mark.parametrize("content", [b"", b"int main(void) { return 0; }\n" * 10])
def test_file_that_is_no_library_is_refused(compiling_device, tmp_path, content):
    (tmp_path / "text.so").write_bytes(content)
    with pytest.raises(hal.ExtensionError, match=r"text\.so is not a library"):
        compiling_device.load_extension(tmp_path / "text.so")


def test_library_cut_at_any_length_is_refused(compiling_device, build_probe, tmp_path):
    whole = build_probe().read_bytes()
    for length in [*range(4, len(whole), 211), len(whole) - 1]:
        (tmp_path / "cut.so").write_bytes(whole[:length])
        with pytest.raises(hal.ExtensionError, match="truncated"):
            compiling_device.load_extension(tmp_path / "cut.so")


def test_library_rebuilt_at_its_path_runs_the_new_code(cpu, build_probe, tmp_path):
    path = shutil.copy(build_probe(), tmp_path / "café au lait.so")
    with cpu.load_extension(path) as old:
        path.write_bytes(build_probe("-DSTEP=10").read_bytes())
        with cpu.load_extension(path) as new:
            assert (old.run("count"), new.run("count")) == (1, 10)


def test_failed_build_quotes_the_compiler_and_keeps_the_library(tmp_path):
    (source := tmp_path / "broken.c").write_text("int x = undeclared;")
    (library := tmp_path / "kept.so").write_text("precious")
    with pytest.raises(hal.CompileError, match=r"broken\.c:1.*undeclared"):
        hal.build_extension(source, library, backend="cpu")
    assert library.read_text() == "precious"
    assert set(tmp_path.iterdir()) == {source, library}


def test_bad_build_arguments_are_refused(tmp_path, monkeypatch):
    source, library = shutil.copy(PROBE, tmp_path), tmp_path / "probe.so"
    with pytest.raises(hal.ArgumentError, match="ends in one of"):
        hal.build_extension(tmp_path / "probe.f90", library, backend="cpu")
    with pytest.raises(hal.FileError, match="does not exist"):
        hal.build_extension(tmp_path / "absent.c", library, backend="cpu")
    with pytest.raises(hal.ArgumentError, match="no backend 'gpu'"):
        hal.build_extension(source, library, backend="gpu")
    with pytest.raises(hal.ArgumentError, match="list of words"):
        hal.build_extension(source, library, backend="cpu", flags="-g -O0")
    with pytest.raises(hal.FileError, match="also reads it"):
        hal.build_extension(source, source, backend="cpu")
    monkeypatch.setenv("CUDACXX", "no-such-nvcc")
    with pytest.raises(hal.CompileError, match="no CUDA compiler was found as no-such-nvcc"):
        hal.build_extension(shutil.copy(source, tmp_path / "probe.cu"), library, backend="cuda")
