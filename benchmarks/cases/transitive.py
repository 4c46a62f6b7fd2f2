"""Spanning trees, transitive distance and its clustering."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bregcore import transitive

from ..harness import Case, Race, topic_rows


def gaussian(n: int, d: int) -> Any:
    return np.random.default_rng(0).normal(size=(n, d))


def _quitefastmst(X: Any) -> Any:
    import quitefastmst

    return quitefastmst.mst_euclid(X)


def _same_weights(ours: Any, theirs: dict[str, Any]) -> None:
    for weights, *_ in theirs.values():
        np.testing.assert_allclose(ours[0], weights, rtol=1e-9)


def _tree(make: Callable[[int, int], Any], n: int, d: int) -> Race:
    X = make(n, d)
    peers = {"quitefastmst": partial(_quitefastmst, X)}
    return Race(partial(transitive.minimum_spanning_tree, X), peers, _same_weights)


def _cophenetic(X: Any) -> Any:
    """The condensed half only, which is less than we return."""
    import fastcluster
    from scipy.cluster.hierarchy import cophenet

    return cophenet(fastcluster.linkage_vector(X, "single"))


def _same_distances(ours: Any, theirs: dict[str, Any]) -> None:
    from scipy.spatial.distance import squareform

    for condensed in theirs.values():
        np.testing.assert_allclose(squareform(ours, checks=False)[::7], condensed[::7], rtol=1e-10)


def _distance(n: int, d: int) -> Race:
    X = gaussian(n, d)
    peers = {"fastcluster and cophenet": partial(_cophenetic, X)}
    return Race(partial(transitive.transitive_distance, X), peers, _same_distances)


CASES = [
    Case("spanning tree, Gaussian 1,000,000 × 2", partial(_tree, gaussian, 10**6, 2), target=2),
    Case(
        "spanning tree, Gaussian 200,000 × 5",
        partial(_tree, gaussian, 200_000, 5),
        target=2,
        quick=True,
    ),
    Case("spanning tree, 20,000 × 64 topic rows", partial(_tree, topic_rows, 20_000, 64), target=5),
    Case("transitive_distance, 10,000 × 8", partial(_distance, 10_000, 8), target=3),
]
