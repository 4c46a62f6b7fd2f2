"""The approximate ball of Bădoiu and Clarkson, as Nielsen and Nock carried it to Bregman balls."""

from math import inf

import numpy as np

from bregcore._checks import check_fits
from bregcore._kernels.pairwise import measure_pairs
from bregcore.centers.centroid import points_at, settled
from bregcore.centers.dual import working_set
from bregcore.centers.furthest import Furthest, Indices, furthest
from bregcore.centers.problem import Problem
from bregcore.centers.result import Ball, Trace
from bregcore.divergences import Array
from bregcore.divergences.barycenters import Mean


def bbc_ball(problem: Problem, mean: Mean, start: int, tol: float, max_iter: int) -> Ball:
    """Walk the centre 1/(t + 1) of the way to the furthest row, for t = 1, 2, ..."""
    rows, radii = problem.rows, problem.radii
    check_fits((2, max_iter, rows.n_columns), np.float64, "That is the trace. Lower max_iter.")
    center = mean.pinned(points_at(rows, np.array([start]))[0])
    found = [furthest(rows, center, 1, radii)]
    if found[0].distances[0] == inf and not mean.divergence.is_reversed:
        # A row with zeros shuts others out, and each step would let in as few as one of them.
        center = settled(rows, mean.divergence.center_step(), center[None], None, 0.0)[0]
        found = [furthest(rows, center, 1, radii)]

    centers = [center]
    for t in range(1, max_iter + 1):
        center = mean.toward(center, _target(problem, center, found[-1]), 1 / (t + 1))
        centers.append(center)
        found.append(furthest(rows, center, 1, radii))
        # A bound costs more than a step, so it is taken ever more rarely: eight times per doubling.
        due = t % (1 << max(0, t.bit_length() - 4)) == 0
        if tol and due and (ball := _result(problem, start, centers, found, tol)).converged:
            return ball
    return _result(problem, start, centers, found, tol)


def _target(problem: Problem, center: Array, found: Furthest) -> Array:
    """The furthest row, or the furthest point of its ball."""
    point = points_at(problem.rows, found.indices)[0]
    if problem.radii is None:
        return point
    distance = measure_pairs(problem.rows.divergence.form, point[None], center[None])[0]
    return point + (point - center) / distance * problem.radii[found.indices] if distance else point


def _result(
    problem: Problem, start: int, centers: list[Array], found: list[Furthest], tol: float
) -> Ball:
    trace = Trace.of(centers, found)
    radius = float(trace.radii[-1])
    visited: Indices = np.append(trace.furthest[:-1], start)
    coreset, visits = np.unique(visited, return_counts=True)
    weights = visits / len(visited)
    working = working_set(problem, coreset, radius)
    lower_bound = min(working.lower_bound(working.state(weights)), radius)
    return Ball(
        center=centers[-1],
        radius=radius,
        objective=radius,
        lower_bound=float(lower_bound),
        coreset=coreset,
        weights=weights,
        n_iter=len(centers) - 1,
        converged=bool(radius - lower_bound <= tol * radius < inf),
        divergence=working.divergence,
        trace=trace,
    )
