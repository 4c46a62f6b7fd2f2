"""cdist beside SciPy, scikit-learn, NumKong and the NumPy formula."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

import bregcore
from bregcore.datasets import topic_rows

from ..harness import Case, Race, repeated


def numkong_cdist(X: Any, Y: Any, metric: str, threads: int = 2) -> Any:
    import numkong

    X, Y = np.ascontiguousarray(X), np.ascontiguousarray(Y)
    name = "angular" if metric == "cosine" else metric
    return np.asarray(numkong.cdist(X, Y, metric=name, threads=threads))


def sklearn_cdist(X: Any, Y: Any, metric: str) -> Any:
    from sklearn.metrics.pairwise import cosine_distances, euclidean_distances

    if metric == "cosine":
        return cosine_distances(X, Y)
    return euclidean_distances(X, Y, squared=metric == "sqeuclidean")


def _kl_formula(X: Any, Y: Any, metric: str) -> Any:
    out = X @ -np.log(Y).T
    out += (X * np.log(X) - X).sum(axis=1)[:, None]
    out += Y.sum(axis=1)
    return out


def _agree(ours: Any, theirs: dict[str, Any]) -> None:
    for name, answer in theirs.items():
        np.testing.assert_allclose(ours, answer, rtol=1e-3 if name == "NumKong" else 1e-9)


def _cdist(metric: str, n: int, times: int = 1, **peers: Any) -> Race:
    X, Y = np.split(topic_rows(2 * n, 64), 2)
    calls = {name: repeated(partial(peer, X, Y, metric), times) for name, peer in peers.items()}
    return Race(repeated(partial(bregcore.cdist, X, Y, metric), times), calls, _agree)


CASES = [
    Case(
        "cdist jensenshannon, 2000 × 2000 × 64",
        partial(_cdist, "jensenshannon", 2000, NumKong=numkong_cdist, SciPy=distance.cdist),
        target=4,
        quick=True,
    ),
    Case("cdist kl, 2000 × 2000 × 64", partial(_cdist, "kl", 2000, NumPy=_kl_formula), target=2),
    Case(
        "cdist euclidean, 2000 × 2000 × 64",
        partial(_cdist, "euclidean", 2000, sklearn=sklearn_cdist, SciPy=distance.cdist),
        target=2,
    ),
    Case(
        "cdist jensenshannon, 5 × 5 × 64, 1000 calls",
        partial(_cdist, "jensenshannon", 5, 1000, SciPy=distance.cdist),
        target=0.5,
    ),
]
