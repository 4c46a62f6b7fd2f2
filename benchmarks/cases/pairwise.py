"""cdist beside SciPy, scikit-learn, NumKong and the NumPy formula."""

from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import distance

import bregcore
from bregcore.datasets import topic_rows

from ..harness import Case, Race, repeated


def _numkong(X: Any, Y: Any) -> Any:
    import numkong

    return np.asarray(numkong.cdist(X, Y, metric="jensenshannon", threads=2))


def _kl_formula(X: Any, Y: Any) -> Any:
    out = X @ -np.log(Y).T
    out += (X * np.log(X) - X).sum(axis=1)[:, None]
    out += Y.sum(axis=1)
    return out


def _sklearn(X: Any, Y: Any) -> Any:
    from sklearn.metrics.pairwise import euclidean_distances

    return euclidean_distances(X, Y)


def _agree(ours: Any, theirs: dict[str, Any]) -> None:
    for name, answer in theirs.items():
        np.testing.assert_allclose(ours, answer, rtol=1e-3 if name == "NumKong" else 1e-9)


def _cdist(metric: str, n: int, times: int = 1, **peers: Any) -> Race:
    X, Y = np.split(topic_rows(2 * n, 64), 2)
    calls = {name: repeated(partial(peer, X, Y), times) for name, peer in peers.items()}
    return Race(repeated(partial(bregcore.cdist, X, Y, metric), times), calls, _agree)


_SCIPY_JS = partial(distance.cdist, metric="jensenshannon")

CASES = [
    Case(
        "cdist jensenshannon, 2000 × 2000 × 64",
        partial(_cdist, "jensenshannon", 2000, NumKong=_numkong, SciPy=_SCIPY_JS),
        target=4,
        quick=True,
    ),
    Case("cdist kl, 2000 × 2000 × 64", partial(_cdist, "kl", 2000, NumPy=_kl_formula), target=2),
    Case(
        "cdist euclidean, 2000 × 2000 × 64",
        partial(_cdist, "euclidean", 2000, sklearn=_sklearn, SciPy=distance.cdist),
        target=2,
    ),
    Case(
        "cdist jensenshannon, 5 × 5 × 64, 1000 calls",
        partial(_cdist, "jensenshannon", 5, 1000, SciPy=_SCIPY_JS),
        target=0.5,
    ),
]
