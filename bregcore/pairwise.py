"""Every divergence between two sets of rows, within one, or row by row."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import check_fits
from bregcore._kernels.estimate import estimate_all, estimate_sparse
from bregcore._kernels.pairwise import TOLERANCE, measure_all, measure_pairs, quickest_way, tile_all
from bregcore._rows import as_rows, result_type
from bregcore._rows.dask import DaskRows, lazy_grid
from bregcore._rows.inverted import for_all_pairs, index_pays, inverted_index, sparse_index_pays
from bregcore._rows.sparse import SparseRows, alike, both_sparse
from bregcore.divergences import Array, Divergence, Metric, get_divergence, symmetric_divergence

# With fewer columns than this in the output, most lanes would be empty, so it is filled transposed.
_FEWEST_COLUMNS = 16


def cdist(X: ArrayLike, Y: ArrayLike, metric: Metric = "euclidean") -> Array:
    """The divergence from each row of X to each row of Y.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    Y : array or sparse matrix of shape (m, d)
    metric : str or Divergence

    Returns
    -------
    array of shape (n, m)
        ``[i, j]`` is D(X[i], Y[j]), within 1e-10, relative. If X and Y are both float32, so is the
        result, within 1e-5. If either is a Dask array, so is the result, not yet computed.

    Notes
    -----
    O(nmd) time, and O((n + m) d) memory beyond the result.

    Examples
    --------
    >>> from bregcore import cdist
    >>> cdist([[1, 9], [4, 0.5]], [[1, 9], [4, 0.5]], "kl").round(3)
    array([[ 0.   , 19.127],
           [ 9.6  ,  0.   ]])
    """
    divergence = get_divergence(metric)
    if (out := divergence.direct.cdist(X, Y)) is not None:
        return out
    left = as_rows(X, divergence, "X", allow_empty=True, sparse=True)
    right = as_rows(Y, divergence, "Y", like=left, allow_empty=True, sparse=True)
    dtype = result_type(left, right)
    if DaskRows in (type(left), type(right)):
        return lazy_grid(partial(_matrix, divergence, dtype), left, right, dtype)
    check_fits((left.n, right.n), dtype, "Use knn, or pass X a block at a time.")
    return _matrix(divergence, dtype, left.whole(), right.whole())


def _matrix(divergence: Divergence, dtype: type[np.floating], X: Any, Y: Any) -> Array:
    return fill(np.empty((len(X), len(Y)), dtype), X, Y, divergence)


def pdist(X: ArrayLike, metric: Metric = "euclidean") -> Array:
    """The divergence between each two rows of X, in SciPy's condensed order.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        It must be symmetric.

    Returns
    -------
    array of shape (n (n − 1) / 2,)
        As accurate as `cdist`, at half its cost.

    Examples
    --------
    >>> from bregcore import pdist
    >>> pdist([[0, 0], [3, 4], [0, 1]]).round(3)
    array([5.   , 1.   , 4.243])
    """
    divergence = symmetric_divergence(metric, "pdist")
    if (out := divergence.direct.pdist(X)) is not None:
        return out
    rows = as_rows(X, divergence, allow_empty=True, sparse=True)
    shape = (rows.n * (rows.n - 1) // 2,)
    check_fits(shape, rows.dtype, "Use knn, or linkage, which needs no such matrix.")
    data = rows.whole()
    return fill(np.empty(shape, rows.dtype), data, data, divergence)


def paired(X: ArrayLike, Y: ArrayLike, metric: Metric = "euclidean") -> Array:
    """The divergence from each row of X to the same row of Y.

    These are the very values that searches rank by.

    Parameters
    ----------
    X, Y : arrays or sparse matrices of shape (n, d)
    metric : str or Divergence

    Returns
    -------
    array of shape (n,)

    Examples
    --------
    >>> from bregcore import paired
    >>> paired([[1, 3, 4]], [[6, 2, 8]], "js").round(6)
    array([1.380745])
    """
    divergence = get_divergence(metric)
    if (out := divergence.direct.paired(X, Y)) is not None:
        return out
    left = as_rows(X, divergence, "X", allow_empty=True, sparse=True)
    right = as_rows(Y, divergence, "Y", like=left, allow_empty=True, sparse=True)
    if left.n != right.n:
        raise ValueError(
            f"X has {left.n} rows, but Y has {right.n}. Use cdist to compare every pair."
        )
    values = measure_pairs(divergence.form, *alike(left.whole(), right.whole(), divergence))
    return rounded(values, result_type(left, right))


def fill(out: Array, X: Any, Y: Any, divergence: Divergence) -> Array:
    """Write the divergences between prepared rows to `out`: a matrix, or condensed if 1-D."""
    if not out.size:
        return out
    X, Y = for_all_pairs(X, Y, divergence, out.size)
    if isinstance(X, SparseRows):
        way = "index" if sparse_index_pays(X, Y, divergence) else "measure"
    else:
        way, time = quickest_way(divergence.form, len(X), len(Y), X.shape[1], out.size)
        if index_pays(X, Y, divergence, time / (X.size * len(Y))):
            way = "index"
    view = out
    if len(Y) < _FEWEST_COLUMNS and len(Y) < len(X) and way not in ("index", "lift"):
        view, X, Y, divergence = out.T, Y, X, divergence.reversed()

    form, tolerance = divergence.form, TOLERANCE[out.itemsize]
    if way == "measure":
        measure_all(form, X, Y, view)
    elif way == "tiles":
        tile_all(form, divergence.reversed().form, X, Y, view)
    elif way == "index":
        X, Y = both_sparse(X, Y, divergence)
        estimate_sparse(form, inverted_index(X, Y, divergence, tolerance), X, Y, view)
    else:
        frame = divergence.frame(X, Y, single=False, tolerance=tolerance) if way == "lift" else None
        estimate_all(form, frame, X, Y, view, tolerance, divergence.squared().is_squares)
    return out


def rounded(values: Array, dtype: type[np.floating]) -> Array:
    """float64 values as they are returned. One that is too large for float32 becomes inf."""
    if dtype is np.float64:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)
