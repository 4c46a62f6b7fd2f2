"""Product structure: the groups of columns that are independent of one another.

Each variable, a column or a group of them, is cut into cells that hold equally many rows, as by a
k-d tree. Independent variables fill the table of their cells evenly, whatever their distributions,
so a test needs no permutations.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations, islice
from math import ceil, comb, log2

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from bregcore.divergences import Array
from bregcore.learn.samples import as_probability, as_samples, private_generator
from bregcore.neighbors.lists import Indices

Cells = NDArray[np.uint8]

# The usual least expected count for which a table's statistic is close to chi-squared.
_ROWS_PER_CELL = 5
# A variable has at most 2**8 cells. Finer tables cost more than the rows do, and find little more.
_MOST_LEVELS = 8
# Sets of three or more groups are tested while there are at most this many.
_MOST_SETS = 5000
# Sets are tested together, with about this many rows in all, so that the tables stay in the cache.
_BATCH_ROWS = 1 << 16


def independent_groups(X: ArrayLike, *, significance: float = 0.01) -> list[list[int]]:
    """Split the columns into groups such that the distribution is the product of the groups'.

    Columns are joined when a test finds them dependent: first in pairs, and then as whole groups,
    two, three and more at a time. So a column that is the exclusive or of two others joins them,
    though it is independent of each.

    Parameters
    ----------
    X : array of shape (n, d)
        At least 20 independent draws. Only the order of each column's values matters; ties are
        broken at random, the same way on every call.
    significance : float
        The chance, over all tests together, of joining any groups that are independent. A
        dependence too weak for n rows to show goes unnoticed.

    Returns
    -------
    list of lists of int
        Ascending, and in the order of their first columns.

    Notes
    -----
    O(d² n log n) time and O(nd) memory. Sets of three or more groups are tested while there are at
    most 5,000 of that size: triples among 32 groups, and every set among 14.

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import independent_groups
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 1000))
    >>> independent_groups(np.column_stack([np.cos(3 * a), b, np.sin(3 * a), c, b**2]))
    [[0, 2], [1, 4], [3]]
    """
    significance = as_probability(significance, "significance")
    X = as_samples(X, "X", "independent_groups", 4 * _ROWS_PER_CELL)
    rng = private_generator()
    ranks = [_ranks(column, rng) for column in X.T]
    cells_of = cache(lambda *group: _cells([ranks[column] for column in group]))
    leaders = np.arange(len(ranks))  # the first column of each column's group

    # The rounds spend 1/2, 1/4, 1/8 and so on of the significance.
    _join_dependent(leaders, cells_of, 2, significance / 2)
    for size in range(2, int(log2(len(X) / _ROWS_PER_CELL)) + 1):
        if size > 2 and comb(len(set(leaders)), size) > _MOST_SETS:
            break
        _join_dependent(leaders, cells_of, size, significance / 2**size)
    return _groups(leaders)


def _ranks(column: Array, rng: np.random.Generator) -> Indices:
    noise, order = rng.random(len(column)), column.argsort()
    if (column[order[1:]] == column[order[:-1]]).any():
        order = np.lexsort((noise, column))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _groups(leaders: Indices) -> list[list[int]]:
    return [np.flatnonzero(leaders == leader).tolist() for leader in np.unique(leaders)]


def _join_dependent(
    leaders: Indices, cells_of: Callable[..., Cells], size: int, level: float
) -> None:
    """Test every set of this many of the present groups, at this significance for them all."""
    groups, firsts = _groups(leaders), np.unique(leaders)
    if len(groups) < size:
        return
    cells = np.array([cells_of(*group) for group in groups])
    sets = combinations(range(len(groups)), size)
    while len(batch := np.array(list(islice(sets, 1 + _BATCH_ROWS // cells.shape[1])))):
        batch = batch[np.ptp(leaders[firsts[batch]], axis=1) > 0]  # not yet joined
        if not len(batch):
            continue
        for found in batch[_p_values(cells[batch.T]) * comb(len(groups), size) < level]:
            joined = leaders[firsts[found]]
            leaders[np.isin(leaders, joined)] = joined.min()


def _cells(ranks: list[Indices]) -> Cells:
    """Each row's leaf in a tree of median splits that takes the columns in turn.

    The leading bits of a leaf's number are the numbers of the larger cells around it.
    """
    n = len(ranks[0])
    if len(ranks) == 1:
        return ((ranks[0] << _MOST_LEVELS) // n).astype(np.uint8)
    cells, places = np.zeros(n, np.uint8), np.arange(n)
    for level in range(_MOST_LEVELS):
        by_rank = np.empty_like(places)
        by_rank[ranks[level % len(ranks)]] = places
        order = by_rank[cells[by_rank].argsort(kind="stable")]  # a radix sort, for bytes
        cells[order] = (places << level + 1) // n
    return cells


def _p_values(cells: Cells) -> Array:
    """For cells[variable, set, row]: of each set's variables having no joint interaction.

    Tables of several resolutions are tested, with Bonferroni's rule over them.
    """
    size, _, n = cells.shape
    finest = min(int(log2(n / _ROWS_PER_CELL) / size), _MOST_LEVELS)
    p_values, tables = [], _tables(cells, finest)
    for _ in range(finest):
        p_values.append(_interaction(tables, n))
        for _ in range(size):  # merge neighbouring cells, along each variable in turn
            tables = np.moveaxis(tables[:, ::2] + tables[:, 1::2], 1, -1)
    if size == 2:
        # Rare values that come together crowd one small cell, which a sum over cells would miss.
        # A cell's count is hypergeometric, and the Poisson tail lies above that one's.
        tables = _tables(cells, min(finest + 2, _MOST_LEVELS))
        expected = ceil(n / tables.shape[1]) ** 2 / n
        tails = scipy.special.pdtrc(tables.max(axis=(1, 2)) - 1, expected)
        p_values.append(tables[0].size * tails)
    return np.min(p_values, axis=0) * len(p_values)


def _tables(cells: Cells, levels: int) -> Indices:
    """Each set's count of rows in each combination of cells, with 2**levels to a variable."""
    size, n_sets, _ = cells.shape
    codes = np.arange(n_sets, dtype=np.uint32)[:, None]
    for variable in cells:
        codes = codes << levels | variable >> _MOST_LEVELS - levels
    counts = np.bincount(codes.ravel(), minlength=n_sets << levels * size)
    return counts.reshape(n_sets, *[1 << levels] * size)


def _interaction(tables: Indices, n: int) -> Array:
    """The chi-squared test of what no smaller set of the variables explains: Pearson's, for two.

    Leaving the smaller sets out keeps a dependent pair from dragging a third variable in with it.
    """
    size, side = tables.ndim - 1, tables.shape[1]
    excess = np.moveaxis(tables, 0, -1).astype(np.float64, order="C")  # for long inner loops
    for axis in range(size):
        excess -= excess.sum(axis=axis, keepdims=True) / side
    squares = np.square(excess).reshape(-1, len(tables)).sum(axis=0)
    return scipy.special.chdtrc((side - 1) ** size, squares * side**size / n)
