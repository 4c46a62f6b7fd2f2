"""Hartigan's one-row moves, for Kullback-Leibler k-means on rows with zeros.

Lloyd's iteration cannot move a row to a centre that is zero in one of its columns, and on counts
that is nearly every other centre. A move here is priced with both centres following the row.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bregcore._kernels.moves import Moves, cluster_table
from bregcore._kernels.sums import scattered_sums
from bregcore._rows import Block
from bregcore._rows.sparse import SparseRows
from bregcore.centers.centroid import centroids
from bregcore.centers.summary import Labels
from bregcore.cluster.assignment import Problem, kept
from bregcore.cluster.lloyd import Limits, Run, finish
from bregcore.divergences import Array
from bregcore.divergences.poles import Poles


def can_move(problem: Problem) -> bool:
    """Whether the divergence is KL(x, c) on counts that may have zeros."""
    poles = problem.divergence.poles()
    return not (poles is None or poles.of_row or problem.divergence.smoothing)


def hartigan(problem: Problem, run: Run, limits: Limits) -> Run:
    """Carry a run on with sweeps of moves, until one saves under `tol` of the inertia.

    A sweep first finds, in parallel, the rows that would gain by moving alone. Then it moves those
    one at a time, each priced again. So the objective only falls, however the rows are blocked.
    """
    rows, k, poles = problem.rows, problem.k, problem.divergence.poles()
    assert poles is not None
    labels, n_iter, converged = run.labels.copy(), run.n_iter, False
    weights = np.ones(rows.n) if problem.weights is None else problem.weights
    sums = sum(rows.map(_column_sums, poles, labels, weights, k))
    table = cluster_table(np.bincount(labels, weights, k), sums, poles.mirrored)
    while n_iter < limits.max_iter and not converged:
        proposals = zip(*rows.map(_movers, poles, table, labels, weights, k), strict=True)
        movers, targets = map(np.concatenate, proposals)
        moves = Moves(table, k)
        for part, counts in rows.map(_rows_at, poles, movers):
            own = movers[part]
            labels[own] = moves.make(counts, weights[own], labels[own], targets[part])
        n_iter, converged = n_iter + 1, moves.gain <= limits.tol * min(run.inertia, 1e300)
        limits.tick()
    centers = centroids(
        rows, problem.divergence.center_step(), run.centers, labels, problem.weights
    )
    return finish(problem, centers, n_iter, converged=converged)


def _counts(block: Block, poles: Poles) -> sparse.csr_array:
    rows = block.data.stored if isinstance(block.data, SparseRows) else block.data
    return kept(block, "counts", lambda: replace(poles, mirrored=False).counts(rows))


def _column_sums(block: Block, poles: Poles, labels: Labels, weights: Array, k: int) -> Array:
    return scattered_sums(_counts(block, poles), labels[block.span], weights[block.span], k)


def _movers(
    block: Block, poles: Poles, table: Array, labels: Labels, weights: Array, k: int
) -> tuple[NDArray[np.intp], Labels]:
    """The rows that would gain by moving, and where to."""
    own = labels[block.span]
    proposed = Moves(table, k).propose(_counts(block, poles), weights[block.span], own)
    movers = np.flatnonzero(proposed != own)
    return block.start + movers, proposed[movers]


def _rows_at(
    block: Block, poles: Poles, indices: NDArray[np.intp]
) -> tuple[slice, sparse.csr_array]:
    """Which of these ascending indices are the block's, and their rows."""
    part = slice(*np.searchsorted(indices, [block.span.start, block.span.stop]))
    return part, _counts(block, poles)[indices[part] - block.start]
