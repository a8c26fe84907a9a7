import os
import py_compile
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import hal
import hal.backend
from processes import run_script


@pytest.mark.skipif("TOX_PACKAGE" not in os.environ, reason="only tox installs the wheel")
def test_tests_meet_the_installed_wheel():
    assert "site-packages" in Path(hal.__file__).parts


def test_every_error_is_a_hal_error_and_a_built_in():
    errors = [getattr(hal, name) for name in hal.__all__ if name.endswith("Error")]
    for error in set(errors) - {hal.HalError}:
        built_in = [base for base in error.__mro__ if base.__module__ == "builtins"]
        assert issubclass(error, hal.HalError)
        assert built_in[0] is not Exception


def test_importing_hal_imports_neither_dask_nor_pillow(tmp_path):
    script = "import hal, sys; print({'dask', 'distributed', 'PIL'} & set(sys.modules))"
    assert run_script(tmp_path, script) == "set()"


def test_every_package_states_its_licence():
    checkout = Path(__file__).parents[1]
    for folder in (checkout, *checkout.glob("plugins/hal-*")):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        assert (project["license"], project["license-files"]) == ("Apache-2.0", ["LICENSE"])
        assert "Apache License" in (folder / "LICENSE").read_text()


def test_names_are_imported_at_first_use_without_the_source(tmp_path):
    copy = shutil.copytree(Path(hal.__file__).parent, tmp_path / "hal")
    py_compile.compile(copy / "__init__.py", copy / "__init__.pyc")
    (copy / "__init__.py").unlink()
    command = [sys.executable, "-c", "import hal; print(hal.jit.__name__, hal.__file__[-4:])"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ["jit", ".pyc"]
