"""A block's nearest centres, with what is worth keeping from one pass to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bregcore._kernels.assign import Assignment
from bregcore._kernels.assign_sparse import SparseAssignment
from bregcore._kernels.own import measure_own
from bregcore._kernels.strips import Strips
from bregcore._rows import Block
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Labels
from bregcore.divergences import Array, Divergence
from bregcore.pairwise import fill

T = TypeVar("T")

# Fitting a frame takes about this long, beyond lifting as many rows as it samples.
_FRAME_NANOSECONDS, _FRAME_ROWS = 30_000, 32
# A block that stays in memory can expect at least this many passes.
_PASSES = 8
# Entries in a table that ranks the centres for some rows.
_CHUNK_VALUES = 1 << 19
# Estimates this close may be in the wrong order: each, and each direct value, is within 1e-10.
_TIE = 5e-10
# Estimating a pair takes about this share of the time of measuring it.
_ESTIMATE_COST = 0.25
# Rows that show how sharp a loose lift is, if there are enough others to repay that.
_PROBES, _ROWS_PER_PROBE = 16, 16


def kept(block: Block, key: str, make: Callable[[], T]) -> T:
    """Something that depends only on the block, made once if the block stays in memory."""
    if block.cache is None:
        return make()
    if key not in block.cache:
        block.cache[key] = make()
    return block.cache[key]


def strips_of(block: Block, divergence: Divergence, centers: Array, n_pairs: int) -> Strips:
    """The block's rows, lifted if that pays over so many pairs for each.

    The frame also suits these prepared centres.
    """
    rows, form = block.data, divergence.form
    if "strips" not in (block.cache or ()):
        n, d = rows.shape
        measuring = n * n_pairs * (3 + form.cost * max(d, 8))
        lifting = _FRAME_NANOSECONDS + (n + _FRAME_ROWS) * (15 + (0.5 + 2 * form.cost) * d)
        if measuring < lifting or isinstance(rows, SparseRows) or not form.liftable:
            return Strips(form, None, rows)
    return kept(block, "strips", lambda: Strips(form, divergence.frame(rows, centers), rows))


def nearest(block: Block, divergence: Divergence, centers: Array) -> Labels:
    """Each row's nearest prepared centre. The next call may overwrite the array."""
    if len(centers) == 1:
        return np.zeros(len(block.data), np.int32)
    cache = {} if block.cache is None else block.cache
    last_centers, labels = cache.pop("nearest", (None, None))
    if labels is None or not np.array_equal(centers, last_centers):
        label = _by_estimates if _lift_fails(block.data, divergence, centers) else _by_kernel
        labels = label(block, divergence, centers)
    cache["nearest"] = centers.copy(), labels
    return labels


def nearest_with_values(
    block: Block, divergence: Divergence, centers: Array
) -> tuple[Labels, Array]:
    labels = nearest(block, divergence, centers)
    return labels, measure_own(divergence.form, block.data, centers, labels)


def _lift_fails(rows: Any, divergence: Divergence, centers: Array) -> bool:
    """Whether the lift leaves so many pairs to measure that it is quicker to estimate them all.

    A lift that bounds the divergence only within a factor does so where a row's centres are all
    about equally far, which is the rule for sparse rows.
    """
    form = divergence.form
    if isinstance(rows, SparseRows):
        return form.has_midpoints and _ESTIMATE_COST * len(centers) > 1
    if not (form.liftable and form.has_midpoints) or len(rows) < _PROBES * _ROWS_PER_PROBE:
        return not form.liftable
    probes = rows[:: len(rows) // _PROBES].copy()
    values = fill(np.empty((len(probes), len(centers))), probes, centers, divergence)
    rivals = np.count_nonzero(values * form.low <= values.min(1, keepdims=True) * form.high, axis=1)
    return bool(rivals[rivals > 1].sum() > _ESTIMATE_COST * values.size)


def _by_kernel(block: Block, divergence: Divergence, centers: Array) -> Labels:
    def make() -> Any:
        if isinstance(block.data, SparseRows):
            return SparseAssignment(divergence.form, block.data)
        n_pairs = len(centers) * (1 if block.cache is None else _PASSES)
        return Assignment(strips_of(block, divergence, centers, n_pairs))

    assignment = kept(block, "assignment", make)
    labels = assignment.update(centers)
    if assignment.any_unreached:
        _place_unreached(block.data, divergence, centers, labels)
    return labels


def _by_estimates(block: Block, divergence: Divergence, centers: Array) -> Labels:
    """Rank the centres as `cdist` does, and measure only near ties."""
    labels, size = np.empty(len(block.data), np.int32), max(1, _CHUNK_VALUES // len(centers))
    for start in range(0, len(labels), size):
        part, own = block.data[start : start + size], labels[start : start + size]
        values = fill(np.empty((len(part), len(centers))), part, centers, divergence)
        own[:] = values.argmin(axis=1)
        limits = values[np.arange(len(part)), own] / (1 - _TIE)
        close = np.flatnonzero(values <= limits[:, None]) // len(centers)
        if len(tied := np.unique(close[1:][close[1:] == close[:-1]])):
            own[tied] = _by_kernel(Block(part[tied], 0), divergence, centers)
    return labels


def _place_unreached(rows: Any, divergence: Divergence, centers: Array, labels: Labels) -> None:
    """Label the rows that are at inf from every centre."""
    unreached, poles = np.flatnonzero(labels < 0), divergence.poles()
    labels[unreached] = 0
    if poles is None:  # an overflow, which leaves nothing to rank by
        return
    stays_sparse = isinstance(rows, SparseRows) and not poles.mirrored
    size = max(1, _CHUNK_VALUES // (len(centers) if stays_sparse else sum(centers.shape)))
    targets = SparseRows.from_dense(centers, divergence).stored if stays_sparse else centers
    for start in range(0, len(unreached), size):
        part = rows[chunk := unreached[start : start + size]]
        if isinstance(part, SparseRows):
            part = part.stored if stays_sparse else part.toarray()
        labels[chunk] = poles.least_infinite(part, targets)
