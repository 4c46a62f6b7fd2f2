"""The k nearest rows, exactly, under any divergence."""

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_count, check_fits
from bregcore._rows import as_rows, result_type
from bregcore._rows.blocks import ArrayRows
from bregcore.divergences import Metric, get_divergence
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Neighbors, fill_unreached
from bregcore.neighbors.plans import tree_pays
from bregcore.neighbors.scan import scan_all
from bregcore.pairwise import rounded


def knn(X: ArrayLike, queries: ArrayLike | None, k: int, metric: Metric = "euclidean") -> Neighbors:
    """For each query q, the k rows x of X with the least D(q, x).

    Parameters
    ----------
    X : array of shape (n, d)
    queries : array of shape (m, d), or None
        None asks for each row's nearest other rows.
    k : int
    metric : str or Divergence

    Returns
    -------
    distances, indices : arrays of shape (m, k)
        Ascending. They are what sorting `paired` over all rows in float64 gives, with equal values
        going to the lowest index.

    Notes
    -----
    It builds a k-d tree if the queries repay that, and scans otherwise: at most O(nmd) time. The
    memory is a few times X's, and the result, never m × n. Sparse matrices stay sparse, and
    memory maps and Dask arrays are read a block at a time.

    Examples
    --------
    >>> from bregcore import knn
    >>> knn([[0.25], [2.25]], [[1.0]], 1, "kl")[1]
    array([[1]])
    >>> knn([[0.25], [2.25]], [[1.0]], 1, "reverse_kl")[1]
    array([[0]])
    """
    divergence = get_divergence(metric)
    rows = as_rows(X, divergence, sparse=True)
    if queries is None:
        asked, own = rows, np.arange(rows.n)
    else:
        asked = as_rows(queries, divergence, "queries", like=rows, allow_empty=True, sparse=True)
        own = None
    k = check_k(k, rows.n, asked.n, others=own is not None)
    in_memory = isinstance(rows, ArrayRows) and isinstance(asked, ArrayRows)
    if in_memory and tree_pays(rows.whole(), asked.whole(), k, divergence):
        index = Index.build(rows.whole(), divergence)
        distances, indices = (
            index.nearest(asked.whole(), k) if own is None else index.nearest_others(k)
        )
    else:
        distances, indices = scan_all(rows, asked, k, own is not None)
        fill_unreached(indices, np.arange(min(k + 1, rows.n)), own)
    return rounded(distances, result_type(rows, asked)), indices


def check_k(k: int, n_rows: int, n_queries: int, *, others: bool) -> int:
    """k, if there are that many rows (or other rows) to find and room for the result."""
    if type(k) is int and 0 < k < n_rows and n_queries == 1:  # the call whose overhead shows
        return k
    k = as_count(k, "k")
    if k > n_rows - others:
        raise ValueError(
            f"k is {k}, but there are only {n_rows - others} {'other ' * others}rows to find. "
            "Ask for fewer."
        )
    check_fits((n_queries, k), np.complex128, "Pass the queries a block at a time.")
    return k
