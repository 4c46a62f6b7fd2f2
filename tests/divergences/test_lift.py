"""Trying to break the rounding bound of the lift, in both precisions."""

from itertools import product

import catalog
import numpy as np
import pytest
from catalog import KINDS, brute_force, brute_force_knn, nasty_rows
from numpy.testing import assert_array_equal
from scipy.special import rel_entr

import bregcore as bc
from bregcore._kernels.lift import Frame, Lifted

MAKERS = catalog.MAKERS | {
    "jensen_exponential": lambda d: bc.JensenBregman("exponential"),
    "any_power": lambda d: bc.Power(2.7),
}
LIFTABLE = [name for name, make in MAKERS.items() if make(2).form.liftable]


def lifted_values(frame, X, Y):
    """The lift and its slack, with the products added one by one in the working precision."""
    left, right = Lifted.of(frame, X, False), Lifted.of(frame, Y, True)
    sums = np.tile(right.shares[:, 0], (len(X), 1))
    with np.errstate(over="ignore"):
        for u, v in zip(left.vectors.T, right.vectors.T, strict=True):
            sums -= np.outer(u, v)
    values = sums + left.shares[:, :1].astype(float)
    return values, left.shares[:, 1:].astype(float) + right.shares[:, 1]


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("name", LIFTABLE)
def test_the_bound_holds(name, single, rng):
    for kind, d in zip(KINDS * 2, [1, 3, 40] * 6, strict=True):
        divergence = MAKERS[name](d).squared()
        X, Y = np.split(nasty_rows(kind, divergence, 80, d, rng), 2)
        rows = divergence.prepare(X), divergence.prepare(Y)
        # A frame that was fitted to other rows may be loose, but must still be right.
        strangers = divergence.prepare(nasty_rows("plain", divergence, 9, d, rng))
        for fit, reused in product((rows, [strangers]), (False, True)):
            frame = divergence.frame(*fit, single=single, reused=reused)
            (values, slack), form = lifted_values(frame, *rows), frame.form
            exact, lifted = brute_force(X, Y, divergence), np.isfinite(slack)
            infinite = values >= frame.ceiling
            assert np.isinf(exact[infinite]).all(), kind
            with np.errstate(all="ignore"):
                lower = (values - slack) * frame.unit * form.low / (1 + frame.gamma)
                upper = (values + slack) * frame.unit * form.high / (1 - frame.gamma)
            margin, kept = 1 + 4 * divergence.form.rounding + d * 1e-15, lifted & ~infinite
            assert (lower[kept] <= exact[kept] * margin + 1e-290).all(), kind
            assert (exact[kept] <= np.maximum(upper[kept], 0) * margin + 1e-290).all(), kind


@pytest.mark.parametrize("kind", ["plain", "offset", "zeros"])
@pytest.mark.parametrize("name", ["sqeuclidean", "kl", "reverse_kl", "jeffreys", "js"])
def test_the_bound_is_tight_enough_to_filter(name, kind, rng):
    divergence = MAKERS[name](8)
    X = nasty_rows(kind, divergence, 60, 8, rng)
    values, slack = lifted_values(divergence.frame(X), X, X)
    assert slack.max() < 1e-3 * np.median(values[(1e-3 < values) & (values < 2.0**64)])


def test_the_sharp_lift_bounds_js_at_every_ratio():
    divergence = bc.get_divergence("js")
    ratios = np.exp(np.concatenate([np.arange(0.05, 40, 0.001), np.arange(40, 700)]))
    X, one = np.append(1 / ratios, 0)[:, None], np.ones((1, 1))
    form = divergence.form.sharpened()
    frame = Frame(form, one, one[0], one[0] / 2, False)
    lifted = lifted_values(frame, X, one)[0][:, 0] * frame.unit
    middle = (X[:, 0] + 1) / 2
    shares = (rel_entr(X[:, 0], middle) + rel_entr(1, middle)) / 2 / lifted
    assert form.low * (1 - 1e-8) <= shares.min() and shares.max() <= form.high < 1.026 * form.low


@pytest.mark.parametrize("metric", ["js", "jensenshannon"])
@pytest.mark.parametrize("kind", KINDS)
def test_searches_among_rows_that_are_all_alike(metric, kind, rng):
    divergence = bc.get_divergence(metric)
    X, Q = np.split(nasty_rows(kind, divergence, 700, 150, rng), [600])
    if kind == "plain":
        assert divergence.frame(divergence.prepare(X)).lifted_width == 450
    expected = brute_force_knn(X, Q, 7, metric)
    assert_array_equal(bc.knn(X, Q, 7, metric), expected)
    assert_array_equal(bc.BallTree(X, metric).query(Q, 7), expected)
