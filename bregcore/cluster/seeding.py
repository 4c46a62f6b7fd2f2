"""Choosing rows to start from: k-means++, and k-means|| for when a pass is dear."""

from collections.abc import Iterator
from math import log

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.assign import MOST_CENTERS
from bregcore._rows import Block, Rows, as_rows, shaped
from bregcore._rows.checks import RandomState, as_count, as_generator, check_fits
from bregcore.centers.centroid import as_result, overflow, points_at, share, unit_weights
from bregcore.cluster import potential
from bregcore.cluster.assignment import Problem, nearest
from bregcore.cluster.potential import Seeds
from bregcore.divergences import Array, Metric, get_divergence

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
        default is 2 + ln k. With 1 and a divergence whose root is a Hilbert-space distance, the
        expected objective is within 8 (ln k + 2) of the best.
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
    problem = as_problem(X, n_clusters, metric, sample_weight)[0]
    if n_local_trials is not None:
        n_local_trials = as_count(n_local_trials, "n_local_trials")
    indices = plusplus(problem, as_generator(random_state), n_local_trials)
    rows = problem.rows
    return shaped(as_result(points_at(rows, indices), rows.divergence, rows.dtype), rows), indices


def as_problem(
    X: ArrayLike, n_clusters: int, metric: Metric, sample_weight: ArrayLike | None
) -> tuple[Problem, float]:
    """The checked input, and the factor that restores its weights."""
    rows = as_rows(X, get_divergence(metric).squared(), sparse=True)
    k = as_count(n_clusters, "n_clusters")
    if k > rows.n:
        raise ValueError(f"n_clusters is {k}, but X has only {rows.n} rows. Ask for fewer.")
    if k > MOST_CENTERS:
        raise ValueError(f"n_clusters is {k}, but the most is {MOST_CENTERS:,}.")
    check_fits((k, rows.n_columns, 8), np.float64, "Ask for fewer clusters.")  # centres and sums
    weights, unit = unit_weights(sample_weight, rows.n)
    return Problem(rows, weights, k), unit


def plusplus(problem: Problem, rng: np.random.Generator, n_trials: int | None = None) -> Indices:
    """The indices of k rows, by greedy k-means++."""
    rows, n_trials = problem.rows, n_trials or 2 + int(log(problem.k))
    chosen = [_first(problem, rng)]
    seeds = Seeds.start(problem, rows.take(chosen), room=problem.k)
    while len(chosen) < problem.k:
        starts, kind, totals = _potentials(rows, seeds)
        if not totals.any():
            raise problem.too_few_rows(len(chosen))
        owners, targets = potential.locate(totals, rng.random(n_trials) * totals.sum())
        drawn = np.concatenate(list(rows.map(potential.draw, seeds, kind, starts[owners], targets)))
        candidates = np.asarray(rows.take(drawn), np.float64)
        best = _best(rows, seeds, kind, candidates)
        chosen.append(drawn[best])
        seeds = seeds.plus(candidates[best : best + 1])
    return np.array(chosen, np.int64)


def _best(rows: Rows, seeds: Seeds, kind: int, candidates: Array) -> int:
    """The candidate that leaves the least potential: by its bounds, or else by measuring."""
    if kind == potential.FINITE:
        with np.errstate(invalid="ignore"):
            least, most = np.sum(list(rows.map(potential.savings, seeds, candidates)), axis=0).T
        best = int(np.argmax(most))
        if (np.delete(most, best) < least[best]).all():
            return best
    unreached, finite = np.sum(list(rows.map(potential.changes, seeds, candidates)), axis=0).T
    return int(np.lexsort((finite, unreached))[0])


def parallel(problem: Problem, rng: np.random.Generator) -> Indices:
    """The indices of k rows, by k-means|| (Bahmani and others, "Scalable k-means++", VLDB 2012).

    A few rounds each draw many rows at once. Then k-means++ chooses among those, each weighted by
    the rows that are nearest to it.
    """
    rows, k = problem.rows, problem.k
    chosen = np.array([_first(problem, rng)])
    seeds = Seeds.start(problem, rows.take(chosen))
    while True:
        for _ in range(_ROUNDS):
            _, kind, totals = _potentials(rows, seeds)
            if not totals.any():
                break
            options = seeds, kind, totals.sum() / (_OVERSAMPLING * k), int(rng.integers(2**63))
            drawn = np.concatenate(list(rows.map(potential.draw_each, *options)))
            if drawn.size:
                chosen, seeds = np.append(chosen, drawn), seeds.plus(rows.take(drawn))
        weights = np.sum(list(rows.map(_attracted, seeds)), axis=0, dtype=np.float64)
        if (n_distinct := int(np.count_nonzero(weights))) >= k:
            return chosen[plusplus(Problem(_Drawn(seeds), weights / weights.max(), k), rng)]
        if not totals.any():
            raise problem.too_few_rows(n_distinct)


def at_random(problem: Problem, rng: np.random.Generator) -> Indices:
    """The indices of k rows, drawn by weight alone."""
    weights, n = problem.weights, problem.rows.n
    if weights is not None and np.count_nonzero(weights) < problem.k:
        return plusplus(problem, rng)  # which counts the distinct rows for its refusal
    return rng.choice(n, problem.k, False, None if weights is None else weights / weights.sum())


def _first(problem: Problem, rng: np.random.Generator) -> int:
    weights, place = problem.weights, rng.random(1)
    if weights is None:
        return int(place[0] * problem.rows.n)
    return int(potential.locate(weights, place * weights.sum())[0][0])


def _potentials(rows: Rows, seeds: Seeds) -> tuple[Indices, int, Array]:
    """Each block's first row, the kind of potential to draw by, and each block's total of that."""
    starts, totals = map(np.array, zip(*rows.map(potential.total, seeds), strict=True))
    kind = potential.UNREACHED if totals[:, potential.UNREACHED].any() else potential.FINITE
    if not np.isfinite(sum(totals[:, kind].tolist())):
        raise overflow(rows.divergence)
    return starts, kind, totals[:, kind]


def _attracted(block: Block, seeds: Seeds) -> np.ndarray:
    labels = nearest(block, seeds.divergence, seeds.centers)
    return np.bincount(labels, share(seeds.weights, block), len(seeds.centers))


class _Drawn(Rows):
    """Seeds as rows to choose among. They are prepared already."""

    def __init__(self, seeds: Seeds) -> None:
        super().__init__(seeds.centers, seeds.divergence, "X")
        self._block = Block(seeds.centers, 0, {})

    def blocks(self) -> Iterator[Block]:
        yield self._block

    def take(self, indices: ArrayLike) -> Array:
        return self._block.data[np.asarray(indices)]

    def whole(self) -> Array:
        return self._block.data
