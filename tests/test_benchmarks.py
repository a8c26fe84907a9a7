"""The benchmark keeps what it has measured. Nothing here depends on how long anything takes."""

import importlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hal


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    names = ("measuring", "report", "results", "timing")
    modules = SimpleNamespace(**{n: importlib.import_module(f"benchmarks.{n}") for n in names})
    monkeypatch.setattr(modules.timing, "take_turn", lambda run, pace: 1.0)
    return modules


def test_each_row_is_printed_and_saved_at_once_and_no_failure_loses_another(
    benchmarks, tmp_path, capsys
):
    path, seen = tmp_path / "results.json", []

    def contest(work, theirs):
        contestants = {"hal": lambda: np.float32([1, 4]), "peer": theirs}
        return benchmarks.timing.Contest(work, contestants, tolerance=0.3)

    def contests():
        yield contest("first", lambda: [2, 4])
        seen.extend([capsys.readouterr().out, *benchmarks.results.read_runs(path)])
        yield contest("far", lambda: [1, 2])
        yield contest("not a number", lambda: [1, np.nan])
        yield contest("raising", lambda: 1 / 0)
        yield contest("last", lambda: [1, 4])
        raise MemoryError("full")

    run = benchmarks.results.Run("toy:0", "Toy", 1, False, 1.0, {})
    save = partial(benchmarks.report.save, path, [])
    benchmarks.measuring.hold_all(run, "layers", contests(), 1, save)

    printed, early = seen
    assert "first | hal, ms: 1000.00 | peer, ms: 1000.00" in printed
    assert [(one.work, one.distances) for one in early.suites["layers"]] == [
        ("first", {"peer": 0.25})
    ]
    (saved,) = benchmarks.results.read_runs(path)
    assert [one.work for one in saved.suites["layers"]] == ["first", "last"]
    works = [failure.partition(" FAILS")[0] for failure in saved.failures]
    assert works == ["far", "not a number", "raising", "the rest of layers"]
    assert "hal differs from peer by 1.0e+00, and 0.3 is allowed" in capsys.readouterr().out


def test_no_function_or_operator_is_left_out_of_the_wide_suites(benchmarks):
    arrays, nodes = (importlib.import_module(f"benchmarks.{x}") for x in ("arrays", "nodes"))
    x, y = np.full((2, 8, 8), 1, np.int32)
    for name in {*hal.array.__all__, *hal.array.linalg.__all__} - arrays.COMPUTES_NOTHING:
        with np.errstate(all="ignore"):
            assert [use(np, x, y) is not None for use in arrays.uses(name).values()]
    timed = {node.op_type for node in nodes.Nodes(1, np.float32) if node.model()}
    rules = hal.device("reference").registry.onnx_rules
    assert {name for domain, name in rules if not domain} <= timed | {*nodes.UNTIMED}


def test_simulated_card_is_not_timed(benchmarks, monkeypatch):
    device = hal.device("reference")
    assert benchmarks.timing.timeable("reference") is device
    monkeypatch.setattr(device, "is_simulated", True, raising=False)
    with pytest.raises(SystemExit, match="is not timed"):
        benchmarks.timing.timeable("reference")
