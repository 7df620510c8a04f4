"""A progress bar for reading a topic. It is drawn on standard error, and only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Takes how much is done, and the total.
Advance = Callable[[int, int], None]


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Advance | None]:
    if not wanted or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console  # Not at the top: it is slow to import.
    from rich.progress import Progress

    # Unless told not to, rich would send what is printed meanwhile to its own console.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
