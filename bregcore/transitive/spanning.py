"""Exact minimum spanning trees and single linkage."""

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.dendrogram import merges
from bregcore._kernels.prim import prim
from bregcore._rows.checks import as_floats, real_array
from bregcore.divergences import Array, Metric, symmetric_divergence
from bregcore.neighbors.scan import Indices
from bregcore.pairwise import rounded
from bregcore.transitive.boruvka import Tree
from bregcore.transitive.space import Space, as_space, check_condensed


def minimum_spanning_tree(X: ArrayLike, metric: Metric = "euclidean") -> Tree:
    """The lightest tree that joins all rows of X.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
        With "precomputed", the distances: square and symmetric, or condensed.
    metric : str or Divergence
        It must be symmetric, or "precomputed".

    Returns
    -------
    weights : array of shape (n − 1,)
        Ascending. Edges of length 0 or inf count like any other.
    edges : array of shape (n − 1, 2)
        The lower row first. Equal weights go to the lowest rows, which makes the tree unique.

    Notes
    -----
    Small inputs and matrices take Prim's algorithm, in O(n²d) time. Others take Borůvka's, on
    exact neighbour searches: about O(n log n) for few columns, and a few scans of O(n²d) for many.
    The memory is O(nd).

    Examples
    --------
    >>> from bregcore import minimum_spanning_tree
    >>> weights, edges = minimum_spanning_tree([[0, 0], [3, 4], [0, 1], [3, 6]])
    >>> weights.round(3)
    array([1.   , 2.   , 4.243])
    >>> edges.tolist()
    [[0, 2], [1, 3], [1, 2]]
    """
    space = as_space(X, metric, "minimum_spanning_tree")
    weights, edges = spanning_tree(space)
    return rounded(weights, space.dtype), edges


def linkage(X: ArrayLike, *, metric: Metric = "euclidean") -> Array:
    """Single linkage, for SciPy's `dendrogram`, `fcluster` and the rest.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d), or array of shape (n (n − 1) / 2,)
        Rows, or condensed distances. With "precomputed", also a square matrix.
    metric : str or Divergence
        It must be symmetric, or "precomputed".

    Returns
    -------
    float64 array of shape (n − 1, 4)
        Row t holds the two clusters that make cluster n + t, their distance and its size.

    Notes
    -----
    It costs what `minimum_spanning_tree` does.

    Examples
    --------
    >>> from bregcore import linkage
    >>> linkage([[0], [1], [5]])
    array([[0., 1., 1., 2.],
           [2., 3., 4., 3.]])
    """
    if (X if hasattr(X, "ndim") else real_array(X, "X")).ndim != 1:
        return merges(*spanning_tree(as_space(X, metric, "linkage")))
    if metric != "precomputed":
        symmetric_divergence(metric, "linkage")
    distances = as_floats(real_array(X, "X"))
    weights, edges = prim(None, distances, np.arange(check_condensed(distances))[None])
    return merges(*ascending(weights[0], edges[0]))


def spanning_tree(space: Space) -> Tree:
    """The tree of a whole space, ascending, in float64."""
    (tree,) = space.trees(np.arange(space.n)[None])
    return ascending(*tree)


def ascending(weights: Array, edges: Indices) -> Tree:
    """Sort by weight, then by rows. Only runs of equal weights pay for the slower second sort."""
    order = np.argsort(weights)
    weights, edges = weights.take(order), edges.take(order, axis=0)
    equal = np.flatnonzero(weights[1:] == weights[:-1])
    if len(equal):
        in_run = np.zeros(len(weights), bool)
        in_run[equal] = in_run[equal + 1] = True
        tied, heights = edges[in_run], weights[in_run]
        # Two sorts of single integers are several times quicker than `np.lexsort`.
        order = np.argsort(tied[:, 0] * (len(weights) + 1) + tied[:, 1])
        runs, m = np.append(0, np.cumsum(heights[1:] != heights[:-1])), len(tied)
        edges[in_run] = tied.take(order[np.sort(runs[order] * m + np.arange(m)) % m], axis=0)
    return weights, edges
