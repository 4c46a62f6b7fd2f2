"""Lists of neighbours: k ascending distances and their indices, a row for each query.

A search leaves inf and −1 in the places that no finite row fills.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import check_fits
from bregcore.divergences import Array

Indices = NDArray[np.int64]
Neighbors = tuple[Array, Indices]
Runs = tuple[Array, Indices, Indices]  # lists of any lengths, end to end, and those lengths


def check_room(n_neighbors: int) -> None:
    """Each neighbour within a radius is held twice, as a value and an id, until the search ends."""
    way_out = "Use a smaller radius, count_only=True, or fewer queries at a time."
    check_fits((n_neighbors, 4), np.float64, way_out)


def merge(lists: Iterable[Neighbors]) -> Neighbors:
    """The best of several neighbour lists, which come in ascending order of their rows."""
    return reduce(_merge_two, lists)


def _merge_two(earlier: Neighbors, later: Neighbors) -> Neighbors:
    distances, indices = np.hstack([earlier[0], later[0]]), np.hstack([earlier[1], later[1]])
    best = np.argsort(distances, axis=1, kind="stable")[:, : earlier[0].shape[1]]
    return np.take_along_axis(distances, best, 1), np.take_along_axis(indices, best, 1)


def fill_unreached(indices: Indices, lowest_ids: Indices, own: Indices | None = None) -> None:
    """Give the places marked −1 to rows at infinity, lowest id first.

    `lowest_ids` are the k + 1 lowest ids, or all if there are fewer, which is always enough.
    """
    (short,) = (indices[:, -1] < 0).nonzero()
    if not short.size:
        return
    lists = indices[short]
    used = lists if own is None else np.column_stack([lists, own[short]])
    places = np.minimum(np.searchsorted(lowest_ids, used), len(lowest_ids) - 1)
    free = np.ones((len(short), len(lowest_ids)), bool)
    query, place = np.nonzero(lowest_ids[places] == used)
    free[query, places[query, place]] = False
    free &= free.cumsum(axis=1) <= (lists < 0).sum(axis=1, keepdims=True)
    lists[lists < 0] = lowest_ids[np.nonzero(free)[1]]
    indices[short] = lists
