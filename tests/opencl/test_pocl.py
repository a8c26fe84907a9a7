"""What PoCL needs from the system."""

import pytest

import hal
from hal_opencl import pocl
from processes import run_python, run_script


@pytest.fixture
def unwritable(tmp_path):
    """Not even root can make this folder."""
    (tmp_path / "file").touch()
    return tmp_path / "file/home"


def test_home_that_cannot_be_written_is_named_with_a_remedy_that_works(
    tmp_path, unwritable, monkeypatch
):
    for name in ("POCL_CACHE_DIR", "XDG_CACHE_HOME", "PYOPENCL_NO_CACHE"):
        monkeypatch.delenv(name, raising=False)
    printed = run_python(tmp_path, "-m", "hal", "devices", HOME=unwritable).stdout
    assert f"PoCL is installed, but cannot write its cache {unwritable}" in printed
    assert "Set POCL_CACHE_DIR to a writable folder, and PYOPENCL_NO_CACHE=1" in printed
    assert "pocl-opencl-icd" not in printed
    script = "import hal; print(hal.device('opencl').tensor([1]).copy().numpy())"
    remedy = {"POCL_CACHE_DIR": tmp_path, "PYOPENCL_NO_CACHE": 1}
    assert run_script(tmp_path, script, HOME=unwritable, **remedy) == "[1]"


@pytest.mark.slow
def test_cache_that_is_lost_after_the_listing_is_not_blamed_on_the_kernel(tmp_path):
    script = """
        import os, shutil, hal
        x, cache = hal.device("opencl").tensor([1]), os.environ["POCL_CACHE_DIR"]
        shutil.rmtree(cache)
        open(cache, "w").close()
        try:
            x.copy()
        except hal.DeviceError as error:
            print(error)
    """
    assert "Set POCL_CACHE_DIR" in run_script(tmp_path, script, POCL_CACHE_DIR=tmp_path / "cache")


def test_demo_without_a_linker_prints_its_table_and_the_cause(tmp_path):
    done = run_python(tmp_path, "-m", "hal", "demo", PATH=tmp_path, POCL_CACHE_DIR=tmp_path)
    assert "reference:0" in done.stdout
    # Some builds of PoCL bring a linker, and then it simply works.
    is_linked = "FAILS" not in done.stdout
    assert done.returncode == (0 if is_linked else 1)
    assert is_linked or "`ld`, which is not on PATH" in done.stderr


@pytest.mark.slow
def test_pocl_with_a_linker_of_its_own_is_not_refused(monkeypatch):
    monkeypatch.setattr(pocl.shutil, "which", lambda name, path: None)
    out = hal.device("opencl").empty(1)
    hal.portable_kernel("linked", "out = 41;")(out=out)
    assert out.numpy() == 41
