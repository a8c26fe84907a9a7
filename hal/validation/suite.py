"""All the checks of a device."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

from hal.base import ArgumentError, UnsupportedError
from hal.core import Device
from hal.kernels.names import as_names
from hal.plugin import selection
from hal.symbolic.integers import as_integer
from hal.terminal.status import tracked
from hal.validation.contracts import CONTRACTS, FOR_DTYPES, FOR_KERNELS, Contract
from hal.validation.outcomes import SKIPPED, Check, Fault, Validation, require
from hal.validation.trials import trials_of

# Every device is offered these, in case it has the operators that they are composed of.
_OFFERED_IN_CASE = (
    "conv2d.columns",
    "hal_fusion.terms",
    "hal_row_fusion.terms",
    "hal_subgraph.delegate",
)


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

        contracts: dict[Contract, Check] = {}
        for one in CONTRACTS if self.operators is None else ():
            action, needs = partial(one.check, device), [contracts[need] for need in one.needs]
            contracts[one] = Check(spec, one.subject, one.name, action, needs)

        def among_these(needs: Sequence[Contract]) -> list[Check]:
            return [contracts[need] for need in needs if need in contracts]

        checks, kernels = list(contracts.values()), dict[str, list[Check]]()
        for name in dict.fromkeys(names):
            try:
                for candidate in (one for one in device.candidates if one.operator == name):
                    subject, own = f"{name}.{candidate.name}", []
                    for trial in trials_of(known[name], candidate, full=self.full):
                        action = partial(trial.check, device, candidate, seed)
                        halves = (FOR_DTYPES[x] for x in FOR_DTYPES if trial.has(x))
                        needs = among_these([*FOR_KERNELS, *halves])
                        own.append(Check(spec, subject, str(trial), action, needs, trial.has_work))
                    kernels.setdefault(subject, []).extend(own)
                    checks += own or [_excuse(spec, subject, f"{name} declares no cases")]
            except Exception as error:  # Cases are a plugin's code.
                checks.append(Check(spec, name, "any case", partial(_raise, error)))
            if not any(one.operator == name for one in device.candidates):
                checks.append(_excuse(spec, name, f"{spec} has no kernel for {name}"))
        runs_any = Check(
            spec, "device", "it runs a kernel", partial(_try_any, kernels), among_these(FOR_KERNELS)
        )
        return [
            *checks,
            Check(spec, "device", "its kernels are offered", partial(_try_plugins, device)),
            runs_any,
            Check(spec, "device", "each kernel has run", partial(_try_each, kernels), [runs_any]),
        ]


def validate(
    device: selection.DeviceSpec = None,
    *,
    operators: Sequence[str] | None = None,
    full: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Validation:
    """Check a device's contracts, and each of its kernels against the float64 reference.

    `operators` narrows that to the kernels of those. `full` runs each case in every dtype and in
    more memory layouts. `progress` shows a bar, if stderr is a terminal.
    """
    checks = Suite(device, operators=operators, full=full, seed=seed).checks()
    each = tracked(checks, lambda check: check.subject, shown=progress)
    return Validation(tuple(check.outcome for check in each), partial=operators is not None)


def _try_plugins(device: Device) -> None:
    """Kernels that a broken plugin fails to offer would go unchecked."""
    if faults := device.registry.kernel_faults(device):
        raise Fault("; ".join(faults))


def _raise(error: Exception) -> None:
    raise error


def _excuse(spec: str, subject: str, reason: str) -> Check:
    return Check(spec, subject, "any case", partial(_raise, UnsupportedError(reason)))


def _try_any(kernels: Mapping[str, Sequence[Check]]) -> None:
    is_reached = (check.outcome.reached for checks in kernels.values() for check in checks)
    require(any(is_reached), "it ran none: every case is unsupported")


def _try_each(kernels: Mapping[str, Sequence[Check]]) -> None:
    """An empty result needs no kernel, so it proves nothing."""
    idle = [
        subject
        for subject, checks in kernels.items()
        if subject not in _OFFERED_IN_CASE
        and not any(one.outcome.reached or SKIPPED in one.outcome.detail for one in checks)
    ]
    remedy = "give its Candidate `cases` that it takes"
    require(not idle, f"no case reached {', '.join(idle)}; {remedy}")
