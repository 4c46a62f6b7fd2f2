"""Choosing rows to start from: k-means++, and k-means|| for when a pass is dear."""

from bisect import bisect_right
from functools import reduce
from itertools import accumulate, chain
from math import inf, log
from operator import add

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import RandomState, as_count, as_generator
from bregcore._kernels.seed import Potential
from bregcore._rows.blocks import PreparedRows
from bregcore.centers.centroid import overflow, points_at
from bregcore.cluster.potential import FINITE, UNREACHED, Seeds, Share
from bregcore.cluster.problem import Problem, as_problem
from bregcore.divergences import Array, Metric

Indices = NDArray[np.int64]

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
    O(ndk log k) time. The memory is one float32 copy of X, and O(n).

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
    problem = as_problem(X, n_clusters, metric, sample_weight)
    if n_local_trials is not None:
        n_local_trials = as_count(n_local_trials, "n_local_trials")
    indices = plusplus(problem, as_generator(random_state), n_local_trials)
    return problem.users_centers(points_at(problem.rows, indices)), indices


def plusplus(problem: Problem, rng: np.random.Generator, n_trials: int | None = None) -> Indices:
    """The indices of k rows, by greedy k-means++."""
    # Half as many again as the usual ln k. A pass is bound by memory, so they cost little.
    n_trials = n_trials or 2 + int(1.5 * log(problem.k))
    chosen = [_first(problem, rng)]
    seeds = Seeds.start(problem.rows.take(chosen), room=problem.k)
    while len(chosen) < problem.k:
        kind, totals = _potentials(problem, seeds)
        if not totals:
            raise problem.too_few_rows(len(chosen), seeds.centers)
        places = _places(totals, rng.random(n_trials).tolist())
        drawn = list(chain(*seeds.ask(problem, Share.draw, kind, places)))
        candidates = np.asarray(problem.rows.take(drawn), np.float64)
        best = _best(problem, seeds, kind, candidates)
        chosen.append(drawn[best])
        seeds = seeds.plus(candidates[best : best + 1])
    return np.array(chosen, np.int64)


def _places(totals: dict[int, float], shares: list[float]) -> dict[int, list[float]]:
    """With the blocks' totals laid end to end, how far into its block each share of them falls."""
    blocks, edges = list(totals), [0.0, *accumulate(totals.values())]
    places: dict[int, list[float]] = {}
    for share in shares:
        owner = bisect_right(edges, share * edges[-1], hi=len(blocks)) - 1
        places.setdefault(blocks[owner], []).append(share * edges[-1] - edges[owner])
    return places


def _best(problem: Problem, seeds: Seeds, kind: int, candidates: Array) -> int:
    """The candidate that leaves the least potential: by its bounds, or else by measuring."""
    if kind == FINITE:
        with np.errstate(invalid="ignore"):
            least, most = reduce(add, seeds.ask(problem, Share.savings, candidates)).T.tolist()
        best = most.index(max(most))
        if all(other < least[best] for other in most[:best] + most[best + 1 :]):
            return best
    changes = reduce(add, seeds.ask(problem, Share.changes, candidates)).tolist()
    return changes.index(min(changes))


def parallel(problem: Problem, rng: np.random.Generator) -> Indices:
    """The indices of k rows, by k-means|| (Bahmani and others, "Scalable k-means++", VLDB 2012).

    A few rounds each draw many rows at once. Then k-means++ chooses among those, each weighted by
    the rows that are nearest to it.
    """
    rows, k = problem.rows, problem.k
    chosen = np.array([_first(problem, rng)])
    seeds = Seeds.start(rows.take(chosen))
    while True:
        for _ in range(_ROUNDS):
            kind, totals = _potentials(problem, seeds)
            if not totals:
                break
            certain, key = sum(totals.values()) / (_OVERSAMPLING * k), int(rng.integers(2**63))
            drawn = np.concatenate([*seeds.ask(problem, Share.draw_each, kind, certain, key)])
            if drawn.size:
                chosen, seeds = np.append(chosen, drawn), seeds.plus(rows.take(drawn))
        weights = reduce(add, seeds.ask(problem, Share.attracted))
        if (n_distinct := int(np.count_nonzero(weights))) >= k:
            among = Problem(
                PreparedRows(seeds.centers, rows.divergence), weights / weights.max(), k
            )
            return chosen[plusplus(among, rng)]
        if not totals:
            raise problem.too_few_rows(n_distinct, seeds.centers)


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
    return by_weight.draw(FINITE, rng.random() * by_weight.total()[FINITE])


def _potentials(problem: Problem, seeds: Seeds) -> tuple[int, dict[int, float]]:
    """The kind of potential to draw by, and each block's total if it has any, by its first row."""
    both = dict(seeds.ask(problem, Share.total))
    unreached = any(each[UNREACHED] for each in both.values())
    kind = UNREACHED if unreached else FINITE
    totals = {start: each[kind] for start, each in both.items() if each[kind]}
    if sum(totals.values()) == inf:
        raise overflow(problem.divergence)
    return kind, totals
