"""Lloyd's iteration, under any divergence that has a centre step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import add

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.assign import measure_own
from bregcore._kernels.pairwise import measure_pairs
from bregcore._kernels.tally import LEAST_ROWS_PER_CLUSTER
from bregcore._rows import Block
from bregcore._rows.blocks import ArrayRows
from bregcore.centers.centroid import as_result, centroids, points_at, share
from bregcore.centers.summary import Labels, RunningSummary, summarize
from bregcore.cluster.assignment import Problem, nearest, nearest_with_values
from bregcore.divergences import Array, Divergence
from bregcore.divergences.means import CenterStep, Summary

# Rows per cluster in a sample that misses only clusters under a hundredth of the mean size.
_SAMPLE = 500


@dataclass(frozen=True)
class Limits:
    """When to stop, and what to call after each iteration."""

    max_iter: int
    tol: float
    tick: Callable[[], object]


@dataclass(frozen=True)
class Run:
    """Where one start has led. The centres are float64 points."""

    centers: Array
    labels: Labels
    inertia: float
    n_iter: int
    converged: bool


def lloyd(problem: Problem, centers: Array, limits: Limits) -> Run:
    """Label the rows and move the centres in turn, until that saves under `tol` of the inertia."""
    divergence, step = problem.divergence, problem.divergence.center_step()
    running = _running_summary(problem, step)

    def conclude() -> Run:
        """Centres that are returned come from a whole pass."""
        exact = step(_summarize(problem, step, before)[1], before) if running else centers
        return finish(problem, exact, n_iter, converged=True)

    inertia = inf  # as last measured; it falls, so it is measured again only when it might decide
    for n_iter in range(1, limits.max_iter + 1):
        running = running if n_iter < limits.max_iter else None
        before, summary = _summarize(problem, step, centers, running)
        centers = np.ascontiguousarray(step(summary, before))
        limits.tick()
        if np.array_equal(centers, before):
            return conclude()
        # For a Bregman divergence this is exactly what the move saved.
        moves = measure_pairs(divergence.form, *map(divergence.tabulate, (centers, before)))
        saved = _weighted_sum(moves, summary.weights)
        if limits.tol and saved < limits.tol * inertia:
            run = conclude()
            inertia = run.inertia
            if saved < limits.tol * inertia < inf:
                return _settle(problem, step, run, limits.tol)
    return finish(problem, centers, limits.max_iter, converged=False)


def _running_summary(problem: Problem, step: CenterStep) -> RunningSummary | None:
    """One for rows in memory whose clusters are large enough to repay it, if the step allows."""
    rows, poles = problem.rows, problem.divergence.poles()
    if not isinstance(rows, ArrayRows) or rows.n < LEAST_ROWS_PER_CLUSTER * problem.k:
        return None
    if step.generator or (poles and poles.mirrored):  # it cannot tell when a mean is exactly 1
        return None
    return RunningSummary(rows.whole(), problem.divergence, problem.weights, problem.k)


def _settle(problem: Problem, step: CenterStep, run: Run, tol: float) -> Run:
    """A step that only approaches the centroids goes the rest of the way."""
    if not step.at_midpoints:
        return run
    centers = centroids(problem.rows, step, run.centers, run.labels, problem.weights, tol)
    return finish(problem, centers, run.n_iter, converged=True)


def finish(problem: Problem, centers: Array, n_iter: int, *, converged: bool) -> Run:
    """Round the centres as they will be returned, then label and measure the rows by those."""
    for _ in range(problem.k + 1):
        centers = rounded(problem, centers)
        labels, inertia = measure(problem, centers)
        if (filled := _filled(problem, labels)).all():
            return Run(centers, labels, inertia, n_iter, converged)
        centers = _refill(problem, centers, filled)
    raise problem.too_few_rows(int(filled.sum()))  # they differ by less than the rounding


def _filled(problem: Problem, labels: Labels) -> NDArray[np.bool_]:
    """Which clusters have a row that counts. A sample of the rows mostly shows that all do."""
    for rows in slice(None, None, 1 + len(labels) // (_SAMPLE * problem.k)), slice(None):
        weights = None if problem.weights is None else problem.weights[rows]
        if (filled := np.bincount(labels[rows], weights, problem.k) > 0).all():
            break
    return filled


def rounded(problem: Problem, centers: Array) -> Array:
    return as_result(centers, problem.divergence, problem.rows.dtype).astype(np.float64, order="C")


def measure(problem: Problem, centers: Array, labels: Labels | None = None) -> tuple[Labels, float]:
    """The labels, by default the nearest centres, and their objective."""
    options = problem.divergence, problem.divergence.tabulate(centers), problem.weights, labels
    parts, costs = zip(*problem.rows.map(_measure_block, *options), strict=True)
    return parts[0] if len(parts) == 1 else np.concatenate(parts), sum(costs)


def _summarize(
    problem: Problem, step: CenterStep, centers: Array, running: RunningSummary | None = None
) -> tuple[Array, Summary]:
    """The centres, with any that attract no row moved, and the summary of their clusters."""
    for _ in range(problem.k + 1):
        options = problem.divergence, step, centers, problem.weights, running
        summary = reduce(add, problem.rows.map(_summarize_block, *options))
        if (filled := summary.weights > 0).all():
            return centers, summary
        centers = _refill(problem, centers, filled)
    raise problem.too_few_rows(int(filled.sum()))


def _refill(problem: Problem, centers: Array, filled: NDArray[np.bool_]) -> Array:
    """Move the empty clusters' centres onto the rows that are furthest from their own.

    The first of them keeps its row from then on, so k rounds of this are always enough.
    """
    empty, divergence = np.flatnonzero(~filled), problem.divergence
    options = divergence, divergence.tabulate(centers), problem.weights, len(empty)
    indices, values = map(np.concatenate, zip(*problem.rows.map(_furthest, *options), strict=True))
    if not len(indices):
        raise problem.too_few_rows(int(filled.sum()))
    furthest = indices[np.argsort(-values, kind="stable")[: len(empty)]]
    centers = centers.copy()
    centers[empty[: len(furthest)]] = points_at(problem.rows, furthest)
    return centers


def _summarize_block(
    block: Block,
    divergence: Divergence,
    step: CenterStep,
    centers: Array,
    weights: Array | None,
    running: RunningSummary | None,
) -> Summary:
    labels = nearest(block, divergence, divergence.tabulate(centers))
    if running:
        return running(labels)
    return summarize(block.data, divergence, step, centers, labels, share(weights, block))


def _measure_block(
    block: Block,
    divergence: Divergence,
    centers: Array,
    weights: Array | None,
    labels: Labels | None,
) -> tuple[Labels, float]:
    own = nearest(block, divergence, centers).copy() if labels is None else labels[block.span]
    values = measure_own(divergence.form, block.data, centers, own)
    return own, _weighted_sum(values, share(weights, block))


def _furthest(
    block: Block, divergence: Divergence, centers: Array, weights: Array | None, count: int
) -> tuple[NDArray[np.intp], Array]:
    """Up to `count` rows that count and are not on a centre, furthest first."""
    values = nearest_with_values(block, divergence, centers)[1]
    if weights is not None:
        values[weights[block.span] == 0] = 0
    least = np.partition(values, -count)[-count] if count < len(values) else 0
    rows = np.flatnonzero((values >= least) & (values > 0))
    rows = rows[np.argsort(-values[rows], kind="stable")[:count]]
    return block.start + rows, values[rows]


def _weighted_sum(values: Array, weights: Array | None) -> float:
    """A row of weight 0 adds nothing, even at inf."""
    with np.errstate(over="ignore"):
        if weights is not None:
            values = np.where(weights > 0, values, 0) * weights
        return float(values.sum())
