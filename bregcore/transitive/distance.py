"""All transitive distances: exact, approximated by spanning graphs, or as an embedding."""

from math import hypot, sqrt

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import RandomState, as_choice, as_count, as_generator, check_fits
from bregcore._kernels.dendrogram import merges
from bregcore._kernels.minimax import minimax_product
from bregcore.divergences import Array, Metric
from bregcore.pairwise import rounded
from bregcore.transitive.checks import POOLINGS, as_rate
from bregcore.transitive.graphs import Graphs, draw_samples, list_length, shape_at
from bregcore.transitive.space import as_space


def transitive_distance(
    X: ArrayLike, metric: Metric = "euclidean", *, max_order: int | None = None
) -> Array:
    """For each two rows, the least over paths between them of the path's longest step.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        It must be symmetric, or "precomputed".
    max_order : int, optional
        The most nodes that a path may have, its ends included. 2 gives the plain distance.

    Returns
    -------
    array of shape (n, n)
        Without `max_order` it is an ultrametric.

    Notes
    -----
    The cost of `minimum_spanning_tree` plus O(n²). With `max_order` = L < n it takes O(n³ log L)
    time and three matrices; `octd` is the quick approximation.

    Examples
    --------
    >>> from bregcore import transitive_distance
    >>> X = [[0], [1], [2], [3], [4]]
    >>> transitive_distance(X)[0]
    array([0., 1., 1., 1., 1.])
    >>> transitive_distance(X, max_order=3)[0]
    array([0., 1., 1., 2., 2.])
    """
    order = None if max_order is None else as_count(max_order, "max_order", 2)
    space = as_space(X, metric, "transitive_distance")
    if order is not None and order < space.n:
        _check_square_fits(space.n, np.float64, copies=1 if order == 2 else 3)
        return rounded(_minimax_power(space.square(), order - 1), space.dtype)
    _check_square_fits(space.n, space.dtype)
    return Graphs.of_tree(space.tree()).square("min", space.dtype)


def _minimax_power(distances: Array, n_steps: int) -> Array:
    """The best paths of at most `n_steps` edges, by repeated squaring."""
    power = distances
    for digit in f"{n_steps:b}"[1:]:
        previous, power = power, minimax_product(power, power)
        if np.array_equal(previous, power):  # longer paths gain nothing
            break
        del previous
        if digit == "1":
            power = minimax_product(power, distances)
    return power


def octd(
    X: ArrayLike,
    metric: Metric = "euclidean",
    *,
    sampling_rate: float = 0.06,
    n_graphs: int = 500,
    pooling: str = "min",
    random_state: RandomState = None,
) -> Array:
    """Order-constrained transitive distance, approximated by random spanning graphs.

    Each graph joins a sample S of the rows in a clique, and hangs every other row on its nearest
    sample, so that no path has more than ``len(S) + 2`` nodes. The result pools the graphs'
    transitive distances.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        It must be symmetric, or "precomputed".
    sampling_rate : float
        S has ``round(sampling_rate * n)`` rows, and at least one. 1 gives `transitive_distance`.
    n_graphs : int
    pooling : {"min", "mean"}
        The least is closer to the exact distance at that order; the mean is a metric.
    random_state : int, Generator or None

    Returns
    -------
    array of shape (n, n)

    Notes
    -----
    O(n² n_graphs) time after one neighbour search, and O(n n_graphs) memory beyond the result.

    References
    ----------
    Yu, Liu, Liu, Yang, Li and Kumar, "On Order-Constrained Transitive Distance Clustering".

    Examples
    --------
    >>> from bregcore import octd
    >>> octd([[0], [1], [2], [3], [4], [5]], sampling_rate=0.3, random_state=0)[0]
    array([0., 1., 1., 1., 2., 2.])
    """
    rate, n_graphs = as_rate(sampling_rate), as_count(n_graphs, "n_graphs")
    pooling, rng = as_choice(pooling, "pooling", POOLINGS), as_generator(random_state)
    space = as_space(X, metric, "octd")
    _check_square_fits(space.n, space.dtype)
    check_fits((n_graphs, space.n), np.complex128, "Use fewer graphs.")
    n, source, shape = space.n, space.for_graphs(), shape_at(rate, n_graphs, space.n)
    lists = source.nearest(source.points(np.arange(n)), list_length(*shape, n))
    graphs = Graphs.on_samples(source, draw_samples(*shape, n, rng), lists)
    return graphs.square(pooling, space.dtype)


def ultrametric_embedding(X: ArrayLike, metric: Metric = "euclidean") -> Array:
    """Points in n − 1 dimensions whose Euclidean distances are the transitive distances of X.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    metric : str or Divergence
        It must be symmetric, or "precomputed". An ultrametric is its own transitive distance.

    Returns
    -------
    array of shape (n, n − 1)
        A column per split of the dendrogram, from the top down.

    Notes
    -----
    The cost of `minimum_spanning_tree` plus O(n²). Each cluster lies on a sphere, in columns of its
    own. Two are joined by moving them apart along a new column until all pairs are at the height of
    the join, which leaves both on one larger sphere.

    Examples
    --------
    >>> from bregcore import pdist, ultrametric_embedding
    >>> pdist(ultrametric_embedding([[0], [1], [5]])).round(12)
    array([1., 4., 4.])
    """
    space = as_space(X, metric, "ultrametric_embedding")
    n = space.n
    _check_square_fits(n, space.dtype)
    weights, edges = space.tree()
    if n > 1 and weights[-1] == np.inf:
        raise ValueError(
            f"rows {edges[-1, 0]} and {edges[-1, 1]} of X are infinitely far apart by every path, "
            'so they have no embedding. Use a metric that stays finite, such as "jensenshannon".'
        )
    radii, leaders, splits = [0.0] * n, list(range(n)), []  # one row leads each cluster
    for left, right, height, _ in merges(weights, edges).tolist():
        a, b = int(left), int(right)
        to_a, to_b = _offsets(radii[a] / height, radii[b] / height) if height else (0, 0)
        radii.append(hypot(radii[a], to_a * height))
        leaders.append(leaders[a])
        splits.append((leaders[a], leaders[b], -to_a * height, to_b * height))
    out = np.zeros((n, n - 1), space.dtype)
    for column, (a, b, at_a, at_b) in enumerate(reversed(splits)):
        out[b, :column] = out[a, :column]  # they were together until now
        out[a, column], out[b, column] = at_a, at_b
    return out


def _check_square_fits(n: int, dtype: type, copies: int = 1) -> None:
    shape = (n, n) if copies == 1 else (copies, n, n)
    check_fits(shape, dtype, "Use linkage or transitive_clustering, which need no such matrix.")


def _offsets(a: float, b: float) -> tuple[float, float]:
    """How far two spheres of these radii lie from their joint centre, at height 1.

    The centres are s apart, with a² + s² + b² = 1. A radius is under 1/√2 of its own height.
    """
    apart = sqrt(1 - a * a - b * b)
    return (0.5 - a * a) / apart, (0.5 - b * b) / apart
