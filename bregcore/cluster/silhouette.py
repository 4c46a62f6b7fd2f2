"""How well labels separate the rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._rows import as_rows
from bregcore.cluster.pair_sums import TILE_ROWS, membership, pair_sums
from bregcore.cluster.rescaled import FEW_DIGITS, headroom, shift_for, shifted, underflow
from bregcore.divergences import Array, Divergence, Metric, get_divergence, symmetric_divergence

# A mean below this may have lost terms to underflow.
_FAINT = 1e-290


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
    rows, (codes, sizes) = (
        shifted(checked.whole(), shift_for(checked)),
        _clusters(labels, checked.n),
    )
    a, b = _mean_divergences(rows, np.arange(len(rows)), codes, divergence)
    # A row's score depends only on its own scale, which may be far below that of the others.
    faint = np.flatnonzero((np.maximum(a, b) < _FAINT) & (sizes[codes] > 1))
    if len(faint) and (shift := headroom(rows, divergence)):
        a[faint], b[faint] = _mean_divergences(shifted(rows, shift), faint, codes, divergence)
    if len(lost := faint[np.maximum(a[faint], b[faint]) < FEW_DIGITS]):
        gaps = _mean_divergences(rows, lost, codes, get_divergence("chebyshev"))
        if np.any(gaps):
            raise underflow(divergence)
    scored = (sizes[codes] > 1) & (a != b)
    a, b = a[scored], b[scored]
    return float((np.sign(b - a) * (1 - np.minimum(a, b) / np.maximum(a, b))).sum() / len(rows))


def _mean_divergences(
    rows: Any, chosen: NDArray[np.intp], codes: NDArray[np.intp], divergence: Divergence
) -> Array:
    """Both a and b for the chosen rows."""
    members, sizes = membership(codes, np.ones(len(codes)), codes.max() + 1), np.bincount(codes)
    result = np.empty((2, len(chosen)))
    for start in range(0, len(chosen), TILE_ROWS):
        part = slice(start, start + TILE_ROWS)
        sums, own = pair_sums(rows[chosen[part]], rows, members, divergence), codes[chosen[part]]
        places = own, np.arange(len(own))
        result[0, part] = sums[places] / np.maximum(sizes[own] - 1, 1)
        sums[places] = np.inf
        result[1, part] = (sums / sizes[:, None]).min(axis=0)
    return result


def _clusters(labels: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, counted from 0, and the clusters' sizes."""
    labels = np.asarray(labels)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"labels must have one value per row, {n_rows} in all, but its shape is {labels.shape}."
        )
    if (missing := labels != labels).any():
        raise ValueError(f"labels[{np.argmax(missing)}] is NaN. Drop that row or label it.")
    try:
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise ValueError(f"labels must be of one type that sorts, but {error}.") from None
    if not 2 <= len(sizes) < n_rows:
        raise ValueError(
            f"labels must name from 2 to {n_rows - 1} clusters, but they name {len(sizes)}."
        )
    return codes, sizes
