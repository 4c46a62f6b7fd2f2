import numpy as np
import pytest
from catalog import MAKERS, brute_force, every_kind, nasty_rows
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse import csgraph
from scipy.spatial import Delaunay
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

import bregcore as bc
from bregcore.transitive import linkage, minimum_spanning_tree

SYMMETRIC = [name for name, make in MAKERS.items() if make(3).symmetric]


def kruskal(D):
    """The tree under the order (weight, lower row, higher row)."""
    lows, highs = np.triu_indices(len(D), 1)
    edges, labels = [], np.arange(len(D))
    order = np.argsort(D[lows, highs], kind="stable")
    for block in np.array_split(np.column_stack([lows, highs])[order], len(D)):
        for i, j in block[labels[block[:, 0]] != labels[block[:, 1]]].tolist():
            if labels[i] != labels[j]:
                labels[labels == labels[j]] = labels[i]
                edges.append((i, j))
    edges = np.array(edges, int).reshape(-1, 2)
    return D[edges[:, 0], edges[:, 1]], edges


def assert_same_tree(ours, theirs):
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1], theirs[1])


@pytest.fixture(params=["prim", "scan", "tree"])
def method(request, monkeypatch):
    """Inputs small enough for the oracle would otherwise all go to Prim."""
    cost = np.inf if request.param == "prim" else -np.inf
    monkeypatch.setattr("bregcore.transitive.space._BORUVKA_NANOSECONDS", cost)
    if request.param == "scan":
        monkeypatch.setattr("bregcore.transitive.boruvka.wants_tree", lambda *_: False)


@pytest.mark.parametrize("name", SYMMETRIC)
@every_kind
def test_every_symmetric_divergence(name, kind, method, rng):
    divergence = MAKERS[name](3)
    if "user" in name and kind == "huge":
        pytest.skip("this generator overflows")
    X = nasty_rows(kind, divergence, 140, 3, rng)
    assert_same_tree(minimum_spanning_tree(X, divergence), kruskal(brute_force(X, X, divergence)))


@pytest.mark.parametrize("metric", ["euclidean", "jeffreys", "jensenshannon", "chebyshev"])
@pytest.mark.parametrize("d", [1, 2, 7, 40])
def test_separate_clusters_with_copies_and_zeros(metric, d, rng, monkeypatch):
    centers = rng.gamma(1.0, 10, (12, d)) * (rng.random((12, d)) < 0.8)
    centers[:, 0] += 1
    X = centers[rng.integers(12, size=1200)] * (1 + rng.integers(8, size=(1200, d)) / 64)
    D = np.array([bc.paired(np.broadcast_to(x, X.shape), X, metric) for x in X])
    assert_same_tree(minimum_spanning_tree(X, metric), expected := kruskal(D))
    monkeypatch.setattr("bregcore.transitive.boruvka._SCOUT_STRIDES", (16, 3))  # as in large input
    assert_same_tree(minimum_spanning_tree(X, metric), expected)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "js", "log_am_gm"])
