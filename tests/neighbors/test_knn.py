import numpy as np
import pytest
from catalog import KINDS, MAKERS, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_array_equal

import bregcore as bc
from bregcore._rows import Block
from bregcore.neighbors.scan import scan_block


@every_divergence
@pytest.mark.parametrize(
    ("n", "d", "m", "k"), [(1500, 2, 70, 3), (400, 19, 83, 40), (50, 3, 9, 50)]
)
def test_equals_brute_force(name, n, d, m, k, rng):
    divergence = MAKERS[name](d)
    for kind in KINDS:
        rows = nasty_rows(kind, divergence, n + m - 4, d, rng)
        X, queries = rows[:n], rows[-m:]
        expected = brute_force_knn(X, queries, k, divergence)
        assert_array_equal(bc.knn(X, queries, k, divergence), expected, err_msg=kind)


@every_divergence
@pytest.mark.parametrize("kind", ["zeros", "grid"])
def test_own_rows_in_float32(name, kind, rng):
    divergence = MAKERS[name](12)
    X = nasty_rows(kind, divergence, 300, 12, rng).astype(np.float32)
    X[200:] = X[:100]
    distances, indices = bc.knn(X, None, 7, divergence)
    expected = brute_force_knn(X, None, 7, divergence)
    assert distances.dtype == np.float32
    assert_array_equal(indices, expected[1])
    with np.errstate(over="ignore"):
        assert_array_equal(distances, expected[0].astype(np.float32))


@pytest.mark.parametrize("metric", ["euclidean", "kl", "js"])
@pytest.mark.parametrize("m", [1, 2, 5, 17, 66])
def test_few_queries_against_many_rows(metric, m, rng):
    X = rng.integers(0, 6, (20_000, 6))
    assert_array_equal(bc.knn(X, X[:m], 9, metric), brute_force_knn(X, X[:m], 9, metric))


def assert_exact_through_int16(rows, metric, n_queries=256):
    """With many queries, and few rows within their limits, a scan's int16 filter stays in use."""
    X, Q = rows[n_queries:], rows[:n_queries]
    divergence = bc.get_divergence(metric)
    found = scan_block(Block(divergence.prepare(X), 0), divergence, divergence.prepare(Q), 2)
    assert_array_equal([part[::9] for part in found], brute_force_knn(X, Q[::9], 2, divergence))


@pytest.mark.parametrize("metric", ["euclidean", "kl", "reverse_kl", "itakura_saito", "jeffreys"])
@pytest.mark.parametrize("d", [5, 24])
def test_int16_on_nasty_rows(metric, d, rng):
    for kind in KINDS[d % 2 :: 2]:
        assert_exact_through_int16(
            nasty_rows(kind, bc.get_divergence(metric), 6000, d, rng), metric
        )


@pytest.mark.parametrize("metric", ["sqeuclidean", "kl"])
@pytest.mark.parametrize("d", [4, 33])
def test_rounding_errors_that_all_point_one_way(metric, d, rng):
    """Constant rows attain the int16 bound, and each query has rivals much closer than that."""
    levels = rng.choice([1.0, 3.0], 256) + 0.01 * rng.random(256)
    rivals = np.tile(levels, 3) + 1e-5 * rng.normal(size=768)
    others = 1.5 + rng.random(12 * 768)
    column = np.concatenate([levels, rng.permutation(np.concatenate([rivals, others]))])
    assert_exact_through_int16(np.repeat(column[:, None], d, axis=1), metric)


def test_ties_go_to_the_lowest_index():
    grid = np.argwhere(np.ones((8, 8)))
    assert bc.knn(grid, [[3.5, 3.5]], 6)[1].tolist() == [[27, 28, 35, 36, 19, 20]]


def test_no_queries():
    assert bc.knn(np.ones((4, 2)), np.ones((0, 2)), 3)[1].shape == (0, 3)


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        ([[1, 1]], 0, "k must be at least 1"),
        ([[1, 1]], -1, "k must be at least 1"),
        ([[1, 1]], 2.5, "whole number"),
        ([[1, 1]], 5, "only 4 rows"),
        (None, 4, "only 3 other rows"),
        ([[1, 1, 1]], 1, "queries has 3 columns"),
        ([[1, np.nan]], 1, r"queries\[0, 1\] is nan"),
    ],
)
def test_refusals(queries, k, message):
    with pytest.raises(ValueError, match=message):
        bc.knn(np.ones((4, 2)), queries, k)


def test_ctrl_c_is_heard_while_long_lists_are_measured(rng, assert_interruptible):
    X = rng.random((3000, 2000), np.float32)
    assert_interruptible(lambda: bc.knn(X, X[:2048], 2900, "js"))
