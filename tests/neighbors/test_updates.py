"""Insertions and removals, against brute force over the rows that should be there."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalog import MAKERS, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_array_equal

from bregcore.neighbors import BallTree
from bregcore.neighbors.constructions import CONSTRUCTIONS


def check(tree, X, live, Q, metric):
    ids = np.flatnonzero(live)
    assert_array_equal(tree.ids, ids)
    assert len(tree) == len(ids)
    k = min(5, len(ids))
    distances, places = brute_force_knn(X[ids], Q, k, metric)
    assert_array_equal(tree.query(Q, k), (distances, ids[places]))


def churn(X, n, metric, rng, n_rounds, **options):
    """Start from n rows, then insert the rest in turn and remove rows at random."""
    tree, live = BallTree(X[:n], metric, **options), np.arange(len(X)) < n
    for part in np.array_split(np.arange(n, len(X)), n_rounds):
        for batch in np.array_split(part, len(part) // rng.choice([1, 1, 2, 9])):
            assert_array_equal(tree.insert(X[batch]), batch)
            live[batch] = True
            gone = rng.choice(np.flatnonzero(live), rng.integers(2 * len(batch) + 1), replace=False)
            tree.remove(gone)
            live[gone] = False
        check(tree, X, live, X[rng.integers(len(X), size=20)], metric)
    return tree, live


@every_divergence
@pytest.mark.parametrize("kind", ["zeros", "outlier"])
def test_every_divergence(name, kind, rng):
    divergence = MAKERS[name](5)
    churn(nasty_rows(kind, divergence, 380, 5, rng), 300, divergence, rng, 4, leaf_size=4)


@pytest.mark.parametrize("construction", CONSTRUCTIONS)
@pytest.mark.parametrize("leaf_size", [1, None])
def test_every_construction(construction, leaf_size, rng):
    X = rng.integers(0, 12, (1400, 2)).astype(float)
    tree, live = churn(X, 600, "euclidean", rng, 12, construction=construction, leaf_size=leaf_size)
    ids = np.flatnonzero(live)
    assert_array_equal(tree.points, X[ids])
    assert_array_equal(tree.balls().members(0), ids)
    assert_array_equal(
        tree.query(None, 3)[1], ids[brute_force_knn(X[ids], None, 3, "euclidean")[1]]
    )


def test_sorted_insertions_stay_shallow():
    X = np.arange(8000.0)[:, None]
    tree = BallTree(X[:5000], leaf_size=2)
    for row in X[5000:]:
        tree.insert([row])
    assert tree.balls().depths.max() < 40
    check(tree, X, np.ones(8000), X[::200] + 0.5, "euclidean")


@pytest.mark.parametrize("construction", ["kd", "insertion"])
def test_from_nothing_and_back(construction, rng):
    X = rng.random((300, 2))
    tree = BallTree(X[:0], "kl", construction=construction, leaf_size=3)
    for row in X[:200]:
        tree.insert([row])
    check(tree, X, np.arange(300) < 200, X[:9], "kl")
    for i in np.argsort(X[:200, 0]):
        tree.remove(i)
    assert len(tree) == len(tree.ids) == tree.radius_neighbors(X, 9, count_only=True).sum() == 0
    assert tree.insert(X[200:])[0] == 200
    check(tree, X, np.arange(300) >= 200, X[:9], "kl")


def test_inserted_balls(rng):
    tree = BallTree(rng.random((500, 2)), radii=0.01)
    tree.insert([[5, 5]], radii=2)
    assert [ids.tolist() for ids in tree.containing([[5, 7], [5, 7.1]])] == [[500], []]
    with pytest.raises(ValueError, match="needs radii"):
        tree.insert([[1, 1]])


def test_float64_rows_are_not_rounded(rng):
    tree = BallTree(rng.random((500, 2), np.float32))
    tree.insert([[0.1, 0.1]])
    assert_array_equal(tree.query([[0.1, 0.1]], 1), ([[0]], [[500]]))


@pytest.mark.parametrize("n", [10, 1000])
@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 3], r"ids\[1\] is 3, but no row"),
        ([1, -1], r"ids\[1\] is -1"),
        ([1, 1000], r"ids\[1\] is 1000"),
        ([1, 1], "1 twice"),
        ([1.0], "whole number"),
        ([True], "whole number"),
    ],
)
def test_a_refused_removal_changes_nothing(n, ids, message, rng):
    tree = BallTree(rng.random((n, 2)))
    tree.remove(3)
    with pytest.raises(ValueError, match=message):
        tree.remove(ids)
    assert len(tree) == n - 1


def test_a_refused_insertion_changes_nothing():
    tree = BallTree([[1.0]], "kl")
    with pytest.raises(ValueError, match=r"X\[1, 0\] is -1"):
        tree.insert([[1], [-1]])
    assert tree.insert([[2]]) == 1


def test_queries_while_another_thread_updates(rng):
    """Rows come and go in pairs far away, so answers never change and counts stay even."""
    X, Q = rng.random((2000, 6)), rng.random((40, 6))
    tree, done = BallTree(X, "kl", leaf_size=8), threading.Event()
    expected = brute_force_knn(X, Q, 3, "kl")

    def ask():
        while not done.is_set():
            assert_array_equal(tree.query(Q, 3), expected)
            assert tree.radius_neighbors(Q[:1], 1e9, count_only=True) % 2 == 0

    with ThreadPoolExecutor(2) as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            for step in range(150):
                ids = tree.insert(50 + rng.random((8, 6)))
                tree.remove(ids[: step % 4 * 2])
        finally:
            done.set()
        for asker in askers:
            asker.result()
