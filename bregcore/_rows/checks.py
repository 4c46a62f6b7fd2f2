"""The checks are in `bregcore._checks`, below the divergences, which need them too."""

from bregcore._checks import *  # noqa: F403
