"""All the checks of a device."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from hal.core.device import Device
from hal.core.errors import ArgumentError, UnsupportedError
from hal.core.integers import as_integer
from hal.core.problem import Candidate
from hal.core.progress import tracked
from hal.kernels.portable import build_portable
from hal.kernels.signature import as_names
from hal.plugin import selection
from hal.validation.contracts import CONTRACTS
from hal.validation.outcomes import Check, Fault, Validation
from hal.validation.trials import Trial, trials_of


@dataclass(frozen=True)
class Suite:
    """The checks that `validate` runs, with the same arguments. Making one opens no device.

    In a pytest file, `test_conformance = hal.Suite("mine")` makes a test of each.
    """

    device: selection.DeviceSpec = None
    _: KW_ONLY
    operators: Sequence[str] | None = None
    full: bool = False
    seed: int = 0

    def checks(self) -> list[Check]:
        device, seed = selection.device(self.device), as_integer(self.seed, "seed", minimum=0)
        spec, known = device.info.spec, device.registry.operators
        names = sorted(known) if self.operators is None else as_names(self.operators)
        if unknown := [name for name in names if name not in known]:
            raise ArgumentError(
                f"there is no operator {unknown[0]!r}; use {', '.join(sorted(known))}"
            )

        checks = []
        if self.operators is None:
            checks += [
                Check(spec, topic, name, partial(act, device)) for topic, name, act in CONTRACTS
            ]
        posed: list[tuple[Candidate, Trial]] = []
        for name in dict.fromkeys(names):
            try:
                pairs = list(self._pairs(device, name))
            except Exception as error:  # Cases are a plugin's code.
                checks.append(Check(spec, name, "any case", partial(_raise, error)))
                continue
            posed += pairs
            checks += [
                Check(
                    spec, f"{name}.{one.name}", str(trial), partial(_try, device, one, trial, seed)
                )
                for one, trial in pairs
            ]
            if not pairs:
                checks.append(Check(spec, name, "any case", partial(_excuse, device, name)))
        return [
            *checks,
            Check(spec, "device", "its kernels are offered", partial(_try_plugins, device)),
            Check(spec, "device", "it runs a kernel", partial(_try_any, device, posed)),
        ]

    def _pairs(self, device: Device, operator: str) -> Iterator[tuple[Candidate, Trial]]:
        cases = list(device.registry.operators[operator].cases())
        for candidate in (one for one in device.candidates if one.operator == operator):
            is_portable = candidate.build is build_portable
            for case in cases:
                for trial in trials_of(case, is_portable=is_portable, full=self.full):
                    yield candidate, trial


def validate(
    device: selection.DeviceSpec = None,
    *,
    operators: Sequence[str] | None = None,
    full: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Validation:
    """Check a device's contracts, and each of its kernels against the float64 reference.

    `operators` narrows that to the kernels of those. `full` poses each case in every dtype and in
    more memory layouts. `progress` shows a bar, if stderr is a terminal.
    """
    checks = Suite(device, operators=operators, full=full, seed=seed).checks()
    each = tracked(checks, lambda check: check.subject, shown=progress)
    return Validation(tuple(check.run() for check in each))


def _try(device: Device, candidate: Candidate, trial: Trial, seed: int) -> None:
    trial.experiment(device, candidate, seed).check(trial.arrangement)


def _try_plugins(device: Device) -> None:
    """Kernels that a broken plugin fails to offer would go unchecked."""
    if faults := device.registry.kernel_faults(device):
        raise Fault("; ".join(faults))


def _raise(error: Exception) -> None:
    raise error


def _excuse(device: Device, operator: str) -> None:
    if any(one.operator == operator for one in device.candidates):
        raise UnsupportedError(f"{operator} declares no cases")
    raise UnsupportedError(f"{device.info.spec} has no kernel for {operator}")


def _try_any(device: Device, posed: Sequence[tuple[Candidate, Trial]]) -> None:
    """An empty result needs no kernel, so it proves nothing."""

    def attempt(candidate: Candidate, trial: Trial) -> None:
        experiment = trial.experiment(device, candidate, 0)
        if not any(output.size for output in experiment.outputs):
            raise UnsupportedError
        experiment.check(trial.arrangement)

    outcomes = (Check("", "", "", partial(attempt, *pair)).run() for pair in posed)
    if all(outcome.verdict == "unsupported" for outcome in outcomes):
        raise Fault("it ran none: every case is unsupported")
