"""Rows under a symmetric divergence, or their precomputed distances, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from math import isqrt

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.boruvka import lists_within
from bregcore._kernels.pairwise import measure_all
from bregcore._kernels.parallel import max_threads
from bregcore._kernels.prim import prim
from bregcore._rows import as_rows, check_columns
from bregcore._rows.checks import as_floats, as_matrix, float_type, real_array
from bregcore.divergences import Array, Divergence, Metric, symmetric_divergence
from bregcore.neighbors.scan import Indices, Neighbors
from bregcore.transitive.boruvka import Tree, boruvka
from bregcore.transitive.search import searcher_for
from bregcore.transitive.threads import side_by_side

# Borůvka's cost for small inputs, which is mostly that of setting its searches up.
_BORUVKA_NANOSECONDS = 200_000
_BORUVKA_NANOSECONDS_PER_ROW = 500
_LARGEST_SIDE_BY_SIDE = 10_000  # a larger sample keeps all threads busy by itself
_KNOWN_LENGTH = 16  # entries of a list at hand that a sample keeps, which cost only a copy
# How far a matrix may be from symmetric, by bytes per entry: ten times the rounding of `cdist`.
_ASYMMETRY = {8: 1e-9, 4: 1e-4}
_BLOCK = 256  # rows of a matrix handled at a time, so that a tile's transpose stays in the cache


class Space(ABC):
    """n points. *Queries* are points too, in the form that `points` and `admit` give."""

    n: int
    dtype: type[np.floating]  # of results

    @abstractmethod
    def points(self, indices: Indices) -> Array:
        """These ascending points, as queries. Never change them."""

    @abstractmethod
    def admit(self, X: ArrayLike, argument: str) -> Array:
        """Check a user's new points, and make them queries."""

    @abstractmethod
    def subset(self, indices: Indices) -> "Space":
        """The space of these ascending points, which answers the same queries."""

    def for_queries(self) -> "Space":
        """A space that need only `admit` and answer `nearest`, and so may hold less."""
        return self

    @abstractmethod
    def nearest(self, queries: Array, k: int) -> Neighbors:
        """Each query's k nearest points, ties going to the lowest. Those at infinity may be −1."""

    @abstractmethod
    def square(self) -> Array:
        """All distances, as a new float64 matrix."""

    @abstractmethod
    def trees(self, samples: Indices, lists: Neighbors | None = None) -> Iterator[Tree]:
        """The minimum spanning tree of each ascending sample, in the sample's own numbering.

        `lists`, each point's nearest points, saves time if it is at hand.
        """


class Measured(Space):
    """Prepared rows, dense or sparse."""

    def __init__(self, rows: Array, divergence: Divergence, dtype: type, n_columns: int) -> None:
        self.rows, self.divergence, self.n_columns = rows, divergence, n_columns
        self.n, self.dtype = len(rows), dtype

    def points(self, indices: Indices) -> Array:
        return self.rows if len(indices) == self.n else self.rows[indices]

    def admit(self, X: ArrayLike, argument: str) -> Array:
        rows = as_rows(X, self.divergence, argument, allow_empty=True, sparse=True)
        check_columns(rows.n_columns, argument, self.n_columns, "the fitted X")
        return rows.whole()

    def subset(self, indices: Indices) -> "Measured":
        return Measured(self.rows[indices], self.divergence, self.dtype, self.n_columns)

    def nearest(self, queries: Array, k: int) -> Neighbors:
        searcher = searcher_for(self.rows, queries, self.divergence)
        return searcher(self.rows, self.divergence).nearest(queries, k)

    def square(self) -> Array:
        # By the direct form, so that these are the very numbers that the trees hold.
        out = np.empty((self.n, self.n))
        measure_all(self.divergence.form, self.rows, self.rows, out)
        return out

    def trees(self, samples: Indices, lists: Neighbors | None = None) -> Iterator[Tree]:
        if self._prim_is_quicker(*samples.shape):
            return _prim_trees(prim(self.divergence.form, self.rows, samples), samples)
        typical = self.points(samples[0])
        searcher = searcher_for(typical, typical, self.divergence)

        def tree_of(sample: Indices) -> Tree:
            known = lists and lists_within(*lists, sample, _KNOWN_LENGTH)
            return boruvka(searcher(self.points(sample), self.divergence), known)

        large = samples.shape[1] > _LARGEST_SIDE_BY_SIDE
        return map(tree_of, samples) if large else side_by_side(tree_of, samples)

    def _prim_is_quicker(self, n_trees: int, size: int) -> bool:
        pair = 2 + self.divergence.form.cost * self.rows.shape[1]
        nanoseconds = pair * size * (size - 1) / 2 / min(n_trees, max_threads())
        return nanoseconds < _BORUVKA_NANOSECONDS + _BORUVKA_NANOSECONDS_PER_ROW * size


