import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree

from bregcore.learn import knn_density


def test_is_the_beta_mass_over_the_volume(rng):
    X, Q = rng.normal(size=(500, 3)), rng.normal(size=(20, 3))
    volume = 4 / 3 * np.pi * KDTree(X).query(Q, 7)[0][:, -1] ** 3
    mass, found = stats.beta(7, 494), knn_density(X, Q, 7, 0.9)
    np.testing.assert_allclose(found.density, mass.mean() / volume)
    np.testing.assert_allclose([found.lower, found.upper], np.c_[mass.ppf([0.05, 0.95])] / volume)


@pytest.mark.parametrize(("k", "confidence"), [(1, 0.95), (5, 0.5), (20, 0.9)])
def test_coverage_is_exact(rng, k, confidence):
    draws = [knn_density(rng.random((100, 2)), [[0.5, 0.5]], k, confidence) for _ in range(1000)]
    too_high = np.mean([found.lower[0] > 1 for found in draws])
    too_low = np.mean([found.upper[0] < 1 for found in draws])
    tail = (1 - confidence) / 2
    np.testing.assert_allclose([too_high, too_low], tail, atol=3.5 * np.sqrt(tail / 1000))


def test_covers_a_gaussian(rng):
    Q = rng.normal(size=(1000, 2))
    found = knn_density(rng.normal(size=(50_000, 2)), Q, 20)
    truth = stats.norm.pdf(Q).prod(axis=1)
    assert 0.92 < np.mean((found.lower < truth) & (truth < found.upper)) < 0.98


def test_no_queries_leaves_each_row_out(rng):
    X = rng.random((50, 2))
    assert knn_density(X, None, 3).density[0] == knn_density(X[1:], X[:1], 3).density[0]


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_logarithms_outlast_the_range_of_floats(rng, scale):
    X = rng.normal(size=(100, 600))
    plain, scaled = knn_density(X, None, 5), knn_density(X * scale, None, 5)
    np.testing.assert_allclose(scaled.log_density, plain.log_density - 600 * np.log(scale))
    assert (scaled.density == (np.inf if scale < 1 else 0)).all()


def test_an_atom_is_infinitely_dense():
    found = knn_density([[1.0]] * 3 + [[2.0]], [[1.0], [2.0]], 2)
    np.testing.assert_allclose(found.density, [np.inf, 0.2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0], [1]], [[0]], 3), "k is 3"),
        (([[0], [1]], [[0]], 0), "k must be at least 1"),
        (([[0], [np.nan]], [[0]], 1), r"X\[1, 0\] is nan"),
        (([[0], [1]], [[np.inf]], 1), r"queries\[0, 0\] is inf"),
        (([[0], [1]], [[0, 1]], 1), "queries has 2 columns"),
        (([[0], [1]], [[0]], 1, 95), "confidence must be"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        knn_density(*arguments)
