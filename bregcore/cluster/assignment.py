"""Nearest centres where the float32 lift does not serve, or would not repay its making."""

from typing import Any

import numpy as np

from bregcore._kernels.assign_table import Labeller, quick_labeller
from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Labels
from bregcore.divergences import Array, Divergence, JensenBregman
from bregcore.pairwise import fill

# Entries in a table that ranks the centres for some rows, and the rows that repay preparing those.
_CHUNK_VALUES, _CHUNK_ROWS = 1 << 18, 64
# Estimating a pair takes about this share of the time of measuring it.
_ESTIMATE_COST = 0.25
# Rows that show how sharp a loose lift is, if there are enough others to repay that.
_PROBES, _ROWS_PER_PROBE = 16, 16
# Where rows can be skipped, about this share of them is estimated in a pass.
_STALE = 0.4


class DirectAssignment:
    """The labels of some prepared rows, from an estimate of every pair.

    Where the divergence has a metric root, a row's *gap* is how much further its second centre is
    than its first. By the triangle inequality, the gap shrinks by no more than those two move, and
    a row keeps its label while any is left (Hamerly, "Making k-means even faster", SDM 2010).
    """

    def __init__(self, rows: Any, divergence: Divergence, passes: int) -> None:
        self.rows, self.divergence, self.labels = rows, divergence, np.empty(len(rows), np.int32)
        self.gaps = np.empty(len(rows)) if _can_skip(divergence, passes) else None
        self.centers: Array | None = None  # for which the gaps hold

    def update(self, centers: Array) -> tuple[Labels, bool]:
        """The labels, and whether any is −1, for a row at inf from every centre."""
        labels, gaps, before, self.centers = self.labels, self.gaps, self.centers, centers
        if before is None or gaps is None:
            return labels, _label(self.rows, self.divergence, centers, labels, gaps)
        # A direct value is within 1e-10, unless it underflows.
        drifts = np.sqrt(measure_pairs(self.divergence.form, centers, before) + 1e-300) * (1 + 1e-9)
        gaps -= (drifts + drifts.max()).take(labels)
        stale, any_unreached = np.flatnonzero(~(gaps > 0)), False
        size = max(_CHUNK_ROWS, 4 * _CHUNK_VALUES // centers.shape[1])
        for start in range(0, len(stale), size):
            own = stale[start : start + size]
            rows = self.rows[own] if type(self.rows) is SparseRows else self.rows.take(own, 0)
            found = np.empty(len(own), np.int32), np.empty(len(own))
            any_unreached |= _label(rows, self.divergence, centers, *found)
            labels[own], gaps[own] = found
        return labels, any_unreached


def lift_is_sharp(rows: Array, divergence: Divergence, centers: Array, passes: int) -> bool:
    """Whether filtering by the lift is quicker than estimating every pair.

    A lift that bounds the divergence only within a factor rules nothing out where a row's centres
    are all about equally far.
    """
    form = divergence.form
    if form.low == form.high:
        return True
    if len(rows) < _PROBES * _ROWS_PER_PROBE:
        return False
    form = divergence.lifting_form(rows, passes > 1)
    values = _table(rows[:: len(rows) // _PROBES].copy(), divergence, centers)
    rivals = np.count_nonzero(values * form.low <= values.min(1, keepdims=True) * form.high, axis=1)
    estimates = values.size * (_STALE if _can_skip(divergence, passes) else 1)
    return bool(rivals[rivals > 1].sum() < _ESTIMATE_COST * estimates)


def _can_skip(divergence: Divergence, passes: int) -> bool:
    return passes > 1 and isinstance(divergence, JensenBregman) and divergence.has_metric_root


def _label(
    rows: Any, divergence: Divergence, centers: Array, labels: Labels, gaps: Array | None
) -> bool:
    form = divergence.form
    if job := quick_labeller(form, rows, centers):
        return job.write(labels, gaps)
    size, any_unreached = max(_CHUNK_ROWS, _CHUNK_VALUES // len(centers)), False
    for start in range(0, len(rows), size):
        own = slice(start, start + size)
        job = Labeller(form, part := rows[own], centers, _table(part, divergence, centers))
        any_unreached |= job.write(labels[own], None if gaps is None else gaps[own])
    return any_unreached


def _table(rows: Any, divergence: Divergence, centers: Array) -> Array:
    return fill(np.empty((len(rows), len(centers))), rows, centers, divergence)
