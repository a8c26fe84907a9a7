import os
import re
import runpy
from pathlib import Path

import pytest

import hal
import hal.backend
from processes import run_script

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
SNIPPETS = {
    page.name: snippets
    for page in PAGES
    if (snippets := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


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


@pytest.mark.parametrize("page", SNIPPETS)
def test_manuals_python_runs(tmp_path, page):
    prologue = (
        "import onnx; from hal.cli.demo_network import build_network\n"
        "onnx.save(build_network(), 'model.onnx')\n"
    )
    script = "\n".join([prologue, *SNIPPETS[page], "print('finished')"])
    assert run_script(tmp_path, script).endswith("finished")


def test_tutorial_quotes_the_minimal_backend():
    source = "".join(file.read_text() for file in CHECKOUT.glob("plugins/hal-minimal/*/*.py"))
    quotes = re.findall(r"```py\n(.*?)```", (CHECKOUT / "docs/plugins.md").read_text(), re.DOTALL)
    assert quotes
    assert [one for one in quotes if " ".join(one.split()) not in " ".join(source.split())] == []


def test_manuals_table_of_operators_is_current():
    table = runpy.run_path(CHECKOUT / "scripts/list_operators.py")["table"]()
    assert (CHECKOUT / "docs/operators.md").read_text().endswith(table)
