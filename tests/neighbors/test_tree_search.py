"""Every search of a tree against brute force."""

import tracemalloc

import numpy as np
import pytest
from catalog import KINDS, MAKERS, brute_force, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import bregcore as bc
from bregcore.datasets import topic_rows
from bregcore.neighbors import BallTree
from bregcore.neighbors.constructions import CONSTRUCTIONS

every_construction = pytest.mark.parametrize("construction", CONSTRUCTIONS)


def check_searches(tree, Q, D, k):
    """D holds the float64 values from each query to each row, or NaN to leave one out."""
    order = np.argsort(D, axis=1, kind="stable")
    distances, indices = tree.query(Q, k)
    with np.errstate(over="ignore"):
        ascending = np.take_along_axis(D, order, 1).astype(distances.dtype)
    assert_array_equal(indices, order[:, :k])
    assert_array_equal(distances, ascending[:, :k])

    on_a_row = ascending[:, k - 1].astype(float)
    for radii in (np.minimum(on_a_row, 1e300), np.nextafter(on_a_row, 0), on_a_row):
        inside = ascending <= radii[:, None]
        assert_array_equal(tree.radius_neighbors(Q, radii, count_only=True), inside.sum(axis=1))
    distances, indices = tree.radius_neighbors(Q, on_a_row)
    assert_array_equal([len(found) for found in indices], inside.sum(axis=1))
    assert_array_equal(np.concatenate(indices), order[inside])
    assert_array_equal(np.concatenate(distances), ascending[inside])


@every_divergence
@pytest.mark.parametrize(("n", "d", "m", "k"), [(600, 2, 37, 3), (200, 17, 130, 12)])
def test_equals_brute_force(name, n, d, m, k, rng):
    divergence = MAKERS[name](d)
    for i, kind in enumerate(KINDS):
        rows = nasty_rows(kind, divergence, n + m - 4, d, rng)
        X, Q = rows[:n], rows[-m:]
        construction, leaf_size = CONSTRUCTIONS[(i + d) % 5], [1, 7, None][(i + len(name)) % 3]
        tree = BallTree(X, divergence, construction=construction, leaf_size=leaf_size)
        D = brute_force(Q, X, divergence)
        check_searches(tree, Q[:1], D[:1], k)
        check_searches(tree, Q, D, k)


@every_divergence
@pytest.mark.parametrize("d", [32, 49])
def test_wide_rows_and_many_queries(name, d, rng):
    """These fill the widest tile, at an even width and an odd one. One query fills none."""
    divergence = MAKERS[name](d)
    for kind in KINDS[d % 2 :: 2]:
        X, Q = np.split(nasty_rows(kind, divergence, 290, d, rng), [150])
        tree, D = BallTree(X, divergence), brute_force(Q, X, divergence)
        check_searches(tree, Q, D, 9)
        check_searches(tree, Q[:1], D[:1], 9)


@pytest.mark.parametrize("rank", [2, 32])
def test_large_batches_whether_or_not_boxes_prune(rank, rng):
    X, Q = np.split(rng.normal(size=(4700, rank)) @ rng.normal(size=(rank, 32)), [4100])
    expected = brute_force_knn(X, Q[::10], 5, "euclidean")
    for distances, indices in (BallTree(X).query(Q, 5), bc.knn(X, Q, 5)):
        assert_array_equal((distances[::10], indices[::10]), expected)


def test_stacks_of_matrices(rng):
    factors = rng.normal(size=(60, 3, 5))
    X = factors @ factors.transpose(0, 2, 1)
    tree = BallTree(X[:50], "logdet")
    tree.insert(X[50:])
    assert_array_equal(tree.query(X[:9], 4), bc.knn(X, X[:9], 4, "logdet"))


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 4), ("kl", 8), ("js", 16), ("kl", 200)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tree_takes_about_three_times_its_rows(metric, d, dtype, rng):
    X = rng.random((20_000, d), dtype)
    tracemalloc.start()
    tree = BallTree(X, metric)
    tree.query(X[:8], 3)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert X.nbytes < held < 3.3 * X.nbytes


@every_divergence
@pytest.mark.parametrize("kind", ["zeros", "grid"])
def test_own_rows_in_float32(name, kind, rng):
    divergence = MAKERS[name](4)
    X = nasty_rows(kind, divergence, 200, 4, rng).astype(np.float32)
    X[150:] = X[0]
    D = brute_force(X, X, divergence)
    np.fill_diagonal(D, np.nan)
    tree = BallTree(X, divergence, leaf_size=6)
    assert tree.query(None, 1)[0].dtype == np.float32
    check_searches(tree, None, D, 7)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "kl"])
