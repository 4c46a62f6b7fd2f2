"""The pass that finds the rows furthest from a centre, and sets of row indices."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.furthest import furthest_rows
from bregcore._kernels.lift import Frame, Lifted
from bregcore._kernels.screen import Screen, plain_screen
from bregcore._rows import Block, PerRow, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence

Indices = NDArray[np.int64]

# A form that costs no more than this, in nanoseconds per column, keeps up with memory unlifted.
_STREAMING_COST = 0.15
# Lifting a block takes as long as this many passes over it, without a screen and with one. So it
# waits for that many: then neither a short run nor a long one takes over twice what it had to.
_PASSES_PER_LIFT = {False: 4, True: 30}
_FEW = 2000  # entries, which take no longer to measure than a screen does to set up
_PART_VALUES = 1 << 18  # that are lifted at a time, and so stay in the cache until they are copied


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
    n, d = block.data.shape
    screen = _screen(block, divergence, center) if n > 2 * count and n * d > _FEW else None
    indices, distances = furthest_rows(divergence.form, block.data, center, count, radii, screen)
    return Furthest(indices + block.start, distances)


def _screen(block: Block, divergence: Divergence, center: Array) -> Screen | None:
    """The form's own, or that of the block's lift once it has been read often enough to earn it."""
    form, rows, cache = divergence.form, block.data, block.cache
    if isinstance(rows, SparseRows):
        return None
    screen = form.screen(rows, center)
    if cache is None or not form.liftable or form.cost <= _STREAMING_COST:
        return screen
    cache["passes"] = cache.get("passes", 0) + 1
    if cache["passes"] <= _PASSES_PER_LIFT[screen is not None]:
        return screen
    if "lift" not in cache:
        frame = divergence.frame(rows)
        cache["lift"] = frame, _lift(frame, rows, second=False)
    frame, lifted = cache["lift"]
    weights = -_lift(frame, center, second=True)[0]
    shift, weights[-1] = -weights[-1], 1
    scale = max(1 - 2 * frame.gamma, 0) / frame.form.high / frame.unit
    return plain_screen(lifted, weights, scale, shift, frame.ceiling / 2)  # an inf lifts past that


def _lift(frame: Frame, rows: Array, second: bool) -> Array:
    """Each row's float32 vector, and then its share of an upper bound on the lift."""
    result = np.empty((len(rows), frame.lifted_width + 1), np.float32)
    size = 1 + _PART_VALUES // rows.shape[1]
    for start in range(0, len(rows), size):
        part, lifted = result[start : start + size], Lifted.of(frame, rows[start:][:size], second)
        # Beyond the first, the slacks pay for rounding this sum, and for adding it to the others.
        part[:, :-1], part[:, -1] = lifted.vectors, lifted.shares[:, 0] + 3 * lifted.shares[:, 1]
    return result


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
