"""Progress bars on standard error."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from opq_embed.progress import Progress, T


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """The bars vanish when done, and never show unless standard error is a terminal."""
    console = Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def track(steps: Sequence[T], label: str) -> Iterable[T]:
            task = bars.add_task(label, total=len(steps))
            for step in steps:
                yield step
                bars.advance(task)
            bars.remove_task(task)

        yield track
