"""Neighbour search as a user calls it, building included, beside flat indexes and k-d trees."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

import bregcore
from bregcore._kernels.parallel import max_threads
from bregcore.datasets import topic_rows
from bregcore.neighbors import BallTree

from ..harness import Case, Race, dataset
from .scan import check_neighbors, faiss_kl, scan

K = 10


def faiss_js(X: Any, Q: Any) -> Any:
    import faiss

    index = faiss.IndexFlat(X.shape[1], faiss.METRIC_JensenShannon)
    index.add(X)
    return index.search(Q, K)


def faiss_itakura_saito(X: Any, Q: Any) -> Any:
    """The least Σ q/x + log x is the greatest inner product of (q, 1) with −(1/x, Σ log x)."""
    import faiss

    index = faiss.IndexFlatIP(X.shape[1] + 1)
    index.add(-np.column_stack([1 / X, np.log(X).sum(axis=1)]))
    return index.search(np.column_stack([Q, np.ones(len(Q), Q.dtype)]), K)


def napf_tree(X: Any, Q: Any, k: int = K) -> Any:
    import napf

    tree = napf.KDT(np.ascontiguousarray(X), nthread=max_threads())
    return tree.knn_search(np.ascontiguousarray(Q), k, nthread=max_threads())


def pykdtree_tree(X: Any, Q: Any, k: int = K) -> Any:
    from pykdtree.kdtree import KDTree

    return KDTree(X).query(Q, k)


def scipy_tree(X: Any, Q: Any, k: int = K) -> Any:
    return cKDTree(X, balanced_tree=False).query(Q, k, workers=max_threads())


def _race(X: Any, Q: Any, metric: str, **peers: Callable[[Any, Any], Any]) -> Race:
    calls = {name: partial(peer, X, Q) for name, peer in peers.items()}
    check = partial(check_neighbors, X, Q, metric)
    return Race(partial(bregcore.knn, X, Q, K, metric), calls, check)


def _topics(metric: str, n: int, d: int, m: int) -> Race:
    X, Q = np.split(topic_rows(n + m, d, np.float32), [n])
    return _race(X, Q, metric, faiss=faiss_js if metric == "js" else partial(faiss_kl, k=K))


def _gaussian(n: int, m: int) -> Race:
    X, Q = np.split(np.random.default_rng(0).normal(size=(n + m, 3)), [n])
    return _race(X, Q, "euclidean", napf=napf_tree, pykdtree=pykdtree_tree, cKDTree=scipy_tree)


def _one_at_a_time() -> Race:
    X, Q = np.split(np.random.default_rng(0).normal(size=(102_000, 3)), [100_000])

    def ask(tree: Any) -> Callable[[], Any]:
        return lambda: [tree.query(q, K)[1] for q in Q[:, None]]

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_array_equal(ours, theirs["cKDTree"])

    return Race(ask(BallTree(X)), {"cKDTree": ask(cKDTree(X))}, check)


def _nothing_prunes(search: Callable[[Any, Any], Any]) -> Race:
    X, Q = np.split(np.random.default_rng(0).random((102_000, 64), np.float32), [100_000])
    peers = {"own scan": partial(scan, X, Q, K, "euclidean")}
    return Race(partial(search, X, Q), peers, partial(check_neighbors, X, Q, "euclidean"))


def _half_replaced(metric: str, d: int, n: int = 40_000) -> Race:
    X, Q = np.split(topic_rows(2 * n, d), [n + n // 2])
    tree = BallTree(X[:n], metric)
    # One short of half, since at half the tree would be built anew.
    for i, old in enumerate(np.random.default_rng(0).permutation(n)[: n // 2 - 1]):
        tree.remove(old)
        tree.insert(X[n + i : n + i + 1])
    ids = tree.ids

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_array_equal(ours[1], ids[theirs["fresh tree"][1]])

    fresh = BallTree(X[ids], metric)
    return Race(partial(tree.query, Q, K), {"fresh tree": partial(fresh.query, Q, K)}, check)


def _softmax() -> Race:
    P = dataset("softmax_cifar10")["P"].astype(np.float32)
    return _race(P, P, "kl", faiss=partial(faiss_kl, k=K))


def _phoneme() -> Race:
    X = np.exp(dataset("phoneme")["log_spectra"]).astype(np.float32)
    return _race(X, X, "itakura_saito", faiss=faiss_itakura_saito)


def _microbiome() -> Race:
    X = dataset("hmp_otu")["X"].astype(np.float32)
    X /= X.sum(axis=1, keepdims=True)
    # faiss gives NaN for a zero, so it gets a floor.
    return _race(X, X[:50], "jensenshannon", faiss=lambda X, Q: faiss_js(X + 1e-20, Q + 1e-20))


def _mostly_infinite() -> Race:
    rows = topic_rows(102_000, 16, np.float32)
    rows[rows < 0.02] = 0
    X, Q = np.split(rows / rows.sum(axis=1, keepdims=True), [100_000])
    return _race(X, Q, "kl", faiss=lambda X, Q: faiss_kl(X + 1e-37, Q, K))


def _topic_case(metric: str, n: int, d: int, m: int, target: float, quick: bool = False) -> Case:
    name = f"knn, {metric}, float32 {n:,} × {d}, {m:,} queries"
    return Case(name, partial(_topics, metric, n, d, m), target, quick)


CASES = [
    _topic_case("kl", 200_000, 8, 5000, 10, quick=True),
    _topic_case("kl", 100_000, 64, 2000, 2),
    _topic_case("kl", 20_000, 512, 2000, 2),
    _topic_case("js", 50_000, 8, 1000, 100),
    _topic_case("js", 50_000, 64, 150, 100),  # faiss takes 35 ms a query
    Case("knn, euclidean, 1,000,000 × 3, 200,000 queries", partial(_gaussian, 10**6, 200_000), 2),
    Case("BallTree.query, 100,000 × 3, 2,000 queries one at a time", _one_at_a_time, 2),
    Case(
        "knn, nothing prunes, uniform 100,000 × 64, 2,000 queries",
        partial(_nothing_prunes, partial(bregcore.knn, k=K)),
        1 / 1.3,
    ),
    Case(
        "BallTree and query, nothing prunes, uniform 100,000 × 64, 2,000 queries",
        partial(_nothing_prunes, lambda X, Q: BallTree(X).query(Q, K)),
        1 / 1.3,
    ),
    Case("BallTree.query, half replaced, euclidean", partial(_half_replaced, "euclidean", 3), 0.5),
    Case("BallTree.query, half replaced, kl", partial(_half_replaced, "kl", 8), 0.5),
    Case("knn, kl, softmax_cifar10", _softmax),
    Case("knn, itakura_saito, phoneme", _phoneme),
    Case("knn, jensenshannon, hmp_otu, 50 queries", _microbiome),
    Case("knn, kl, mostly infinite, 100,000 × 16, 2,000 queries", _mostly_infinite),
]
