"""A block's nearest centres, with what is worth keeping from one pass to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from bregcore._kernels.assign import Assignment
from bregcore._kernels.assign_table import label_by_table, label_sparse
from bregcore._kernels.own import measure_own
from bregcore._kernels.strips import Strips
from bregcore._kernels.unreached import place_unreached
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
    cache, key = {} if block.cache is None else block.cache, centers.tobytes()
    last_key, labels = cache.pop("nearest", (None, None))
    if key != last_key:
        labels, any_unreached = _label(block, divergence, centers)
        if any_unreached and (poles := divergence.poles()):
            place_unreached(poles, block.data, centers, labels)
        elif any_unreached:  # an overflow, which leaves nothing to rank by
            labels[labels < 0] = 0
    cache["nearest"] = key, labels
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


def _label(block: Block, divergence: Divergence, centers: Array) -> tuple[Labels, bool]:
    """The labels, and whether any is −1, for a row at inf from every centre."""
    rows, form, by_lift = block.data, divergence.form, _lift_serves(block, divergence, centers)
    if by_lift and not isinstance(rows, SparseRows):
        job = kept(block, "assignment", lambda: Assignment(lifted(block, divergence, centers)))
        return job.update(centers), job.any_unreached
    labels, size = np.empty(len(rows), np.int32), max(_CHUNK_ROWS, _CHUNK_VALUES // len(centers))
    if by_lift:
        label_sparse(form, rows, centers, labels)
    else:
        for start in range(0, len(rows), size):
            part, own = rows[start : start + size], labels[start : start + size]
            label_by_table(form, part, centers, _table(part, divergence, centers), own)
    return labels, labels[labels.argmin()] < 0


def _table(rows: Any, divergence: Divergence, centers: Array) -> Array:
    return fill(np.empty((len(rows), len(centers))), rows, centers, divergence)
