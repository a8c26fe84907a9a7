"""A progress bar, on a terminal alone."""

import sys
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

T = TypeVar("T")


def tracked(items: Sequence[T], describe: Callable[[T], str], *, shown: bool) -> Generator[T]:
    """The items, with a bar on stderr that describes the one in hand."""
    from rich import console, progress  # It would add a tenth to the time of `import hal`.

    if not (shown and (stderr := console.Console(stderr=True)).is_terminal):
        yield from items
        return
    with progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=stderr,
        transient=True,
        # What is piped must not go to the bar's terminal.
        redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=len(items))
        for done, item in enumerate(items):
            bar.update(task, completed=done, description=describe(item))
            yield item
