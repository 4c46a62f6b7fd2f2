"""Every divergence between two sets of rows, within one, or row by row."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import check_fits
from bregcore._kernels.estimate import estimate_all, estimate_sparse
from bregcore._kernels.pairwise import measure_all, measure_pairs, tile_all
from bregcore._rows import as_rows, result_type
from bregcore._rows.dask import DaskRows, lazy_grid
from bregcore._rows.inverted import can_index, index_pays, inverted_index
from bregcore._rows.sparse import SparseRows, alike, both_sparse
from bregcore.divergences import Array, Divergence, Metric, get_divergence, symmetric_divergence

# The relative error allowed to an estimate, by bytes per result: half of what is promised.
_TOLERANCE = {8: 5e-11, 4: 5e-6}
# Tiles add a row's terms in one run and keep a packet in the cache, which suits no more than this.
_WIDEST_TILE = 4096
# Up to this many entries in X times rows in Y, choosing a way takes longer than measuring.
_TINY = 2048
_FLOAT64 = np.dtype(np.float64)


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
    if _is_tiny(X, Y):
        return _tiny_matrix(X, Y, divergence)
    left = as_rows(X, divergence, "X", allow_empty=True, sparse=True)
    right = as_rows(Y, divergence, "Y", like=left, allow_empty=True, sparse=True)
    shape, dtype = (left.n, right.n), result_type(left, right)
    if DaskRows in (type(left), type(right)):
        return lazy_grid(partial(_matrix, divergence, dtype), left, right, dtype)
    check_fits(shape, dtype, "Use knn, or pass X a block at a time.")
    return _matrix(divergence, dtype, left.whole(), right.whole())


def _is_tiny(X: Any, Y: Any) -> bool:
    """Whether these are small float64 matrices of one width, whose values alone need checking."""
    return (
        type(X) is type(Y) is np.ndarray
        and X.ndim == Y.ndim == 2
        and X.dtype is Y.dtype is _FLOAT64
        and X.shape[1] == Y.shape[1]
        and 0 < X.size * len(Y) <= _TINY
    )


def _tiny_matrix(X: Any, Y: Any, divergence: Divergence) -> Array:
    out = np.empty((len(X), len(Y)))
    left, right = divergence.prepare(X.copy(), "X"), divergence.prepare(Y.copy(), "Y")
    measure_all(divergence.form, left, right, out)
    return out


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
    form, tolerance = divergence.form, _TOLERANCE[out.itemsize]
    X, Y = alike(X, Y, divergence)
    if isinstance(X, SparseRows):
        way = "index" if can_index(divergence) and min(len(X), len(Y)) > 2 else "measure"
    else:
        way = _quickest_way(X, Y, out.size, divergence)

    if way == "measure":
        measure_all(form, X, Y, out)
    elif way == "tiles":
        tile_all(form, divergence.reversed().form, X, Y, out)
    elif way == "index":
        X, Y = both_sparse(X, Y, divergence)
        estimate_sparse(form, inverted_index(X, Y, divergence, tolerance), X, Y, out)
    else:
        frame = divergence.frame(X, Y, single=False, tolerance=tolerance) if way == "lift" else None
        estimate_all(form, frame, X, Y, out, tolerance)
    return out


def _quickest_way(X: Array, Y: Array, n_pairs: int, divergence: Divergence) -> str:
    """Choose by rough nanoseconds on one core: per call, per row and per pair."""
    form, d, n_rows = divergence.form, X.shape[1], len(X) + len(Y)
    times = {"measure": n_pairs * (3 + form.cost * max(d, 8))}
    if times["measure"] < 2000:
        return "measure"
    if form.columnwise and d <= _WIDEST_TILE:
        times["tiles"] = n_rows * d * 0.7 + n_pairs * (0.6 + (form.cost - 0.04) * d)
    if form.has_midpoints:
        times["midpoints"] = 5000 + n_rows * (15 + 1.5 * d) + n_pairs * (1 + 0.5 * d)
    elif form.liftable:
        per_row = 40 + (1 + 2 * form.cost) * d
        times["lift"] = 30_000 + (n_rows + 128) * per_row + n_pairs * (0.7 + 0.03 * d)
    way = min(times, key=times.__getitem__)
    return "index" if index_pays(X, Y, divergence, times[way] / (len(X) * len(Y) * d)) else way


def rounded(values: Array, dtype: type[np.floating]) -> Array:
    """float64 values as they are returned. One that is too large for float32 becomes inf."""
    if dtype is np.float64:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)
