"""Choosing rows to start from: k-means++, and k-means|| for when a pass is dear.

Each row's *potential* is its weight times its divergence to the seeds so far.
"""

from bisect import bisect_right
from functools import partial
from itertools import accumulate, chain
from math import inf, log

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import RandomState, as_count, as_generator
from bregcore._kernels.seed import Potential
from bregcore._kernels.strips import Strips
from bregcore._rows.blocks import PreparedRows
from bregcore._rows.sparse import SparseRows
from bregcore.centers.centroid import overflow
from bregcore.cluster.part import Part
from bregcore.cluster.problem import Problem, as_problem
from bregcore.divergences import Array, Metric

Indices = NDArray[np.int64]

# The two kinds of potential: the weight of a row at inf, and the weighted value of any other.
_UNREACHED, _FINITE = 0, 1
# k-means|| draws about this many rows per cluster in each round. Its authors found five rounds of
# two to be as good as k-means++.
_OVERSAMPLING = 2
_ROUNDS = 5


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    metric: Metric = "sqeuclidean",
    *,
    sample_weight: ArrayLike | None = None,
    n_local_trials: int | None = None,
    random_state: RandomState = None,
) -> tuple[Array, Indices]:
    """Distinct rows to start k-means from, each drawn in proportion to its divergence so far.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    n_clusters : int
    metric : str or Divergence
        As for `kmeans`. While some rows are at inf from every centre, only those are drawn.
    sample_weight : array of shape (n,), optional
    n_local_trials : int, optional
        Rows drawn for each centre, of which the one that lowers the objective most is kept. The
        default is 2 + 1.5 ln k. With 1 and a divergence whose root is a Hilbert-space distance,
        the expected objective is within 8 (ln k + 2) of the best.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    centers : array of shape (n_clusters, d)
        The chosen rows, smoothed and scaled as the divergence does.
    indices : array of shape (n_clusters,)

    Notes
    -----
    O(ndk log k) time. The memory is at most a few float32 copies of X, and O(n).

    References
    ----------
    Arthur and Vassilvitskii, "k-means++: the advantages of careful seeding", SODA 2007.

    Examples
    --------
    >>> from bregcore import kmeans_plusplus
    >>> centers, _ = kmeans_plusplus([[1, 9], [1, 9], [8, 2]], 2, "kl", random_state=0)
    >>> sorted(centers.tolist())
    [[1.0, 9.0], [8.0, 2.0]]
    """
    problem = as_problem(X, n_clusters, metric, sample_weight).narrowed()
    if n_local_trials is not None:
        n_local_trials = as_count(n_local_trials, "n_local_trials")
    indices = plusplus(problem, as_generator(random_state), n_local_trials)
    return problem.users_centers(problem.points_at(indices)), indices


def plusplus(problem: Problem, rng: np.random.Generator, n_trials: int | None = None) -> Indices:
    """The indices of k rows, by greedy k-means++."""
    # Half as many again as the usual ln k. A pass is bound by memory, so they cost little.
    n_trials = n_trials or 2 + int(1.5 * log(problem.k))
    first, shares = _first(problem, rng), rng.random((problem.k - 1, n_trials))
    if problem.whole:
        chosen = _in_memory(problem.whole, first, shares)
    else:
        chosen = _by_passes(problem, first, shares)
    if len(chosen) < problem.k:
        _potentials(problem, seeds := problem.take(chosen))  # refuses if they overflow
        raise problem.too_few_rows(len(chosen), seeds)
    return np.array(chosen, np.int64)


def _in_memory(part: Part, first: int, shares: Array) -> list[int]:
    """A row for each line of `shares`, which draw its candidates, while any row can be drawn."""
    rows, form = part.rows, part.divergence.form
    take = rows.toarray if isinstance(rows, SparseRows) else partial(rows.take, axis=0)
    lift = len(shares) and part.lift_pays(shares.size * (3 + form.cost * rows.shape[1]))
    strips = part.lifted(rows[first : first + 1]) if lift else Strips(form, None, rows)
    return Potential(np.full(len(rows), inf), part.weights).choose(strips, take, first, shares)


def _by_passes(problem: Problem, first: int, shares: Array) -> list[int]:
    """The same rows, with three passes for each."""
    chosen, seeds = [first], problem.take([first])
    for line in shares:
        kind, totals = _potentials(problem, seeds)
        if not totals:
            break
        drawn = list(chain(*problem.map(_draw, seeds, kind, _places(totals, line.tolist()))))
        candidates = problem.take(drawn)
        changes = problem.total(_changes, seeds, candidates).tolist()
        best = changes.index(min(changes))
        chosen, seeds = [*chosen, drawn[best]], np.vstack([seeds, candidates[best]])
    return chosen