@pytest.mark.parametrize("jitter", [1e-15, 1e-13, 1e-11])
def test_lengths_that_differ_only_in_their_last_bits(metric, jitter, method, rng):
    """Lists and the final sort both work on values that have given up those bits."""
    grid = np.indices((23, 23)).reshape(2, -1).T + 1000.0 * (metric in ("js", "log_am_gm"))
    X = rng.permutation(grid * (1 + jitter * rng.integers(-2, 3, grid.shape)))
    assert_same_tree(minimum_spanning_tree(X, metric), kruskal(brute_force(X, X, metric)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jensenshannon", "jeffreys"])
def test_sparse_rows(metric, method, rng):
    X = rng.gamma(2.0, 1.0, (300, 40)) * (rng.random((300, 40)) < 0.1)
    X[:, 0] += ~X.any(axis=1)
    weights = minimum_spanning_tree(sparse.coo_array(X), metric)[0]
    np.testing.assert_allclose(weights, minimum_spanning_tree(X, metric)[0], rtol=1e-10, atol=1e-15)
    np.testing.assert_array_equal(linkage(sparse.csr_matrix(X), metric=metric)[:, 2], weights)


def test_precomputed_with_ties_and_missing_edges(rng):
    D = squareform(rng.choice([0, 1, 2, np.inf], 60 * 59 // 2, p=[0.005, 0.01, 0.01, 0.975]))
    assert np.isinf(kruskal(D)[0]).any()
    assert_same_tree(minimum_spanning_tree(D, "precomputed"), kruskal(D))
    assert_same_tree(minimum_spanning_tree(squareform(D), "precomputed"), kruskal(D))


def test_copies_are_joined_by_edges_of_length_zero(method):
    X = [[1, 1]] * 3 + [[4, 5]] * 2 + [[4, 7]]
    assert minimum_spanning_tree(X)[0].tolist() == [0, 0, 0, 2, 5]


@pytest.mark.parametrize("values", [[3], [0, 1, 2, 5], [0, -0.0, 1], [0, 1e-200, 1]])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_many_copies_and_distinct_rows_at_distance_zero(values, dtype, method, rng):
    X = rng.choice(values, (300, 2)).astype(dtype)
    weights, edges = kruskal(squareform(pdist(X, "sqeuclidean")))
    assert_same_tree(minimum_spanning_tree(X, "sqeuclidean"), (weights.astype(dtype), edges))


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
@pytest.mark.parametrize("outlier", [0.5, 2.0**300])
def test_rows_whose_squares_are_out_of_range_are_still_pruned(scale, outlier, rng):
    """Without pruning, this many rows would take minutes."""
    X = np.vstack([[outlier, 0], rng.random((30_000, 2))])
    weights, edges = minimum_spanning_tree(X * scale)
    np.testing.assert_allclose(weights / scale, minimum_spanning_tree(X)[0], rtol=1e-14)
    np.testing.assert_array_equal(weights, bc.paired(*(X * scale)[edges.T]))


def test_one_row():
    weights, edges = minimum_spanning_tree([[1.0, 2.0]])
    assert weights.shape == (0,) and edges.shape == (0, 2)
    assert linkage([[1.0]]).shape == linkage([]).shape == (0, 4)


def test_linkage_is_scipys(rng):
    X = rng.normal(size=(900, 4))
    expected = hierarchy.linkage(X, "single")
    for Z in linkage(X), linkage(pdist(X)), linkage(bc.cdist(X, X), metric="precomputed"):
        np.testing.assert_allclose(Z, expected, rtol=1e-10)
    Z = linkage(X[:40].astype(np.float32))
    assert hierarchy.is_valid_linkage(Z)
    assert len(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == 40
    assert hierarchy.fcluster(Z, 3, "maxclust").max() == 3


def test_more_pairs_than_32_bits_count():
    heights = linkage(np.arange(65_600.0)[:, None] ** 2)[:, 2]
    np.testing.assert_array_equal(heights, np.arange(1, 131_198, 2))


def test_layouts_and_types(rng):
    B = rng.integers(0, 250, (400, 9)).astype(np.float64)
    X = B[::-2, ::3]
    expected = minimum_spanning_tree(X.copy())
    for same in X, np.asfortranarray(X), X.astype(">f8"), X.astype(np.uint8), X.tolist():
        assert_same_tree(minimum_spanning_tree(same), expected)
    weights, edges = minimum_spanning_tree(X.astype(np.float32))
    assert weights.dtype == np.float32
    assert_same_tree((weights, edges), (expected[0].astype(np.float32), expected[1]))


def test_many_rows_against_the_delaunay_graph(rng):
    """It holds the tree of points in the plane. These are enough for several blocks of rows."""
    X = rng.normal(size=(70_000, 2))
    starts, ends = Delaunay(X).vertex_neighbor_vertices
    lengths = np.linalg.norm(np.repeat(X, np.diff(starts), axis=0) - X[ends], axis=1)
    expected = csgraph.minimum_spanning_tree(sparse.csr_array((lengths, ends, starts)))
    np.testing.assert_allclose(minimum_spanning_tree(X)[0], np.sort(expected.data), 1e-12)


def test_tree_is_the_same_on_any_number_of_threads(rng):
    X = rng.integers(0, 300, (80_000, 2))
    with threadpool_limits(1):
        expected = minimum_spanning_tree(X)
    with threadpool_limits(2):
        assert_same_tree(minimum_spanning_tree(X), expected)


@pytest.mark.parametrize(
    ("X", "metric", "message"),
    [
        ([[1, 9], [4, 0.5]], "kl", "symmetric.*jeffreys.*js"),
        ([[1, 2], [np.nan, 3]], "euclidean", r"X\[1, 0\]"),
        (np.empty((0, 2)), "euclidean", "no rows"),
        ([[0, 1], [2, 0]], "precomputed", r"symmetric.*X\[0, 1\] is 1.0.*jeffreys"),
        ([[0, -1], [-1, 0]], "precomputed", r"X\[0, 1\] is -1"),
        ([[1, 0.5], [0.5, 1]], "precomputed", r"X\[0, 0\].*similarities"),
        ([[0, 1, 2], [1, 0, 3]], "precomputed", "square"),
        ([1, np.nan, 2], "precomputed", r"X\[1\] is nan"),
        ([1, 2], "precomputed", "condensed"),
    ],
)
def test_refusals(X, metric, message):
    with pytest.raises(ValueError, match=message):
        minimum_spanning_tree(X, metric)
    with pytest.raises(ValueError, match=message):
        linkage(X, metric=metric)
