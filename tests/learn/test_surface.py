import pickle

import numpy as np
import pytest
from numpy import nan
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from bregcore.learn import ConstraintNetwork, Surface


def sphere(rng, n, d=3):
    X = rng.normal(size=(n, d))
    return X / norm(X, axis=1, keepdims=True)


def hand(angles):
    a, b = angles.cumsum(axis=1).T
    return np.c_[np.cos(a) + 0.7 * np.cos(b), np.sin(a) + 0.7 * np.sin(b)]


@pytest.mark.parametrize(
    ("n", "d", "noise", "error"),
    [(40, 2, 0, 0.15), (500, 2, 0, 0.003), (3000, 3, 0, 0.01), (20_000, 2, 0.03, 0.01)],
)
@pytest.mark.parametrize("radius", [0.6, 1.1, 1e4])
def test_nearest_point_of_a_sphere(rng, n, d, noise, error, radius):
    surface = Surface(sphere(rng, n, d) + rng.normal(0, noise, (n, d)))
    directions = sphere(rng, 100, d)
    found = surface.nearest(radius * directions)
    assert surface.dim == d - 1
    assert norm(found - directions, axis=1).mean() < error
    assert np.median(norm(surface.nearest(found) - found, axis=1)) < 1e-6


def test_estimates_the_dimension(rng):
    t, u = rng.uniform(1.5 * np.pi, 4.5 * np.pi, 3000), rng.uniform(0, 20, 3000)
    assert Surface(np.c_[t * np.cos(t), u, t * np.sin(t)]).dim == 2
    assert Surface(np.c_[np.cos(t), np.sin(t), 0 * t]).dim == 1
    assert Surface(sphere(rng, 2000, 5) @ np.linalg.qr(rng.normal(size=(40, 5)))[0].T).dim == 4
    assert Surface(rng.random((500, 3))).dim == 3


def test_the_blend_has_no_jumps(rng):
    angle = np.linspace(0, 1, 3000)
    path = Surface(sphere(rng, 300)).nearest(1.1 * np.c_[np.cos(angle), np.sin(angle), 0 * angle])
    assert norm(np.diff(path, axis=0), axis=1).max() < 2 * angle[1]


@pytest.mark.parametrize(("n", "dim"), [(5, 2), (500, 1), (1000, 2), (1000, 5)])
def test_linear_maps_are_reproduced_and_inverted(rng, n, dim):
    A = np.eye(dim) + rng.normal(0, 0.2, (dim, dim))
    X = rng.random((n, dim))
    Q = (X[:50] + X.mean(axis=0)) / 2
    surface, truth = Surface(np.c_[X, X @ A], dim), np.c_[Q, Q @ A]
    assert_allclose(surface.complete(np.c_[Q, nan * Q]), truth, atol=1e-8)
    assert_allclose(surface.complete(np.c_[nan * Q, Q @ A]), truth, atol=1e-8)


def test_an_arm_gets_one_elbow_and_stretches_for_what_is_out_of_reach(rng):
    angles = rng.uniform(-2.6, 2.6, (5000, 2))
    arm, targets = Surface(np.c_[angles, hand(angles)]), hand(rng.uniform(-2.6, 2.6, (300, 2)))
    poses = arm.complete(np.c_[nan * targets, targets])
    assert_array_equal(poses[:, 2:], targets)
    assert norm(hand(poses[:, :2]) - targets, axis=1).max() < 0.02
    assert 0.3 < np.mean(poses[:, 1] > 0) < 0.7
    assert_allclose(arm.complete([nan, nan, 3, 3]), [np.pi / 4, 0, 3, 3], atol=0.05)
    assert_allclose(arm.nearest([nan, nan, 3, 3])[2:], 1.7 / np.sqrt(2), atol=0.02)


def test_the_surface_ends_with_the_samples():
    x = np.linspace(0, 1, 1000)
    parabola = Surface(np.c_[x, x**2])
    assert_allclose(parabola.complete([[nan, 5], [nan, -1]])[:, 0], [1, 0], atol=0.02)
    assert_allclose(parabola.nearest([[9, 9], [-1e300, 0]])[0], [1, 1], atol=0.02)


def test_each_row_has_unknowns_of_its_own(rng):
    P = sphere(rng, 200)
    P[rng.random(P.shape) < 0.4] = nan
    P = P[~np.isnan(P).all(axis=1)]
    P.flags.writeable = False
    filled = Surface(sphere(rng, 3000)).complete(P)
    assert_array_equal(filled[~np.isnan(P)], P[~np.isnan(P)])
    assert_allclose(norm(filled, axis=1), 1, atol=0.01)


@pytest.mark.parametrize(("scale", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e8)])
def test_units(rng, scale, offset):
    X, P = sphere(rng, 500), 1.2 * sphere(rng, 20)
    moved = Surface(X * scale + offset).nearest(P * scale + offset)
    assert_allclose((moved - offset) / scale, Surface(X).nearest(P), atol=1e-5)


def test_same_bits_whatever_the_threads_order_and_repeats(rng):
    X, P = sphere(rng, 3000), 1.2 * sphere(rng, 500)
    with threadpool_limits(1):
        expected = Surface(X).nearest(P)
    with threadpool_limits(2):
        surface = Surface(np.r_[X[::-1], X[:100]])
        X[:] = 1
        assert_array_equal(pickle.loads(pickle.dumps(surface)).nearest(P), expected)
    assert surface.complete(P[:0]).shape == surface.nearest(P[:0]).shape == (0, 3)


