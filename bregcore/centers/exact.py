"""The smallest ball: solve the dual on a working set, look for rows outside, and repeat."""

from dataclasses import replace
from math import ceil, inf

import numpy as np

from bregcore._kernels.newton import small_ball
from bregcore._rows import Block, PerRow
from bregcore._rows.blocks import PreparedRows
from bregcore._threads import single_threaded_blas
from bregcore.centers.ascent import ascend
from bregcore.centers.dual import LumpedSet, State, WorkingSet, working_set
from bregcore.centers.furthest import Furthest, Indices, furthest, spread_sample, union
from bregcore.centers.problem import Problem
from bregcore.centers.result import Ball, Trace
from bregcore.divergences import Array, Divergence
from bregcore.divergences.barycenters import Barycenter, Mean

# The rows that a pass adds, which cost little and usually hold the whole core-set. There are
# up to four times as many where passes are long, and fewer of very wide rows: up to 32 MiB.
_POOL, _ROWS_PER_POOLED, _LEAST_POOL, _POOL_VALUES = 512, 2000, 16, 1 << 22
# The furthest rows that share the first weights. They hold most of a small core-set.
_FIRST_ROWS = 24
# A soft ball with more rows outside than this has four times as many as are in its `_band`.
_MANY_OUTSIDE = 4096
# A hard ball's sample takes about a fifth of a pass. A smaller one's would be mostly Python.
_VALUES_PER_SAMPLED, _LEAST_SAMPLE = 2048, 6000
# Newton's last step is cheap, so a working set is solved this much more closely than was asked.
_INNER_SHARE = 1e-2
# The gap that is close enough for a ball that is only the start of another.
_ROUGH = 1e-3
# The gap that rounding excuses, as a multiple of what one last place of the centre does.
_LAST_PLACES = 16
# Nanoseconds: what a compiled step spends on a row besides its columns, and the longest step for
# which all rows cost less than the Python that would choose among them.
_ROW_COST, _QUICK_COST = 6, 30_000


def quick_ball(problem: Problem, tol: float) -> Ball | None:
    """The ball of a few plain rows from one compiled call, if that proves it."""
    rows, divergence = problem.rows, problem.rows.divergence
    cost = rows.n * (_ROW_COST + divergence.form.cost * rows.n_columns)
    if cost > _QUICK_COST or problem.outside or rows.remote or rows.sparse:
        return None
    recipe = problem.recipe
    if not (
        found := recipe and small_ball(divergence.form, recipe, rows.whole(), _INNER_SHARE * tol)
    ):
        return None
    centers, radii, leaders, coreset, weights, bound = found
    if not 0 <= (radius := radii.item(1)) - bound <= tol * radius < inf:
        return None
    center, trace = centers[1].copy(), Trace(centers, radii, leaders)
    return Ball(center, radius, radius, bound, coreset, weights, 1, True, divergence, trace)


def exact_ball(problem: Problem, tol: float, max_iter: int) -> Ball:
    working, state, found, trace = _search(problem, tol, max_iter)
    radius = float(found.distances[problem.rank(len(found.distances))])
    value = problem.objective(working.to_values(found.distances))
    objective = max(radius, working.to_distance(value)) if problem.outside else radius
    lower_bound = min(working.lower_bound(state), objective)
    converged = objective - lower_bound <= tol * objective or (
        value - state.level <= _LAST_PLACES * working.resolution(state)
    )
    indices, weights = working.solution(state)
    return Ball(
        center=np.array(state.center),
        radius=radius,
        objective=float(objective),
        lower_bound=float(lower_bound),
        coreset=indices[weights > 0],
        weights=weights[weights > 0],
        n_iter=len(trace.radii) - 1,
        converged=bool(converged and objective < inf),
        divergence=working.divergence,
        trace=trace,
    )


def _search(
    problem: Problem, tol: float, max_iter: int
) -> tuple[WorkingSet, State, Furthest, Trace]:
    """The last working set, its solution, and the rows furthest from that centre."""
    in_blocks = problem.rows.remote and not problem.outside
    center, found, sample = _start_in_blocks(problem) if in_blocks else _start(problem)
    centers, leaders = ([], []) if in_blocks else ([center], [found.first()])
    indices, weights = _first_weights(problem, found, sample)
    unit = found.distances[0]

    while True:
        working, weights = _gather(problem, indices, weights, unit, center, found)
        state = ascend(working, weights, _INNER_SHARE * tol)
        free = (0 < state.weights) & (state.weights < working.problem.cap)
        center = state.center
        found = _scan(problem, center, 2 * int(free.sum()))
        centers.append(center)
        leaders.append(found.first())
        gap = problem.objective(working.to_values(found.distances)) - state.level
        more_outside = gap > state.gap + working.rounding * state.level
        if gap <= tol / 2 * state.level or not more_outside or len(centers) > max_iter:
            return working, state, found, Trace.of(centers, leaders)
        indices, weights = _joined(*working.solution(state), found.indices)


