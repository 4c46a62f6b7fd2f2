"""A progress bar on standard error, with no dependencies."""

import sys
import time
from typing import Self

_WIDTH = 24  # characters of bar: the whole line then fits in 80 columns
# A terminal's line is redrawn often enough to look alive; a log gets a new line now and then.
_SECONDS_PER_REDRAW = 0.1
_SECONDS_PER_LOG_LINE = 5.0


class Progress:
    """Shows how much of `total` is done, inside a ``with`` block. If not `enabled`, it is silent.

    The total may be changed on the way, when the size of the job becomes known.
    """

    def __init__(self, total: float, label: str = "", *, enabled: bool = True) -> None:
        self.total, self.label, self.done = total, label, 0.0
        self._stream = sys.stderr if enabled else None
        self._terminal = self._stream is not None and self._stream.isatty()
        self._started = self._drawn = time.monotonic()
        self._line_length = 0

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        pause = _SECONDS_PER_REDRAW if self._terminal else _SECONDS_PER_LOG_LINE
        if time.monotonic() - self._drawn >= pause:
            self._draw(last=False)

    def __enter__(self) -> Self:
        if self._terminal:
            self._draw(last=False)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.done = self.total
        self._draw(last=True)

    def _draw(self, *, last: bool) -> None:
        if self._stream is None:
            return
        self._drawn = time.monotonic()
        elapsed = self._drawn - self._started
        share = min(self.done / self.total, 1) if self.total else 1
        bar = "#" * int(share * _WIDTH)
        line = f"{self.label} [{bar:<{_WIDTH}}] {share:4.0%} {_clock(elapsed)}".lstrip()
        if 0 < share < 1 and not last:
            line += f", {_clock(elapsed / share - elapsed)} left"
        if self._terminal:
            line, self._line_length = "\r" + line.ljust(self._line_length), len(line)
        self._stream.write(line + "\n" * (last or not self._terminal))
        self._stream.flush()


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
