"""Smallest enclosing balls, and the capacity of a channel, which is one."""

import warnings
from dataclasses import replace
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import RandomState, as_choice, as_count, as_fraction, as_generator
from bregcore._rows import shaped
from bregcore._threads import single_threaded_blas
from bregcore.centers.bbc import bbc_ball
from bregcore.centers.exact import exact_ball, quick_ball
from bregcore.centers.problem import pose
from bregcore.centers.result import Ball
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.divergences.barycenters import Mean

_TOL = 1e-9
_MAX_ITER = {"exact": 200, "bbc": 1000}


def enclosing_ball(
    X: ArrayLike,
    metric: Metric = "euclidean",
    *,
    method: str = "exact",
    radii: ArrayLike | None = None,
    nu: float = 0.0,
    tol: float | None = None,
    max_iter: int | None = None,
    random_state: RandomState = None,
) -> Ball:
    """The centre c with the least max D(x, c) over the rows x, with a proof.

    Parameters
    ----------
    X : array of shape (n, d)
        Dense, SciPy sparse, memory-mapped or Dask.
    metric : str or Divergence
        "euclidean", any Bregman divergence in either direction, "js" or "jensenshannon".
    method : {"exact", "bbc"}
        "bbc" starts at a random row and moves 1/(t + 1) of the way to the furthest one at step t:
        in gradient space for a reversed divergence, and in the rows' own space otherwise.
    radii : float or array of shape (n,), optional
        Enclose Euclidean balls with these radii around the rows.
    nu : float
        From 0 to 1. Minimise R + Σ max(0, Dᵢ − R)/(nu · n) instead, which leaves at most nu · n
        rows outside. For "euclidean" and "jensenshannon", R and D are squared in that sum, and the
        result holds their roots.
    tol : float, optional
        Stop once `lower_bound` is this close to `objective`, relative. By default it is 1e-9 for
        "exact", and "bbc" takes all its steps.
    max_iter : int, optional
        The most moves of the centre: by default 200 for "exact", which needs a few, and 1,000 for
        "bbc".
    random_state : int or Generator, optional
        Chooses the start of "bbc".

    Returns
    -------
    Ball

    Warns
    -----
    RuntimeWarning
        If the gap stays above `tol`, and above the effect of rounding the centre.

    Notes
    -----
    Each move costs one pass, O(nd). "exact" also spends O(m²d + m³) per Newton step on a core-set
    of m rows, and keeps a copy of those and a few hundred others. With `nu`, the rows far outside
    need no copy under a Bregman divergence.

    References
    ----------
    Nielsen and Nock, On approximating the smallest enclosing Bregman balls.

    Examples
    --------
    >>> from bregcore import enclosing_ball
    >>> ball = enclosing_ball([[1, 2], [2, 4], [6, 12], [3, 6]])
    >>> ball.center.round(9), round(ball.radius, 6), ball.coreset
    (array([3.5, 7. ]), 5.59017, array([0, 2]))
    """
    divergence = get_divergence(metric)
    return _solve(X, "X", divergence, method, radii, nu, tol, max_iter, random_state)


def channel_capacity(P: ArrayLike, *, tol: float = _TOL) -> tuple[float, Array]:
    """The capacity of a discrete memoryless channel: the radius of the KL ball of its rows.

    Parameters
    ----------
    P : array of shape (n, d)
        Row i is the distribution of the output for input i. Rows are scaled to sum 1.
    tol : float
        The relative error allowed.

    Returns
    -------
    capacity : float
        In nats.
    distribution : array of shape (n,)
        An input distribution that reaches it.

    Notes
    -----
    It costs what `enclosing_ball` does.

    Examples
    --------
    >>> from bregcore import channel_capacity
    >>> capacity, distribution = channel_capacity([[1, 0], [0.5, 0.5]])
    >>> round(capacity, 6), distribution.round(6)
    (0.223144, array([0.6, 0.4]))
    """
    ball = _solve(P, "P", get_divergence("kl_simplex"), "exact", None, 0.0, tol, None, None)
    distribution = np.zeros(np.shape(P)[0])
    distribution[ball.coreset] = ball.weights
    return ball.radius, distribution


def _solve(
    X: ArrayLike,
    argument: str,
    divergence: Divergence,
    method: str,
    radii: ArrayLike | None,
    nu: float,
    tol: float | None,
    max_iter: int | None,
    random_state: RandomState,
) -> Ball:
    method = as_choice(method, "method", tuple(_MAX_ITER))
    max_iter = as_count(_MAX_ITER[method] if max_iter is None else max_iter, "max_iter")
    tol = _TOL * (method == "exact") if tol is None else as_fraction(tol, "tol")
    nu = as_fraction(nu, "nu")
    if nu and (method == "bbc" or radii is not None):
        raise ValueError('nu needs method="exact" and no radii. Leave one of them out.')
    generator = None if method == "exact" and random_state is None else as_generator(random_state)

    problem = pose(X, argument, divergence, radii, nu)
    if method == "exact" and (ball := quick_ball(problem, tol)):
        return ball
    with single_threaded_blas(), np.errstate(all="ignore"):
        if method == "exact":
            ball = exact_ball(problem, tol, max_iter)
        elif isinstance(problem.barycenter, Mean) and generator:
            start = int(generator.integers(problem.rows.n))
            ball = bbc_ball(problem, problem.barycenter, start, tol, max_iter)
        else:
            raise ValueError(
                f'method="bbc" needs a Bregman divergence or "euclidean", but the metric is '
                f'{divergence.name}. Use method="exact".'
            )

    if not ball.objective < inf and ball.n_iter < max_iter:
        raise ValueError(
            f"{argument}[{ball.trace.furthest[-1]}] is too far from the other rows for float64 to "
            f"hold its {divergence.name} divergence. Scale the data down."
        )
    if not ball.converged and (tol or method == "exact"):
        warnings.warn(
            f"the ball missed tol={tol}: the best objective is between {ball.lower_bound} and "
            f"{ball.objective}." + " Raise max_iter." * (ball.n_iter == max_iter),
            RuntimeWarning,
            stacklevel=3,
        )
    trace = replace(ball.trace, centers=shaped(ball.trace.centers, problem.rows))
    return replace(ball, center=shaped(ball.center, problem.rows), trace=trace)
