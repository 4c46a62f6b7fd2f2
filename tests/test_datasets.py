import numpy as np
import pytest
from scipy.spatial import ConvexHull, Delaunay
from scipy.stats import ks_2samp

from bregcore.datasets import CLUSTER_KINDS, cantor_points, clusters, topic_rows


def test_topic_rows_are_seeded_probabilities():
    X = topic_rows(200, 8, np.float32)
    assert X.dtype == np.float32
    assert X.min() > 0
    np.testing.assert_allclose(X.sum(axis=1), 1, rtol=1e-6)
    np.testing.assert_array_equal(X, topic_rows(200, 8, np.float32))
    assert not np.array_equal(X, topic_rows(200, 8, np.float32, random_state=1))


def test_cantor_points_have_no_ternary_digit_one():
    X = cantor_points(500, 3)
    digits = np.floor(X[..., None] * 3.0 ** np.arange(1, 12)) % 3
    assert set(np.unique(digits)) == {0, 2}
    assert abs(digits.mean() - 1) < 0.05


@pytest.mark.parametrize("kind", CLUSTER_KINDS)
@pytest.mark.parametrize("metric", ["euclidean", "reverse_itakura_saito", "kl_simplex", "csiszar"])
@pytest.mark.parametrize("d", [1, 2, 30])
def test_clusters_lie_in_the_domain(kind, metric, d):
    X, labels = clusters(50, d, 2, kind, metric)
    assert X.shape == (50, d)
    assert X.min() > 0
    assert np.bincount(labels).tolist() == [25, 25]
    if metric == "kl_simplex":
        np.testing.assert_allclose(X.sum(axis=1), 1)


@pytest.mark.parametrize(("metric", "d"), [("itakura_saito", 2), ("kl_simplex", 3)])
def test_uniform_bregman_is_uniform(metric, d, rng):
    """These balls are convex, so points of a box that fall in the sample's hull are an oracle."""
    X = clusters(20_000, d, kind="uniform_bregman", metric=metric)[0][:, :2]
    box = rng.uniform(X.min(axis=0), X.max(axis=0), (30_000, 2))
    even = box[Delaunay(X[ConvexHull(X).vertices]).find_simplex(box) >= 0]
    for direction in ([1, 0], [0, 1], [1, 1], [1, -1]):
        assert ks_2samp(X @ direction, even @ direction).pvalue > 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topic_rows(-1, 2), "n must be at least 0"),
        (lambda: topic_rows(5, 2, int), "dtype must be a float"),
        (lambda: cantor_points(5, 0), "d must be at least 1"),
        (lambda: clusters(2, n_clusters=3), "fewer clusters"),
        (lambda: clusters(9, kind="blob"), "kind must be one of"),
        (lambda: clusters(9, kind="uniform_bregman", metric="js"), "metric is js"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
