"""Check and time every kernel that a model could use on a device, and keep the quickest."""

import argparse
from typing import Any

from hal.base import ConfigError
from hal.cli.inputs import Inputs, model_of
from hal.cli.output import print_json, print_table
from hal.comparison.tuning import Trial, tune
from hal.files.writing import check_destinations
from hal.plugin import selection
from hal.plugin.config import tuning_file
from hal.symbolic.integers import as_integer
from hal.terminal.text import say
from hal.tuned.winners import store


def execute(arguments: argparse.Namespace) -> bool:
    rounds = as_integer(arguments.rounds, "--rounds", minimum=1)
    if (path := tuning_file()) is None:
        raise ConfigError("HAL_TUNING is 0, which leaves no file for the winners")
    device = selection.device(arguments.device)
    inputs = Inputs(arguments, model := model_of(arguments, device))
    check_destinations([path], sources=inputs.files, parents=True)
    trials = tune(model, inputs.single(), device, rounds)
    changed = [one for one in trials if one.winner != one.incumbent]
    if changed:
        store([{**one.problem, "kernel": one.winner} for one in changed], path)

    for one in trials:
        for name in one.wrong:
            say(f"{one.problem['operator']}.{name} is WRONG for {one.label}")
    if arguments.json:
        print_json(device=device.info.spec, file=str(path), steps=list(map(_described, trials)))
    elif changed:
        print_table(["node", "shape", "was", "is", "ms", "time"], map(_row, changed))
        saved = sum(one.seconds * (1 - one.shares[one.winner]) for one in changed)
        print(f"\nThese save {1e3 * saved:.3g} ms on {device.info.spec}, and are kept in {path}")
    else:
        print(f"On {device.info.spec}, no other kernel is clearly quicker.")
    return not any(one.wrong for one in trials)


def _described(trial: Trial) -> dict[str, Any]:
    named = {"node": trial.label, "operator": trial.problem["operator"]}
    results = ("incumbent", "winner", "seconds", "shares", "wrong")
    return named | {name: getattr(trial, name) for name in results}


def _row(trial: Trial) -> list[str]:
    shape = "x".join(map(str, trial.problem["tensors"][-1][1]))
    times = f"{1e3 * trial.seconds:.3f}", f"{trial.shares[trial.winner]:.0%}"
    return [trial.label, shape, trial.incumbent, trial.winner, *times]
