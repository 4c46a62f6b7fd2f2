"""Keeping trees usable in a forked child, where all other threads vanish with what they held.

A fork waits for the updates under way, so the child gets whole trees. It does not wait for queries:
the child gives each tree a new gate instead.
"""

import os
from weakref import WeakSet

from bregcore._kernels.gate import Gate

NO_FORK = Gate()  # an update enters this as a reader, and a fork as the writer
_GUARDED: WeakSet["Guarded"] = WeakSet()


class Guarded:
    """Something behind a `Gate`, which is open in a forked child."""

    def __init__(self) -> None:
        self._gate = Gate()
        _GUARDED.add(self)


def _renew_gates() -> None:
    for guarded in _GUARDED:
        guarded._gate = Gate()


if hasattr(os, "register_at_fork"):
    for _lock in (NO_FORK.idle, NO_FORK.turn):  # a fork takes them in the opposite order
        os.register_at_fork(
            before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
        )
    os.register_at_fork(after_in_child=_renew_gates)
