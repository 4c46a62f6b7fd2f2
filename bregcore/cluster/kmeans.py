"""k-means under any divergence: the options, the restarts and the result."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import (
    RandomState,
    as_choice,
    as_count,
    as_generator,
    as_matrix,
    check_columns,
    is_sparse,
    real_array,
)
from bregcore._kernels.pairwise import measure_pairs
from bregcore._progress import Progress
from bregcore._rows import as_rows
from bregcore.centers.centroid import no_finite_center, overflow
from bregcore.cluster import seeding
from bregcore.cluster.hartigan import can_move, hartigan
from bregcore.cluster.kernel import kernel_kmeans
from bregcore.cluster.lloyd import Limits, Run, lloyd
from bregcore.cluster.part import Part
from bregcore.cluster.problem import Problem, as_problem
from bregcore.cluster.rescaled import FEW_DIGITS, shift_for, shifted, underflow
from bregcore.divergences import Array, Divergence, JensenBregman, Metric
from bregcore.divergences.means import scaled

_SEEDINGS = {
    "k-means++": seeding.plusplus,
    "k-means||": seeding.parallel,
    "random": seeding.at_random,
}
# Where zeros shut rows out, seeds are little better than random, and one start is a gamble. There
# are this many up to this size, in non-zeros × clusters, and then fewer, by the size's square root.
_STARTS_AMONG_ZEROS, _SMALL_AMONG_ZEROS = 10, 800_000
# A start this close to unit size is a float32 centre from an earlier run, and is left as it is.
_UNIT_SIZE = 1e-6


@dataclass(frozen=True, eq=False)
class Clustering:
    """The result of `kmeans`.

    Attributes
    ----------
    centers : array of shape (n_clusters, d)
        Smoothed and scaled as the divergence's rows are.
    labels : array of shape (n,)
    inertia : float
        Σ wᵢ D(X[i], centers[labels[i]]), which is 0 or inf if it is out of the range of floats.
    n_iter : int
    converged : bool
        False if `max_iter` ended the run.
    divergence : Divergence
        D. For a distance, it is the square.
    """

    centers: Array
    labels: NDArray[np.int64]
    inertia: float
    n_iter: int
    converged: bool
    divergence: Divergence

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Each row's nearest centre, with ties going to the lowest index.

        A row at inf from every centre goes to the one that has the least of its mass on zeros, and
        among those, the least finite part.
        """
        rows = as_rows(X, self.divergence, allow_empty=True, sparse=True)
        check_columns(rows.n_columns, "X", self.centers[0].size, "centers")
        if not rows.n:
            return np.empty(0, np.int64)
        points = np.ascontiguousarray(self.divergence.flat(self.centers), np.float64)
        problem = Problem(rows, None, len(points), shift_for(rows, points))
        centers = self.divergence.tabulate(shifted(points, problem.shift))
        return np.concatenate(list(problem.map(Part.nearest, centers)), dtype=np.int64)

    def __repr__(self) -> str:
        return (
            f"Clustering({len(self.labels)} rows in {len(self.centers)} clusters under "
            f"{self.divergence.name}, inertia={self.inertia:.6g}, n_iter={self.n_iter}, "
            f"converged={self.converged})"
        )


