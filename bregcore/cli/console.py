"""Everything that is not a result goes to standard error, through here."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bregcore._progress import Progress
from bregcore._text import printable

_SECONDS_PER_TICK = 0.5  # a quicker job shows nothing


def say(message: str) -> None:
    """Write one line. If nobody is listening, the job goes on."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(printable(message), file=sys.stderr)


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def progress(total: float, label: str, *, worthwhile: bool = True) -> Progress:
    return Progress(total, label, enabled=worthwhile and on_terminal())


@contextmanager
def waiting(label: str) -> Iterator[None]:
    """A running clock on a terminal, for a job whose length cannot be known."""
    started, finished = time.monotonic(), threading.Event()

    def tick() -> None:
        line = ""
        with suppress(OSError):
            while not finished.wait(_SECONDS_PER_TICK):
                line = f"{label}, {time.monotonic() - started:.1f} s so far"
                print(line, end="\r", file=sys.stderr, flush=True)
            if line:
                print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    clock = threading.Thread(target=tick)
    if on_terminal():
        clock.start()
    try:
        yield
    finally:
        finished.set()
        if clock.is_alive():
            clock.join()


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def listed(items: list[str], most: int = 6) -> str:
    """A list that is short enough for a one-line message."""
    return ", ".join(items if len(items) <= most else [*items[: most - 2], "...", items[-1]])
