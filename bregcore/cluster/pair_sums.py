"""Sums of divergences from rows to whole clusters, a tile at a time."""

from typing import Any

import numpy as np
import scipy

from bregcore.divergences import Array, Divergence
from bregcore.pairwise import fill

# A tile of 8 MiB: each side is long enough to pay for lifting the other.
TILE_ROWS = 1024


def pair_sums(rows: Any, others: Any, members: Any, divergence: Divergence) -> Array:
    """[c, i] = Σⱼ members[c, j] · D(others[j], rows[i]), for prepared rows and a CSC matrix."""
    sums = np.zeros((members.shape[0], len(rows)))
    room = np.empty(min(len(rows), TILE_ROWS) * min(len(others), TILE_ROWS))
    for first in range(0, len(others), TILE_ROWS):
        left, shares = others[first : first + TILE_ROWS], members[:, first : first + TILE_ROWS]
        for start in range(0, len(rows), TILE_ROWS):
            right = rows[start : start + TILE_ROWS]
            tile = room[: len(left) * len(right)].reshape(len(left), len(right))
            with np.errstate(over="ignore"):
                sums[:, start : start + TILE_ROWS] += shares @ fill(tile, left, right, divergence)
    return sums


def membership(labels: np.ndarray, weights: Array, k: int) -> Any:
    """The (k, n) CSC matrix with each row's weight at its label."""
    return scipy.sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (k, len(labels)))
