"""From spanning graphs to the rows that k-means clusters."""

import numpy as np
from scipy import sparse

from bregcore._threads import single_threaded_blas
from bregcore.divergences import Array
from bregcore.neighbors.scan import Indices, Neighbors
from bregcore.transitive.graphs import Graphs

# Subspace iteration: with these, labels on the benchmark sets are as good as from a full SVD.
_ITERATIONS = 4
_SPARE_VECTORS = 8
_NEGLIGIBLE = 1e-13  # a singular value this far below the first is rounding
_FAINT = 1e-4  # and this far below, float32 products leave its vector under three digits
# Weights fall steeply below the median, as chosen on the benchmarks. The rows of a very large
# cluster are short too, and the floor keeps it in the count.
_STEEPNESS, _LEAST_WEIGHT = 4, 0.05


def landmark_distances(graphs: Graphs, landmarks: Indices, pooling: str) -> tuple[Array, float]:
    """Pooled distances (landmarks, rows), and their unit, which lets them be held in float32.

    An infinite distance stands as twice the longest finite one.
    """
    parts = graphs.gaps, graphs.lengths
    longest = max(map(_longest_finite, parts)) or 1.0
    gaps, lengths = (_in_units(part, longest) for part in parts)
    return Graphs(gaps, graphs.places, lengths).pooled(landmarks, pooling, np.float32), longest


def _longest_finite(lengths: Array) -> float:
    longest = lengths.max(initial=0)
    return float(longest if longest < np.inf else lengths[lengths < np.inf].max(initial=0))


def _in_units(lengths: Array, longest: float) -> Array:
    shares = np.divide(lengths, longest, out=np.empty(lengths.shape, np.float32))
    return np.minimum(shares, 2, out=shares)


def singular_vectors(distances: Array, k: int, rng: np.random.Generator) -> Array:
    """The top k right singular vectors, as columns. Those past the rank are zero."""
    width = min(k + max(_SPARE_VECTORS, k // 2), len(distances))
    return _iterate(distances, k, rng.normal(size=(len(distances), width)))


def _iterate(distances: Array, k: int, start: Array) -> Array:
    left = start
    with single_threaded_blas():
        for _ in range(_ITERATIONS):
            right = np.linalg.qr(_product(left, distances))[0]
            left = np.linalg.qr(_product(right, distances.T))[0]
        vectors, values, _ = np.linalg.svd(_product(left, distances), full_matrices=False)
    if distances.dtype == np.float32 and values[k - 1] < _FAINT * values[0]:
        return _iterate(distances.astype(np.float64), k, start)
    return vectors[:, :k] * (values[:k] > _NEGLIGIBLE * values[0])


def _product(thin: Array, matrix: Array) -> Array:
    """matrixᵀ · thin in float64, computed in the matrix's type."""
    return (thin.T.astype(matrix.dtype) @ matrix).astype(np.float64, copy=False).T


def unit_rows(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def confidence(vectors: Array) -> Array:
    """Weights for k-means. Scaling a short row to length 1 magnifies noise, so it counts less."""
    squares = (vectors**2).sum(axis=1)
    typical = np.median(squares)
    return np.maximum(np.minimum(squares / (typical or 1), 1) ** _STEEPNESS, _LEAST_WEIGHT)


class Neighborhood:
    """The graph that links rows which are among each other's k nearest, and each row to itself.

    Links are mutual so that a group of under k rows is not drawn into a larger one beside it.
    """

    def __init__(self, lists: Neighbors, k: int) -> None:
        distances, indices = lists[0][:, :k], lists[1][:, :k]
        kept = (distances < np.inf) & (distances <= distances[indices, -1])
        starts = np.append(0, kept.sum(axis=1).cumsum())
        self.links = sparse.csr_array((np.ones(starts[-1]), indices[kept], starts), [len(kept)] * 2)

    def smoothed(self, rows: Array, n_steps: int) -> Array:
        """Unit rows, each replaced by the direction of its neighbours' sum, again and again."""
        for _ in range(n_steps):
            rows = unit_rows(self.links @ rows)
        return rows

    def cut(self, labels: Indices, n_clusters: int) -> float:
        """The normalised cut: the share of a cluster's links that leave it, over all clusters."""
        ends = np.array([np.repeat(labels, np.diff(self.links.indptr)), labels[self.links.indices]])
        volumes = np.bincount(ends.ravel(), minlength=n_clusters)
        leaving = np.bincount(ends[:, ends[0] != ends[1]].ravel(), minlength=n_clusters)
        return float(np.mean(np.where(volumes > 0, leaving / np.maximum(volumes, 1), 1)))
