"""Spanning trees, transitive distances and their clustering anywhere on the grid."""

import warnings
from functools import partial
from math import inf, log2
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

import bregcore

from ..cases.transitive import cophenetic, quitefast, spectral
from ..grid import SYMMETRIC, Setting, Sweep
from ..harness import Race

IN_FASTCLUSTER = {"euclidean", "sqeuclidean", "cosine", "chebyshev"}


def _fastcluster(X: Any, metric: str | None = None) -> Any:
    """The heights of single linkage, from rows under a metric, or from condensed distances."""
    import fastcluster

    if metric is None:
        return fastcluster.linkage(X, "single")[:, 2]
    return fastcluster.linkage_vector(X, "single", metric.replace("shev", "chev"))[:, 2]


def _same_heights(ours: Any, theirs: dict[str, Any]) -> None:
    for name, heights in theirs.items():
        if not name.startswith("limit"):
            np.testing.assert_allclose(ours, heights, rtol=1e-3, atol=1e-3)


def _tree(s: Setting) -> Race:
    X = s.rows()
    name = "quitefastmst" if s.metric == "euclidean" else "limit: Euclidean quitefastmst"
    peers = {name: lambda: quitefast(X)[0]}
    if s.d == 1:  # which quitefastmst refuses
        peers = {"limit: two sorts": lambda: np.argsort(np.diff(X[np.argsort(X[:, 0]), 0]))}
    if s.metric in IN_FASTCLUSTER and s.n * s.n * s.d < 1e8:  # beyond that it is far behind
        peers["fastcluster"] = partial(_fastcluster, X, s.metric)
    return Race(lambda: bregcore.minimum_spanning_tree(X, s.metric)[0], peers, _same_heights)


def _linkage(s: Setting, square: bool = False) -> Race:
    condensed = bregcore.pdist(s.rows(), s.metric).clip(max=1e30)
    given = squareform(condensed) if square else condensed
    condense = partial(squareform, given) if square else lambda: given  # all that peers take
    peers = {
        "fastcluster": lambda: _fastcluster(condense()),
        "SciPy": lambda: hierarchy.single(condense())[:, 2],
    }
    return Race(lambda: bregcore.linkage(given, metric="precomputed")[:, 2], peers, _same_heights)


def _distance(s: Setting, function: Any = bregcore.transitive_distance) -> Race:
    X = s.rows()
    same_job = s.metric == "euclidean" and function is bregcore.transitive_distance
    name = "fastcluster and cophenet" if same_job else "limit: Euclidean cophenet"
    return Race(partial(function, X, s.metric), {name: partial(cophenetic, X)})


def _limited_order(s: Setting) -> Race:
    X, A = s.rows(), np.ones((s.n, s.n))
    products = {"limit: products": lambda: [X @ X.T] + [A @ A for _ in range(s.k.bit_length())]}
    return Race(partial(bregcore.transitive_distance, X, s.metric, max_order=s.k + 1), products)


def _octd(s: Setting) -> Race:
    X, A = s.rows(), np.ones((s.n, 500))
    products = {"limit: products": lambda: (X @ X.T, A @ A.T.copy())}
    return Race(partial(bregcore.octd, X, s.metric, random_state=0), products)


def _clustering(s: Setting) -> Race:
    X = s.rows()
    k = min(s.k + 1, (len(np.unique(bregcore.knn(X, X, 1, s.metric)[1])) + 1) // 2)
    warnings.filterwarnings("ignore", module="sklearn")
    ours = partial(bregcore.transitive_clustering, X, k, s.metric, random_state=0)
    return Race(ours, {"spectral clustering": partial(spectral, X, k)})


def _tree_cost(s: Setting) -> float:
    pruned = 2e-8 * s.n * log2(s.n) * 1.6 ** min(s.d, 100)
    return min(pruned, 2e-10 * s.n**2 * (s.d + 4))


def _square_cost(s: Setting) -> float:
    return 3e-10 * s.n**2 * (s.d + 30)


FINITE = [name for name in SYMMETRIC if name != "jeffreys"]
SWEEPS = [
    Sweep("minimum_spanning_tree", _tree, _tree_cost, SYMMETRIC),
    Sweep("linkage, condensed", _linkage, _square_cost, SYMMETRIC),
    Sweep("linkage, square", partial(_linkage, square=True), _square_cost, SYMMETRIC),
    Sweep("transitive_distance", _distance, _square_cost, SYMMETRIC),
    Sweep("max_order", _limited_order, lambda s: _square_cost(s) + 2e-10 * s.n**3, SYMMETRIC),
    Sweep("octd", _octd, lambda s: 3 * _square_cost(s), SYMMETRIC),
    Sweep(
        "ultrametric_embedding",
        partial(_distance, function=bregcore.ultrametric_embedding),
        _square_cost,
        FINITE,
    ),
    Sweep(
        "transitive_clustering",
        _clustering,
        lambda s: _square_cost(s) + 2e-6 * s.n * (s.k + 20) if s.n > 10 else inf,
        SYMMETRIC,
    ),
]
