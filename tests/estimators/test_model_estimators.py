import dask.array as da
import numpy as np
import pytest
from catalog import MAKERS, every_divergence, nasty_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.interpolate import LinearNDInterpolator
from scipy.special import kl_div
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

import bregcore as bc
from bregcore.estimators import (
    DelaunayRegressor,
    EnclosingBall,
    KMeans,
    KNeighborsDensity,
    TransitiveClustering,
)
from bregcore.learn import knn_density


def blobs(rng, n):
    y = np.arange(n) % 3
    return rng.gamma(20 + 200 * np.eye(3)[y]) / 400, y


def test_kmeans_equals_scikit_learns(rng):
    X, weights = rng.normal(size=(300, 4)), rng.random(300)
    ours, theirs = (
        kind(5, init=X[:5], tol=0).fit(X, sample_weight=weights)
        for kind in (KMeans, cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_allclose(ours.transform(X + 1), theirs.transform(X + 1))
    assert_allclose(*(model.score(X + 1, sample_weight=weights) for model in (ours, theirs)))


def test_kmeans_smooths_rows_but_not_centres(rng):
    X = rng.poisson(1, (60, 4))
    model = KMeans(3, metric=bc.KullbackLeibler(smoothing=0.5), random_state=0).fit(X)
    expected = kl_div(X[:, None] + 0.5, model.cluster_centers_).sum(axis=2)
    assert_allclose(model.transform(X), expected)
    assert_allclose(model.transform(sparse.csr_array(X)), expected)
    assert_allclose([-model.score(X), model.inertia_], expected.min(axis=1).sum())


def test_kmeans_warns_of_too_few_distinct_rows_and_later_fills_the_cluster():
    X = [[1, 1]] * 3 + [[4, 5]] * 2 + [[4, 7]]
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = KMeans(4, random_state=0).fit(X)
    assert_array_equal(model.cluster_centers_[model.predict(X)], X)
    assert_array_equal(model.partial_fit(X).counts_[3], 0)
    assert_array_equal(model.partial_fit([[1, 1], [9, 9]]).cluster_centers_[3], [9, 9])


@every_divergence
def test_a_stream_reaches_the_centroids(rng, name):
    if name == "chebyshev":
        pytest.skip("it has no centres")
    (X, y), weights, metric = blobs(rng, 240), rng.uniform(1, 2, 240), MAKERS[name](3)
    model = KMeans(3, metric=metric, init=X[:3])
    for rows in np.split(np.arange(240), [30, 31, 100]):
        model.partial_fit(X[rows], sample_weight=weights[rows])
    expected = [bc.centroid(X[y == c], metric, sample_weight=weights[y == c]) for c in range(3)]
    assert_allclose(model.cluster_centers_, expected, rtol=1e-12 if name == "kl" else 0.01)
    assert_allclose(model.counts_, np.bincount(y, weights))
    assert_array_equal(model.labels_, y[100:])


@pytest.mark.parametrize("metric", ["kl", "js", "sqeuclidean"])
def test_a_stream_of_sparse_batches(rng, metric):
    X = nasty_rows("zeros", bc.get_divergence(metric), 200, 6, rng)
    dense, thin = (KMeans(3, metric=metric, random_state=0).fit(X[:50]) for _ in range(2))
    for batch in np.split(X[50:], 3):
        dense.partial_fit(batch)
        thin.partial_fit(sparse.csr_array(batch))
    assert_allclose(thin.cluster_centers_, dense.cluster_centers_, rtol=1e-5, atol=1e-9)


def test_a_long_float32_stream_still_moves():
    model = KMeans(1).partial_fit(np.ones((1, 1), np.float32), sample_weight=[1e8])
    for _ in range(100):
        model.partial_fit(np.full((1, 1), 2, np.float32))
    assert model.cluster_centers_[0, 0] == np.float32(1 + 1e-6)


def test_dask_rows_are_passed_through(rng):
    X, y = blobs(rng, 90)
    lazy = da.from_array(X, chunks=(40, 3))
    assert_array_equal(KMeans(3, init=X[:3]).fit(lazy).predict(lazy), y)


@pytest.mark.parametrize("nu", [0, 0.1])
def test_the_ball_leaves_out_at_most_nu(rng, nu):
    X = rng.gamma(5, size=(400, 3))
    model = EnclosingBall("kl", nu=nu).fit(X)
    assert nu - 0.02 <= np.mean(model.predict(X) == -1) <= nu
    assert_allclose(model.score_samples(X), -kl_div(X, model.center_).sum(axis=1))
    assert model.predict([[90, 1, 1]]) == -1


def test_transitive_clustering_takes_precomputed_distances(rng):
    X, y = blobs(rng, 90)
    distances = bc.cdist(X, X, "js")
    model = TransitiveClustering(3, metric="precomputed", random_state=0).fit(distances)
    assert_array_equal(model.labels_, y)
    assert_array_equal(model.predict(distances[:9]), y[:9])
    assert model.embedding_.shape == (90, 3)


@pytest.mark.parametrize("own", [True, False])
def test_density_equals_the_function(rng, own):
    X, Q = rng.normal(size=(200, 3)), None if own else rng.normal(size=(9, 3))
    model, expected = KNeighborsDensity(7, confidence=0.8).fit(X), knn_density(X, Q, 7, 0.8)
    assert_array_equal(model.score_samples(Q), expected.log_density)
    assert_array_equal(model.estimate(Q).upper, expected.upper)


def test_delaunay_equals_scipy_inside_and_is_finite_outside(rng):
    X, y, Q = rng.random((80, 2)), rng.random((80, 2)), rng.uniform(-0.2, 1.2, (50, 2))
    expected = LinearNDInterpolator(X, y)(Q)
    assert_allclose(DelaunayRegressor(outside="fill").fit(X, y).predict(Q), expected)
    assert np.isfinite(DelaunayRegressor().fit(X, y).predict(Q)).all()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_a_stream_of_rows_whose_squares_are_out_of_range(scale):
    first, second = np.array([[1.0], [9.0]]) * scale, np.array([[3.0], [7.0], [8.0]]) * scale
    model = KMeans(2, init=first).fit(first).partial_fit(second)
    np.testing.assert_allclose(model.cluster_centers_ / scale, [[2], [8]])
