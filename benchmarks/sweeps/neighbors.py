"""Neighbour searches anywhere on the grid.

The peers of `knn` search transformed rows, and faiss does so in float32 whatever it is given. No
peer's tree takes other divergences, so there its Euclidean search is the limit.
"""

from collections.abc import Callable
from functools import partial
from math import inf, log2
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

import bregcore
from bregcore._kernels.parallel import max_threads

from ..cases.scan import check_neighbors
from ..cases.trees import napf_tree, pykdtree_tree, scipy_tree
from ..grid import Setting, Sweep
from ..harness import Race

TREE_COLUMNS = 10  # beyond which the peers' trees lose to their scans


def _unit_sums(X: Any) -> Any:
    return X / X.sum(axis=1, keepdims=True)


def _log(X: Any) -> Any:
    return np.log(X + 1e-30)  # a zero would make the products NaN


# The rows on which a Euclidean search finds the same neighbours.
_EMBEDDINGS: dict[str, Callable[[Any], Any]] = {
    "euclidean": lambda X: X,
    "sqeuclidean": lambda X: X,
    "cosine": lambda X: X / np.linalg.norm(X, axis=1, keepdims=True),
    "hellinger": lambda X: np.sqrt(_unit_sums(X)),
}
# A Bregman divergence's generator, entry by entry, and its gradient.
_GENERATORS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "kl": (lambda X: X * _log(X) - X, _log),
    "itakura_saito": (lambda X: -np.log(X), lambda X: -1 / X),
    "csiszar": (lambda X: -4 * np.sqrt(X), lambda X: -2 / np.sqrt(X)),
    "exponential": (np.exp, np.exp),
    "logistic": (lambda X: X * _log(X) + (1 - X) * _log(1 - X), lambda X: _log(X) - _log(1 - X)),
}


def _lifted(Q: Any, X: Any, metric: str) -> tuple[Any, Any]:
    """Both sides, such that their inner products are the divergences, negated."""
    if metric == "jeffreys":
        both = zip(_lifted(Q, X, "kl"), _lifted(Q, X, "reverse_kl"), strict=True)
        return tuple(map(np.hstack, both))
    if metric.startswith("reverse_"):
        return _lifted(X, Q, metric.removeprefix("reverse_"))[::-1]
    F, grad = _GENERATORS[metric.removesuffix("_simplex")]
    slopes = grad(X)
    first = [Q, np.ones_like(Q[:, 0]), -F(Q).sum(axis=1)]
    second = [slopes, (F(X) - X * slopes).sum(axis=1), np.ones_like(X[:, 0])]
    return np.column_stack(first), np.column_stack(second)


def _faiss(X: Any, Q: Any, k: int, metric: str = "euclidean") -> Any:
    import faiss

    if metric.endswith(("_simplex", "jensenshannon")):
        X, Q = _unit_sums(X), _unit_sums(Q)
    if metric == "euclidean":
        return faiss.knn(Q, X, k)
    if metric == "chebyshev":
        return faiss.knn(Q, X, k, faiss.METRIC_Linf)
    if metric in ("js", "jensenshannon"):
        return faiss.knn(Q + 1e-20, X + 1e-20, k, faiss.METRIC_JensenShannon)
    return faiss.knn(*_lifted(Q, X, metric), k, faiss.METRIC_INNER_PRODUCT)


def _sklearn(X: Any, Q: Any, k: int) -> Any:
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(algorithm="brute").fit(X).kneighbors(Q, k)


def _race(s: Setting, ours: Any, peers: dict[str, Any], check: Callable[..., Any] | None) -> Race:
    prefix = "" if s.metric in ("euclidean", "sqeuclidean") else "limit: "
    return Race(ours, {prefix + name: call for name, call in peers.items()}, check)


def _scan_seconds(s: Setting) -> float:
    return s.m * (s.n * (4e-10 + 2e-11 * s.d) + 1e-7 * s.k) + 2e-9 * s.n * s.d


def _tree_seconds(s: Setting) -> float:
    reached = min(s.n, (s.k + 20) * 2 ** min(s.d, 30))
    return s.n * log2(s.n) * (1e-8 + 1e-9 * s.d) + s.m * reached * (1e-8 + 1e-9 * s.d)


