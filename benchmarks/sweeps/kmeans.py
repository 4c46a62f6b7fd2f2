"""k-means, its seeding, labelling, centroids and the silhouette anywhere on the grid.

Under any divergence but the squared Euclidean one, the peers do a cheaper job, and are limits.
"""

from functools import partial
from math import inf
from typing import Any

import numpy as np

import bregcore
from bregcore import get_divergence

from ..cases.kmeans import (
    ITERATIONS,
    faiss_kmeans,
    narrow_counts,
    scikit_learn,
    scikit_learn_defaults,
    scikit_learn_seeds,
)
from ..grid import METRICS, SYMMETRIC, Setting, Sweep
from ..harness import Call, Race

WITH_CENTERS = [name for name in METRICS if name != "chebyshev"]
FOR_COUNTS = ["sqeuclidean", "cosine", "kl", "kl_simplex", "hellinger", "jensenshannon"]
PER_ROW = 30  # entries in a sparse row


def _rivals(setting: Setting, **peers: Call) -> dict[str, Call]:
    prefix = "" if "euclidean" in setting.metric else "limit: "
    return {prefix + name: peer for name, peer in peers.items()}


def _iterations(setting: Setting) -> Race:
    X, k = setting.rows(), setting.k
    start = bregcore.kmeans_plusplus(X, k, setting.metric, n_local_trials=1, random_state=0)[0]
    peers = {"Lloyd": partial(scikit_learn, X, start)}
    if k > 1 and setting.n * k < 1e7:
        peers["Elkan"] = partial(scikit_learn, X, start, algorithm="elkan")
    if setting.dtype == "float32":
        peers["faiss"] = partial(faiss_kmeans, X, start)

    def check(ours: Any, theirs: dict[str, Any]) -> None:
        if "Lloyd" in theirs and setting.dtype == "float64":
            np.testing.assert_allclose(ours.inertia, theirs["Lloyd"].inertia_, 1e-2, 1e-9)

    options = {"init": start, "max_iter": ITERATIONS, "tol": 0, "method": "lloyd"}
    ours = partial(bregcore.kmeans, X, k, setting.metric, **options)
    return Race(ours, _rivals(setting, **peers), check)


def _defaults(setting: Setting, X: Any = None) -> Race:
    X = setting.rows() if X is None else X
    ours = partial(bregcore.kmeans, X, setting.k, setting.metric, random_state=0)
    return Race(ours, _rivals(setting, sklearn=partial(scikit_learn_defaults, X, setting.k)))


def _sparse_defaults(setting: Setting) -> Race:
    return _defaults(setting, narrow_counts(setting.n, 10 * setting.d + PER_ROW, PER_ROW))


def _seeding(setting: Setting) -> Race:
    X = setting.rows()
    ours = partial(bregcore.kmeans_plusplus, X, setting.k, setting.metric, random_state=0)
    return Race(ours, _rivals(setting, sklearn=partial(scikit_learn_seeds, X, setting.k, 0)))


def _predict(setting: Setting) -> Race:
    X, Q = setting.rows_and_queries()
    ours = bregcore.kmeans(X, setting.k, setting.metric, max_iter=1, n_init=1, random_state=0)
    theirs = scikit_learn(X, ours.centers, 1)
    return Race(partial(ours.predict, Q), _rivals(setting, sklearn=partial(theirs.predict, Q)))


def _centroid(setting: Setting) -> Race:
    X = setting.rows()
    peers = {"limit: mean": lambda: np.isfinite(X).all() and X.mean(axis=0, dtype=np.float64)}
    return Race(partial(bregcore.centroid, X, setting.metric), peers)


def _silhouette(setting: Setting) -> Race:
    from sklearn.metrics import silhouette_score

    X, labels = setting.rows(), np.arange(setting.n) % max(setting.k, 2)
    theirs = partial(silhouette_score, X, labels, metric="euclidean")
    ours = partial(bregcore.silhouette_score, X, labels, setting.metric)
    return Race(ours, _rivals(setting, sklearn=theirs))


def _passes(setting: Setting, count: float, k: int | None = None, n: int | None = None) -> float:
    """The cost of so many passes, or inf if there may be no k clusters with a finite objective."""
    divergence, few = get_divergence(setting.metric), setting.kind in ("duplicates", "zeros")
    poles = divergence.squared().poles()
    if setting.kind == "zeros" and poles and poles.of_row:
        return inf
    if setting.k > setting.n // (40 if few else 2) + 1 or (divergence.norm and setting.d < 3):
        return inf
    return count * (n or setting.n) * (setting.d + 10) * ((k or setting.k) + 30) * 3e-11


SWEEPS = [
    Sweep("kmeans_20", _iterations, lambda s: _passes(s, 3 * ITERATIONS), WITH_CENTERS),
    Sweep("kmeans_default", _defaults, lambda s: _passes(s, 150), WITH_CENTERS),
    Sweep("kmeans_sparse", _sparse_defaults, lambda s: _passes(s, 150 + 1e5 / s.d), FOR_COUNTS),
    Sweep("kmeans_plusplus", _seeding, lambda s: _passes(s, 3 * s.k, k=10), WITH_CENTERS),
    Sweep("predict", _predict, lambda s: _passes(s, 20) + _passes(s, 2, n=s.m), WITH_CENTERS),
    Sweep("centroid", _centroid, lambda s: _passes(s, 5, k=1), WITH_CENTERS),
    Sweep("silhouette", _silhouette, lambda s: 2e-10 * s.n**2 * (s.d + 50), SYMMETRIC),
]
