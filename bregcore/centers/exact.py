"""The smallest ball: solve the dual on a working set, look for rows outside, and repeat."""

from math import ceil

import numpy as np

from bregcore.centers.ascent import ascend
from bregcore.centers.dual import Problem, State, WorkingSet, working_set
from bregcore.centers.passes import Furthest, Indices, furthest, spread_sample, union
from bregcore.centers.result import Ball, Trace
from bregcore.divergences import Array

# The rows that a pass adds. They cost little to keep, and usually hold the whole core-set.
# Very wide rows come in smaller numbers, up to 32 MiB of them.
_POOL, _LEAST_POOL, _POOL_VALUES = 512, 16, 1 << 22
# A soft ball's pool also grows with the rows outside it, by this factor.
_MARGIN = 1.25
# Newton's last step is cheap, so a working set is solved this much more closely than was asked.
# Not so on sparse rows, where the token weights that keep rows off poles settle a bit per step.
_INNER_SHARE, _SPARSE_INNER_SHARE = 1e-5, 0.1
_ROUGH = 1e-3
# The gap that rounding excuses, as a multiple of what one last place of the centre does.
_LAST_PLACES = 16


def exact_ball(problem: Problem, tol: float, max_iter: int) -> Ball:
    rows = problem.rows
    pool = _POOL if problem.sparse else max(_LEAST_POOL, min(_POOL, _POOL_VALUES // rows.n_columns))
    # Rows from all over give the first centre. They also join the working set, since the furthest
    # rows may all lie in one corner, and each pass would then find just one more corner.
    sample = spread_sample(rows.n, pool // 2)
    centers = [working_set(problem, sample, 1.0).center(np.full(len(sample), 1 / len(sample)))]
    found = _scan(problem, centers[0], pool)
    leaders = [found.first()]
    working, weights = _start(problem, found, sample)

    aim = final_aim = (_SPARSE_INNER_SHARE if problem.sparse else _INNER_SHARE) * tol
    while True:
        state = ascend(working, _warm_start(working, weights), aim)
        n_free = int(np.count_nonzero((0 < state.weights) & (state.weights < problem.cap)))
        found = _scan(problem, state.center, pool + 2 * n_free)
        centers.append(state.center)
        leaders.append(found.first())
        gap = problem.objective(working.to_values(found.distances)) - state.level
        more_outside = gap > state.gap + working.rounding * state.level
        stuck = aim == final_aim and not more_outside
        if gap <= tol / 2 * state.level or stuck or len(centers) > max_iter:
            return _result(working, state, found, tol, Trace.of(centers, leaders))
        # While a large core-set is still growing, its last digits would be wasted.
        growing = more_outside and n_free > pool / 2 and gap > _ROUGH * state.level
        aim = max(final_aim, growing * _ROUGH)
        working, weights = _grow(working, state, found)


def _scan(problem: Problem, center: Array, n_extra: int) -> Furthest:
    """The rows that the objective depends on, and a pool of the next furthest."""
    return furthest(problem.rows, center, ceil(_MARGIN * problem.outside) + n_extra, problem.radii)


def _start(problem: Problem, found: Furthest, sample: Indices) -> tuple[WorkingSet, Array]:
    """All the weight on the furthest rows, as far as the cap allows, or on the largest ball."""
    heavy = found.indices[: max(1, ceil(problem.outside))]
    if problem.radii is not None:
        heavy = np.array([problem.radii.argmax()])
    unit = min(found.distances[0], np.finfo(float).max)
    working = working_set(problem, union(found.indices, heavy, sample), unit)
    weights = np.zeros(len(working.indices))
    weights[np.searchsorted(working.indices, np.sort(heavy))] = problem.cap
    rest = (problem.outside - len(heavy) + 1) * problem.cap if problem.outside else 1
    weights[np.searchsorted(working.indices, heavy[-1])] = rest
    return working, weights


def _warm_start(working: WorkingSet, weights: Array) -> State:
    """Sparse rows that share few columns all need weight, which Newton's steps spread slowly."""
    state = working.state(weights)
    if not working.problem.sparse:
        return state
    even = working.state(np.full(len(weights), 1 / len(weights)))
    return even if even.gap < state.gap and even.level > state.level else state


def _grow(working: WorkingSet, state: State, found: Furthest) -> tuple[WorkingSet, Array]:
    grown = working_set(working.problem, union(working.indices, found.indices), working.unit)
    weights = np.zeros(len(grown.indices))
    weights[np.searchsorted(grown.indices, working.indices)] = state.weights
    return grown, weights


def _result(working: WorkingSet, state: State, found: Furthest, tol: float, trace: Trace) -> Ball:
    problem = working.problem
    radius = float(found.distances[problem.rank(len(found.distances))])
    value = problem.objective(working.to_values(found.distances))
    objective = max(radius, working.to_distance(value)) if problem.outside else radius
    lower_bound = min(working.lower_bound(state), objective)
    converged = objective - lower_bound <= tol * objective or (
        value - state.level <= _LAST_PLACES * working.resolution(state)
    )
    support = np.flatnonzero(state.weights)
    return Ball(
        center=np.array(state.center),
        radius=radius,
        objective=float(objective),
        lower_bound=float(lower_bound),
        coreset=working.indices[support],
        weights=state.weights[support],
        n_iter=len(trace.radii) - 1,
        converged=bool(converged and objective < np.inf),
        divergence=working.divergence,
        trace=trace,
    )
