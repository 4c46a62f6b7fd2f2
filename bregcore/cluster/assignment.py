"""A block's nearest centres, with what is worth keeping from one pass to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bregcore._kernels.assign import Assignment
from bregcore._kernels.assign_sparse import SparseAssignment
from bregcore._kernels.assign_table import label_by_table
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
# Entries in a table that ranks the centres for some rows, and the rows that repay preparing those.
_CHUNK_VALUES, _CHUNK_ROWS = 1 << 18, 64
# A sparse product costs about as much as a dense one with this many centres.
_FEW_CENTERS = 16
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


def lift_pays(block: Block, divergence: Divergence, nanoseconds: float) -> bool:
    """Whether to lift the block's rows, if each would otherwise take this long in all."""
    if "strips" in (block.cache or ()):
        return True
    (n, d), form = block.data.shape, divergence.form
    lifting = _FRAME_NANOSECONDS + (n + _FRAME_ROWS) * (25 + (0.5 + 2 * form.cost) * d)
    return form.liftable and not isinstance(block.data, SparseRows) and n * nanoseconds > lifting


def lifted(block: Block, divergence: Divergence, centers: Array) -> Strips:
    """The block's rows, in a frame that also suits these prepared centres."""
    rows, form = block.data, divergence.form
    return kept(block, "strips", lambda: Strips(form, divergence.frame(rows, centers), rows))


def nearest(block: Block, divergence: Divergence, centers: Array) -> Labels:
    """Each row's nearest prepared centre. The next call may overwrite the array."""
    if len(centers) == 1:
        return np.zeros(len(block.data), np.int32)
    cache = {} if block.cache is None else block.cache
    last_centers, labels = cache.pop("nearest", (None, None))
    if labels is None or not np.array_equal(centers, last_centers):
        label = _by_lift if _lift_serves(block, divergence, centers) else _by_table
        labels, any_unreached = label(block, divergence, centers)
        if any_unreached:
            _place_unreached(block.data, divergence, centers, labels)
    cache["nearest"] = centers.copy(), labels
    return labels


def nearest_with_values(
    block: Block, divergence: Divergence, centers: Array
) -> tuple[Labels, Array]:
    labels = nearest(block, divergence, centers)
    return labels, measure_own(divergence.form, block.data, centers, labels)


def _lift_serves(block: Block, divergence: Divergence, centers: Array) -> bool:
    """Whether filtering by the lift is quicker than estimating every pair.

    A lift that bounds the divergence only within a factor rules nothing out where a row's centres
    are all about equally far, which is the rule for sparse rows.
    """
    rows, form, (k, d) = block.data, divergence.form, centers.shape
    is_loose = form.has_midpoints and _ESTIMATE_COST * k > 1
    if isinstance(rows, SparseRows):
        return not is_loose
    passes = 1 if block.cache is None else _PASSES
    if not lift_pays(block, divergence, passes * (8 + k * (1 + form.cost * d))):
        return False
    if not is_loose or len(rows) < _PROBES * _ROWS_PER_PROBE:
        return True
    values = _table(rows[:: len(rows) // _PROBES].copy(), divergence, centers)
    rivals = np.count_nonzero(values * form.low <= values.min(1, keepdims=True) * form.high, axis=1)
    return bool(rivals[rivals > 1].sum() < _ESTIMATE_COST * values.size)


def _by_lift(block: Block, divergence: Divergence, centers: Array) -> tuple[Labels, bool]:
    def make() -> Any:
        if isinstance(block.data, SparseRows):
            return SparseAssignment(divergence.form, block.data)
        return Assignment(lifted(block, divergence, centers))

    assignment = kept(block, "assignment", make)
    return assignment.update(centers), assignment.any_unreached


def _by_table(block: Block, divergence: Divergence, centers: Array) -> tuple[Labels, bool]:
    labels, any_unreached = np.empty(len(block.data), np.int32), False
    size = max(_CHUNK_ROWS, _CHUNK_VALUES // len(centers))
    for start in range(0, len(labels), size):
        rows, own = block.data[start : start + size], labels[start : start + size]
        table = _table(rows, divergence, centers)
        any_unreached |= label_by_table(divergence.form, rows, centers, table, own)
    return labels, any_unreached


def _table(rows: Any, divergence: Divergence, centers: Array) -> Array:
    return fill(np.empty((len(rows), len(centers))), rows, centers, divergence)


def _place_unreached(rows: Any, divergence: Divergence, centers: Array, labels: Labels) -> None:
    """Label the rows that are at inf from every centre."""
    unreached, poles = np.flatnonzero(labels < 0), divergence.poles()
    labels[unreached] = 0
    if poles is None:  # an overflow, which leaves nothing to rank by
        return
    # Mirrored rows have no zeros to skip, and a few short rows are quicker dense.
    is_large = len(unreached) * centers.shape[1] > _CHUNK_VALUES
    stays_sparse = isinstance(rows, SparseRows) and is_large and not poles.mirrored
    size = max(1, _CHUNK_VALUES // (len(centers) if stays_sparse else sum(centers.shape)))
    targets = centers
    if stays_sparse and len(centers) > _FEW_CENTERS:
        targets = SparseRows.from_dense(centers, divergence).stored
    for start in range(0, len(unreached), size):
        part = rows[chunk := unreached[start : start + size]]
        if isinstance(part, SparseRows):
            part = part.stored if stays_sparse else part.toarray()
        labels[chunk] = poles.least_infinite(part, targets)