def _places(totals: dict[int, float], shares: list[float]) -> dict[int, list[float]]:
    """With the blocks' totals laid end to end, how far into its block each share of them falls."""
    blocks, edges = list(totals), [0.0, *accumulate(totals.values())]
    places: dict[int, list[float]] = {}
    for share in shares:
        owner = bisect_right(edges, share * edges[-1], hi=len(blocks)) - 1
        places.setdefault(blocks[owner], []).append(share * edges[-1] - edges[owner])
    return places


def parallel(problem: Problem, rng: np.random.Generator) -> Indices:
    """The indices of k rows, by k-means|| (Bahmani and others, "Scalable k-means++", VLDB 2012).

    A few rounds each draw many rows at once. Then k-means++ chooses among those, each weighted by
    the rows that are nearest to it.
    """
    k, chosen = problem.k, np.array([_first(problem, rng)])
    seeds = problem.take(chosen)
    while True:
        for _ in range(_ROUNDS):
            kind, totals = _potentials(problem, seeds)
            if not totals:
                break
            certain, key = sum(totals.values()) / (_OVERSAMPLING * k), int(rng.integers(2**63))
            drawn = np.concatenate([*problem.map(_draw_each, seeds, kind, certain, key)])
            if drawn.size:
                chosen, seeds = np.append(chosen, drawn), np.vstack([seeds, problem.take(drawn)])
        weights = problem.total(_attracted, seeds)
        if (n_distinct := int(np.count_nonzero(weights))) >= k:
            among = Problem(PreparedRows(seeds, problem.divergence), weights / weights.max(), k)
            return chosen[plusplus(among, rng)]
        if not totals:
            raise problem.too_few_rows(n_distinct, seeds)


def at_random(problem: Problem, rng: np.random.Generator) -> Indices:
    """The indices of k rows, drawn by weight alone."""
    weights, n = problem.weights, problem.rows.n
    if weights is not None and np.count_nonzero(weights) < problem.k:
        return plusplus(problem, rng)  # which counts the distinct rows for its refusal
    return rng.choice(n, problem.k, False, None if weights is None else weights / weights.sum())


def _first(problem: Problem, rng: np.random.Generator) -> int:
    if problem.weights is None:
        return int(rng.random() * problem.rows.n)
    by_weight = Potential(problem.weights, None)
    return by_weight.draw(_FINITE, rng.random() * by_weight.totals()[_FINITE])


def _potentials(problem: Problem, seeds: Array) -> tuple[int, dict[int, float]]:
    """The kind of potential to draw by, and each block's total if it has any, by its first row."""
    both = dict(problem.map(_totals, seeds))
    kind = _UNREACHED if any(each[_UNREACHED] for each in both.values()) else _FINITE
    totals = {start: each[kind] for start, each in both.items() if each[kind]}
    if sum(totals.values()) == inf:
        raise overflow(problem.divergence)
    return kind, totals


def _totals(part: Part, seeds: Array) -> tuple[int, tuple[float, float]]:
    return part.start, part.potential(seeds).totals()


def _draw(part: Part, seeds: Array, kind: int, places: dict[int, list[float]]) -> list[int]:
    own = places.get(part.start, [])
    return [part.start + part.potential(seeds).draw(kind, place) for place in own]


def _draw_each(part: Part, seeds: Array, kind: int, certain: float, key: int) -> NDArray[np.intp]:
    """Each row with a chance of its potential over `certain`, however the rows are blocked."""
    closest = part.potential(seeds).closest_array
    amounts = np.where(closest < inf, closest, 0) if kind == _FINITE else closest == inf
    amounts = amounts if part.weights is None else amounts * part.weights
    rng = np.random.Generator(np.random.PCG64(key).advance(part.start))  # one step per number
    return part.start + np.flatnonzero(rng.random(len(amounts)) * certain < amounts)


def _changes(part: Part, seeds: Array, candidates: Array) -> Array:
    """What each candidate would add to both kinds of potential."""
    unlifted = Strips(part.divergence.form, None, part.rows)
    return np.array(part.potential(seeds).changes(unlifted, candidates))


def _attracted(part: Part, seeds: Array) -> Array:
    """The weight of the rows that are nearest to each seed."""
    return np.bincount(part.nearest(seeds), part.weights, len(seeds)).astype(np.float64)
