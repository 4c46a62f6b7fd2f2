"""Writing a file so that nobody ever finds half of it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` if the block ends well, and otherwise leaves no trace.

    As with `open`, links are followed, an existing file keeps its permissions, and a device or a
    pipe is written to as it is.
    """
    # /dev/stdout may lead to a regular file, which whoever opened it is still writing to.
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    if is_stream or (os.path.exists(path) and not os.path.isfile(path)):
        with open(path, "ab") as file:
            yield file
        return

    target = os.path.realpath(path)
    # In the same folder, because a rename is atomic only within one file system.
    draft = os.path.join(os.path.dirname(target), f".bregcore-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.errno and error.filename in (draft, None):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