def _knn(s: Setting) -> Race:
    X, Q = s.rows_and_queries()
    searches: dict[str, Any] = {}
    if s.d > TREE_COLUMNS or _scan_seconds(s) < 10 * _tree_seconds(s):
        searches = {"faiss": _faiss} if s.dtype == "float32" else {"sklearn": _sklearn}
    if s.d <= TREE_COLUMNS and _tree_seconds(s) < 10 * _scan_seconds(s):
        searches |= {"napf": napf_tree, "pykdtree": pykdtree_tree, "cKDTree": scipy_tree}

    def embedded(search: Any) -> Any:
        embed = _EMBEDDINGS.get(s.metric, np.asarray)
        return search(embed(X), embed(Q), s.k)

    if s.metric in _EMBEDDINGS:
        peers = {name: partial(embedded, search) for name, search in searches.items()}
    elif s.metric != "log_am_gm" and _scan_seconds(s) < 10 * _knn_seconds(s):
        peers = {"faiss": partial(_faiss, X, Q, s.k, s.metric)}
    else:
        peers = {f"limit: {name}": partial(embedded, search) for name, search in searches.items()}
    return Race(
        partial(bregcore.knn, X, Q, s.k, s.metric),
        peers,
        lambda ours, _: check_neighbors(X, Q[:1], s.metric, ours, {}),
    )


def _build(s: Setting) -> Race:
    X = s.rows()
    peers = {"cKDTree": partial(cKDTree, X, balanced_tree=False, copy_data=True)}
    return _race(s, partial(bregcore.BallTree, X, s.metric), peers, None)


def _query(s: Setting) -> Race:
    X, Q = s.rows_and_queries()
    peers = {"cKDTree": partial(cKDTree(X).query, Q, s.k, workers=s.threads)}
    if s.dtype == "float32" and _scan_seconds(s) < 10 * _tree_seconds(s):
        peers["faiss"] = partial(_faiss, np.ascontiguousarray(X), Q, s.k)
    return _race(
        s,
        partial(bregcore.BallTree(X, s.metric).query, Q, s.k),
        peers,
        lambda ours, _: check_neighbors(X, Q[:1], s.metric, ours, {}),
    )


def _radius(s: Setting, count_only: bool) -> Race:
    """Each side's radii hold about k rows."""
    X, Q = s.rows_and_queries()
    ours, theirs = bregcore.BallTree(X, s.metric), cKDTree(X)
    radii = np.nan_to_num(ours.query(Q, s.k)[0][:, -1], posinf=1e30)
    reach = bregcore.knn(X, Q, s.k)[0][:, -1]
    peer = partial(
        theirs.query_ball_point, Q, reach, workers=max_threads(), return_length=count_only
    )
    search = partial(ours.radius_neighbors, Q, radii, count_only=count_only)
    return _race(s, search, {"cKDTree": peer}, None)


def _update(s: Setting) -> Race:
    """No peer's exact tree takes updates, so the limit is building theirs anew."""
    X, Q = s.rows_and_queries()
    tree = bregcore.BallTree(X, s.metric)
    peers = {"limit: cKDTree anew": lambda: cKDTree(np.vstack([X, Q]), balanced_tree=False)}
    return Race(lambda: tree.remove(tree.insert(Q)), peers)


def _knn_seconds(s: Setting) -> float:
    if s.metric in ("js", "jensenshannon", "chebyshev"):  # for which faiss has no matrix product
        return _scan_seconds(s) + s.m * s.n * s.d * (5e-10 if s.metric == "chebyshev" else 1e-8)
    return min(_scan_seconds(s), _tree_seconds(s) if s.d <= TREE_COLUMNS else inf)


SWEEPS = [
    Sweep("knn", _knn, _knn_seconds),
    Sweep("BallTree build", _build, lambda s: s.n * log2(s.n) * (1e-8 + 1e-9 * s.d)),
    Sweep("BallTree.query", _query, _tree_seconds),
    Sweep("BallTree.radius_neighbors", partial(_radius, count_only=False), _tree_seconds),
    Sweep("BallTree radius counts", partial(_radius, count_only=True), _tree_seconds),
    Sweep("BallTree updates", _update, _tree_seconds),
]
