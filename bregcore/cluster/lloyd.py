"""Lloyd's iteration, under any divergence that has a centre step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.pairwise import measure_pairs
from bregcore._rows import PerRow
from bregcore.centers.centroid import as_result
from bregcore.centers.summary import Labels
from bregcore.cluster.part import Part
from bregcore.cluster.problem import Problem
from bregcore.divergences import Array
from bregcore.divergences.means import Summary

# The tolerance of centres that the next labelling will move again.
_ROUGHLY = 0.01


@dataclass
class Limits:
    """When to stop, and what to call after each iteration."""

    max_iter: int
    tol: float
    tick: Callable[[], object]


@dataclass
class Run:
    """Where one start has led. The centres are float64 points."""

    centers: Array
    labels: NDArray[np.int64]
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
    crawling = step.at_midpoints and 2 * problem.n_nonzero() < problem.rows.n * problem.n_columns
    means: Array = np.empty(0)  # of the iteration before
    for n_iter in range(1, limits.max_iter + 1):
        before, summary = _occupied(problem, centers, afresh=n_iter in (1, limits.max_iter))
        origins = divergence.tabulate(before)
        one_pass = partial(problem.total, _summary, origins)
        centers = np.ascontiguousarray(step(summary, before))
        if tol and step.at_midpoints and np.array_equal(summary.means, means):
            centers = step.settle(one_pass, centers, tol)  # the clusters have stopped changing
        elif crawling:
            centers = step.settle(one_pass, centers, _ROUGHLY)
        limits.tick()
        converged, means = not np.count_nonzero(centers != before), summary.means
        if tol and not converged:
            # For a Bregman divergence this is exactly what the move saved.
            steps = measure_pairs(divergence.form, divergence.tabulate(centers), origins)
            saved = sum(map(mul, steps.tolist(), summary.weights.tolist()))
            if saved < tol * inertia:
                inertia = problem.total(Part.inertia, origins)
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
        if np.count_nonzero(sizes := np.bincount(labels, problem.weights, problem.k)) == problem.k:
            break
        centers = _refill(problem, centers, sizes > 0, attempt)
    return Run(centers, labels, inertia, n_iter, converged)


def rounded(problem: Problem, centers: Array) -> Array:
    return np.ascontiguousarray(as_result(centers, problem.divergence, problem.rows.dtype), float)


def measure(
    problem: Problem, centers: Array, labels: Labels | None = None
) -> tuple[NDArray[np.int64], float]:
    """The labels, by default the nearest centres, and their objective."""
    options = problem.divergence.tabulate(centers), PerRow(labels)
    parts, costs = zip(*problem.map(_labels_and_inertia, *options), strict=True)
    return np.concatenate(parts, dtype=np.int64), sum(costs)


def _occupied(problem: Problem, centers: Array, *, afresh: bool) -> tuple[Array, Summary]:
    """The centres, with any that attract no row moved, and the summary of their clusters."""
    for attempt in count():
        summary = problem.total(_summary, problem.divergence.tabulate(centers), centers, afresh)
        if np.count_nonzero(summary.weights) == problem.k:
            break
        centers = _refill(problem, centers, summary.weights > 0, attempt)
    return centers, summary


def _refill(problem: Problem, centers: Array, filled: NDArray[np.bool_], attempt: int) -> Array:
    """Move the empty clusters' centres onto the rows that are furthest from their own.

    The first of them keeps its row from then on, so k attempts are enough, unless the rows differ
    by less than the centres' rounding.
    """
    empty = np.flatnonzero(~filled)
    rows = furthest(problem, centers, len(empty))
    if not len(rows) or attempt > problem.k:
        raise problem.too_few_rows(int(filled.sum()), problem.divergence.tabulate(centers))
    centers = centers.copy()
    centers[empty[: len(rows)]] = problem.points_at(rows)
    return centers


def furthest(problem: Problem, centers: Array, most: int) -> NDArray[np.intp]:
    """Up to `most` rows that count and are not on a centre, furthest first."""
    found = problem.map(_furthest, problem.divergence.tabulate(centers), most)
    indices, values = map(np.concatenate, zip(*found, strict=True))
    return indices[np.argsort(-values, kind="stable")[:most]]


def _furthest(part: Part, centers: Array, most: int) -> tuple[NDArray[np.intp], Array]:
    values = part.values(centers)
    if part.weights is not None:
        values[part.weights == 0] = 0
    least = np.partition(values, -most)[-most] if most < len(values) else 0
    rows = np.flatnonzero((values >= least) & (values > 0))
    rows = rows[np.argsort(-values[rows], kind="stable")[:most]]
    return part.start + rows, values[rows]


def _summary(part: Part, around: Array, centers: Array, afresh: bool = True) -> Summary:
    """Summarise the clusters around some prepared points, for a step from these centres."""
    return part.summary(centers, part.nearest(around), afresh)


def _labels_and_inertia(part: Part, centers: Array, labels: Labels | None) -> tuple[Any, float]:
    """The labels are as narrow as can be, since they may have to travel."""
    labels = part.nearest(centers) if labels is None else labels
    return labels.astype(np.min_scalar_type(len(centers))), part.inertia(centers, labels)