class Precomputed(Space):
    """Some `members` of a square matrix. A query is a row of distances to all its columns."""

    def __init__(self, matrix: Array, members: Indices) -> None:
        self.matrix, self.members = matrix, members
        self.n, self.dtype = len(members), float_type(matrix.dtype)

    def points(self, indices: Indices) -> Array:
        every = len(indices) == len(self.matrix)
        return self.matrix if every else self.matrix[self.members[indices]]

    def admit(self, X: ArrayLike, argument: str) -> Array:
        distances = as_matrix(X, argument)
        check_columns(distances.shape[1], argument, self.matrix.shape[1], "the fitted X")
        return _check_distances(distances, argument)

    def subset(self, indices: Indices) -> "Precomputed":
        return Precomputed(self.matrix, self.members[indices])

    def for_queries(self) -> "Precomputed":
        return Precomputed(self.matrix[:0].copy(), self.members)

    def nearest(self, queries: Array, k: int) -> Neighbors:
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        for start in range(0, len(queries), _BLOCK):
            span = slice(start, start + _BLOCK)
            distances[span], indices[span] = _least(queries[span].take(self.members, axis=1), k)
        return distances, indices

    def square(self) -> Array:
        out = self.matrix[np.ix_(self.members, self.members)].astype(np.float64, copy=False)
        np.fill_diagonal(out, 0)
        return np.minimum(out, out.T)

    def trees(self, samples: Indices, lists: Neighbors | None = None) -> Iterator[Tree]:
        samples = self.members[samples]
        return _prim_trees(prim(None, self.matrix, samples), samples)


def _prim_trees(trees: Tree, samples: Indices) -> Iterator[Tree]:
    for weights, edges, sample in zip(*trees, samples, strict=True):
        yield weights, np.searchsorted(sample, edges)


def _least(values: Array, k: int) -> Neighbors:
    """The k least of each row, ascending, with ties in column order."""
    limit = np.partition(values, k - 1, axis=1)[:, k - 1 : k]
    below, tied = values < limit, values == limit
    kept = below | (tied & (tied.cumsum(axis=1) <= k - below.sum(axis=1, keepdims=True)))
    least, columns = values[kept].reshape(-1, k), np.nonzero(kept)[1].reshape(-1, k)
    order = np.argsort(least, axis=1, kind="stable")
    return np.take_along_axis(least, order, 1), np.take_along_axis(columns, order, 1)


def as_space(X: ArrayLike, metric: Metric, needed_by: str) -> Space:
    """Check a user's rows, or with "precomputed", their square or condensed distances."""
    if metric != "precomputed":
        divergence = symmetric_divergence(metric, needed_by)
        rows = as_rows(X, divergence, sparse=True)
        return Measured(rows.whole(), divergence, rows.dtype, rows.n_columns)
    matrix = as_floats(real_array(X, "X"))
    if matrix.ndim == 1:
        from scipy.spatial.distance import squareform  # slow to import, and rarely needed

        check_condensed(matrix)
        matrix = squareform(matrix)
    else:
        _check_square(matrix, needed_by)
    return Precomputed(matrix, np.arange(len(matrix)))


def check_condensed(distances: Array) -> int:
    """The number of points between which these are the condensed distances."""
    n = isqrt(2 * len(distances)) + 1
    if n * (n - 1) != 2 * len(distances):
        raise ValueError(
            f"a 1-D X holds condensed distances, n (n − 1) / 2 of them, but it has "
            f"{len(distances)}. Use reshape(-1, 1) if it is one column of data."
        )
    _check_distances(distances, "X")
    return n


def _check_distances(distances: Array, argument: str) -> Array:
    if not distances.min(initial=0) >= 0:
        place = np.unravel_index(np.argmin(distances >= 0), distances.shape)
        raise ValueError(
            f"distances must not be negative or NaN, but {argument}[{', '.join(map(str, place))}] "
            f"is {distances[place]}. Use inf for a missing edge."
        )
    return distances


def _check_square(matrix: Array, needed_by: str) -> None:
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(
            f'with "precomputed", X must be a square or condensed matrix of distances, but its '
            f"shape is {matrix.shape}."
        )
    _check_distances(matrix, "X")
    tolerance = _ASYMMETRY[matrix.itemsize]
    for i in np.flatnonzero(matrix.diagonal()):
        if matrix[i, i] > tolerance * matrix[i].max(initial=0, where=matrix[i] < np.inf):
            raise ValueError(
                f"a row is at distance 0 from itself, but X[{i}, {i}] is {matrix[i, i]}. If these "
                "are similarities, turn them into distances."
            )
    for top in range(0, len(matrix), _BLOCK):
        upper, lower = matrix[top : top + _BLOCK, top:], matrix[top:, top : top + _BLOCK].T
        if np.array_equal(upper, lower) or (close := np.isclose(upper, lower, tolerance, 0)).all():
            continue
        i, j = np.argwhere(~close)[0] + top
        raise ValueError(
            f"{needed_by} needs a symmetric matrix, but X[{i}, {j}] is {matrix[i, j]} and "
            f"X[{j}, {i}] is {matrix[j, i]}. Pass (X + X.T) / 2, or use a symmetric metric such as "
            '"jeffreys", "js" or "jensenshannon".'
        )
