"""Insertions and removals, against brute force over the rows that should be there."""

import itertools
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catalog import MAKERS, brute_force_knn, every_divergence, nasty_rows
from numpy.testing import assert_array_equal

from bregcore.neighbors import BallTree, updates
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


@pytest.mark.parametrize("construction", CONSTRUCTIONS)
@pytest.mark.parametrize(("metric", "d"), [("euclidean", 2), ("kl", 7)])
def test_any_sequence_of_steps(construction, metric, d, tmp_path, rng):
    """A state machine, whose model is the set of ids that should be there."""
    X, path, n = rng.integers(0, 5, (3000, d)).astype(float), tmp_path / "tree", 200
    tree = BallTree(X[:n], metric, construction=construction, leaf_size=3)
    live = np.arange(len(X)) < n
    for step in rng.choice(
        ["insert", "remove", "load", "map", "pickle"], 60, p=[0.35] * 2 + [0.1] * 3
    ):
        count = rng.choice([0, 1, 1, 2, 3, 40])
        if step == "insert":
            assert_array_equal(tree.insert(X[n : n + count]), np.arange(n, n + count))
            live[n : n + count], n = True, n + count
        elif step == "remove":
            gone = rng.permutation(np.flatnonzero(live))[1 : 1 + count]
            tree.remove(gone)
            live[gone] = False
        elif step == "pickle":
            tree = pickle.loads(pickle.dumps(tree))
        else:
            path = tmp_path / f"{path.name}+"
            tree.save(path)
            tree = BallTree.load(path, mmap=step == "map")
        check(tree, X, live, X[-6:], metric)


def cut_short(update, n_lines, error):
    """Raise the error at this line of the update's work. Returns whether it got that far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_filename != updates.__file__:
            return None
        if event == "line" and next(lines) == n_lines:
            raise error
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        update()
    except error:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize(("count", "error"), [(3, KeyboardInterrupt), (50, MemoryError)])
@pytest.mark.parametrize("warm", [False, True])
def test_an_update_cut_short_at_any_line(count, error, warm, rng):
    X = rng.random((400, 6))
    X[300:] = X[0] + 1e-3 * X[300:]  # these overfill one leaf

    def update():
        tree.insert(X[301 : 301 + count])
        tree.remove(np.arange(count))

    for n_lines in itertools.count():
        tree = BallTree(X[: 301 - warm], "kl", leaf_size=2)
        tree.insert(X[301 - warm : 301])
        tree.query(X[:5])  # makes the lift, which updates must then keep
        if not cut_short(update, n_lines, error):
            break
        ids = tree.ids
        assert set(range(count, 301)) <= set(ids) <= set(range(301 + count))
        check(tree, X, np.isin(np.arange(400), ids), X[[0, 1, 2, 301, 302]], "kl")
        tree.remove(ids[-1])
        assert tree.insert(X[-1:]) == tree.query(X[-1:])[1] > ids[-1]
    assert n_lines > 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_other_threads_use_the_tree(rng):
    X = rng.random((500, 2))
    tree, done = BallTree(X), threading.Event()

    def keep(use):
        while not done.is_set():
            use()

    with ThreadPoolExecutor(2) as pool:
        uses = lambda: tree.query(X[:9], 50), lambda: tree.remove(tree.insert(X[:6] + 5))
        users = [pool.submit(keep, use) for use in uses]
        try:
            for _ in range(15):
                done.wait(0.003)
                if not (child := os.fork()):
                    try:
                        signal.signal(signal.SIGALRM, signal.SIG_DFL)
                        signal.alarm(10)
                        found = tree.insert([[2, 2]]) == tree.query([[2, 2]])[1]
                        os._exit(0 if found and len(tree) in (501, 507) else 1)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
        for user in users:
            user.result()
