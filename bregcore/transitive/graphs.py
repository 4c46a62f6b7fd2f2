"""Diversified spanning graphs, and the order-constrained transitive distance that they pool."""

from dataclasses import dataclass
from math import ceil, log
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.dendrogram import line_up, merges
from bregcore._kernels.pooling import hang, pool
from bregcore._rows.checks import RandomState, as_choice, as_count, as_generator, check_fits
from bregcore.divergences import Array, Metric
from bregcore.neighbors.scan import Indices, Neighbors
from bregcore.transitive.boruvka import Tree
from bregcore.transitive.space import Space, as_space

POOLINGS = ("min", "mean")

# A longer neighbour list costs about as much as measuring this many more pairs per entry.
_PAIRS_PER_ENTRY = 10


@dataclass(frozen=True)
class Graphs:
    """Spanning graphs of one space, with a row of each array per graph.

    Each is a clique of samples, kept as the gaps between their places in a line (see `line_up`).
    Every point hangs on one place, at some length.
    """

    gaps: Array
    places: NDArray[np.int32]
    lengths: Array

    @classmethod
    def on_samples(cls, space: Space, samples: Indices, lists: Neighbors) -> "Graphs":
        """The graphs of these samples. `lists` are all points' nearest."""
        lines, gaps = space.lines(samples, lists)
        return cls(gaps, *hang(*space.source(), *lists, lines))

    @classmethod
    def of_tree(cls, tree: Tree) -> "Graphs":
        """The one graph that samples every point."""
        line, gaps = line_up(merges(*tree))
        return cls(gaps[None], np.argsort(line).astype(np.int32)[None], np.zeros((1, len(line))))

    def pooled(self, landmarks: Indices, pooling: str, dtype: type) -> Array:
        """The pooled distance from each landmark to each point, computed in the type of `gaps`."""
        out: Array = np.empty((len(landmarks), self.places.shape[1]), dtype)
        return pool(self.gaps, self.places, self.lengths, landmarks, pooling == "mean", out)

    def square(self, pooling: str, dtype: type) -> Array:
        out = self.pooled(np.arange(self.places.shape[1]), pooling, dtype)
        np.fill_diagonal(out, 0)  # a path from a row to itself need not go by its sample
        return out


def draw_samples(n: int, size: int, n_graphs: int, rng: np.random.Generator) -> Indices:
    """The ascending sample of each graph. If that is every row, one graph stands for all."""
    if size == n:
        return np.arange(n)[None]
    return np.sort([rng.choice(n, size, replace=False, shuffle=False) for _ in range(n_graphs)])


def sample_size(rate: float, n: int) -> int:
    return max(1, round(rate * n))


def list_length(size: int, n: int, n_graphs: int) -> int:
    """How many neighbours to list, for samples of this size.

    A list of k misses a graph's samples with chance e^(−k · rate), and then all are measured. This
    is the k at which the two costs add up to the least.
    """
    rate = size / n
    return min(max(ceil(log(n_graphs * size * rate / _PAIRS_PER_ENTRY) / rate), 1), n)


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
    lists = space.nearest(points, list_length(size, space.n, n_graphs))
    samples = draw_samples(space.n, size, n_graphs, rng)
    return Graphs.on_samples(space, samples, lists).square(pooling, space.dtype)
