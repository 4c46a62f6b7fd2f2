"""k-means and its seeding beside scikit-learn and faiss: 20 iterations from the same start."""

from functools import partial
from typing import Any

import numpy as np

from bregcore import kmeans, kmeans_plusplus, knn
from bregcore.datasets import topic_rows

from ..harness import Case, Race, random_counts

ITERATIONS = 20
DRAWS, SEEDED_ROWS = 30, 10_000
SHAPES = {"200,000 × 32, k = 100": (200_000, 32, 100), "1e6 × 4, k = 16": (1_000_000, 4, 16)}


def scikit_learn(X: Any, start: Any, iterations: int = ITERATIONS, **options: Any) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(len(start), init=start, n_init=1, max_iter=iterations, tol=0, **options).fit(X)


def faiss_kmeans(X: Any, start: Any) -> Any:
    import faiss

    every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
    model = faiss.Kmeans(X.shape[1], len(start), niter=ITERATIONS, **every_row)
    model.train(X, init_centroids=start)
    return model.centroids


def objective(X: Any, centers: Any, metric: str = "sqeuclidean") -> float:
    return float(knn(centers, X, 1, metric)[0].sum(dtype=np.float64))


def _check_lloyd(X: Any, metric: str, ours: Any, theirs: dict[str, Any]) -> None:
    assert ours.n_iter == ITERATIONS
    np.testing.assert_allclose(ours.inertia, objective(X, ours.centers, metric), rtol=1e-6)
    for answer in theirs.values() if metric == "sqeuclidean" else ():
        centers = getattr(answer, "cluster_centers_", answer)
        np.testing.assert_allclose(ours.inertia, objective(X, centers), rtol=1e-4)


def _lloyd(shape: tuple[int, int, int], metric: str, dtype: type = np.float64) -> Race:
    n, d, k = shape
    X = topic_rows(n, d, dtype)
    peers = {"scikit-learn, Euclidean": partial(scikit_learn, X, X[:k])}
    if dtype is np.float32:
        peers["faiss"] = partial(faiss_kmeans, X, X[:k])
    ours = partial(kmeans, X, k, metric, init=X[:k], max_iter=ITERATIONS, tol=0)
    return Race(ours, peers, partial(_check_lloyd, X, metric))


def scikit_learn_seeds(X: Any, k: int, random_state: int) -> Any:
    import sklearn.cluster

    return sklearn.cluster.kmeans_plusplus(X, k, random_state=random_state)


def _seeding(shape: tuple[int, int, int]) -> Race:
    n, d, k = shape
    X = topic_rows(n, d)

    def check(ours: Any, peers: dict[str, Any]) -> str:
        """One draw says little, so compare the means of many, on a sample of the rows."""
        sample = X[:SEEDED_ROWS]
        mine, theirs = (
            np.array([objective(sample, seeds(sample, k, random_state=s)[0]) for s in range(DRAWS)])
            for seeds in (kmeans_plusplus, scikit_learn_seeds)
        )
        ratio = mine.mean() / theirs.mean()
        error = np.sqrt((mine.var(ddof=1) + theirs.var(ddof=1)) / DRAWS) / theirs.mean()
        assert ratio < 1 + 3 * error
        return f"mean objective of {DRAWS} draws: {ratio:.3f} ± {error:.3f} of theirs"

    ours = partial(kmeans_plusplus, X, k, random_state=0)
    return Race(ours, {"scikit-learn": partial(scikit_learn_seeds, X, k, 0)}, check)


def narrow_counts(n: int, d: int, per_row: int) -> Any:
    """Random counts with the 32-bit indices that scikit-learn needs."""
    X = random_counts(n, d, per_row)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X


def scikit_learn_defaults(X: Any, k: int) -> Any:
    from sklearn.cluster import KMeans

    return KMeans(k, random_state=0).fit(X)


def _sparse_defaults() -> Race:
    """Counts with no clusters to find, on which Hartigan's moves take longest to settle."""
    X = narrow_counts(20_000, 10_000, 100)

    def check(ours: Any, peers: dict[str, Any]) -> str:
        assert ours.converged
        return f"{ours.n_iter} iterations to their {peers['scikit-learn, Euclidean'].n_iter_}"

    ours = partial(kmeans, X, 20, "kl_simplex", random_state=0)
    return Race(ours, {"scikit-learn, Euclidean": partial(scikit_learn_defaults, X, 20)}, check)


def _sparse(iterations: int = 2) -> Race:
    """From rows with a floor. Two iterations, since scikit-learn stops there on these counts."""
    X = narrow_counts(100_000, 50_000, 100)
    start = X[:50].toarray() + 100 / 50_000

    def check(ours: Any, peers: dict[str, Any]) -> str:
        assert ours.n_iter == peers["scikit-learn, Euclidean"].n_iter_ == iterations
        assert np.isfinite(ours.inertia)
        return f"{iterations} iterations each"

    ours = partial(kmeans, X, 50, "kl_simplex", init=start, max_iter=iterations, tol=0)
    return Race(
        ours, {"scikit-learn, Euclidean": partial(scikit_learn, X, start, iterations)}, check
    )


CASES = [
    case
    for name, shape in SHAPES.items()
    for case in (
        Case(
            f"kmeans, sqeuclidean, {name}", partial(_lloyd, shape, "sqeuclidean"), 3, shape[1] == 4
        ),
        Case(f"kmeans, float32, {name}", partial(_lloyd, shape, "sqeuclidean", np.float32), 2),
        Case(f"kmeans, kl, {name}", partial(_lloyd, shape, "kl"), 2),
        Case(f"kmeans, itakura_saito, {name}", partial(_lloyd, shape, "itakura_saito"), 2),
        Case(f"kmeans, js, {name}", partial(_lloyd, shape, "js"), 1 / 3),
        Case(f"kmeans_plusplus, {name}", partial(_seeding, shape), 3),
    )
]
CASES += [
    Case("kmeans, kl_simplex, sparse 100,000 × 50,000, k = 50", _sparse, 2),
    Case("kmeans, kl_simplex, sparse 20,000 × 10,000, k = 20, all defaults", _sparse_defaults),
]
