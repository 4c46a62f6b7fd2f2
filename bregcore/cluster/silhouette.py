"""How well labels separate the rows."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.silhouette import ClusterMeans
from bregcore._rows import as_rows
from bregcore.cluster.rescaled import FEW_DIGITS, headroom, shift_for, shifted, underflow
from bregcore.divergences import Array, Divergence, Metric, get_divergence, symmetric_divergence
from bregcore.pairwise import fill

Indices = NDArray[np.intp]

# A tile of 8 MiB: each side is long enough to pay for lifting the other.
_TILE_ROWS = 1024
# A mean below this may have lost terms to underflow.
_FAINT = 1e-290
_CHEBYSHEV = get_divergence("chebyshev")  # which is 0 only between equal rows


def silhouette_score(X: ArrayLike, labels: ArrayLike, metric: Metric = "euclidean") -> float:
    """The mean over rows of (b − a)/max(a, b), from −1 to 1.

    Here a is a row's mean divergence to the rest of its cluster, and b the least of its mean
    divergences to the other clusters. A row that is alone, or has a = b, scores 0.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    labels : array of shape (n,)
        Of any type that sorts, with 2 to n − 1 distinct values.
    metric : str or Divergence
        It must be symmetric. A distance is used as it is, not squared.

    Notes
    -----
    O(n²d) time, and O(n + k) memory beyond the rows.

    References
    ----------
    Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
    analysis", Journal of Computational and Applied Mathematics 20, 1987.

    Examples
    --------
    >>> from bregcore import silhouette_score
    >>> round(silhouette_score([[9, 1], [8, 2], [1, 9], [2, 7]], [0, 0, 1, 1], "jensenshannon"), 3)
    0.786
    """
    divergence = symmetric_divergence(metric, "silhouette_score")
    checked = as_rows(X, divergence, sparse=True)
    order, sizes = _clusters(labels, checked.n)
    rows = shifted(checked.whole(), shift_for(checked))
    means = _mean_divergences(rows, order, sizes, divergence)
    scored = (sizes > 1).repeat(sizes)
    # A row's score depends only on its own scale, which may be far below that of the others.
    faint = scored & (means.max(axis=0) < _FAINT)
    if faint.any():  # but among copies, 0 is exact
        faint &= _mean_divergences(rows, order, sizes, _CHEBYSHEV).any(axis=0)
    if faint.any() and (shift := headroom(rows, divergence)):
        magnified = _mean_divergences(shifted(rows, shift), order, sizes, divergence)
        means[:, faint] = magnified[:, faint]
    if (faint & (means.max(axis=0) < FEW_DIGITS)).any():
        raise underflow(divergence)
    a, b = means[:, scored & (means[0] != means[1])]
    return float((np.sign(b - a) * (1 - np.minimum(a, b) / np.maximum(a, b))).sum() / len(rows))


def _mean_divergences(rows: Any, order: Indices, sizes: Indices, divergence: Divergence) -> Array:
    """Both a and b, for the rows in this order."""
    n, result = len(rows), ClusterMeans(sizes)
    room = np.empty(min(n, _TILE_ROWS) ** 2)
    for top in range(0, n, _TILE_ROWS):
        above = rows[order[top : top + _TILE_ROWS]]
        for left in range(top, n, _TILE_ROWS):
            others = above if left == top else rows[order[left : left + _TILE_ROWS]]
            height, width = len(above), len(others)
            shape = (height * (height - 1) // 2,) if left == top else (height, width)
            tile = fill(room[: prod(shape)].reshape(shape), above, others, divergence)
            result.add(tile, top, top + height, left, left + width)
    return result.means


def _clusters(labels: ArrayLike, n_rows: int) -> tuple[Indices, Indices]:
    """The order that sorts the rows by cluster, and the clusters' sizes."""
    labels = np.asarray(labels)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"labels must have one value per row, {n_rows} in all, but its shape is {labels.shape}."
        )
    if (missing := labels != labels).any():
        raise ValueError(f"labels[{np.argmax(missing)}] is NaN. Drop that row or label it.")
    try:
        order, sizes = np.argsort(labels, kind="stable"), np.unique(labels, return_counts=True)[1]
    except TypeError as error:
        raise ValueError(f"labels must be of one type that sorts, but {error}.") from None
    if not 2 <= len(sizes) < n_rows:
        raise ValueError(
            f"labels must name from 2 to {n_rows - 1} clusters, but they name {len(sizes)}."
        )
    return order, sizes
