"""Checks of precomputed distances, and of the options that several functions share."""

from math import isqrt
from numbers import Real
from typing import Any

import numpy as np

from bregcore.divergences import Array

POOLINGS = ("min", "mean")

# How far a matrix may be from symmetric, by bytes per entry: ten times the rounding of `cdist`.
_ASYMMETRY = {8: 1e-9, 4: 1e-4}
_BLOCK = 256  # rows compared at a time, so that their transpose stays in the cache


def as_rate(value: Any, alternative: str = "") -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise ValueError(
            f"sampling_rate must be {alternative}above 0 and at most 1, but it is {value!r}."
        )
    return float(value)


def check_condensed(distances: Array) -> int:
    """The number of points between which these are the condensed distances."""
    n = isqrt(2 * len(distances)) + 1
    if n * (n - 1) != 2 * len(distances):
        raise ValueError(
            f"a 1-D X holds condensed distances, n (n − 1) / 2 of them, but it has "
            f"{len(distances)}. Use reshape(-1, 1) if it is one column of data."
        )
    check_distances(distances, "X")
    return n


def check_distances(distances: Array, argument: str) -> Array:
    if not distances.min(initial=0) >= 0:
        place = np.unravel_index(np.argmin(distances >= 0), distances.shape)
        raise ValueError(
            f"distances must not be negative or NaN, but {argument}[{', '.join(map(str, place))}] "
            f"is {distances[place]}. Use inf for a missing edge."
        )
    return distances


def check_square(matrix: Array, needed_by: str) -> int:
    """The number of points between which these are the square distances."""
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(
            f'with "precomputed", X must be a square or condensed matrix of distances, but its '
            f"shape is {matrix.shape}."
        )
    check_distances(matrix, "X")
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
    return len(matrix)
