"""Sparse counts beside fastjsd and scikit-learn."""

from functools import partial
from typing import Any

import numpy as np

import bregcore

from ..harness import Case, Race, counts, random_counts


def _fastjsd(X: Any) -> Any:
    import fastjsd

    return fastjsd.jsd_pdist(X, base=np.e, threads=2)


def _pdist(name: str) -> Race:
    def check(ours: Any, theirs: dict[str, Any]) -> None:
        np.testing.assert_allclose(ours, theirs["fastjsd"], atol=1e-7)

    X = counts(name)
    peers = {"fastjsd": partial(_fastjsd, X.toarray())}
    return Race(partial(bregcore.pdist, X, "jensenshannon"), peers, check)


def _sklearn_cosine(X: Any) -> Any:
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=10, metric="cosine").fit(X).kneighbors()


def _knn(X: Any, **peers: Any) -> Race:
    def check(ours: Any, theirs: dict[str, Any]) -> None:
        values = bregcore.paired(X[np.zeros(X.shape[0], int)], X, "jensenshannon")[1:]
        np.testing.assert_array_equal(ours[1][0], np.argsort(values, kind="stable")[:10] + 1)

    calls = {name: partial(peer, X) for name, peer in peers.items()}
    return Race(partial(bregcore.knn, X, None, 10, "jensenshannon"), calls, check)


CASES = [
    Case("pdist jensenshannon, sparse bow_pcmac", partial(_pdist, "bow_pcmac"), target=5),
    Case("pdist jensenshannon, sparse hmp_otu", partial(_pdist, "hmp_otu"), target=5),
    Case(
        "knn jensenshannon, all rows of sparse bow_pcmac",
        lambda: _knn(counts("bow_pcmac"), **{"sklearn (cosine)": _sklearn_cosine}),
        target=2,
    ),
    Case(
        "knn jensenshannon, sparse 20,000 × 1,000,000, 50 a row",
        lambda: _knn(random_counts(20_000, 1_000_000, 50)),
        quick=True,
    ),
]
