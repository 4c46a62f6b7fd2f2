"""Exact minimum spanning trees and single linkage."""

from numpy.typing import ArrayLike

from bregcore._checks import real_array
from bregcore._kernels.dendrogram import merges
from bregcore.divergences import Array, Metric, symmetric_divergence
from bregcore.pairwise import rounded
from bregcore.transitive.boruvka import Tree
from bregcore.transitive.space import as_space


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
    weights, edges = space.tree()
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
    if metric != "precomputed" and (X if hasattr(X, "ndim") else real_array(X, "X")).ndim == 1:
        symmetric_divergence(metric, "linkage")
        metric = "precomputed"
    return merges(*as_space(X, metric, "linkage").tree())
