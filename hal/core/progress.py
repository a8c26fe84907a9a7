"""A progress bar, on a terminal alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Sequence[T], describe: Callable[[T], str], *, shown: bool) -> Iterator[T]:
    """The items, with a bar on stderr that describes the one in hand."""
    from rich import console, progress  # It would add a tenth to the time of `import hal`.

    stderr = console.Console(stderr=True)
    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=stderr,
        transient=True,
        disable=not (shown and stderr.is_terminal),
    ) as bar:
        task = bar.add_task("", total=len(items))
        for done, item in enumerate(items):
            bar.update(task, completed=done, description=describe(item))
            yield item
