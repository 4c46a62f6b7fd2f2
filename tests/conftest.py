import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

# `python -m pytest` puts the checkout on the path, where the uncompiled source hides the package.
sys.path[:] = [p for p in sys.path if Path(p).resolve() != Path(__file__).resolve().parents[1]]
os.environ["PYTHONSAFEPATH"] = "1"  # the same for the interpreters that tests start

# A job that a script starts in the background ignores Ctrl-C, which several tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def assert_interruptible():
    """Check that Ctrl-C stops a long call within about a second. An alarm stands in for the key."""
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs an alarm")
    from bregcore._kernels.parallel import max_threads

    def check(call, seconds=1.3):
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        start = time.process_time()  # which a busy machine does not stretch
        # It repeats, since Python drops an interrupt that lands in a weak reference's callback.
        signal.setitimer(signal.ITIMER_REAL, 0.3, 0.7)
        try:
            with pytest.raises(KeyboardInterrupt):
                try:
                    call()
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
        finally:
            signal.signal(signal.SIGALRM, previous)
        assert time.process_time() - start < seconds * max_threads()

    return check


@pytest.fixture(scope="session")
def dataset():
    """Load a public data set by name from the folder in BREGCORE_DATA, or skip the test."""

    def load(name):
        folder = os.environ.get("BREGCORE_DATA")
        if not folder:
            pytest.skip("BREGCORE_DATA is not set")
        return np.load(Path(folder) / f"{name}.npz")

    return load
