"""Trying to break the rounding bound of the lift, in both precisions."""

import catalog
import numpy as np
import pytest
from catalog import KINDS, brute_force, nasty_rows

import bregcore as bc
from bregcore._kernels.lift import Lifted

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
        form = divergence.form
        X, Y = np.split(nasty_rows(kind, divergence, 80, d, rng), 2)
        rows = divergence.prepare(X), divergence.prepare(Y)
        # A frame that was fitted to other rows may be loose, but must still be right.
        strangers = divergence.prepare(nasty_rows("plain", divergence, 9, d, rng))
        for frame in [divergence.frame(*fit, single=single) for fit in (rows, [strangers])]:
            values, slack = lifted_values(frame, *rows)
            exact, lifted = brute_force(X, Y, divergence), np.isfinite(slack)
            infinite = values >= frame.ceiling
            assert np.isinf(exact[infinite]).all(), kind
            with np.errstate(all="ignore"):
                lower = (values - slack) * frame.unit * form.low / (1 + frame.gamma)
                upper = (values + slack) * frame.unit * form.high / (1 - frame.gamma)
            margin, kept = 1 + 4 * form.rounding + d * 1e-15, lifted & ~infinite
            assert (lower[kept] <= exact[kept] * margin + 1e-290).all(), kind
            assert (exact[kept] <= np.maximum(upper[kept], 0) * margin + 1e-290).all(), kind


@pytest.mark.parametrize("kind", ["plain", "offset", "zeros"])
@pytest.mark.parametrize("name", ["sqeuclidean", "kl", "reverse_kl", "jeffreys", "js"])
def test_the_bound_is_tight_enough_to_filter(name, kind, rng):
    divergence = MAKERS[name](8)
    X = nasty_rows(kind, divergence, 60, 8, rng)
    values, slack = lifted_values(divergence.frame(X), X, X)
    assert slack.max() < 1e-3 * np.median(values[(1e-3 < values) & (values < 2.0**64)])
