"""Diversified spanning graphs, and the order-constrained transitive distance that they pool."""

from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.dendrogram import line_up, merges
from bregcore._kernels.pooling import hang, pool
from bregcore._rows.checks import RandomState, as_choice, as_count, as_generator, check_fits
from bregcore.divergences import Array, Metric
from bregcore.neighbors.scan import Indices, Neighbors
from bregcore.transitive.space import Space, as_space
from bregcore.transitive.spanning import ascending

POOLINGS = ("min", "mean")

# A list this many times 1/rate long holds a sample of all but e^-6 of the graphs.
_SAMPLES_PER_LIST = 6
_LONGEST_LIST = 128  # beyond this, searching a graph's few samples is as quick


@dataclass(frozen=True)
class Hung:
    """Where some rows hang in each graph, and at what length: one row of each array per graph."""

    places: NDArray[np.int32]
    lengths: Array

    def __getitem__(self, rows: Indices) -> "Hung":
        return Hung(self.places.take(rows, axis=1), self.lengths.take(rows, axis=1))


class Graphs:
    """Spanning graphs of one space. Each is a clique of samples, on which all other rows hang.

    A clique is kept as its samples' places in a line and the gaps between them (see `line_up`).
    """

    def __init__(self, space: Space, samples: Indices, lists: Neighbors | None = None) -> None:
        self.space, self.samples = space, samples
        self.places = np.full((len(samples), space.n), -1, np.int32)
        self.gaps = np.empty(samples.shape)
        for graph, tree in enumerate(space.trees(samples, lists)):
            self.places[graph, samples[graph]], self.gaps[graph] = line_up(
                merges(*ascending(*tree))
            )

    def hang(self, queries: Array, lists: Neighbors) -> Hung:
        """Hang each query on its nearest sample, which is nearly always in its neighbour list."""
        places, lengths = hang(*lists, self.places)
        for graph in np.flatnonzero(places.min(axis=1) < 0):
            missed, sample = np.flatnonzero(places[graph] < 0), self.samples[graph]
            distances, nearest = self.space.subset(sample).nearest(queries[missed], 1)
            # A row at infinity from every sample is marked −1, and may as well hang on the last.
            places[graph, missed] = self.places[graph, sample[nearest[:, 0]]]
            lengths[graph, missed] = distances[:, 0]
        return Hung(places, lengths)


def pooled(gaps: Array, landmarks: Hung, rows: Hung, pooling: str, dtype: type) -> Array:
    """The pooled distance from each landmark to each row, computed in the type of `gaps`."""
    out: Array = np.empty((landmarks.places.shape[1], rows.places.shape[1]), dtype)
    arguments = rows.places, rows.lengths, landmarks.places, landmarks.lengths
    return pool(gaps, *arguments, pooling == "mean", out)


def draw_samples(n: int, size: int, n_graphs: int, rng: np.random.Generator) -> Indices:
    """The ascending sample of each graph. If that is every row, one graph stands for all."""
    if size == n:
        return np.arange(n)[None]
    return np.sort([rng.choice(n, size, replace=False, shuffle=False) for _ in range(n_graphs)])


def sample_size(rate: float, n: int) -> int:
    return max(1, round(rate * n))


def list_length(size: int, n: int) -> int:
    """How many neighbours to list, for samples of this size."""
    return min(ceil(_SAMPLES_PER_LIST * n / size), _LONGEST_LIST, n)


def as_rate(value: Any, alternative: str = "") -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(
            f"sampling_rate must be {alternative}above 0 and at most 1, but it is {value!r}."
        )
    return float(value)


def check_square_fits(n: int, dtype: type, copies: int = 1) -> None:
    shape = (n, n) if copies == 1 else (copies, n, n)
    check_fits(shape, dtype, "Use linkage or transitive_clustering, which need no such matrix.")


def octd(
    X: ArrayLike,
    metric: Metric = "euclidean",
    *,
    sampling_rate: float = 0.06,
    n_graphs: int = 500,
    pooling: str = "min",
    random_state: RandomState = None,
) -> Array:
    """Order-constrained transitive distance, approximated by random spanning graphs.

    Each graph joins a sample S of the rows in a clique, and hangs every other row on its nearest
    sample, so that no path has more than ``len(S) + 2`` nodes. The result pools the graphs'
    transitive distances.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        It must be symmetric, or "precomputed".
    sampling_rate : float
        S has ``round(sampling_rate * n)`` rows, and at least one. 1 gives `transitive_distance`.
    n_graphs : int
    pooling : {"min", "mean"}
        The least is closer to the exact distance at that order; the mean is a metric.
    random_state : int, Generator or None

    Returns
    -------
    array of shape (n, n)

    Notes
    -----
    O(n² n_graphs) time after one neighbour search, and O(n n_graphs) memory beyond the result.

    References
    ----------
    Yu, Liu, Liu, Yang, Li and Kumar, "On Order-Constrained Transitive Distance Clustering".

    Examples
    --------
    >>> from bregcore import octd
    >>> octd([[0], [1], [2], [3], [4], [5]], sampling_rate=0.3, random_state=0)[0]
    array([0., 1., 1., 1., 2., 2.])
    """
    rate, n_graphs = as_rate(sampling_rate), as_count(n_graphs, "n_graphs")
    pooling, rng = as_choice(pooling, "pooling", POOLINGS), as_generator(random_state)
    space = as_space(X, metric, "octd")
    check_square_fits(space.n, space.dtype)
    check_fits((n_graphs, space.n), np.complex128, "Use fewer graphs.")
    size, points = sample_size(rate, space.n), space.points(np.arange(space.n))
    lists = space.nearest(points, list_length(size, space.n))
    graphs = Graphs(space, draw_samples(space.n, size, n_graphs, rng), lists)
    return square_distances(graphs, graphs.hang(points, lists), pooling)


def square_distances(graphs: Graphs, rows: Hung, pooling: str) -> Array:
    out = pooled(graphs.gaps, rows, rows, pooling, graphs.space.dtype)
    np.fill_diagonal(out, 0)  # a path from a row to itself need not go by its sample
    return out
