"""Checks, and what came of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from hal.base import UnsupportedError, cached_property

Verdict: TypeAlias = Literal["passed", "failed", "unsupported"]
VERDICTS: tuple[Verdict, ...] = ("passed", "failed", "unsupported")
SKIPPED = "skipped, since it depends on a check that failed:"


class Fault(Exception):  # noqa: N818
    """What a device did wrong. A check turns this into a verdict."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Fault(fault)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of one check."""

    device: str
    subject: str
    """A kernel, such as `conv2d.gemm`, or a contract, such as `queues`."""
    check: str
    verdict: Verdict
    detail: str = ""
    """Why the check failed or is unsupported."""
    reached: bool = False
    """Whether the subject is a kernel, and took a case that has elements."""

    def __str__(self) -> str:
        return f"{self.device}: {self.subject}: {self.check}: {self.detail or self.verdict}"


@dataclass(eq=False)
class Check:
    """One question about a device."""

    device: str
    subject: str
    name: str
    action: Callable[[], object]
    needs: Sequence["Check"] = ()
    """If one of these fails, this one could only fail for the same cause, and is skipped."""
    has_work: bool = False
    """Whether the check gives the subject's kernel some elements to compute."""

    def run(self) -> Outcome:
        """Run the check. Whatever the device raises becomes a verdict."""
        outcome = partial(Outcome, device=self.device, subject=self.subject, check=self.name)
        try:
            if cause := self._cause:
                raise UnsupportedError(f"{SKIPPED} {cause.subject}: {cause.check}")
            self.action()
        except UnsupportedError as error:
            return outcome(verdict="unsupported", detail=str(error))
        except Exception as error:
            raised = "" if isinstance(error, Fault) else f"it raised {type(error).__name__}: "
            return outcome(verdict="failed", detail=f"{raised}{error}", reached=self.has_work)
        return outcome(verdict="passed", reached=self.has_work)

    @cached_property
    def outcome(self) -> Outcome:
        """The outcome of one run, which all who ask share."""
        return self.run()

    @cached_property
    def _cause(self) -> Outcome | None:
        """The first failure among the checks that it needs, and those that they need."""
        outcomes = (need._cause or need.outcome for need in self.needs)
        return next((one for one in outcomes if one.verdict == "failed"), None)


@dataclass(frozen=True, repr=False)
class Validation:
    """The outcomes of some checks. The object is true if they passed, and so can be asserted."""

    outcomes: tuple[Outcome, ...]
    partial: bool = False
    """Whether only some operators were checked, and none of the device's contracts."""

    @property
    def failures(self) -> tuple[Outcome, ...]:
        """The outcomes of the checks that failed."""
        return tuple(outcome for outcome in self.outcomes if outcome.verdict == "failed")

    @property
    def passed(self) -> bool:
        """Whether some check passed, and none failed."""
        return bool(self.count("passed")) and not self.failures

    def count(self, verdict: Verdict, subject: str | None = None) -> int:
        """The number of outcomes with a verdict, of all subjects or of one."""
        return sum(
            one.verdict == verdict and subject in (None, one.subject) for one in self.outcomes
        )

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        totals = ", ".join(f"{self.count(verdict)} {verdict}" for verdict in VERDICTS)
        telling = self.failures or (() if self.passed else self.outcomes)
        return "\n".join([*map(str, telling), totals + " in a partial check" * self.partial])
