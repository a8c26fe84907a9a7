"""Makes a test of each check of a `hal.Suite` that a test file holds under a test's name."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from hal.base import HalError
from hal.validation.outcomes import Check
from hal.validation.suite import Suite


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> pytest.Collector | None:
    if isinstance(obj, Suite) and collector.funcnamefilter(name):
        return SuiteCollector.from_parent(collector, name=name)
    return None


class SuiteCollector(pytest.Collector):
    parent: pytest.Module | pytest.Class

    def collect(self) -> Iterator[pytest.Item]:
        try:
            checks = getattr(self.parent.obj, self.name).checks()
        except HalError as error:  # Without its device a suite fails, so it never passes empty.
            raise self.CollectError(str(error)) from None
        for check in checks:
            item = CheckItem.from_parent(self, name=f"{check.subject}: {check.name}")
            item.check = check
            yield item


class CheckItem(pytest.Item):
    check: Check

    def runtest(self) -> None:
        outcome = self.check.outcome
        if outcome.verdict == "unsupported":
            pytest.skip(outcome.detail)
        if outcome.verdict == "failed":
            pytest.fail(str(outcome), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
