"""Ctrl-C stops each way of clustering. An alarm stands in for the key."""

import signal
import time

import numpy as np
import pytest
from scipy import sparse

import bregcore as bc
from bregcore._kernels.parallel import max_threads

SLOW = bc.JensenBregman(bc.Power(3))
CALLS = {
    "lifted": lambda X: bc.kmeans(X, 3000, "js", init="random", n_init=999),
    "measured": lambda X: bc.kmeans(X, 3000, SLOW, init="random"),
    "sparse": lambda X: bc.kmeans(sparse.csr_array(X[:6000]), 3000, SLOW, init="random"),
    "moves": lambda X: bc.kmeans(X * (X > 0.9), 300, "logistic", init="random", n_init=999),
    "kernel": lambda X: bc.kmeans(X, 2, SLOW, method="kernel"),
    "seeding": lambda X: bc.kmeans_plusplus(X, 3000, SLOW, n_local_trials=3000),
    "silhouette": lambda X: bc.silhouette_score(X, np.arange(len(X)) % 2, SLOW),
}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an alarm")
@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(name, rng):
    X = rng.random((20_000, 100))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.process_time()  # which a busy machine does not stretch
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            CALLS[name](X)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert time.process_time() - start < 1.3 * max_threads()
    assert bc.kmeans([[0], [2]], 1).inertia == 2
