"""From spanning graphs to the rows that k-means clusters."""

import numpy as np
import scipy

from bregcore.divergences import Array
from bregcore.neighbors.lists import Indices, Neighbors
from bregcore.transitive.graphs import Graphs
from bregcore.transitive.threads import algebra

# Subspace iteration: with these, labels on the benchmark sets are as good as from a full SVD.
_ITERATIONS = 2
_SPARE_VECTORS = 8
_NEGLIGIBLE = 1e-6  # a singular value this far below the first is the rounding of float32
# A link that only one of its rows lists weighs this much, which was chosen on the benchmarks. It is
# dropped if it is this many times as long as all of the other row's, so remote rows stay apart.
_ONE_WAY_WEIGHT, _ONE_WAY_REACH = 0.2, 3
_SMOOTHING_STEPS = 3
# Weights fall steeply below the median, as chosen on the benchmarks. The rows of a very large
# cluster are short too, and the floor keeps it in the count.
_STEEPNESS, _LEAST_WEIGHT = 4, 0.05


def rescale(graphs: Graphs, k: int, span: float) -> float:
    """Put the graphs in a unit that suits float32, cut off at 2 units, and return that unit.

    The unit is the longest finite length, or at most `span` times the gap that parts a typical
    graph into k groups. A more remote group is no better told apart, and would drown the others.
    """
    parts = graphs.gaps, graphs.lengths
    unit = max(float(part.max(initial=0, where=part < np.inf)) for part in parts) or 1.0
    if 1 < k <= graphs.gaps.shape[1] + 1:
        parting = np.sort(np.partition(graphs.gaps, 1 - k, axis=1)[:, 1 - k])
        unit = min(unit, span * float(parting[len(parting) // 2]) or unit)
    with np.errstate(over="ignore"):
        for part in parts:
            np.minimum(np.divide(part, unit, out=part), 2, out=part)
    return unit


def singular_vectors(distances: Array, k: int, rng: np.random.Generator) -> Array:
    """The top k right singular vectors and some rougher ones, as columns; zero past the rank."""
    width = min(k + max(_SPARE_VECTORS, k // 2), len(distances))
    left = rng.normal(size=(len(distances), width))
    for _ in range(_ITERATIONS):
        left = algebra(np.linalg.qr, _product(_product(left, distances), distances.T))[0]
    vectors, values, _ = algebra(np.linalg.svd, _product(left, distances), full_matrices=False)
    return vectors * (values > _NEGLIGIBLE * values[0])


def _product(thin: Array, matrix: Array) -> Array:
    """matrixᵀ · thin in float64, computed in the matrix's type."""
    return algebra(np.matmul, thin.T.astype(matrix.dtype), matrix).astype(np.float64).T


def unit_rows(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)


def confidence(vectors: Array) -> Array:
    """Weights for k-means. Scaling a short row to length 1 magnifies noise, so it counts less."""
    squares = (vectors**2).sum(axis=1)
    typical = np.median(squares)
    return np.maximum(np.minimum(squares / (typical or 1), 1) ** _STEEPNESS, _LEAST_WEIGHT)


class Neighborhood:
    """The graph that links each row to its k nearest, itself included.

    Mutual links weigh most, so that a group of under k rows is not drawn into a larger one beside
    it. But in many columns, most rows on the rim of a cluster have no mutual link.
    """

    def __init__(self, lists: Neighbors, k: int) -> None:
        distances, indices = lists[0][:, :k], lists[1][:, :k]
        reaches, finite = distances[indices, -1], distances < np.inf
        mutual = finite & (distances <= reaches)
        near = finite & (distances / _ONE_WAY_REACH <= reaches)
        starts, shape = np.append(0, near.sum(axis=1).cumsum()), (len(near), len(near))
        weights = np.where(mutual, 1, _ONE_WAY_WEIGHT)[near]
        self.links = scipy.sparse.csr_array((weights, indices[near], starts), shape)
        self.mutual = np.array([np.nonzero(mutual)[0], indices[mutual]])

    def smoothed(self, rows: Array) -> Array:
        """Unit rows, each replaced by the direction of its neighbours' sum, again and again."""
        for _ in range(_SMOOTHING_STEPS):
            rows = self.links @ unit_rows(rows)
        return unit_rows(rows)

    def smoothest(self, vectors: Array, k: int) -> Array:
        """The k combinations of these columns that vary least along links (Rayleigh and Ritz)."""
        for _ in range(_SMOOTHING_STEPS):
            vectors = self.links @ vectors / self.links.sum(axis=1)[:, None]
        both_ways = self.links + self.links.T
        roots = np.sqrt(both_ways.sum(axis=1))[:, None]
        basis = algebra(np.linalg.qr, vectors * roots)[0] / roots
        mixtures = algebra(np.linalg.eigh, _product(basis, both_ways @ basis))[1]
        return _product(mixtures[:, -k:], basis.T)

    def cut(self, labels: Indices, n_clusters: int) -> float:
        """The normalised cut: the mean share of a cluster's mutual links that leave it."""
        ends = labels[self.mutual]
        volumes = np.bincount(ends.ravel(), minlength=n_clusters)
        leaving = np.bincount(ends[:, ends[0] != ends[1]].ravel(), minlength=n_clusters)
        return float(np.mean(np.where(volumes > 0, leaving / np.maximum(volumes, 1), 1)))
