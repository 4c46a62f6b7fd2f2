"""The pass that finds the rows furthest from a centre, and sets of row indices."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.furthest import LiftedRows, furthest_rows
from bregcore._kernels.screen import Screen
from bregcore._rows import Block, PerRow, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence

Indices = NDArray[np.int64]

# A form that costs no more than this, in nanoseconds per column, keeps up with memory unlifted.
_STREAMING_COST = 0.15
# Lifting a block takes as long as this many passes over it, without a screen and with one. So it
# waits for that many: then neither a short run nor a long one takes over twice what it had to.
_PASSES_PER_LIFT = {False: 4, True: 30}


class Furthest(NamedTuple):
    """Rows in descending order of their distance from a centre, and then by index."""

    indices: Indices
    distances: Array

    def first(self) -> "Furthest":
        return Furthest(self.indices[:1].copy(), self.distances[:1].copy())


def furthest(rows: Rows, center: Array, count: int = 1, radii: Array | None = None) -> Furthest:
    """The `count` rows with the greatest D(row, center) + radius, by the direct form."""
    target = center_row(rows.divergence, center)
    found = rows.pick(_furthest_in, rows.divergence, target, count, PerRow(radii))

    def merge(earlier: Furthest, later: Furthest) -> Furthest:
        indices = np.concatenate([earlier.indices, later.indices])
        distances = np.concatenate([earlier.distances, later.distances])
        best = np.argsort(-distances, kind="stable")[:count]
        return Furthest(indices[best], distances[best])

    return reduce(merge, found)


def _furthest_in(
    block: Block, divergence: Divergence, center: Array, count: int, radii: Array | None
) -> Furthest:
    screen = _screen(block, divergence, center) if len(block.data) > 2 * count else None
    indices, distances = furthest_rows(divergence.form, block.data, center, count, radii, screen)
    return Furthest(indices + block.start, distances)


def _screen(block: Block, divergence: Divergence, center: Array) -> Screen | None:
    """The form's own, or that of the block's lift once it has been read often enough to earn it."""
    form, rows, cache = divergence.form, block.data, block.cache
    if isinstance(rows, SparseRows):
        return None
    if cache and "lift" in cache:
        return cache["lift"].screen(center)
    screen = form.screen(rows, center)
    if cache is not None and form.liftable and form.cost > _STREAMING_COST:
        cache["passes"] = cache.get("passes", 0) + 1
        if cache["passes"] > _PASSES_PER_LIFT[screen is not None]:
            cache["lift"] = LiftedRows(divergence.frame(rows), rows)
            return cache["lift"].screen(center)
    return screen


def center_row(divergence: Divergence, center: Array) -> Array:
    """A centre as one prepared row."""
    return divergence.tabulate(center[None], "center")


def spread_sample(n_rows: int, size: int) -> Indices:
    """About this many distinct rows, by steps of the golden ratio, which match no period."""
    if n_rows <= size:
        return np.arange(n_rows)
    return union((np.arange(size) * 0.6180339887498949 % 1 * n_rows).astype(np.int64))


def union(*sets: Indices) -> Indices:
    """The distinct indices, ascending. `np.union1d` hashes them, which takes ten times as long."""
    indices = np.sort(np.concatenate(sets))
    return indices[np.append(True, indices[1:] != indices[:-1])]