def kmeans(
    X: ArrayLike,
    n_clusters: int,
    metric: Metric = "sqeuclidean",
    *,
    init: str | ArrayLike | None = None,
    n_init: int | None = None,
    max_iter: int = 300,
    tol: float = 1e-6,
    method: str = "auto",
    sample_weight: ArrayLike | None = None,
    random_state: RandomState = None,
    progress: bool = False,
) -> Clustering:
    """Centres and labels that locally minimise Σ wᵢ D(X[i], centers[labels[i]]).

    Parameters
    ----------
    X : array, sparse matrix, memory map or Dask array of shape (n, d)
    n_clusters : int
    metric : str or Divergence
        For "euclidean", "jensenshannon" and "hellinger", D is the square of the distance.
    init : {"k-means++", "k-means||", "random"} or array of shape (n_clusters, d), optional
        The default is "k-means++", or "k-means||" for a Dask array. An array holds centres: they
        are scaled to unit size if the rows are, but not smoothed.
    n_init : int, optional
        Starts, of which the best is returned. The default is 1, or up to 10 on small input where
        zeros shut rows out of clusters. An `init` array is one start.
    max_iter : int
    tol : float
        Stop when an iteration lowers the inertia by less than this share of it. With 0, stop only
        when nothing changes.
    method : {"auto", "lloyd", "hartigan", "variational", "kernel"}
        "lloyd" labels the rows and moves the centres in turn. "hartigan" goes on with one-row
        moves, which zeros do not block, under "kl", "kl_simplex" and "logistic"; "auto" does so
        where they do block. For the Jensen family, "variational" is the same as "lloyd", and
        "kernel" clusters in feature space, so its labels need not be the nearest centres.
    sample_weight : array of shape (n,), optional
    random_state : int or numpy.random.Generator, optional
    progress : bool
        Whether to show a progress bar on stderr.

    Returns
    -------
    Clustering
        Every cluster has a row, and each label is exactly the nearest of the returned centres.

    Notes
    -----
    At most O(nkd) time per iteration, and O(n + kd) memory beyond a few float32 copies of X. A
    memory map is streamed with no copy. "kernel" takes O(n²d) time.

    References
    ----------
    Banerjee, Merugu, Dhillon and Ghosh, "Clustering with Bregman divergences", JMLR 6, 2005.
    Banerjee, Boley and Acharyya, "Symmetrized Bregman divergences and metrics".

    Examples
    --------
    >>> from bregcore import kmeans
    >>> counts = [[9, 1, 0], [7, 3, 0], [0, 2, 8], [0, 0, 5]]
    >>> result = kmeans(counts, 2, "kl_simplex", init=[counts[0], counts[3]])
    >>> result.centers
    array([[0.8, 0.2, 0. ],
           [0. , 0.1, 0.9]])
    >>> result.predict([[1, 0, 20]])
    array([1])
    """
    problem = as_problem(X, n_clusters, metric, sample_weight)
    divergence, rng = problem.divergence, as_generator(random_state)
    divergence.center_step()  # refuses before any work, if there is none
    method, max_iter = _as_method(method, problem), as_count(max_iter, "max_iter")
    if not (isinstance(tol, Real) and 0 <= tol < inf):
        raise ValueError(f"tol must be finite and at least 0, but it is {tol!r}.")
    init = problem.rows.default_init if init is None else init
    n_init = None if n_init is None else as_count(n_init, "n_init")
    if isinstance(init, str):
        problem = problem.narrowed()
    else:
        n_init = 1
    start = _as_start(init, problem, rng)

    def run(number: int) -> Run:
        with Progress(max_iter, f"k-means, start {number}", enabled=progress) as bar:
            return _run(problem, start(), method, Limits(max_iter, tol, lambda: bar.advance(1)))

    best = run(1)
    if n_init is None:
        n_init = _default_starts(problem, best)
    for number in range(2, n_init + 1):
        best = min(best, run(number), key=lambda result: result.inertia)
    _check_range(problem, best)
    centers, inertia = problem.users_centers(best.centers), problem.users_inertia(best.inertia)
    return Clustering(centers, best.labels, inertia, best.n_iter, best.converged, divergence)


def _run(problem: Problem, centers: Array, method: str, limits: Limits) -> Run:
    if method == "kernel":
        return kernel_kmeans(problem, centers, limits)
    run = lloyd(problem, centers, limits)
    needs_moves = method == "auto" and can_move(problem) and _shut_out(problem, run)
    if run.converged and (needs_moves or method == "hartigan"):
        return hartigan(problem, run, limits)
    return run


def _default_starts(problem: Problem, first: Run) -> int:
    if not _shut_out(problem, first):
        return 1
    if first.inertia == inf:  # the alternative is a refusal
        return _STARTS_AMONG_ZEROS
    size = problem.k * max(problem.rows.n, problem.n_nonzero())
    return int(_STARTS_AMONG_ZEROS * min(1, _SMALL_AMONG_ZEROS / size) ** 0.5)


def _check_range(problem: Problem, run: Run) -> None:
    """Refuse an infinite objective, and one too small to have told good clusters from bad."""
    divergence = problem.divergence
    if run.inertia == inf:
        raise (no_finite_center if divergence.poles() else overflow)(divergence)
    if problem.k > 1 and run.inertia < FEW_DIGITS * problem.rows.n:
        centers = divergence.tabulate(run.centers)
        if measure_pairs(divergence.form, centers, centers[:1]).max() < FEW_DIGITS:
            raise underflow(divergence)


def _shut_out(problem: Problem, run: Run) -> bool:
    poles = problem.divergence.poles()
    return poles is not None and (run.inertia == inf or poles.shut_out(run.centers))


def _as_method(method: str, problem: Problem) -> str:
    as_choice(method, "method", ("auto", "lloyd", "hartigan", "variational", "kernel"))
    name = problem.divergence.name
    if method in ("variational", "kernel") and not isinstance(problem.divergence, JensenBregman):
        raise ValueError(
            f'method={method!r} is for the Jensen family, such as "js", but the metric is {name}. '
            'Use method="auto".'
        )
    if method == "hartigan" and not can_move(problem):
        raise ValueError(
            'method="hartigan" is for "kl", "kl_simplex" and "logistic", but the metric is '
            f'{name}. Use method="auto".'
        )
    return method


def _as_start(init: Any, problem: Problem, rng: np.random.Generator) -> Callable[[], Array]:
    """A function that gives the points to start from."""
    if isinstance(init, str):
        choose = _SEEDINGS[as_choice(init, "init", tuple(_SEEDINGS))]
        return lambda: problem.points_at(choose(problem, rng))
    divergence, shape = problem.divergence, (problem.k, problem.rows.n_columns)
    given = real_array(init.toarray() if is_sparse(init) else init, "init")
    points: Array = as_matrix(divergence.flat(given), "init").astype(np.float64)
    if points.shape != shape:
        raise ValueError(f"init must have shape {shape}, but it has {points.shape}.")
    divergence.prepare(points, "init")  # for its checks
    if divergence.norm:
        units = scaled(points, divergence.norm, np.full(shape, 1 / shape[1]))
        points = points if np.allclose(points, units, rtol=_UNIT_SIZE, atol=0) else units
    return lambda: shifted(points, problem.shift)
