"""Results in order from work that runs ahead, but never so far that they pile up."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Future(Protocol[T_co]):
    def result(self) -> T_co: ...


def results_of(submitted: Iterable[Future[T_co]], limit: Callable[[], int]) -> Iterator[T_co]:
    """`submitted` is lazy, and starts a task at each step. At most `limit()` are unfinished."""
    pending: deque[Future[T_co]] = deque()
    for future in submitted:
        pending.append(future)
        while len(pending) >= limit():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
