"""Hartigan's one-row moves, for Kullback-Leibler k-means on rows with zeros.

Lloyd's iteration cannot move a row to a centre that is zero in one of its columns, and on counts
that is nearly every other centre. A move here is priced with both centres following the row.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

from bregcore._kernels.moves import Moves, Table
from bregcore._rows import PerRow
from bregcore._rows.sparse import SparseRows
from bregcore.centers.summary import Labels
from bregcore.cluster.lloyd import Limits, Run, finish
from bregcore.cluster.part import Part
from bregcore.cluster.problem import Problem
from bregcore.divergences import Array

Indices = NDArray[np.intp]

# A row is close to moving if it would lose under this many times the last sweep's mean gain, and
# the close rows are spent once a round gains under this share of their first. On random counts and
# on text, time changes little within a factor of two of either.
_REACH, _SPENT = 3, 0.2
# A row is near to moving within this many times that reach. Only such rows are looked at until the
# next whole sweep, since nine in ten of those that come to gain are among them.
_NEAR, _SWEEPS_PER_WHOLE = 5, 4
# Close rows are fetched this many at a time, so that no one process has to hold them all.
_BATCH_ROWS = 1 << 17


def can_move(problem: Problem) -> bool:
    """Whether the divergence is KL(x, c) on counts that may have zeros."""
    poles = problem.divergence.poles()
    return not (poles is None or poles.of_row or problem.divergence.smoothing)


def hartigan(problem: Problem, run: Run, limits: Limits) -> Run:
    """Carry a run on with sweeps of moves, until one saves under `tol` of the inertia.

    A sweep first finds, in parallel, the rows that would gain by moving or are close to it. Then it
    goes round those, moving one at a time. So the objective only falls, however the rows are
    blocked, and most of the work goes to the few rows that are still undecided. Only a sweep of all
    the rows can end the run.
    """
    weights, poles = problem.weights, problem.divergence.poles()
    assert poles is not None
    labels, n_iter, converged = run.labels.astype(np.int32), run.n_iter, False
    sizes = np.bincount(labels, weights, problem.k)
    sums = problem.centroids(run.centers, labels) * sizes[:, None]
    table = Table(sizes, sums, poles.mirrored)
    enough, margin, among = limits.tol * min(run.inertia, 1e300), 0.0, None
    while n_iter < limits.max_iter and not converged:
        found = problem.map(_near_rows, table, PerRow(labels), among, _NEAR * margin)
        near, gains = map(np.concatenate, zip(*found, strict=True))
        close, gain, moved = near[gains > -margin], 0.0, 0.0
        for start in range(0, len(close), _BATCH_ROWS):
            batch = close[start : start + _BATCH_ROWS]
            own, shares = labels[batch], None if weights is None else weights[batch]
            moves = Moves(table, *_fetched(problem, batch), shares, own)
            least = max(enough, _SPENT * moves.make())
            while moves.make() > least:
                pass
            labels[batch], gain, moved = own, gain + moves.gain, moved + moves.moved
        n_iter, converged = n_iter + 1, gain <= enough and among is None
        among = near if margin and gain > enough and n_iter % _SWEEPS_PER_WHOLE else None
        margin = _REACH * gain / moved if moved else margin
        limits.tick()
    return finish(problem, problem.centroids(run.centers, labels), n_iter, converged=converged)


def _near_rows(
    part: Part, table: Table, labels: Labels, among: Indices | None, margin: float
) -> tuple[Indices, Array]:
    """Those rows that would lose under `margin` per unit of their weight, and their gains."""
    rows = np.arange(len(labels)) if among is None else _own(part, among)
    weights = None if part.weights is None else part.weights[rows]
    gains = Moves(table, part.sparse_rows, rows, weights, labels[rows]).gains()
    return part.start + rows[near := gains > -margin], gains[near]


def _fetched(problem: Problem, indices: Indices) -> tuple[SparseRows, Indices]:
    """Rows in this process, and the places among them of those with these ascending indices."""
    if problem.whole:
        return problem.whole.sparse_rows, indices
    stored = scipy.sparse.vstack([rows.stored for rows in problem.map(_rows_at, indices)], "csr")
    return SparseRows(stored, np.zeros(len(indices))), np.arange(len(indices))


def _rows_at(part: Part, indices: Indices) -> SparseRows:
    return part.sparse_rows[_own(part, indices)]


def _own(part: Part, indices: Indices) -> Indices:
    """The part's rows among these ascending indices, counted from its start."""
    first, last = indices.searchsorted([part.start, part.start + len(part.rows)])
    return indices[first:last] - part.start