@pytest.mark.parametrize("k", [1, 2, 9, 16, 33, 300, 1999])
def test_any_k(metric, k, rng):
    X = rng.integers(1, 40, (2000, 3)) / 8
    D = brute_force(X[:50] + 1 / 16, X, metric)
    check_searches(BallTree(X, metric), X[:50] + 1 / 16, D, k)


@every_construction
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_stored_balls(construction, scale, rng):
    X, Q = np.split(rng.normal(size=(560, 3)) * scale, [500])
    radii = rng.exponential(0.3, 500) * scale
    radii[:10] = bc.paired(Q[:10], X[:10])  # on the surface
    tree = BallTree(X, construction=construction, leaf_size=4, radii=radii)
    D = np.maximum(brute_force(Q, X, "euclidean") - radii, 0)
    check_searches(tree, Q, D, 20)
    assert [found.tolist() for found in tree.containing(Q)] == [
        np.flatnonzero(row == 0).tolist() for row in D
    ]
    assert_array_equal(tree.radii, radii)


def test_points_contain_only_themselves():
    found = BallTree([[1, 2], [3, 4], [1, 2]]).containing([[1, 2], [0, 0]])
    assert [ids.tolist() for ids in found] == [[0, 2], []]


@every_construction
@pytest.mark.parametrize("leaf_size", [1, 2, 5, 64])
def test_ties_go_to_the_lowest_id(construction, leaf_size):
    tree = BallTree(np.argwhere(np.ones((8, 8))), construction=construction, leaf_size=leaf_size)
    assert tree.query([[3.5, 3.5]], 6)[1].tolist() == [[27, 28, 35, 36, 19, 20]]


@every_construction
def test_no_triangle_inequality(construction):
    tree = BallTree([[3], [9], [14.5], [15]], "reverse_kl", construction=construction, leaf_size=2)
    distances, indices = tree.query([[11.5]], 1)
    assert (indices[0, 0], distances[0, 0]) == (1, pytest.approx(0.29389787770313501, rel=1e-12))


@pytest.mark.parametrize("metric", ["euclidean", "kl"])
def test_masses_of_copies_prune(metric, rng):
    X = rng.integers(1, 3, (100_000, 2))
    Q = np.vstack([X[:5], 1 + rng.random((5, 2))])
    tree = BallTree(X, metric)
    assert_array_equal(tree.query(Q, 4), brute_force_knn(X, Q, 4, metric))
    assert tree.visits(Q, 4).rows < 3000


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "kl", "reverse_itakura_saito", "js"])
@pytest.mark.parametrize("n_levels", [3, 1000])
def test_radii_that_hold_whole_nodes(metric, n_levels, rng):
    X, Q = np.split(rng.integers(1, n_levels + 1, (4020, 2)) / n_levels, [4000])
    check_searches(BallTree(X, metric, leaf_size=16), Q, brute_force(Q, X, metric), 2500)


@pytest.mark.parametrize("scale", [1e-200, 1e-155, 1e155, 1e300])
def test_distances_whose_squares_are_out_of_range_prune(scale, rng):
    X, Q = np.split(scale * rng.normal(size=(3020, 2)), [3000])
    tree = BallTree(X)
    check_searches(tree, Q, brute_force(Q, X, "euclidean"), 4)
    assert tree.visits(Q, 4).rows < 1000


def test_rows_of_mostly_zeros_prune(rng):
    X = rng.random((20_000, 6)) * (rng.random((20_000, 6)) < 0.3)
    tree = BallTree(X)
    assert_array_equal(tree.query(X[:20], 4), brute_force_knn(X, X[:20], 4, "euclidean"))
    assert tree.visits(X[:2000], 4).rows < 1000


def test_nodes_visited_grow_as_log_n(rng):
    Q = rng.random((200, 3))
    few, many = (BallTree(rng.random((n, 3))).visits(Q, 10).nodes for n in (4096, 262_144))
    assert many < 3 * few


@pytest.mark.parametrize(("metric", "d"), [("euclidean", 3), ("kl", 8), ("js", 8), ("kl", 40)])
def test_knn_and_threads_agree(metric, d):
    X, Q = np.split(topic_rows(43_000, d, np.float32), [40_000])
    answers = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            answers += [bc.knn(X, Q, 10, metric), BallTree(X, metric).query(Q, 10)]
    for answer in answers[1:]:
        assert_array_equal(answer, answers[0])
    assert_array_equal(answers[0][1][:4], brute_force_knn(X, Q[:4], 10, metric)[1])


