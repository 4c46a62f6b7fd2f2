"""How pairs of sparse or mostly zero rows are run: by an inverted index, as they are, or dense."""

from typing import Any

import numpy as np

from bregcore._kernels.collect import Collector
from bregcore._kernels.inverted import InvertedIndex
from bregcore._kernels.pairwise import quickest_way
from bregcore._kernels.sparse_scan import SparseScan
from bregcore._rows.sparse import SparseRows, alike, both_sparse, fills_of
from bregcore.divergences import Array, Divergence

# Rows sampled from dense input to see whether it is mostly zeros.
_SAMPLE_ROWS = 48
# Rows may be made dense if that takes at most this many values (64 MiB), or this many per entry.
_FEW_VALUES, _VALUES_PER_ENTRY = 1 << 23, 8
# Nanoseconds, at all and for each entry: to measure a sparse pair, to build an index, and to judge
# and convert dense rows.
_PAIR, _LINING_UP = 30, 2
_INDEX, _INDEXING = 20_000, 3
_CONVERSION, _CONVERTING = 100_000, 10


def can_index(divergence: Divergence, bound: bool = False) -> bool:
    """Whether it allows zeros, and is a term per row less a term per shared column.

    If a `bound` will do, it is enough that its lift is.
    """
    form = divergence.form
    if not (form.columnwise and form.liftable and divergence.domain.least <= 0):
        return False
    return bound or not (form.has_midpoints and divergence.smoothing)


def for_all_pairs(X: Any, Y: Any, divergence: Divergence, n_pairs: int) -> tuple[Any, Any]:
    """Two sets of prepared rows, both sparse or both dense, whichever is quicker."""
    sparse = [rows for rows in ((X,) if Y is X else (X, Y)) if isinstance(rows, SparseRows)]
    if not (sparse and n_pairs) or can_index(divergence):  # an index keeps common columns dense
        return alike(X, Y, divergence)
    form, d = divergence.form, X.shape[1]
    n_values = d * sum(len(rows) for rows in sparse)
    n_entries = sum(len(rows.values) for rows in sparse)
    density = n_entries / n_values if form.columnwise else 1
    pair = _PAIR + 2 * d * density * (_LINING_UP + form.cost)
    dense = n_values + _CONVERTING * n_entries + quickest_way(form, len(X), len(Y), d, n_pairs)[1]
    if n_values > max(_FEW_VALUES, _VALUES_PER_ENTRY * n_entries) or n_pairs * pair < dense:
        return alike(X, Y, divergence)
    left = X.toarray() if isinstance(X, SparseRows) else X
    return left, left if Y is X else Y.toarray() if isinstance(Y, SparseRows) else Y


def for_search(queries: Any, rows: Any, divergence: Divergence) -> tuple[Any, Any]:
    """The same, unless dense rows would add their terms in another order than `paired` does."""
    if divergence.form.columnwise and not divergence.is_maximum:
        return alike(queries, rows, divergence)
    return for_all_pairs(queries, rows, divergence, len(queries) * len(rows))


def sparse_index_pays(X: SparseRows, Y: SparseRows, divergence: Divergence) -> bool:
    """Whether an index is quicker than lining up every pair."""
    left, right = len(X.values) + len(X), len(Y.values) + len(Y)
    measuring = _LINING_UP * (left * len(Y) + right * len(X))
    return measuring > _INDEX + _INDEXING * (left + right) and can_index(divergence)


def index_pays(X: Array, Y: Array, divergence: Divergence, column_nanoseconds: float) -> bool:
    """Whether dense rows have so many zeros that an index beats this cost per pair and column."""
    n_pairs, d = len(X) * len(Y), X.shape[1]
    saved = n_pairs * (d * column_nanoseconds - 1) - _CONVERSION
    if saved < 0 or not can_index(divergence):
        return False

    def stored(rows: Array, n_sampled: int) -> Array:
        sample = rows[:: len(rows) // n_sampled + 1]
        return sample != fills_of(sample, divergence)[:, None]

    if all(stored(rows, 3).mean() > 0.9 for rows in (X, Y)):  # a glance settles most input
        return False
    left, right = (stored(rows, _SAMPLE_ROWS).mean(axis=0) for rows in (X, Y))
    conversion = (len(X) + len(Y)) * d + _CONVERTING * (len(X) * left + len(Y) * right).sum()
    return bool(saved > conversion + 2 * n_pairs * (left * right).sum())


def inverted_index(
    X: SparseRows,
    Y: SparseRows,
    divergence: Divergence,
    tolerance: float = 0.0,
    bound: bool = False,
) -> InvertedIndex:
    """An index that estimates D(X[i], Y[j]), or if a `bound` will do, that takes no logarithms."""
    form = divergence.squared().form
    pivot = _inner_value(X, Y, divergence) if form.poles else 0.0
    midpoints = form.has_midpoints and not bound
    return InvertedIndex(form, X, Y, midpoints, bool(divergence.smoothing), pivot, tolerance)


def scan_sparse(collector: Collector, queries: Any, rows: Any, divergence: Divergence) -> None:
    """Run a collector's queries over its rows, which are sparse or mostly zeros."""
    # A mere bound leaves more rows to measure, which is slow across all of a dense row.
    index, bound = None, isinstance(rows, SparseRows)
    if can_index(divergence, bound) and not collector.takes_infinite:
        index = inverted_index(*both_sparse(queries, rows, divergence), divergence, bound=bound)
    SparseScan(collector, index)


def _inner_value(X: SparseRows, Y: SparseRows, divergence: Divergence) -> float:
    """A typical entry that is strictly inside the domain, where the gradient is finite."""
    with np.errstate(over="ignore"):
        mean = sum(rows.values.sum() / (2 * len(rows) * X.shape[1]) for rows in (X, Y)) + X.fills[0]
    return mean if 0 < mean < divergence.domain.greatest else 0.5
