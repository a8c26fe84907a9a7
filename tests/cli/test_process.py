"""Signals, and streams that are full or closed."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hal
from hal.cli import main
from photos import read_results, save_classifier, save_images

RUN = "run net.onnx --input photos"
GOOD = ["0000.png", "0002.png", "0003.png"]
# As a C library and a warning do, in the middle of the run.
NOISY = """
import contextlib, os, sys, warnings, hal.cli
evaluate = hal.Function.evaluate
def noisy(*arguments):
    with contextlib.suppress(OSError):
        os.write(2, b"noise")
    warnings.warn("noise")
    return evaluate(*arguments)
hal.Function.evaluate = noisy
sys.exit(hal.cli.main())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HAL_DEVICE", "reference")
    save_classifier("net.onnx")
    save_images("photos", 4)
    Path("photos/0001.png").write_text("<html>")


def in_shell(line):
    command = ["sh", "-c", f'"$0" -c "$1" {line}', sys.executable, NOISY]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=300, check=False)
    return done.returncode, done.stdout


def signal_at_the_second_batch(monkeypatch, number):
    evaluate, batches = hal.Function.evaluate, []

    def signalled(function, inputs):
        batches.append(inputs)
        if len(batches) == 2:
            try:
                signal.raise_signal(number)
            finally:
                signal.raise_signal(number)  # As `timeout` does.
                Path("tidied").touch()
        return evaluate(function, inputs)

    monkeypatch.setattr(hal.Function, "evaluate", signalled)


@pytest.fixture
def handle():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield signal.signal
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGHUP, 129)])
def test_a_signal_ends_a_run_as_ctrl_c_does(monkeypatch, capsys, handle, number, code):
    handle(number, signal.SIG_DFL)
    signal_at_the_second_batch(monkeypatch, number)
    assert main(f"{RUN} --batch-size 2 --output r.jsonl".split()) == code
    assert "the results so far are in" in capsys.readouterr().err
    assert [one["file"] for one in read_results("r.jsonl.partial")] == GOOD[:1]
    assert Path("tidied").exists()
    assert signal.getsignal(number) == signal.SIG_DFL


def test_nohup_is_obeyed(monkeypatch, handle):
    handle(signal.SIGHUP, signal.SIG_IGN)
    signal_at_the_second_batch(monkeypatch, signal.SIGHUP)
    assert main(f"{RUN} --batch-size 2 --output r.jsonl".split()) == 1
    assert [one["file"] for one in read_results("r.jsonl")] == GOOD


FULL = pytest.param(
    "2>/dev/full", marks=pytest.mark.skipif(sys.platform != "linux", reason="no /dev/full")
)


@pytest.mark.parametrize("redirection", [FULL, "2>&-"])
def test_a_lost_stderr_costs_no_line_and_adds_none(redirection):
    code, printed = in_shell(f"{RUN} --batch-size 1 --json {redirection}")
    assert (code, [json.loads(line)["file"] for line in printed.splitlines()]) == (1, GOOD)


def test_no_file_of_results_takes_a_closed_streams_place():
    assert in_shell(f"{RUN} --batch-size 1 --output r.jsonl >&- 2>&-") == (1, "")
    assert [one["file"] for one in read_results("r.jsonl")] == GOOD


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [FULL, "2>&-"])
@pytest.mark.parametrize("arguments", ["run none.onnx", "run --nonsense"])
def test_an_error_keeps_its_code_and_stays_off_stdout(arguments, redirection):
    assert in_shell(f"{arguments} --json {redirection}") == (2, "")


@pytest.mark.parametrize("arguments", [RUN, "validate --json"])
def test_a_result_for_a_closed_stdout_is_refused(capsys, monkeypatch, arguments):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert main(arguments.split()) == 2
    assert capsys.readouterr().err == "hal: cannot write the result: stdout is closed\n"