def test_mostly_zero_rows(rng):
    X = rng.poisson(0.02, (1500, 600)) + np.eye(600)[rng.integers(5, size=1500)]
    tree = BallTree(X, "jensenshannon")
    distances, indices = tree.query(X, 5)
    assert_array_equal((distances[:5], indices[:5]), brute_force_knn(X, X[:5], 5, "jensenshannon"))
    counts = tree.radius_neighbors(X, distances[:, -1], count_only=True)
    inside = brute_force(X[:5], X, "jensenshannon") <= distances[:5, -1:]
    assert_array_equal(counts[:5], inside.sum(axis=1))


@pytest.mark.parametrize(
    ("name", "key", "metric"),
    [
        ("softmax_mnist", "P", "kl"),
        ("phoneme", "log_spectra", "itakura_saito"),
        ("hmp_otu", "X", "jensenshannon"),
    ],
)
def test_real_data(name, key, metric, dataset):
    X = dataset(name)[key]
    X = np.exp(X) if name == "phoneme" else X
    indices = BallTree(X, metric).query(X[:200], 10)[1]
    assert_array_equal(indices[:2], brute_force_knn(X, X[:2], 10, metric)[1])


def test_any_layout_and_its_own_copy(rng):
    B = rng.random((400, 9))
    X = B[::-2, ::3]
    expected = brute_force_knn(X, X[:20], 5, "kl")
    for layout in (X, np.asfortranarray(X), X.astype(">f8"), X.tolist()):
        assert_array_equal(BallTree(layout, "kl").query(layout[:20], 5), expected)
    copy = X.copy()
    tree = BallTree(copy, "kl")
    copy[:] = 1
    assert_array_equal(tree.query(X[:20], 5), expected)


def test_nothing_to_ask_or_to_find():
    tree, empty = BallTree(np.ones((4, 2))), np.empty((0, 2))
    assert tree.query(empty, 3)[1].shape == (0, 3)
    assert tree.radius_neighbors(empty, 1.0) == ([], [])
    assert BallTree(empty, "kl").radius_neighbors(np.ones((9, 2)), 1, count_only=True).sum() == 0


def test_too_many_neighbors_for_the_memory(monkeypatch):
    monkeypatch.setattr("bregcore._checks.memory_limit", lambda: 1 << 28)
    with pytest.raises(MemoryError, match="count_only"):
        BallTree(np.arange(100_000.0)[:, None]).radius_neighbors(None, 1e6)


ONES = np.ones((4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BallTree([[1, np.nan]]), r"X\[0, 1\] is nan"),
        (lambda: BallTree([[1], [-1]], "kl"), r"X\[1, 0\] is -1"),
        (lambda: BallTree(ONES, construction="best"), "construction must be one of"),
        (lambda: BallTree(ONES, leaf_size=0), "leaf_size must be at least 1"),
        (lambda: BallTree(ONES, "kl", radii=1), "radii needs"),
        (lambda: BallTree(ONES, radii=[1, 1, -1, 1]), r"radii\[2\] is -1"),
        (lambda: BallTree(ONES, "kl").containing(ONES), "containing needs"),
        (lambda: BallTree(ONES).query(ONES, 0), "k must be at least 1"),
        (lambda: BallTree(ONES).query(ONES, 5), "only 4 rows"),
        (lambda: BallTree(ONES).query(None, 4), "only 3 other rows"),
        (lambda: BallTree(ONES).query([[1, 1, 1]], 1), "Q has 3 columns"),
        (lambda: BallTree(ONES).query([[1, np.inf]], 1), r"Q\[0, 1\] is inf"),
        (lambda: BallTree(ONES).radius_neighbors(ONES, -1), r"r\[0\] is -1"),
        (lambda: BallTree(ONES).radius_neighbors(ONES, np.nan), r"r\[0\] is nan"),
        (lambda: BallTree(ONES).radius_neighbors(ONES, [1, 2]), "4 in all"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_itakura_saito_prunes_whatever_the_units_of_the_columns(rng):
    X = np.exp(rng.normal(size=(30_000, 3))) * [1e-8, 1, 1e8]
    tree = BallTree(X, "itakura_saito", leaf_size=32)
    assert tree.visits(X[:1], 5).rows < len(X) / 20
