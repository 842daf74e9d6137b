"""What commands tell the user: messages and progress on standard error, and the exit status."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

SOME_UNREADABLE = 1  # exit status: the work is done, but some files have an error in their row
FAILED = 2
SHOWN = 10  # items of a list
LOG_SECONDS = 30  # between lines of progress where there is no terminal to draw a bar on


def printable(text: str) -> str:
    """The text on one line, with escapes for what a terminal would obey or could not encode."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str) -> None:
    """Prints one line on standard error. It may hold file names and labels."""
    print(printable(line), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    """A number with its noun: 1 image, 2 images, 3 categories."""
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def cut_short(items: Sequence[str], most: int = SHOWN) -> list[str]:
    """The first items, and how many more there are."""
    return [*items[:most], *[f"and {len(items) - most:,} more"] * (len(items) > most)]


def say_list(heading: str, items: Sequence[str]) -> None:
    """Prints the first items under a heading, or nothing if there are none."""
    if items:
        say(heading)
    for item in cut_short(items):
        say(f"  {item}")


@contextmanager
def progress(unit: str = "images", prints: bool = False) -> Iterator[Callable[[int, int], None]]:
    """Yields `report(done, total)`, which shows the rate and the time left.

    A terminal gets a bar and a log an occasional line. The clock starts at the first report.

    Args:
        unit: what is counted.
        prints: results go to standard output meanwhile. On a terminal they replace the bar.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal or (prints and sys.stdout.isatty()),
        redirect_stdout=sys.stdout.isatty(),
    )
    task = bar.add_task("", total=None)
    first: tuple[float, int] | None = None
    logged = monotonic()

    def report(done: int, total: int) -> None:
        nonlocal first, logged
        now = monotonic()
        first = first or (now, done)
        line = f"{done:,} of {total:,} {unit}"
        if done > first[1] and now > first[0]:
            rate = (done - first[1]) / (now - first[0])
            line += f", {rate:,.1f} a second, {timedelta(seconds=(total - done) // rate)} left"
        bar.update(task, completed=done, total=total, description=line)
        if bar.disable and now - logged > LOG_SECONDS:
            logged = now
            say(line)

    bar.start()
    try:
        yield report
    finally:
        if not bar.disable:  # stopping would leave an empty line in a log
            bar.stop()
