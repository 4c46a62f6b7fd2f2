"""LogDet reaches every algorithm through the same seams as any other divergence."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.optimize import minimize

import bregcore as bc

STEIN = bc.JensenBregman("logdet")
BOTH_WAYS = bc.SymmetrizedBregman("logdet", A=0, B=0)
METRICS = ["logdet", "reverse_logdet", STEIN, BOTH_WAYS]


def covariances(n, p, rng):
    samples = rng.normal(size=(n, p + 3, p)) * rng.lognormal(size=(n, 1, p))
    return samples.transpose(0, 2, 1) @ samples


def definition(metric, X, Y):
    def logdet(A, B):
        ratio = A * B**-1
        return sum(ratio[i, i] for i in range(A.rows)) - mp.log(mp.det(ratio)) - A.rows

    with mp.workdps(250):
        A, B = mp.matrix(X.tolist()), mp.matrix(Y.tolist())
        if metric is STEIN:
            return float(mp.log(mp.det((A + B) / 2)) - mp.log(mp.det(A) * mp.det(B)) / 2)
        forward, backward = metric != "reverse_logdet", metric != "logdet"
        return float(forward * logdet(A, B) + backward * logdet(B, A))


def all_pairs(Q, X, metric):
    values = bc.paired(np.repeat(Q, len(X), axis=0), np.tile(X, (len(Q), 1, 1)), metric)
    return values.reshape(len(Q), len(X))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("p", [1, 2, 5])
def test_digits_from_near_copies_to_far_scales(metric, p, rng):
    X, other = covariances(12, p, rng), covariances(12, p, rng)
    Y = X + other * 10.0 ** np.arange(-13, 11, 2)[:, None, None]
    expected = [definition(metric, x, y) for x, y in zip(X, Y, strict=True)]
    assert_allclose(bc.paired(X, Y, metric), expected, rtol=1e-10)
    assert not bc.paired(X, X, metric).any()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("p", [2, 6])
def test_digits_at_any_condition_number(metric, p, rng):
    """Each pair shares its weak directions, so that the value is small beside what cancels."""
    basis = np.linalg.qr(rng.normal(size=(p, p)))[0]
    conditions = np.tile([1e2, 3e3, 3e4, 1e7, 1e12], 3)
    roots = basis * np.geomspace(1, conditions, p, axis=1)[:, None] ** -0.5
    roots *= 10.0 ** rng.integers(-30, 30, (p, 1))
    steps = np.repeat([1e-7, 1e-2, 1], 5)[:, None, None]
    inner = np.eye(p) + steps * covariances(15, p, rng) / 100
    X, Y = (
        M + M.swapaxes(1, 2) for M in (roots @ M @ roots.swapaxes(1, 2) for M in (np.eye(p), inner))
    )
    expected = [definition(metric, x, y) for x, y in zip(X, Y, strict=True)]
    assert_allclose(bc.paired(X, Y, metric), expected, rtol=1e-11)
    for chosen in np.s_[:], np.s_[3::5], np.s_[4::5]:
        A, B = (np.resize(M[chosen], (90, p, p)) for M in (X, Y))
        expected = all_pairs(A, B, metric)
        assert_allclose(bc.cdist(A, B, metric), expected, rtol=1e-10)
        assert_array_equal(bc.knn(B, A, 40, metric)[1], np.argsort(expected, kind="stable")[:, :40])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("condition", [10, 1e10])
def test_large_matrices_add_up_over_their_blocks(metric, condition, rng):
    """These go one at a time, and their blocks, which are checked above, several at a time."""
    basis = np.linalg.qr(rng.normal(size=(3, 43, 3, 3)))[0]
    roots = basis * np.geomspace(1, condition, 3) ** -0.5
    inner = covariances(129, 3, rng).reshape(3, 43, 3, 3) * np.reshape(
        [1e-9, 1e-3, 1], (3, 1, 1, 1)
    )
    X, Y = (
        M + M.swapaxes(2, 3)
        for M in (roots @ M @ roots.swapaxes(2, 3) for M in (np.eye(3), np.eye(3) + inner))
    )
    expected = [bc.paired(x, y, metric).sum() for x, y in zip(X, Y, strict=True)]
    order = rng.permutation(129)
    X, Y = ([block_diag(*blocks)[np.ix_(order, order)] for blocks in M] for M in (X, Y))
    assert_allclose(bc.paired(X, Y, metric), expected, rtol=1e-11)
    assert_allclose(np.diag(bc.cdist(X * 8, Y * 8, metric))[:3], expected, rtol=1e-10)


@pytest.mark.parametrize("metric", METRICS)
def test_cdist_and_knn(metric, rng):
    X = covariances(200, 3, rng)
    X[150:] = X[:50] * (1 + 1e-9)
    expected = all_pairs(X[:90], X, metric)
    assert_allclose(bc.cdist(X[:90], X, metric), expected, rtol=1e-10)
    nearest = np.argsort(expected, kind="stable")[:, :5]
    assert_array_equal(bc.knn(X, X[:90], 5, metric)[1], nearest)
    assert_array_equal(bc.BallTree(X, metric, leaf_size=4).query(X[:90], 5)[1], nearest)


@pytest.mark.parametrize("metric", METRICS)
def test_no_matrix_beats_the_centroid(metric, rng):
    X = covariances(30, 2, rng)
    center = bc.centroid(X, metric)

    def cost(entries):
        root = np.array([[entries[0], 0], entries[1:]])
        return bc.cdist(X, [root @ root.T], metric).mean()

    best = minimize(cost, [1.0, 0.0, 1.0]).fun
    assert bc.cdist(X, [center], metric).mean() == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("metric", METRICS)
def test_kmeans_finds_the_scales(metric, rng):
    samples = rng.normal(size=(90, 60, 3)) * np.repeat(1 + 9 * np.eye(3), 30, axis=0)[:, None]
    X = samples.transpose(0, 2, 1) @ samples
    result = bc.kmeans(X, 3, metric, init=X[::30])
    assert result.centers.shape == bc.kmeans_plusplus(X, 3, metric)[0].shape == (3, 3, 3)
    assert_array_equal(result.labels, np.arange(90) // 30)
    assert_array_equal(result.predict(X), result.labels)
    assert result.inertia == pytest.approx(
        bc.paired(X, result.centers[result.labels], metric).sum()
    )


@pytest.mark.parametrize("metric", ["logdet", "reverse_logdet"])
def test_enclosing_ball(metric, rng):
    X = covariances(300, 4, rng)
    ball = bc.enclosing_ball(X, metric)
    assert ball.contains(X).all()
    # Any weights give a lower bound: the least weighted mean divergence.
    center = bc.centroid(X[ball.coreset], metric, sample_weight=ball.weights)
    bound = ball.weights @ bc.cdist(X[ball.coreset], [center], metric)[:, 0]
    assert ball.center.shape == (4, 4)
    assert ball.radius == pytest.approx(bound, rel=2e-9)


@pytest.mark.parametrize("metric", ["logdet", STEIN])
@pytest.mark.parametrize("bad", [[[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[0, 0], [0, 1]]])
def test_refusals(metric, bad):
    with pytest.raises(ValueError, match=r"positive definite matrices, but Y\[1\]"):
        bc.cdist([np.eye(2)], [np.eye(2), bad], metric)
    with pytest.raises(ValueError, match="square matrices"):
        bc.cdist(np.ones((2, 3)), np.ones((2, 3)), metric)


def test_ctrl_c_is_heard_inside_one_large_matrix(assert_interruptible):
    X = np.eye(2400)[None] + 0.5
    assert_interruptible(lambda: bc.paired(X, 2 * X, "logdet"))
    assert bc.paired([[[2.0]]], [[[1.0]]], "logdet")[0] == pytest.approx(1 - np.log(2))
