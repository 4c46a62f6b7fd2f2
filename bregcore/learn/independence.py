"""Product structure: the groups of columns that are independent of one another.

Each variable, a column or a group of them, is cut into cells that hold equally many rows, as by a
k-d tree. Independent variables fill the table of their cells evenly, whatever their distributions,
so a test needs no permutations.
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb, log2
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, pdtrc

from bregcore.learn.samples import as_probability, as_samples, private_generator
from bregcore.neighbors.scan import Indices

if TYPE_CHECKING:
    from scipy.cluster.hierarchy import DisjointSet

# The usual least expected count for which a table's statistic is close to chi-squared.
_ROWS_PER_CELL = 5
# A variable has at most 2**8 cells. Finer tables cost more than the rows do, and find little more.
_MOST_LEVELS = 8
# Sets of three or more groups are tested while there are at most this many: about a second's work.
_MOST_SETS = 5000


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
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    significance = as_probability(significance, "significance")
    X = as_samples(X, "X", "independent_groups", 4 * _ROWS_PER_CELL)
    rng = private_generator()
    ranks = [np.lexsort((rng.random(len(X)), column)).argsort() for column in X.T]
    joined = DisjointSet(range(len(ranks)))

    # The rounds spend 1/2, 1/4, 1/8 and so on of the significance.
    _join_dependent(joined, ranks, 2, significance / 2)
    for size in range(2, int(log2(len(X) / _ROWS_PER_CELL)) + 1):
        if size > 2 and comb(joined.n_subsets, size) > _MOST_SETS:
            break
        _join_dependent(joined, ranks, size, significance / 2**size)
    return _groups(joined)


def _groups(joined: "DisjointSet") -> list[list[int]]:
    return sorted(sorted(group) for group in joined.subsets())


def _join_dependent(joined: "DisjointSet", ranks: list[Indices], size: int, level: float) -> None:
    """Test every set of this many of the present groups, at this significance for them all."""
    groups = _groups(joined)
    if len(groups) < size:
        return
    cells = {group[0]: _cells([ranks[column] for column in group]) for group in groups}
    for first, *others in combinations(cells, size):
        if all(joined.connected(first, other) for other in others):
            continue
        if _p_value([cells[key] for key in (first, *others)]) * comb(len(groups), size) < level:
            for other in others:
                joined.merge(first, other)


def _cells(ranks: list[Indices]) -> Indices:
    """Each row's leaf in a tree of median splits that takes the columns in turn.

    The leading bits of a leaf's number are the numbers of the larger cells around it.
    """
    n = len(ranks[0])
    if len(ranks) == 1:
        return (ranks[0] << _MOST_LEVELS) // n
    cells = np.zeros(n, np.int64)
    for level in range(_MOST_LEVELS):
        order = np.argsort(cells * n + ranks[level % len(ranks)])
        cells[order] = (np.arange(n) << level + 1) // n
    return cells


def _p_value(cells: Sequence[Indices]) -> float:
    """Of these variables having no joint interaction, with Bonferroni's rule over the tests."""
    n, size = len(cells[0]), len(cells)
    finest = min(int(log2(n / _ROWS_PER_CELL) / size), _MOST_LEVELS)
    p_values = [_interaction(_table(cells, levels), n) for levels in range(1, finest + 1)]
    if size == 2:
        # Rare values that come together crowd one small cell, which a sum over cells would miss.
        # A cell's count is hypergeometric, and the Poisson tail lies above that one's.
        table = _table(cells, min(finest + 2, _MOST_LEVELS))
        expected = table.sum(axis=0).max() * table.sum(axis=1).max() / n
        p_values.append(table.size * pdtrc(table.max() - 1, expected))
    return min(p_values) * len(p_values)


def _table(cells: Sequence[Indices], levels: int) -> Indices:
    """The count of rows in each combination of cells, with 2**levels cells to a variable."""
    code = cells[0] >> _MOST_LEVELS - levels
    for variable in cells[1:]:
        code = code << levels | variable >> _MOST_LEVELS - levels
    return np.bincount(code, minlength=1 << levels * len(cells)).reshape([1 << levels] * len(cells))


def _interaction(table: Indices, n: int) -> float:
    """The chi-squared test of what no smaller set of the variables explains: Pearson's, for two.

    Leaving the smaller sets out keeps a dependent pair from dragging a third variable in with it.
    """
    excess = table.astype(np.float64)
    for axis in range(table.ndim):
        excess -= excess.sum(axis=axis, keepdims=True) / len(table)
    return chdtrc((len(table) - 1) ** table.ndim, np.square(excess).sum() * table.size / n)
