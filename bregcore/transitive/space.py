"""Rows under a symmetric divergence, or their precomputed distances, behind one interface."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregcore._checks import as_floats, as_matrix, float_type, real_array
from bregcore._kernels.boruvka import lists_within
from bregcore._kernels.dendrogram import ascending, line_up, merges
from bregcore._kernels.form import Form
from bregcore._kernels.pairwise import measure_all
from bregcore._kernels.prim import prim
from bregcore._rows import Block, as_rows, check_columns
from bregcore.divergences import Array, Divergence, Metric, symmetric_divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Indices, Neighbors
from bregcore.neighbors.plans import tree_pays
from bregcore.neighbors.scan import scan_block
from bregcore.transitive.boruvka import Boruvka, Tree, spanning_tree, wants_tree
from bregcore.transitive.checks import check_condensed, check_distances, check_square
from bregcore.transitive.threads import side_by_side

Lines = tuple[Indices, Array]  # each sample's points in line (T, m), and the gaps between them

# Rough times, which choose the algorithm. Prim's takes this long per pair, besides measuring it.
_PRIM_NANOSECONDS = 3
# Borůvka's takes this long to start and per row, and measures this many pairs per row. Where it
# has to list neighbours first, that takes this long per row and column, up to this many columns.
_BORUVKA_NANOSECONDS, _BORUVKA_NANOSECONDS_PER_ROW, _BORUVKA_PAIRS_PER_ROW = 100_000, 130, 16
_LISTING_NANOSECONDS, _WIDEST_PRUNED = 110, 16
_LARGEST_TABLE = 700  # points. Among more, graphs come quicker from lists than from all distances
_LARGEST_SIDE_BY_SIDE = 10_000  # a larger sample keeps all threads busy by itself
_KNOWN_LENGTH = 16  # entries of a list at hand that a sample keeps, which cost only a copy
_BLOCK = 256  # queries whose rows of a matrix are copied at a time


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

    @abstractmethod
    def nearest(self, queries: Array, k: int) -> Neighbors:
        """Each query's k nearest points, ties going to the lowest. Those at infinity may be −1."""

    @abstractmethod
    def square(self) -> Array:
        """All distances, as a new float64 matrix."""

    @abstractmethod
    def source(self) -> tuple[Form | None, Array]:
        """What kernels weigh edges by: a form and its rows, or None and the distances."""

    def for_graphs(self) -> "Space":
        """The same points, in the form that is quickest to make many spanning graphs of."""
        return self

    def for_queries(self) -> "Space":
        """A space that need only `admit` and answer `nearest`."""
        return self

    @abstractmethod
    def tree(self) -> Tree:
        """The minimum spanning tree, ascending, in float64."""

    def lines(self, samples: Indices, lists: Neighbors) -> Lines:
        """Line up each ascending sample (see `line_up`). `lists` are all points' nearest."""
        gaps, _, lines = prim(*self.source(), self.n, samples)  # Prim's order is such a line
        return lines, gaps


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
        dense = isinstance(self.rows, np.ndarray) and isinstance(queries, np.ndarray)
        if dense and tree_pays(self.rows, queries, k, self.divergence):
            return Index.build(self.rows, self.divergence).nearest(queries, k)
        return scan_block(Block(self.rows, 0), self.divergence, queries, k)

    def square(self) -> Array:
        return scipy.spatial.distance.squareform(self._condensed())

    def _condensed(self) -> Array:
        # By the direct form, so that these are the very numbers that the trees hold.
        condensed = np.empty(self.n * (self.n - 1) // 2)
        measure_all(self.divergence.form, self.rows, self.rows, condensed)
        return condensed

    def source(self) -> tuple[Form, Array]:
        return self.divergence.form, self.rows

    def for_graphs(self) -> Space:
        return Precomputed(self.square(), np.arange(self.n)) if self.n <= _LARGEST_TABLE else self

    def tree(self) -> Tree:
        if self._takes_prim(self.n, listed=False):
            return _by_prim(self._condensed(), self.n)
        return ascending(*spanning_tree(self.rows, self.divergence))

    def lines(self, samples: Indices, lists: Neighbors) -> Lines:
        if self._takes_prim(samples.shape[1], listed=True):
            return super().lines(samples, lists)
        on_tree = wants_tree(self.points(samples[0]), self.divergence)

        def line_of(sample: Indices) -> Lines:
            known = lists_within(*lists, sample, _KNOWN_LENGTH)
            tree = Boruvka(self.points(sample), self.divergence, on_tree).tree(known)
            line, gaps = line_up(merges(*ascending(*tree)))
            return sample[line], gaps

        each = map if samples.shape[1] > _LARGEST_SIDE_BY_SIDE else side_by_side
        lines, gaps = zip(*each(line_of, samples), strict=True)
        return np.array(lines), np.array(gaps)

    def _takes_prim(self, size: int, *, listed: bool) -> bool:
        width = self.rows.shape[1]
        pair = self.divergence.form.cost * width
        per_row = _BORUVKA_NANOSECONDS_PER_ROW + _BORUVKA_PAIRS_PER_ROW * pair
        per_row += 0 if listed else _LISTING_NANOSECONDS * min(width, _WIDEST_PRUNED)
        return size * size / 2 * (_PRIM_NANOSECONDS + pair) < _BORUVKA_NANOSECONDS + per_row * size


class Precomputed(Space):
    """The points that are some columns, `members`, of a matrix. A query is a whole row of it.

    `matrix` holds the members' rows. If all are members, it may be condensed.
    """

    def __init__(self, matrix: Array, members: Indices) -> None:
        self.matrix, self.members = matrix, members
        self.n, self.dtype = len(members), float_type(matrix.dtype)

    @cached_property
    def _rows(self) -> Array:
        condensed = self.matrix.ndim == 1
        return scipy.spatial.distance.squareform(self.matrix) if condensed else self.matrix

    @cached_property
    def _table(self) -> Array:
        return self._columns(self._rows)

    def points(self, indices: Indices) -> Array:
        return self._rows if len(indices) == self.n else self._rows[indices]

    def admit(self, X: ArrayLike, argument: str) -> Array:
        distances = as_matrix(X, argument)
        check_columns(distances.shape[1], argument, self.matrix.shape[1], "the fitted X")
        return check_distances(distances, argument)

    def subset(self, indices: Indices) -> "Precomputed":
        return Precomputed(self.points(indices), self.members[indices])

    def for_queries(self) -> "Precomputed":
        return Precomputed(self._rows[:0].copy(), self.members)

    def nearest(self, queries: Array, k: int) -> Neighbors:
        distances, indices = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
        for start in range(0, len(queries), _BLOCK):
            span = slice(start, start + _BLOCK)
            distances[span], indices[span] = _least(self._columns(queries[span]), k)
        return distances, indices

    def square(self) -> Array:
        out = np.minimum(self._table, self._table.T, dtype=np.float64, order="C")
        np.fill_diagonal(out, 0)
        return out

    def source(self) -> tuple[None, Array]:
        return None, self._table

    def tree(self) -> Tree:
        return _by_prim(self.matrix if self.matrix.ndim == 1 else self._table, self.n)

    def _columns(self, rows: Array) -> Array:
        return rows if rows.shape[1] == self.n else rows.take(self.members, axis=1)


def _by_prim(distances: Array, n: int) -> Tree:
    weights, edges, _ = prim(None, distances, n, np.arange(n)[None])
    return ascending(weights[0], edges[0])


def _least(values: Array, k: int) -> Neighbors:
    """The k least of each row, ascending, with ties in column order."""
    limits = np.partition(values, k - 1, axis=1)[:, k - 1 : k]
    rows, columns = np.divmod(np.flatnonzero(values <= limits), values.shape[1])
    least = values[rows, columns]
    firsts = np.searchsorted(rows, np.arange(len(values)))
    kept = np.lexsort((least, rows))[firsts[:, None] + np.arange(k)]
    return least[kept], columns[kept]


def as_space(X: ArrayLike, metric: Metric, needed_by: str) -> Space:
    """Check a user's rows, or with "precomputed", their square or condensed distances."""
    if metric != "precomputed":
        divergence = symmetric_divergence(metric, needed_by)
        rows = as_rows(X, divergence, sparse=True)
        return Measured(rows.whole(), divergence, rows.dtype, rows.n_columns)
    matrix = as_floats(real_array(X, "X"))
    n = check_condensed(matrix) if matrix.ndim == 1 else check_square(matrix, needed_by)
    return Precomputed(matrix, np.arange(n))
