import numpy as np
import pytest
from catalog import MAKERS
from scipy import sparse
from scipy.optimize import brentq, minimize
from scipy.special import lambertw, logsumexp
from scipy.stats import gmean, hmean, pmean

import bregcore as bc
from bregcore._kernels.pairwise import measure_pairs
from bregcore.centers import centroid

CASES = {name: make for name, make in MAKERS.items() if name != "chebyshev"} | {
    "jeffreys_simplex": lambda d: bc.SymmetrizedBregman("kl_simplex", A=0, B=0),
    "symmetrized_logistic": lambda d: bc.SymmetrizedBregman("logistic"),
    "jensen_exponential": lambda d: bc.JensenBregman("exponential"),
    "jensen_csiszar": lambda d: bc.JensenBregman("csiszar"),
}


@pytest.mark.parametrize("name", CASES)
def test_no_optimiser_finds_a_better_point(name, rng):
    divergence = CASES[name](3).squared()
    X, weights = rng.uniform(0.02, 0.9, (25, 3)), rng.random(25)
    rows, center = divergence.prepare(X), centroid(X, CASES[name](3), sample_weight=weights)

    def objective(point):
        point = point / np.linalg.norm(point, divergence.norm) if divergence.norm else point
        return weights @ measure_pairs(divergence.form, rows, divergence.tabulate(point[None]))

    found = minimize(objective, center * 0.99, bounds=[(1e-3, 0.99)] * 3, tol=1e-14)
    assert objective(center) <= found.fun * (1 + 1e-11)
    if divergence.norm:
        assert np.linalg.norm(center, divergence.norm) == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("name", CASES)
def test_copies_of_a_row_give_that_row(name):
    X = np.tile([0.2, 0.7], (9, 1))
    np.testing.assert_array_equal(centroid(X, CASES[name](2)), CASES[name](2).scale(X)[0])


@pytest.mark.parametrize(
    ("metric", "mean"),
    [
        ("itakura_saito", lambda X: X.mean(axis=0)),
        ("reverse_kl", gmean),
        ("reverse_itakura_saito", hmean),
        ("reverse_csiszar", lambda X: pmean(X, -0.5)),
        (bc.Power(3).reversed(), lambda X: pmean(X, 2)),
        ("jeffreys", lambda X: X.mean(0) / lambertw(np.e * X.mean(0) / gmean(X)).real),
    ],
)
@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_the_table_of_means(metric, mean, scale, rng):
    X = 10 ** rng.uniform(-8, 3, (3000, 11))
    np.testing.assert_allclose(centroid(X * scale, metric), mean(X) * scale, rtol=1e-8)


@pytest.mark.parametrize("offset", [-2000, 0, 900])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_exponential_means_keep_their_range(offset, layout, rng, monkeypatch):
    monkeypatch.setattr("bregcore.centers.summary._CHUNK_VALUES", 60)
    X = rng.normal(offset, 3, (50, 3))
    X[0, 0] = -1e6
    expected = logsumexp(X, axis=0) - np.log(50)
    np.testing.assert_allclose(centroid(layout(X), "reverse_exponential"), expected, rtol=1e-12)
    expected = 2 * (logsumexp(X / 2, axis=0) - np.log(50))
    result = centroid(layout(X), bc.JensenBregman("exponential"))
    np.testing.assert_allclose(result, expected, rtol=1e-10)


@pytest.mark.parametrize(
    "family", [bc.Power.reversed, bc.JensenBregman, lambda base: bc.SymmetrizedBregman(base, 0, 0)]
)
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_centroids_of_powers_follow_each_columns_units(family, layout, rng):
    metric, units = family(bc.Power(3)), np.array([1e-200, 1, 1e200, 1])
    X = rng.integers(0, 5, (20, 4)) * [1, 1, 1, 0]
    np.testing.assert_allclose(
        centroid(layout(X * units), metric), centroid(X, metric) * units, 1e-9
    )


@pytest.mark.parametrize("n_zeros", [1, 30, 300])
def test_js_in_a_column_that_is_mostly_zeros(n_zeros):
    x = np.r_[np.zeros(n_zeros), 4, 4, 4]
    log_center = brentq(lambda t: np.log(x / np.exp(t) + 1).mean() - np.log(2), -600, 2, xtol=1e-13)
    assert centroid(x[:, None], "js")[0] == pytest.approx(np.exp(log_center), rel=1e-9, abs=0)


def test_range_and_type():
    assert centroid([[1.7e308], [1.5e308]], sample_weight=[1e308, 1e308]) == 1.6e308
    assert centroid([[0], [0], [0], [5e-324]], "kl") > 0
    assert centroid(np.float32([[0], [0], [0], [1e-45]]), "kl") > 0
    assert centroid(np.float32([[1], [2]])).dtype == np.float32
    assert centroid([[0, 1], [4, 4]], "reverse_kl", sample_weight=[0, 1]).tolist() == [4, 4]
    assert np.linalg.norm(centroid([[1, 0], [-1, 0]], "cosine")) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "reverse_kl", "jeffreys", "log_am_gm"])
@pytest.mark.parametrize("shape", [(30_000, 1), (30_005, 3)])
def test_many_narrow_rows(metric, shape, rng):
    """These are summed several abreast, but not if they have weights."""
    X = rng.gamma(2, size=shape)
    expected = centroid(X, metric, sample_weight=np.ones(len(X)))
    np.testing.assert_allclose(centroid(X, metric), expected, rtol=1e-11)
    np.testing.assert_allclose(centroid(X), X.mean(axis=0), rtol=1e-13)
