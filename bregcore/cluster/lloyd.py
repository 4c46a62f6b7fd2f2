"""Lloyd's iteration, under any divergence that has a centre step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count
from math import inf
from operator import add, mul

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.own import measure_own
from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import Block, PerRow
from bregcore.centers.centroid import as_result, points_at
from bregcore.centers.summary import Labels, Summarizer
from bregcore.cluster.assignment import kept, nearest, nearest_with_values
from bregcore.cluster.problem import Problem
from bregcore.divergences import Array, Divergence
from bregcore.divergences.means import CenterStep, Summary

# The tolerance of centres that the next labelling will move again.
_ROUGHLY = 0.01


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
    """Label the rows and move the centres in turn, until that saves under `tol` of the inertia.

    Between iterations, only the rows that change label move between the clusters' sums. The
    centres that are returned come from sums that start afresh.
    """
    divergence, step, tol = problem.divergence, problem.divergence.center_step(), limits.tol
    inertia = inf  # as last measured; it falls, so it is measured again only when it might decide
    # Where most entries are zeros, a step from midpoints is too short to be worth a labelling.
    crawling = step.at_midpoints and 2 * problem.n_nonzero() < problem.rows.n * centers.shape[1]
    for n_iter in range(1, limits.max_iter + 1):
        before, summary = _occupied(problem, step, centers, afresh=n_iter in (1, limits.max_iter))
        one_pass = partial(_summary, problem, step, before)
        centers = np.ascontiguousarray(step(summary, before))
        if crawling:
            centers = step.settle(one_pass, centers, _ROUGHLY)
        limits.tick()
        converged = bool((centers == before).all())
        if tol and not converged:
            # For a Bregman divergence this is exactly what the move saved.
            moved, origins = divergence.tabulate(centers), divergence.tabulate(before)
            steps = measure_pairs(divergence.form, moved, origins)
            saved = sum(map(mul, steps.tolist(), summary.weights.tolist()))
            if saved < tol * inertia:
                inertia = sum(problem.map(_inertia, origins))
                converged = saved < tol * inertia < inf
        if converged:
            centers = step.settle(one_pass, centers, tol)
            break
    return finish(problem, centers, n_iter, converged=converged)


def finish(problem: Problem, centers: Array, n_iter: int, *, converged: bool) -> Run:
    """Round the centres as they will be returned, then label and measure the rows by those."""
    for attempt in count():
        centers = rounded(problem, centers)
        labels, inertia = measure(problem, centers)
        if (filled := np.bincount(labels, problem.weights, problem.k) > 0).all():
            break
        centers = _refill(problem, centers, filled, attempt)
    return Run(centers, labels, inertia, n_iter, converged)


def rounded(problem: Problem, centers: Array) -> Array:
    return as_result(centers, problem.divergence, problem.rows.dtype).astype(np.float64, order="C")


def measure(problem: Problem, centers: Array, labels: Labels | None = None) -> tuple[Labels, float]:
    """The labels, by default the nearest centres, and their objective."""
    options = problem.divergence.tabulate(centers), PerRow(labels)
    parts, costs = zip(*problem.map(_labels_and_inertia, *options), strict=True)
    return np.concatenate(parts), sum(costs)


def _occupied(
    problem: Problem, step: CenterStep, centers: Array, *, afresh: bool
) -> tuple[Array, Summary]:
    """The centres, with any that attract no row moved, and the summary of their clusters."""
    for attempt in count():
        summary = _summary(problem, step, centers, centers, afresh=afresh)
        if summary.weights.all():
            break
        centers = _refill(problem, centers, summary.weights > 0, attempt)
    return centers, summary


def _summary(
    problem: Problem, step: CenterStep, around: Array, centers: Array, *, afresh: bool = True
) -> Summary:
    """Summarise the clusters around some points, for a step from these centres."""
    prepared = problem.divergence.tabulate(around)
    return reduce(add, problem.map(_block_summary, step, prepared, centers, afresh))


def _refill(problem: Problem, centers: Array, filled: NDArray[np.bool_], attempt: int) -> Array:
    """Move the empty clusters' centres onto the rows that are furthest from their own.

    The first of them keeps its row from then on, so k attempts are enough, unless the rows differ
    by less than the centres' rounding.
    """
    empty, prepared = np.flatnonzero(~filled), problem.divergence.tabulate(centers)
    found = problem.map(_furthest, prepared, len(empty))
    indices, values = map(np.concatenate, zip(*found, strict=True))
    if not len(indices) or attempt > problem.k:
        raise problem.too_few_rows(int(filled.sum()), prepared)
    furthest = indices[np.argsort(-values, kind="stable")[: len(empty)]]
    centers = centers.copy()
    centers[empty[: len(furthest)]] = points_at(problem.rows, furthest)
    return centers


def _block_summary(
    block: Block,
    divergence: Divergence,
    weights: Array | None,
    step: CenterStep,
    around: Array,
    centers: Array,
    afresh: bool,
) -> Summary:
    summarize = kept(
        block, "summarizer", lambda: Summarizer(block.data, divergence, step, weights, len(centers))
    )
    return summarize(centers, nearest(block, divergence, around), afresh=afresh)


def _labels_and_inertia(
    block: Block,
    divergence: Divergence,
    weights: Array | None,
    centers: Array,
    labels: Labels | None,
) -> tuple[Labels, float]:
    labels = nearest(block, divergence, centers) if labels is None else labels
    values = measure_own(divergence.form, block.data, centers, labels)
    with np.errstate(over="ignore"):  # a row of weight 0 adds nothing, even at inf
        costs = values if weights is None else np.where(weights > 0, values, 0) * weights
        return labels, float(costs.sum())


def _inertia(block: Block, divergence: Divergence, weights: Array | None, centers: Array) -> float:
    return _labels_and_inertia(block, divergence, weights, centers, None)[1]


def _furthest(
    block: Block, divergence: Divergence, weights: Array | None, centers: Array, most: int
) -> tuple[NDArray[np.intp], Array]:
    """Up to `most` rows that count and are not on a centre, furthest first."""
    values = nearest_with_values(block, divergence, centers)[1]
    if weights is not None:
        values[weights == 0] = 0
    least = np.partition(values, -most)[-most] if most < len(values) else 0
    rows = np.flatnonzero((values >= least) & (values > 0))
    rows = rows[np.argsort(-values[rows], kind="stable")[:most]]
    return block.start + rows, values[rows]
