"""Balls and medians are the same however the rows are stored, and on any number of threads."""

import pickle
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import jensenshannon
from threadpoolctl import threadpool_limits

import bregcore as bc
from bregcore import enclosing_ball, geometric_median


def center(X, **options):
    return enclosing_ball(X, **options).center


every_call = pytest.mark.parametrize(
    "call",
    [
        center,
        partial(center, metric="reverse_kl_simplex"),
        partial(center, metric="js", nu=0.001),
        partial(center, radii=0.5),
        partial(center, metric="kl", method="bbc", max_iter=8, random_state=0),
        geometric_median,
    ],
)


@every_call
def test_threads(call, rng):
    X = rng.integers(1, 9, (150_000, 5)).astype(float)  # with many ties
    with threadpool_limits(1):
        alone = call(X)
    with threadpool_limits(2):
        np.testing.assert_array_equal(call(X), alone)


@every_call
def test_layouts(call, rng):
    B = rng.integers(1, 200, (1200, 9))
    X = B[::-2, ::3].astype(float)
    X.flags.writeable = False
    expected = call(X)
    for same in B[::-2, ::3], np.asfortranarray(X), X.astype(">f8"), X.astype("f4"), X.tolist():
        result = call(same)
        assert result.dtype == np.float64
        np.testing.assert_array_equal(result, expected)


@every_call
def test_dask(call, rng):
    X = rng.gamma(2.0, size=(3000, 4))
    np.testing.assert_allclose(call(da.from_array(X, chunks=(1100, 4))), call(X), 1e-9)


def test_memory_map(tmp_path, rng):
    X = rng.random((450_000, 10), np.float32)
    np.save(tmp_path / "X.npy", X)
    ball = enclosing_ball(np.load(tmp_path / "X.npy", mmap_mode="r"))
    np.testing.assert_array_equal(ball.center, center(X))


SMOOTHED = bc.KullbackLeibler(0.01, normalize=True)
SPARSE_METRICS = [
    *("euclidean", "kl", "kl_simplex", "reverse_kl", "reverse_kl_simplex", "js", "jensenshannon"),
    *("logistic", "reverse_exponential", bc.Power(3), SMOOTHED, SMOOTHED.reversed()),
    bc.JensenBregman(SMOOTHED),
]


@pytest.mark.parametrize("metric", SPARSE_METRICS, ids=str)
@pytest.mark.parametrize("nu", [0, 0.1])
def test_sparse(metric, nu, rng):
    """Columns of zeros take the rows to the sparse path, and change nothing unless smoothed."""
    X = rng.random((300, 40)) * (rng.random((300, 40)) < 0.1)
    X[:, 3] = rng.uniform(0.1, 0.2, 300)
    wide = np.hstack([X, np.zeros((300, 500))])
    stored = sparse.csr_array(wide)
    ball = enclosing_ball(stored, metric, nu=nu)
    assert ball.lower_bound >= ball.objective * (1 - 1e-9)
    assert (~ball.contains(stored)).sum() <= nu * 300
    dense = wide + 1e-14 * rng.random(wide.shape) if ball.divergence.smoothing else X
    for same in dense, wide, sparse.csr_array(dense):
        assert enclosing_ball(same, metric, nu=nu).objective == pytest.approx(ball.objective, 2e-9)


@pytest.mark.parametrize("nu", [0, 0.3])
def test_sparse_rows_whose_squares_underflow(nu, rng):
    X = np.eye(3, 600)[rng.integers(3, size=200)]
    ball = enclosing_ball(sparse.csr_array(1e-170 * X), nu=nu)
    assert ball.objective * 1e170 == pytest.approx(enclosing_ball(X[:, :3], nu=nu).objective, 1e-9)


def test_many_copies_of_a_sparse_row(rng):
    X = np.eye(60, 600)[np.append(np.zeros(200, int), rng.integers(60, size=80))]
    radius = jensenshannon(X[0], X.any(axis=0))
    assert enclosing_ball(sparse.csr_array(X), "jensenshannon").radius == pytest.approx(radius)


def test_sparse_column_with_an_offset(rng):
    X = (rng.random((700, 600)) < 0.01) * 1.0
    X[:, 7] = rng.integers(0, 3, 700)
    shifted = sparse.csr_array(X + 1e8 * np.eye(1, 600, 7))
    assert enclosing_ball(shifted).radius == pytest.approx(enclosing_ball(X).radius, 1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "kl", "reverse_kl"])
def test_sparse_walk(metric, rng):
    X = sparse.csr_array(rng.poisson(0.01, (200, 600)) + np.eye(1, 600))
    ball = enclosing_ball(X, metric, method="bbc", max_iter=20, random_state=0)
    assert ball.lower_bound <= enclosing_ball(X, metric).radius <= ball.radius < np.inf


def test_rows_that_share_nothing_start_at_their_answer():
    ball = enclosing_ball(sparse.eye_array(3000, format="csr"), "jensenshannon")
    assert ball.radius == pytest.approx(jensenshannon(np.eye(1, 3000)[0], np.ones(3000)), 1e-9)


def test_a_core_set_too_large_for_a_gram_matrix():
    """Inputs with outputs of their own, and one erasure: the capacity has a closed form."""
    n, kept = 6000, 0.9
    own = sparse.eye_array(n, format="csr")
    P = sparse.hstack([kept * own, np.full((n, 1), 1 - kept)])
    capacity, distribution = bc.channel_capacity(P)
    assert capacity == pytest.approx(kept * np.log(n), rel=1e-9)
    np.testing.assert_allclose(distribution, 1 / n, 1e-6)


@every_call
def test_memory(call, rng):
    X = rng.random((200_000, 10))
    tracemalloc.start()
    call(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    needs_copy = "metric" in getattr(call, "keywords", ())
    assert peak < (0.25 + needs_copy * 1.6) * X.nbytes


def test_a_soft_ball_does_not_copy_the_rows_outside(rng):
    X = rng.random((100_000, 64))
    tracemalloc.start()
    enclosing_ball(X, nu=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes


def test_a_ball_stands_alone(rng):
    X = rng.random((1, 3))
    ball = pickle.loads(pickle.dumps(first := enclosing_ball(X, "kl")))
    X[:] = 7
    np.testing.assert_array_equal(ball.center, first.center)
    assert not ball.contains(X).any()
