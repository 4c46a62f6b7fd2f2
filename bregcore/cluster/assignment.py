"""A block's nearest centres, with what is worth keeping from one pass to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from bregcore._kernels.assign import Assignment, measure_own
from bregcore._kernels.assign_sparse import SparseAssignment
from bregcore._kernels.strips import Strips
from bregcore._rows import Block, Rows
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Labels
from bregcore.divergences import Array, Divergence
from bregcore.pairwise import fill

T = TypeVar("T")

# Fitting a frame takes about this long, so a smaller job measures every pair instead.
_FRAME_NANOSECONDS = 30_000
# Entries in a table that ranks the centres for some rows.
_CHUNK_VALUES = 1 << 20
# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
_TIE = 5e-10


class TooFewRowsError(ValueError):
    """There are more clusters than distinct rows."""

    n_distinct: int


@dataclass(frozen=True)
class Problem:
    """What is to be clustered. The divergence has no root, and the greatest weight is near 1."""

    rows: Rows
    weights: Array | None
    k: int

    @property
    def divergence(self) -> Divergence:
        return self.rows.divergence

    def too_few_rows(self, n_distinct: int) -> TooFewRowsError:
        error = TooFewRowsError(
            f"n_clusters is {self.k}, but X has only {n_distinct} distinct rows"
            + " of positive weight" * (self.weights is not None)
            + f" under {self.divergence.name}. Ask for fewer."
        )
        error.n_distinct = n_distinct
        return error


def kept(block: Block, key: str, make: Callable[[], T]) -> T:
    """Something that depends only on the block, made once if the block stays in memory."""
    if block.cache is None:
        return make()
    if key not in block.cache:
        block.cache[key] = make()
    return block.cache[key]


def strips_of(block: Block, divergence: Divergence, centers: Array) -> Strips:
    """The block's rows, lifted if that pays, in a frame that also suits these prepared centres."""

    def make() -> Strips:
        rows, form = block.data, divergence.form
        work = len(rows) * max(len(centers), 8) * (3 + form.cost * rows.shape[1])
        lift = form.liftable and not isinstance(rows, SparseRows) and work > _FRAME_NANOSECONDS
        return Strips(form, divergence.frame(rows, centers) if lift else None, rows)

    return kept(block, "strips", make)


def nearest(block: Block, divergence: Divergence, centers: Array) -> Labels:
    """Each row's nearest prepared centre. The next call may overwrite the array."""

    form = divergence.form
    if form.has_midpoints and not (form.liftable or isinstance(block.data, SparseRows)):
        return _by_estimates(block.data, divergence, centers)
    return _by_kernel(block, divergence, centers)


def _by_kernel(block: Block, divergence: Divergence, centers: Array) -> Labels:
    def make() -> Any:
        if isinstance(block.data, SparseRows):
            return SparseAssignment(divergence.form, block.data)
        return Assignment(strips_of(block, divergence, centers))

    assignment = kept(block, "assignment", make)
    labels = assignment.update(centers)
    if assignment.any_unreached:
        _place_unreached(block.data, divergence, centers, labels)
    return labels


def _by_estimates(rows: Array, divergence: Divergence, centers: Array) -> Labels:
    """For a form with no lift: rank the centres as `cdist` does, and measure only near ties."""
    labels, size = np.empty(len(rows), np.int32), max(1, _CHUNK_VALUES // len(centers))
    for start in range(0, len(rows), size):
        part, own = rows[start : start + size], labels[start : start + size]
        values = fill(np.empty((len(part), len(centers))), part, centers, divergence)
        own[:] = values.argmin(axis=1)
        least = np.take_along_axis(values, own[:, None], axis=1)
        tied = np.flatnonzero(np.count_nonzero(values * (1 - _TIE) <= least, axis=1) > 1)
        if len(tied):
            own[tied] = _by_kernel(Block(part[tied], 0), divergence, centers)
    return labels


def nearest_with_values(
    block: Block, divergence: Divergence, centers: Array
) -> tuple[Labels, Array]:
    labels = nearest(block, divergence, centers)
    return labels, measure_own(divergence.form, block.data, centers, labels)


def _place_unreached(rows: Any, divergence: Divergence, centers: Array, labels: Labels) -> None:
    """Label the rows that are at inf from every centre."""
    unreached, poles = np.flatnonzero(labels < 0), divergence.poles()
    labels[unreached] = 0
    if poles is None:  # an overflow, which leaves nothing to rank by
        return
    stored = rows.stored if isinstance(rows, SparseRows) else rows
    widest = len(centers) if stored is not rows and not poles.mirrored else sum(centers.shape)
    size, targets = max(1, _CHUNK_VALUES // widest), poles.counts(centers)
    for start in range(0, len(unreached), size):
        chunk = unreached[start : start + size]
        labels[chunk] = poles.least_infinite(poles.counts(stored[chunk]), targets)
