"""Sparse input gives what the same rows give when dense."""

import tracemalloc

import numpy as np
import pytest
from catalog import MAKERS, brute_force, brute_force_knn, nasty_rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import squareform

import bregcore as bc

SMOOTHED = bc.KullbackLeibler(smoothing=0.01, normalize=True)
WITH_ZEROS = {
    name: make for name, make in MAKERS.items() if make(3).domain.least <= 0 and "user" not in name
} | {
    "reverse_smoothed": lambda d: SMOOTHED.reversed(),
    "smoothed_counts": lambda d: bc.KullbackLeibler(smoothing=1),
    "smoothed_jeffreys": lambda d: bc.SymmetrizedBregman(SMOOTHED, A=0, B=0),
    "smoothed_js": lambda d: bc.JensenBregman(SMOOTHED),
}
allowing_zeros = pytest.mark.parametrize("name", WITH_ZEROS)


def mostly_zeros(kind, divergence, n, d, rng):
    """Rows on a few patterns of columns, so that some contain, repeat or avoid each other."""
    patterns = rng.random((12, d)) < rng.uniform(0.02, 0.4, (12, 1))
    patterns[:6] |= patterns[6:]
    patterns[np.arange(12), np.arange(12)] = True
    X = nasty_rows(kind, divergence, n, d, rng) * patterns[rng.integers(12, size=n)]
    X[5] = X[4]
    if not divergence.norm:
        X[7] = 0
    return X


@allowing_zeros
def test_cdist_and_paired(name, rng):
    divergence = WITH_ZEROS[name](60)
    for kind in ["plain", "near_copies", "wide_range", "huge", "tiny", "offset", "outlier"]:
        X = mostly_zeros(kind, divergence, 100, 60, rng)
        S, expected = sparse.csr_array(X), brute_force(X, X[:90], divergence)
        # Scaling adds the entries in another order, so the rows themselves differ by rounding.
        noise = (2e-15 if divergence.form.rooted else 1e-21) * bool(divergence.norm)
        for result in bc.cdist(S, S[:90], divergence), bc.cdist(S, X[:90], divergence):
            assert_allclose(result, expected, 1e-6 if noise else 1e-10, noise, err_msg=kind)
        assert_allclose(bc.paired(S[10:], S[:90], divergence), np.diag(expected, -10), 1e-6, noise)
        assert not np.diag(bc.cdist(S, S, divergence)).any()


def test_entries_whose_sum_overflows(rng):
    X = rng.random((300, 50)) * (rng.random((300, 50)) < 0.1) * 1e307
    S = sparse.csr_array(X)
    assert_allclose(bc.cdist(S, S, "kl"), brute_force(X, X, "kl"), rtol=1e-10)


@allowing_zeros
def test_knn_equals_brute_force_over_paired(name, rng):
    divergence = WITH_ZEROS[name](60)
    for kind in ["plain", "grid", "near_copies", "huge", "tiny"]:
        S = sparse.csr_array(mostly_zeros(kind, divergence, 90, 60, rng))
        left, right = np.divmod(np.arange(90 * 90), 90)
        D = bc.paired(S[left], S[right], divergence).reshape(90, 90)
        assert_allclose(bc.cdist(S, S, divergence), D, rtol=1e-10, err_msg=kind)
        np.fill_diagonal(D, np.nan)
        for k in 3, 80:
            best = np.argsort(D, axis=1, kind="stable")[:, :k]
            expected = np.take_along_axis(D, best, 1), best
            assert_array_equal(bc.knn(S, None, k, divergence), expected, err_msg=kind)


@pytest.mark.parametrize("metric", ["jensenshannon", "kl", "cosine", SMOOTHED])
def test_dense_rows_that_are_mostly_zeros(metric, rng):
    X = sparse.random(900, 1500, 0.004, random_state=1).toarray()
    X[:, 0] = rng.random(900)
    assert_allclose(bc.cdist(X, X, metric)[:4], brute_force(X[:4], X, metric), rtol=1e-10)
    distances, indices = bc.knn(X, X, 5, metric)
    assert_array_equal((distances[:4], indices[:4]), brute_force_knn(X, X[:4], 5, metric))


@pytest.mark.parametrize("metric", ["logistic", "reverse_logistic"])
def test_nearly_full_rows_near_the_top_of_a_domain(metric, rng):
    X = rng.uniform(0.6, 0.99, (30, 5))
    S = sparse.csr_array(X)
    assert_allclose(bc.cdist(S, S, metric), brute_force(X, X, metric), rtol=1e-10)
    assert_array_equal(bc.knn(S, None, 3, metric)[1], brute_force_knn(X, None, 3, metric)[1])


@pytest.mark.parametrize("metric", ["sqeuclidean", "exponential"])
def test_rows_that_share_only_entries_whose_product_underflows(metric, rng):
    X = rng.choice([0, 0, 0, 0.3, 1.1], (100, 9))
    X[:, 0] = 1e-200
    S, (left, right) = sparse.csr_array(X), np.divmod(np.arange(100 * 100), 100)
    D = bc.paired(S[left], S[right], metric).reshape(100, 100)
    assert_array_equal(bc.knn(S, S, 100, metric)[0], np.sort(D))


