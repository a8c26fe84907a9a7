import json
import os
import pty
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import hal
import planted
from cases import CASES, arrays_for
from hal.cli import main
from hal.ops.activations import Relu
from processes import install_plugin, run_python


@pytest.fixture
def with_planted(tmp_path):
    """Runs Python where the planted backend is installed."""
    install_plugin(tmp_path, "faults", Path(planted.__file__).read_text())
    return lambda *arguments: run_python(tmp_path, "-m", *arguments)


@pytest.mark.many_kernels
def test_products_of_every_type_conform(compiling_device):
    validation = hal.validate(
        compiling_device,
        operators=["hal_byte_matmul", "hal_integer_conv2d", "hal_packed_matmul", "matmul"],
    )
    assert validation, validation.failures


@pytest.mark.many_kernels
@pytest.mark.slow
def test_a_device_conforms(device):
    assert_conforms(device)


def test_cpu_conforms():
    """It is the longest test, so conftest.py starts it first."""
    assert_conforms(hal.device("cpu"))


def assert_conforms(device):
    validation = hal.validate(device)
    assert validation
    assert not validation.partial
    reached = {one.subject for one in validation.outcomes if one.reached}
    assert reached == {f"{one.operator}.{one.name}" for one in device.candidates}


def test_nothing_is_computed_for_a_candidate_that_declines(monkeypatch):
    device, computed = hal.device("reference"), []
    declining = [replace(one, declines=lambda _: "never") for one in device.candidates]
    monkeypatch.setattr(device, "candidates", declining)
    monkeypatch.setattr(Relu, "exact", lambda _, x: computed.append(x))
    validation = hal.validate(device, operators=["relu"])
    assert validation.count("unsupported", "relu.reference") > 0
    assert not computed


def test_every_operator_declares_cases():
    for operator in hal.device("reference").registry.operators.values():
        names = [case.name for case in operator.cases()]
        assert len(set(names)) == len(names) > 0


def test_the_sanitizers_meet_every_operator():
    assert {name for name, _, _ in CASES} == set(hal.device("reference").registry.operators)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_problems_for_sanitizers_are_valid_in_each_float(dtype):
    device = hal.device("reference")
    for name, inputs, options in CASES:
        kernel = device.kernel(name, *map(device.tensor, arrays_for(inputs, dtype)), **options)
        assert kernel.name.startswith(name)


def test_full_goes_further():
    def checks(**options):
        return {one.name for one in hal.Suite("cpu", operators=["copy"], **options).checks()}

    assert len(checks(full=True)) > 3 * len(checks())


@pytest.mark.slow
def test_every_full_case_can_be_posed():
    assert hal.validate("reference", full=True)


def test_the_seed_decides_the_values():
    def failures(seed):
        device = planted.planted_device("no dilation")
        return hal.validate(device, operators=["conv2d"], seed=seed).failures

    assert failures(1) == failures(1) != failures(2)


def test_the_command_prints_a_table_or_json(capsys):
    arguments = ["validate", "--device", "cpu", "--operator", "relu"]
    assert main(arguments) == 0
    heading, row, *_, verdict = capsys.readouterr().out.splitlines()
    assert heading.split() == ["subject", "passed", "failed", "unsupported", "reached"]
    assert row.startswith("relu.portable")
    assert "passes a partial check, of relu alone" in verdict
    assert main([*arguments, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["counts"] == {"passed": len(result["outcomes"]), "failed": 0, "unsupported": 0}
    assert result["partial"]
    with_elements = [one for one in result["outcomes"][:-3] if "no elements" not in one["check"]]
    assert result["reached"] == {"relu.portable": len(with_elements)}
    assert row.split()[-1] == str(len(with_elements))


def test_the_command_refuses_an_unknown_operator(capsys):
    assert main(["validate", "--device", "cpu", "--operator", "Conv"]) == 2
    assert "there is no operator 'Conv'; use abs, add" in capsys.readouterr().err


def test_the_command_exits_1_and_names_the_fault(with_planted):
    done = with_planted("hal", "validate", "--device", "planted:no NaN", "--operator", "conv2d")
    assert done.returncode == 1
    assert "conv2d.planted fails" in done.stdout
    assert "it swallowed NaN" in done.stdout
    assert not done.stderr


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "hal", "validate", "--device=reference", "--operator=relu"]
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        assert "━" in terminal.read(4096).decode(errors="replace")


@pytest.mark.parametrize(
    ("spec", "status", "printed"),
    [
        ("planted:sound", 0, " passed"),
        ("planted:no dilation", 1, "FAILED test_mine.py::test_all::conv2d.planted: dilation"),
        ("planted:no kernels", 1, "it ran none"),
        ("tpu", 2, "the device 'tpu' is not present"),
    ],
)
@pytest.mark.slow
def test_one_line_makes_a_pytest_suite(tmp_path, with_planted, spec, status, printed):
    line = f"test_all = hal.Suite({spec!r}, operators=['conv2d'])"
    (tmp_path / "test_mine.py").write_text(f"import hal\n{line}\n")
    done = with_planted("pytest")
    assert done.returncode == status
    assert printed in done.stdout