def _pool(problem: Problem) -> int:
    pool = min(max(_POOL, problem.rows.n // _ROWS_PER_POOLED), 4 * _POOL)
    room = pool if problem.sparse else _POOL_VALUES // problem.rows.n_columns
    return max(_LEAST_POOL, min(pool, room))


def _band(problem: Problem) -> int:
    """How many rows on each side of a soft ball's boundary may yet cross it.

    With k rows outside, a sample that has s outside misplaces about 8k/√s. This makes both equal.
    """
    return ceil(4 * problem.outside ** (2 / 3))


def _scan(problem: Problem, center: Array, n_extra: int = 0) -> Furthest:
    """The rows that the objective depends on, and a pool of the next furthest."""
    count = ceil(problem.outside) + _band(problem) + _pool(problem) + n_extra
    return furthest(problem.rows, center, count, problem.radii)


def _start(problem: Problem) -> tuple[Array, Furthest, Indices]:
    """A first centre, the rows furthest from it, and others for the first working set.

    The furthest rows may all lie in one corner. Without rows from all over, each pass would then
    find just one more corner. Where passes are long, the centre is that of a sample's ball.
    """
    rows = problem.rows
    others = spread_sample(rows.n, _pool(problem) // 2)
    if problem.outside:
        size = ceil(rows.n * _band(problem) / problem.outside) * (problem.outside > _MANY_OUTSIDE)
    else:
        size = rows.n * min(rows.n_columns, 32) // _VALUES_PER_SAMPLED
        size *= size > _LEAST_SAMPLE and problem.radii is None
    if size:
        sample = spread_sample(rows.n, size)
        few = PreparedRows(problem.take(sample), rows.divergence)
        smaller = replace(problem, rows=few, outside=problem.outside / rows.n * few.n)
        working, state, _, _ = _search(smaller, _ROUGH**2, 3)
        center = state.center
        others = others if problem.outside else sample[working.indices[state.weights > 0]]
    else:
        center = working_set(problem, others, 1.0).mean()
    return center, _scan(problem, center), others


def _start_in_blocks(problem: Problem) -> tuple[Array, Furthest, Indices]:
    """The rows that matter to each block's own ball, their mean, and their distances from it.

    They usually hold the whole core-set, so that one more trip to the blocks ends the search.
    """
    rows, radii = problem.rows, problem.radii
    options = rows.divergence, problem.barycenter, PerRow(radii), problem.sparse, rows.n
    sample = union(*(each.indices for each in rows.pick(_own_core_set, *options)))
    working = working_set(problem, sample, 1.0)
    center = working.mean()
    distances = working.distances(center) + (0 if radii is None else radii[sample])
    first = np.argsort(-distances, kind="stable")
    return center, Furthest(sample[first], distances[first]), sample


def _own_core_set(
    block: Block, divergence: Divergence, mean: Barycenter, radii: Array, sparse: bool, n: int
) -> Furthest:
    """The block's core-set after one pass, and its share of the next furthest rows."""
    problem = Problem(PreparedRows(block.data, divergence), mean, radii, sparse=sparse)
    with single_threaded_blas(), np.errstate(all="ignore"):
        _, found, sample = _start(problem)
        indices, weights = _first_weights(problem, found, sample)
        state = ascend(working_set(problem, indices, found.distances[0]), weights, _ROUGH)
    order = np.argsort(-state.values, kind="stable")
    pooled = np.arange(len(order)) < _LEAST_POOL + 2 * _POOL * problem.rows.n // n
    kept = order[pooled | (state.weights[order] > 0)]
    return Furthest(block.start + indices[kept], state.values[kept])


def _first_weights(problem: Problem, found: Furthest, sample: Indices) -> tuple[Indices, Array]:
    """All the weight on the furthest rows, or on the largest ball."""
    if problem.radii is not None:
        return _joined(np.array([problem.radii.argmax()]), np.ones(1), found.indices, sample)
    if not problem.outside:
        first = found.distances[:_FIRST_ROWS]  # of rows that may be copies, one will do
        heavy = found.indices[: len(first)][np.append(True, first[1:] != first[:-1])]
        return _joined(heavy, np.full(len(heavy), 1 / len(heavy)), found.indices, sample)
    last = ceil(problem.outside) - 1
    heavy = np.sort(found.indices[: last + 1])
    weights = np.where(heavy == found.indices[last], problem.outside - last, 1) * problem.cap
    return _joined(heavy, weights, found.indices, sample)


def _joined(indices: Indices, weights: Array, *others: Indices) -> tuple[Indices, Array]:
    """These weighted rows, with the others at weight 0, ascending."""
    joined = union(indices, *others)
    padded = np.zeros(len(joined))
    padded[np.searchsorted(joined, indices)] = weights
    return joined, padded


def _gather(
    problem: Problem, indices: Indices, weights: Array, unit: float, center: Array, found: Furthest
) -> tuple[WorkingSet, Array]:
    """The working set of these rows, and its weights. Many rows far outside become a lump."""
    can_lump = isinstance(problem.barycenter, Mean) and not problem.sparse
    if can_lump and problem.outside > _MANY_OUTSIDE and found.distances[0] < inf:
        deep = np.argsort(found.indices[: int(problem.outside) - _band(problem)])
        places = np.searchsorted(indices, found.indices[deep])
        if (capped := weights[places] == problem.cap).sum() > 1:
            lump, places = Furthest(*(part[deep[capped]] for part in found)), places[capped]
            working = LumpedSet(problem, np.delete(indices, places), unit, lump, center)
            return working, working.own_weights(np.delete(weights, places))
    return working_set(problem, indices, unit), weights
