"""Spanning trees, transitive distance and its clustering."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from bregcore import transitive
from bregcore.datasets import topic_rows

from ..harness import Case, Race, dataset


def gaussian(n: int, d: int) -> Any:
    return np.random.default_rng(0).normal(size=(n, d))


def quitefast(X: Any) -> Any:
    import quitefastmst

    return quitefastmst.mst_euclid(X)


def _same_weights(ours: Any, theirs: dict[str, Any]) -> None:
    for weights, *_ in theirs.values():
        np.testing.assert_allclose(ours[0], weights, rtol=1e-9)


def _tree(make: Callable[[int, int], Any], n: int, d: int) -> Race:
    X = make(n, d)
    peers = {"quitefastmst": partial(quitefast, X)}
    return Race(partial(transitive.minimum_spanning_tree, X), peers, _same_weights)


def cophenetic(X: Any) -> Any:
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
    peers = {"fastcluster and cophenet": partial(cophenetic, X)}
    return Race(partial(transitive.transitive_distance, X), peers, _same_distances)


# The share of the energy that PCA keeps, and whether it whitens.
IMAGE_SETS = {"yaleb": (0.99, True), "usps": (0.985, False)}


@cache
def images(name: str, energy: float, whiten: bool) -> tuple[Any, Any]:
    """PCA scores with rows scaled to unit length, and the classes, from 0."""
    data = dataset(name)
    pixels = data["X"] - data["X"].mean(axis=0)
    variances, axes = np.linalg.eigh(pixels.T @ pixels)
    variances, axes = variances[::-1], axes[:, ::-1]
    kept = np.searchsorted(variances.cumsum(), energy * variances.sum()) + 1
    scores = pixels @ (axes[:, :kept] / (np.sqrt(variances[:kept]) if whiten else 1))
    classes = np.unique(data["y"], return_inverse=True)[1]
    return scores / np.linalg.norm(scores, axis=1, keepdims=True), classes


def accuracy(classes: Any, labels: Any) -> float:
    """The percentage of rows that are right under the best matching of clusters to classes."""
    counts = np.zeros((classes.max() + 1, labels.max() + 1))
    np.add.at(counts, (classes, labels), 1)
    return 100 * counts[linear_sum_assignment(-counts)].sum() / len(classes)


def spectral(X: Any, k: int, seed: int = 0) -> Any:
    from sklearn.cluster import SpectralClustering

    return SpectralClustering(k, affinity="nearest_neighbors", random_state=seed).fit_predict(X)


def _digits(**options: Any) -> Race:
    X, classes = images("usps", *IMAGE_SETS["usps"])

    def check(ours: Any, theirs: dict[str, Any]) -> str:
        answers = {"bregcore": ours.labels} | theirs
        return ", ".join(f"{name} {accuracy(classes, answers[name]):.1f}%" for name in answers)

    ours = partial(transitive.transitive_clustering, X, 10, random_state=0, **options)
    return Race(ours, {"spectral clustering": partial(spectral, X, 10)}, check)


def _blobs(n: int) -> Race:
    classes = np.arange(n) % 8
    X = gaussian(n, 8) + 6 * np.eye(8)[classes]
    ours = partial(transitive.transitive_clustering, X, 8, random_state=0)
    return Race(ours, check=lambda result, _: f"{accuracy(classes, result.labels):.1f}% right")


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
    Case(
        "transitive_clustering, USPS, rate 0.06, 500 graphs",
        partial(_digits, sampling_rate=0.06, n_graphs=500),
        target=2,
    ),
    Case("transitive_clustering, USPS, defaults", _digits, target=1),
    Case("transitive_clustering, 100,000 × 8", partial(_blobs, 10**5)),
    Case("transitive_clustering, 1,000,000 × 8", partial(_blobs, 10**6)),
]
