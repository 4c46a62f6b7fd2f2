"""The ``bregcore`` command.

`parser` defines the options, `read` makes a table of a file, a function of `commands` or `studies`
makes a result of that, and `write` prints or saves it.
"""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from bregcore.cli.console import say
from bregcore.cli.parser import UsageError, parse
from bregcore.cli.write import check_destinations, write

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A failure is one line on standard error."""
    if argv is None:  # the process is the command's own
        gc.freeze()  # or collections, at exit above all, go through every module: a tenth of a run
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RuntimeWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"bregcore: warning: {message}")
            _run(argv)
    except (Exception, KeyboardInterrupt) as error:
        if sys.flags.dev_mode:
            raise
        status, cause = _explain(error)
        say(f"bregcore: {cause}")
        _drop_unwritable_output()
        return status
    return 0


def _run(argv: Sequence[str] | None) -> None:
    options = parse(argv)
    inputs = [vars(options).get("file"), vars(options).get("other")]
    check_destinations(options.output, options.plot, [path for path in inputs if path])
    if options.plot is not None:
        picture = import_module("bregcore.cli.pictures").Picture(options.plot)
    result = options.run(options)
    write(result, options.output, options.json)
    if options.plot is not None:
        result.draw(picture)
        picture.save()
        say(f"saved {options.plot}")


def _explain(error: BaseException) -> tuple[int, str]:
    """The exit status and the cause. Signals get the shell's 128 + their number."""
    match error:
        case UsageError():
            return 2, str(error)
        case KeyboardInterrupt():
            return 130, "interrupted"
        case BrokenPipeError():
            return 141, "the output was closed before the result was complete"
        case MemoryError():
            return 1, f"not enough memory: {str(error) or 'try fewer rows.'}"
        case OSError(strerror=str()):
            return 1, f"{error.filename or 'input or output'}: {error.strerror}"
        case ValueError() | ImportError() | OSError():
            return 1, str(error)
    return 1, f"unexpected {error!r}. Run 'python -X dev -m bregcore ...' to see where."


def _drop_unwritable_output() -> None:
    """Python flushes standard output as it exits, and would report the same failure again."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
