"""Ctrl-C stops each way of clustering."""

import numpy as np
import pytest
from scipy import sparse

import bregcore as bc

SLOW = bc.JensenBregman(bc.Power(3))
CALLS = {
    "lifted": lambda X: bc.kmeans(X, 3000, "js", init="random", n_init=999),
    "measured": lambda X: bc.kmeans(X, 3000, SLOW, init="random"),
    "sparse": lambda X: bc.kmeans(sparse.csr_array(X[:6000]), 3000, SLOW, init="random"),
    "moves": lambda X: bc.kmeans(X * (X > 0.9), 300, "logistic", init="random", n_init=999),
    "kernel": lambda X: bc.kmeans(X, 2, SLOW, method="kernel"),
    "seeding": lambda X: bc.kmeans_plusplus(X, 3000, SLOW, n_local_trials=3000),
    "short steps": lambda X: bc.kmeans_plusplus(X, 20_000, "js"),
    "silhouette": lambda X: bc.silhouette_score(X, np.arange(len(X)) % 2, SLOW),
}


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(name, rng, assert_interruptible):
    X = rng.random((20_000, 100))
    assert_interruptible(lambda: CALLS[name](X))
    assert bc.kmeans([[0], [2]], 1).inertia == 2
