import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import digamma
from threadpoolctl import threadpool_limits

from bregcore.learn import mutual_information


def correlated(rng, rho, n=10_000):
    x, noise = rng.normal(size=(2, n))
    return x, rho * x + np.sqrt(1 - rho**2) * noise


@pytest.mark.parametrize(("dx", "dy", "k"), [(1, 1, 3), (1, 1, 1), (2, 1, 5), (3, 4, 2)])
def test_equals_the_definition(rng, dx, dy, k):
    X = rng.normal(size=(300, dx))
    Y = X[:, :1] + rng.normal(size=(300, dy))
    Dx, Dy = (cdist(Z / Z.std(axis=0), Z / Z.std(axis=0), "chebyshev") for Z in (X, Y))
    radii = np.sort(np.maximum(Dx, Dy))[:, [k]]
    marginal = sum(digamma((D < radii).sum(axis=1)).mean() for D in (Dx, Dy))
    assert mutual_information(X, Y, k=k) == pytest.approx(digamma(k) + digamma(300) - marginal)


@pytest.mark.parametrize("rho", [0, 0.5, -0.9, 0.999])
def test_gaussian_pair(rng, rho):
    truth = -np.log(1 - rho**2) / 2
    assert mutual_information(*correlated(rng, rho)) == pytest.approx(truth, abs=0.04)


def test_gaussian_vectors(rng):
    covariance = 0.5 + np.eye(4) / 2
    Z = rng.multivariate_normal(np.zeros(4), covariance, 10_000)
    truth = np.log(np.linalg.det(covariance[:2, :2]) ** 2 / np.linalg.det(covariance)) / 2
    assert mutual_information(Z[:, :2], Z[:, 2:]) == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1e8,
        lambda x: x * 1e300,
        lambda x: x * 1e-300,
        lambda x: np.exp(5 * x),
        lambda x: np.r_[1e25, x[1:]],
        lambda x: x.astype(np.float16),
        lambda x: x.round(1),
        lambda x: np.c_[x, np.full_like(x, 0.1)],
    ],
)
def test_units_tails_and_rounding_do_not_matter(rng, change):
    x, y = correlated(rng, 0.8)
    assert mutual_information(change(x), y) == pytest.approx(mutual_information(x, y), abs=0.025)


def test_discrete_values(rng):
    a, b = rng.integers(4, size=(2, 10_000))
    assert mutual_information(a, a) == pytest.approx(np.log(4), abs=0.03)
    assert mutual_information(a, b) < 0.02
    blurred = a + 2 * rng.random(10_000)  # leaves two candidates, three times in four
    assert mutual_information(a, blurred) == pytest.approx(1.25 * np.log(2), abs=0.03)
    rare = rng.random(10_000) < 0.1
    assert mutual_information(rare, rare) == pytest.approx(stats.entropy([1, 9]), abs=0.03)
    assert mutual_information(a, np.ones(10_000)) == 0


def test_same_bits_on_any_threads_and_layout(rng):
    Z = rng.normal(size=(5000, 3)).cumsum(axis=1).round(1)
    with threadpool_limits(1):
        alone = mutual_information(Z[:, :2].tolist(), Z[:, 2].astype(">f8"))
    with threadpool_limits(2):
        assert mutual_information(np.asfortranarray(Z[:, :2]), Z[:, 2]) == alone


@pytest.mark.parametrize(
    ("X", "Y", "k", "message"),
    [
        ([1, 2, 3], [1, 2, 3], 3, "at least 4 rows, but X has 3"),
        ([1, 2, 3], [1, 2], 1, "X has 3 rows, but Y has 2"),
        ([1, 2, 3], [1, np.nan, 3], 1, r"Y\[1, 0\] is nan"),
        ([1, 2, 3], [1, 2, 3], 0, "k must be at least 1"),
        (["a", "b"], [1, 2], 1, "X must hold real numbers"),
    ],
)
def test_refusals(X, Y, k, message):
    with pytest.raises(ValueError, match=message):
        mutual_information(X, Y, k=k)


@pytest.mark.parametrize("n_clusters", [2, 10])
def test_gaps_between_clusters_do_not_hide_what_is_within_them(rng, n_clusters):
    x, noise = rng.normal(size=(2, 10_000))
    clustered = x + 1e6 * rng.integers(n_clusters, size=len(x))
    # Each cluster has only its share of the rows, so the bias is that of a smaller sample.
    assert mutual_information(clustered, x + noise) == pytest.approx(np.log(2) / 2, abs=0.08)
