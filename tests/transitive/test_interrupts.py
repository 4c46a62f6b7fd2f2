"""Ctrl-C stops long calls on spanning trees, balls and medians within a second."""

import time

import numpy as np
import pytest

import bregcore as bc
from bregcore.transitive.threads import algebra

SLOW = bc.JensenBregman(bc.Power(3))
CALLS = {
    "boruvka": lambda X: bc.linkage(X, metric=SLOW),
    "min-max products": lambda X: bc.transitive_distance(X[:4000, :2], max_order=1000),
    "samples side by side": lambda X: bc.octd(X[:2000, :50], sampling_rate=0.5, n_graphs=3000),
    "clustering": lambda X: bc.transitive_clustering(X, 5, SLOW),
    "a long call of LAPACK": lambda X: algebra(lambda _: time.sleep(2), X.reshape(2000, -1)),
    "exact ball": lambda X: bc.enclosing_ball(X[:3000] @ X[:3000].T + 1e4 * np.eye(3000)),
    "walk": lambda X: bc.enclosing_ball(X, method="bbc", max_iter=100_000),
    "median": lambda X: [bc.geometric_median(X) for _ in range(1000)],  # one call is never slow
}


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c(name, rng, assert_interruptible):
    X = rng.random((20_000, 100))
    assert_interruptible(lambda: CALLS[name](X))
    assert bc.linkage([[0], [2]])[0, 2] == 2
