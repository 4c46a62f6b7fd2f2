"""cdist, pdist, paired and knn on sparse rows, beside scikit-learn and the dense path.

A sparse setting has 30 times the columns of a dense one. Its kind chooses how they are filled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import bregcore
from bregcore import get_divergence

from ..grid import METRICS, Setting, Sweep
from ..harness import Race

WITH_ZEROS = [name for name in METRICS if get_divergence(name).domain.least <= 0]
SYMMETRIC = [name for name in WITH_ZEROS if get_divergence(name).symmetric]
IN_SKLEARN = {"euclidean", "cosine"}
WIDENING, MOST_DENSE_VALUES = 30, 3e6
PER_ROW = {"clustered": 60, "uniform": 20, "offset": 200, "duplicates": 20, "zeros": 3}


def _rows(setting: Setting, n: int, seed: int = 0) -> Any:
    """Columns are drawn uniformly or, for "clustered", as unevenly as words are."""
    rng, d = np.random.default_rng(seed), WIDENING * setting.d
    shape = n, min(PER_ROW[setting.kind], d // 4)
    draws = rng.random(shape)
    columns = (d**draws - 1 if setting.kind == "clustered" else d * draws).astype(np.int32)
    parts = rng.integers(1, 5, draws.size) / 64, columns.ravel(), np.arange(n + 1) * shape[1]
    X = sparse.csr_array(parts, (n, d), dtype=setting.dtype)
    X.sum_duplicates()
    X.data.clip(max=0.9, out=X.data)
    return X[rng.integers(n // 20 + 1, size=n)] if setting.kind == "duplicates" else X


def _race(setting: Setting, ours: Callable[..., Any], theirs: Any, *matrices: Any) -> Race:
    """scikit-learn's cosine stands in for the divergences that it lacks."""
    metric = setting.metric if setting.metric in IN_SKLEARN else "cosine"
    name = "scikit-learn" if metric == setting.metric else "limit: scikit-learn's cosine"
    peers = {name: partial(theirs, *matrices, metric=metric)}
    if sum(np.prod(X.shape) for X in matrices) <= MOST_DENSE_VALUES and setting.d <= 100:
        peers["dense"] = partial(ours, *(X.toarray() for X in matrices), metric=setting.metric)

    def check(answer: Any, answers: dict[str, Any]) -> None:
        for peer in answers.keys() & {"dense", "scikit-learn"}:
            if answers[peer].shape == answer.shape:
                np.testing.assert_allclose(answer, answers[peer], rtol=1e-4, atol=1e-3)

    return Race(partial(ours, *matrices, metric=setting.metric), peers, check)


def _cdist(setting: Setting) -> Race:
    from sklearn.metrics import pairwise_distances

    matrices = _rows(setting, setting.m, 1), _rows(setting, setting.n)
    return _race(setting, bregcore.cdist, pairwise_distances, *matrices)


def _pdist(setting: Setting) -> Race:
    from sklearn.metrics import pairwise_distances

    return _race(setting, bregcore.pdist, pairwise_distances, _rows(setting, setting.n))


def _paired(setting: Setting) -> Race:
    from sklearn.metrics.pairwise import PAIRED_DISTANCES

    def paired_distances(X: Any, Y: Any, metric: str) -> Any:
        return PAIRED_DISTANCES[metric](X, Y)

    matrices = _rows(setting, setting.n, 1), _rows(setting, setting.n)
    return _race(setting, bregcore.paired, paired_distances, *matrices)


def _knn(setting: Setting) -> Race:
    from sklearn.neighbors import NearestNeighbors

    def ours(X: Any, Q: Any, metric: str) -> Any:
        return bregcore.knn(X, Q, setting.k, metric)[0]

    def theirs(X: Any, Q: Any, metric: str) -> Any:
        return NearestNeighbors(n_neighbors=setting.k, metric=metric).fit(X).kneighbors(Q)[0]

    return _race(setting, ours, theirs, _rows(setting, setting.n), _rows(setting, setting.m, 1))


def _cost(setting: Setting, n_pairs: float) -> float:
    per_row = PER_ROW[setting.kind]
    return 1e-8 * n_pairs * (1 + per_row / 20) + 1e-7 * (setting.n + setting.m) * per_row


SWEEPS = [
    Sweep("sparse cdist", _cdist, lambda s: _cost(s, s.n * s.m), WITH_ZEROS),
    Sweep("sparse pdist", _pdist, lambda s: _cost(s, s.n * s.n), SYMMETRIC),
    Sweep("sparse paired", _paired, lambda s: _cost(s, s.n), WITH_ZEROS),
    Sweep("sparse knn", _knn, lambda s: _cost(s, (s.n + 50 * s.k) * s.m), WITH_ZEROS),
]