@pytest.mark.parametrize(
    "metric", ["euclidean", "cosine", "jensenshannon", "jeffreys", "chebyshev", SMOOTHED]
)
def test_common_and_rare_columns_together(metric, rng):
    """Small whole numbers tie, and with signs they cancel, in rows that do share columns."""
    X = rng.integers(1, 3, (700, 200)) * (rng.random((700, 200)) < 0.4 / np.arange(1, 201))
    X[np.arange(700), rng.integers(200, size=700)] = 1
    if bc.get_divergence(metric).domain.least < 0:
        X *= rng.choice([-1, 1], X.shape)
    S, (left, right) = sparse.csr_array(X), np.divmod(np.arange(80 * 700), 700)
    D = bc.paired(S[left], S[right], metric).reshape(80, 700)
    assert_allclose(D, brute_force(X[:80].astype(float), X.astype(float), metric), 1e-10, 1e-15)
    assert_allclose(bc.cdist(S, S, metric)[:80], D, rtol=1e-10)
    if bc.get_divergence(metric).symmetric:
        assert_array_equal(bc.paired(S[right], S[left], metric), D.ravel())
        assert_allclose(squareform(bc.pdist(S, metric))[:80], D, rtol=1e-10)
    for k in 1, 7, 300:
        best = np.argsort(D, axis=1, kind="stable")[:, :k]
        distances, indices = bc.knn(S, S, k, metric)
        assert_array_equal((distances[:80], indices[:80]), (np.take_along_axis(D, best, 1), best))


def test_an_entry_that_scaling_rounds_to_zero():
    S = sparse.csr_array(np.tile([[1e300, 1e-300], [1, 0]], (100, 1)))
    assert not bc.cdist(S, S, "kl_simplex").any()


def test_full_rows_under_a_divergence_that_forbids_zeros(rng):
    X = rng.uniform(0.1, 1, (60, 5))
    found = bc.knn(sparse.csr_array(X), None, 3, "itakura_saito")
    assert_allclose(found, brute_force_knn(X, None, 3, "itakura_saito"), rtol=1e-10)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unsorted_columns(index_type, rng):
    columns = rng.permuted(np.tile(np.arange(90, dtype=index_type), (300, 1)), axis=1)[:, :40]
    starts = np.arange(301, dtype=index_type) * 40
    S = sparse.csr_array((rng.random(12_000), columns.ravel(), starts))
    assert_array_equal(bc.cdist(S[:9], S, SMOOTHED), bc.cdist(S[:9], S.tocsc(), SMOOTHED))
    assert_array_equal(S.indices, columns.ravel())


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(format, rng):
    X = (rng.poisson(0.3, (40, 30)) + np.eye(40, 30)).astype(np.float32)
    result = bc.pdist(sparse.coo_matrix(X).asformat(format), "js")
    assert result.dtype == np.float32
    assert_allclose(result, bc.pdist(X, "js"), rtol=1e-6)


def test_unsorted_duplicate_and_stored_zero_entries_are_left_alone():
    data, columns = np.array([200, 0, 100, 7, 1], np.uint8), np.array([2, 1, 2, 0, 1], np.int64)
    S = sparse.csr_array((data, columns, np.array([0, 4, 5], np.int64)), shape=(2, 3))
    assert_allclose(bc.pdist(S, "js"), bc.pdist([[7, 0, 300], [0, 1, 0]], "js"))
    assert S.indices.tolist() == [2, 1, 2, 0, 1]
    assert S.data.tolist() == [200, 0, 100, 7, 1]


@pytest.mark.parametrize("metric", ["jensenshannon", "jeffreys", SMOOTHED])
def test_a_billion_columns_are_never_made_dense(metric, rng):
    columns = rng.choice(rng.integers(10**9, size=50), 300 * 8)
    S = sparse.csr_array((rng.random(2400), columns, np.arange(301) * 8), shape=(300, 10**9))
    tracemalloc.start()
    distances, indices = bc.knn(S, None, 2, metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert_array_equal(distances[:, 0], bc.paired(S, S[indices[:, 0]], metric))


@pytest.mark.parametrize(
    ("metric", "value", "message"),
    [
        ("itakura_saito", 1, r"positive values, but X\[0, 1\] is 0"),
        ("kl", -1, r"X\[2, 2\] is -1"),
        ("euclidean", np.nan, r"X\[2, 2\] is nan"),
        ("cosine", 0, r"X\[2\] is all zeros"),
        (MAKERS["user"](3), 1, "no sparse form"),
    ],
)
def test_refusals(metric, value, message):
    S = sparse.csr_array(np.diag([1.0, 1.0, value]))
    with pytest.raises(ValueError, match=message):
        bc.cdist(S, S, metric)


@pytest.mark.parametrize(
    ("part", "values"),
    [
        ("indices", [0, 77, 2]),
        ("indices", [0, -1, 2]),
        ("indices", [0, 2**32 + 1, 2]),
        ("indices", [0, 1]),
        ("indptr", [0, 9, 2, 3]),
        ("indptr", [0, 9, 0, 0]),
        ("indptr", [0, 1, 2, 4]),
        ("indptr", [0, 1, 3]),
    ],
)
def test_a_damaged_matrix_is_refused(part, values):
    S = sparse.csr_array(np.eye(3))
    setattr(S, part, np.array(values))
    with pytest.raises(ValueError, match="damaged"):
        bc.pdist(S)