def test_a_repeated_input_with_different_outputs_gives_one_branch():
    x = np.linspace(0, 1, 200)
    two_valued = Surface(np.r_[np.c_[x, x], np.c_[x, x + 1]])
    assert_allclose(two_valued.complete(np.c_[x[5:-5], nan * x[5:-5]])[:, 1] % 1, x[5:-5])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: Surface(X[:3], 2), "at least 4 distinct rows, but X has 3"),
        (lambda X: Surface(X * 0), "at least 3 distinct rows, but X has 1"),
        (lambda X: Surface(X, 4), "dim is 4"),
        (lambda X: Surface(X, 0), "dim must be at least 1"),
        (lambda X: Surface(X * nan), r"X\[0, 0\] is nan"),
        (lambda X: Surface(X).complete([[0, 0, nan], [nan] * 3]), r"P\[1\] has nothing known"),
        (lambda X: Surface(X).nearest([0, np.inf, 0]), r"P\[0, 1\] is inf"),
        (lambda X: Surface(X).nearest([[0, 0]]), "P has 2 columns"),
        (lambda X: ConstraintNetwork([]), "constraints is empty"),
        (lambda X: ConstraintNetwork([X]), r"constraints\[0\] must be a pair"),
        (lambda X: ConstraintNetwork([([0, 1, 1], X)]), "needs 3 different"),
        (lambda X: ConstraintNetwork([([0, 1, 3], X)]), "column 2 is in none"),
        (
            lambda X: ConstraintNetwork([([0, 1, 2], X), ([3, 4, 5], X)]).complete([0] + [nan] * 5),
            r"nothing known in the columns \[3, 4, 5\]",
        ),
    ],
)
def test_refusals(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(sphere(rng, 50))


def test_a_network_solves_what_no_surface_can_alone(rng):
    """The elbow is on a circle around the shoulder, and on another around the hand."""
    elbows = rng.uniform(-1.3, 1.3, (12_000, 2))
    forearm = Surface(np.c_[elbows, elbows + 0.7 * sphere(rng, 12_000, 2)])
    network = ConstraintNetwork([([0, 1], sphere(rng, 1000, 2)), ([0, 1, 2, 3], forearm)])
    targets = hand(rng.uniform(-2.6, 2.6, (100, 2)))
    found = network.complete(np.c_[nan * targets, targets])[:, :2]
    assert_allclose(norm(found, axis=1), 1, atol=0.02)
    misses = np.abs(norm(found - targets, axis=1) - 0.7)
    assert misses.mean() < 0.005
    assert misses.max() < 0.05


def test_a_later_constraint_picks_the_branch_of_an_earlier_one(rng):
    x = np.linspace(-1, 1, 1000)
    network = ConstraintNetwork(
        [([1, 0], np.c_[x, x**2]), ([1, 2], np.c_[x, -x]), ([2, 3], np.c_[x, np.sign(x) * 0.1 + x])]
    )
    root = rng.uniform(0.2, 0.9, 50) * rng.choice([-1, 1], 50)
    truth = np.c_[root**2, root, -root, -root - 0.1 * np.sign(root)]
    assert_allclose(network.complete(truth * [1, nan, nan, 1]), truth, atol=1e-3)
    assert_allclose(network.complete(truth * [nan, nan, nan, 1]), truth, atol=1e-3)


def test_constraints_in_conflict_meet_in_least_squares():
    x = np.linspace(0, 1, 100)
    network = ConstraintNetwork([([0, 1], np.c_[x, x]), ([1, 2], np.c_[x, x])])
    with pytest.warns(RuntimeWarning, match=r"not on every surface: rows \[1\]"):
        found = network.complete([[0.3, nan, 0.3], [0.3, nan, 0.5]])
    assert_allclose(found, [[0.3, 0.3, 0.3], [0.3, 0.4, 0.5]], atol=1e-6)


@pytest.mark.parametrize(("n_roots", "n_rows"), [(2, 100), (6, 12), (9, 2)])
def test_a_network_finds_the_one_choice_among_many_branches(rng, n_roots, n_rows):
    """The signs of square roots are told only by their sum."""
    x, (a, b) = rng.uniform(-1, 1, 1000), rng.uniform([-7, -1.2], [7, 1.2], (3000, 2)).T
    square, total = Surface(np.c_[x, x**2], 1), Surface(np.c_[a, b, a + b], 2)
    sums = [0, *range(2 * n_roots, 3 * n_roots - 1)]
    network = ConstraintNetwork(
        [([i, n_roots + i], square) for i in range(n_roots)]
        + [([sums[i - 1], i, sums[i]], total) for i in range(1, n_roots)]
    )
    roots = rng.uniform(0.3, 0.9, (n_rows, n_roots)) * rng.choice([-1, 1], (n_rows, n_roots))
    found = network.complete(np.c_[nan * roots, roots**2, nan * roots[:, 2:], roots.sum(axis=1)])
    assert_allclose(found[:, :n_roots] ** 2, roots**2, atol=0.005)
    assert_allclose(found[:, :n_roots].sum(axis=1), roots.sum(axis=1), atol=0.005)


def test_noise_in_many_columns_is_not_taken_for_a_curve(rng):
    assert Surface(rng.normal(size=(200, 257))).dim > 10
