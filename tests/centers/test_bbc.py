"""The slides' walk against a plain rewrite of it, and against the exact ball."""

from itertools import product

import numpy as np
import pytest
from catalog import MAKERS, every_kind, nasty_rows

import bregcore as bc
from bregcore import enclosing_ball
from bregcore._rows import as_rows
from bregcore.centers.furthest import furthest

WALKABLE = [name for name, make in MAKERS.items() if isinstance(make(3).squared(), bc.Bregman)]
every_walk = pytest.mark.parametrize("name", WALKABLE)


@every_walk
def test_steps_and_limit(name, rng):
    divergence = MAKERS[name](3)
    X = np.minimum(nasty_rows("plain", divergence, 200, 3, rng), 0.99)
    ball = enclosing_ball(X, divergence, method="bbc", max_iter=400, random_state=0)
    trace, generator = ball.trace, divergence.squared()
    assert ball.n_iter == len(trace.centers) - 1 == 400

    points, shares = divergence.scale(X)[trace.furthest[:-1]], 1 / np.arange(2, 402)[:, None]
    if generator.is_reversed:
        gradients = (1 - shares) * generator.grad(trace.centers[:-1])
        moved = generator.grad_inverse(gradients + shares * generator.grad(points))
    else:
        moved = (1 - shares) * trace.centers[:-1] + shares * points
    moved /= moved.sum(1, keepdims=True) if divergence.norm else 1
    np.testing.assert_allclose(trace.centers[1:], moved, 1e-11)

    exact = enclosing_ball(X, divergence)
    assert 0.9 * exact.radius < ball.lower_bound <= exact.radius
    assert exact.lower_bound <= ball.radius < 1.1 * exact.radius
    assert np.abs(ball.center - exact.center).max() < 0.05
    assert ball.contains(X).all()
    assert set(trace.furthest[:-1]) <= set(ball.coreset)


@every_kind
@pytest.mark.parametrize("d", [3, 19])
@pytest.mark.parametrize(
    "name", ["euclidean", "kl", "reverse_kl", "itakura_saito", "logistic", "reverse_power"]
)
def test_each_pass_finds_what_brute_force_does(name, kind, d, rng, monkeypatch):
    monkeypatch.setattr("bregcore.centers.furthest._PASSES_PER_LIFT", {False: 4, True: 6})
    divergence = MAKERS[name](d)
    X = nasty_rows(kind, divergence, 1300, d, rng)
    trace = enclosing_ball(X, divergence, method="bbc", max_iter=12, random_state=0).trace
    for center, radius, row in zip(trace.centers, trace.radii, trace.furthest, strict=True):
        values = bc.paired(X, np.broadcast_to(center, X.shape), divergence)
        assert (row, radius) == (values.argmax(), values.max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("d", range(1, 11))
def test_the_furthest_row_can_be_anywhere(d, dtype, rng):
    for row in (1024, 1100, *range(1130, 1200, 3)):
        X = rng.normal(size=(1200, d)).astype(dtype)
        X[row, row % d] = 50
        trace = enclosing_ball(X, method="bbc", max_iter=1, random_state=1).trace
        assert trace.furthest[0] == row


@pytest.mark.parametrize("d", [2, 7, 37])
@pytest.mark.parametrize(
    "metric", ["euclidean", "kl", "reverse_kl", "js", "itakura_saito", "reverse_itakura_saito"]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_screens_let_through_rows_that_nearly_tie(d, metric, dtype, rng):
    """Every row is a shuffle of one, so all are about as far from a centre of equal entries."""
    divergence = bc.get_divergence(metric)
    for spread, scale in product([1e-6, 1e-4, 0.1, 1, 10], [1, 1e-18, 1e18]):
        X = rng.permuted(np.tile(np.exp(spread * rng.uniform(-2, 2, d)), (1200, 1)), axis=1)
        X = (scale * X * (1 + 1e-7 * spread * rng.normal(size=X.shape))).astype(dtype)
        center = np.full(d, scale * rng.uniform(1, 1 + spread))
        values = bc.paired(X.astype(float), np.broadcast_to(center, X.shape), metric)
        found = furthest(as_rows(X, divergence), center, 40)
        np.testing.assert_array_equal(found.indices, np.argsort(-values, kind="stable")[:40])


@pytest.mark.parametrize("d", [2, 3, 5, 20])
@pytest.mark.parametrize("metric", ["kl", "reverse_kl", "js", "reverse_itakura_saito"])
def test_screens_where_their_logarithms_are_tightest(d, metric, rng):
    """Rows crowd at one corner, which sweeps an octave, and so the chord's ends and its tangent."""
    center = np.full(d, 1 / d)
    for top in [*np.linspace(1, 2, 9), 1 / np.log(2) / d, 2 / np.log(2) / d, 1e30]:
        X = rng.dirichlet(np.full(d, 30.0), 4000)
        X[::9] = np.append(top, np.full(d - 1, 2.0**-20 / d)) * rng.uniform(1, 1 + 1e-6, (445, d))
        values = bc.paired(X, np.broadcast_to(center, X.shape), metric)
        found = furthest(as_rows(X, bc.get_divergence(metric)), center, 40)
        np.testing.assert_array_equal(found.indices, np.argsort(-values, kind="stable")[:40])


def test_euclidean_guarantee(rng):
    X = rng.normal(size=(500, 20))
    exact = enclosing_ball(X)
    centers = enclosing_ball(X, method="bbc", max_iter=200, random_state=0).trace.centers
    errors = np.linalg.norm(centers - exact.center, axis=1)
    assert (errors <= exact.radius / np.sqrt(np.arange(1, 202)) * (1 + 1e-9)).all()


def test_balls(rng):
    X, radii = rng.normal(size=(200, 3)), rng.random(200)
    ball = enclosing_ball(X, method="bbc", radii=radii, random_state=0)
    assert ball.lower_bound <= enclosing_ball(X, radii=radii).radius <= ball.radius
    assert ball.radius < 1.02 * ball.lower_bound


def test_stops_at_tol(rng):
    ball = enclosing_ball(rng.normal(size=(500, 5)), method="bbc", tol=0.02, random_state=0)
    assert ball.converged
    assert ball.n_iter < 500
    assert ball.lower_bound >= 0.98 * ball.radius


def test_zeros_leave_the_radius_finite():
    assert enclosing_ball(np.eye(50), "kl", method="bbc", max_iter=5).radius < np.inf
