"""Everything that is not a result goes to standard error, through here."""

import sys
from contextlib import suppress

from bregcore._progress import Progress
from bregcore._text import printable


def say(message: str) -> None:
    """Write one line. If nobody is listening, the job goes on."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(printable(message), file=sys.stderr)


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def progress(total: float, label: str, *, worthwhile: bool = True) -> Progress:
    return Progress(total, label, enabled=worthwhile and on_terminal())


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def listed(items: list[str], most: int = 6) -> str:
    """A list that is short enough for a one-line message."""
    return ", ".join(items if len(items) <= most else [*items[: most - 2], "...", items[-1]])
