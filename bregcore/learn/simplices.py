"""The simplices that hold an interpolator's queries, and the error bound that they give."""

from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray

from bregcore._checks import real_array
from bregcore.learn.chart import Doubles
from bregcore.neighbors.lists import Indices


@dataclass(frozen=True)
class Simplices:
    """Where queries lie in a Delaunay triangulation. The leading axes are the queries'.

    Attributes
    ----------
    vertices : int array of shape (..., dim + 1)
        Rows of the points. A query on a lower face, as is every projected one, is padded with −1.
    weights : array of shape (..., dim + 1)
        Convex weights, 0 in the padding. They give the query, or the hull's nearest point.
    inside : bool array
        Whether the query is in the hull or on it. If not, and ``outside="fill"``, its vertices
        are all −1, and its weights, distance and spread are NaN.
    distance : array
        From the query to the point that the weights give: 0 inside.
    spread : array
        The weighted mean of the vertices' squared distances from that point.
    """

    vertices: Indices
    weights: Doubles
    inside: NDArray[np.bool_]
    distance: Doubles
    spread: Doubles

    def error_bound(self, curvature: float, slope: float = inf) -> Doubles:
        """The most that the interpolant can differ from a function with these limits.

        Parameters
        ----------
        curvature : float
            A bound on the size of the function's second derivative along any line.
        slope : float
            A bound on the size of its first derivative. Only projected queries need it: without
            one nothing bounds their error, and they get inf.

        Returns
        -------
        array
            ½ · curvature · spread + slope · distance, in the units of the points as given. Inside
            the hull a paraboloid attains it, and without `rescale` no other simplex has less.
        """
        for name, limit in (("curvature", curvature), ("slope", slope)):
            if np.ndim(limit) or not real_array(limit, name) >= 0:
                raise ValueError(f"{name} must be one non-negative number, but it is {limit!r}.")
        bent = np.where(self.spread == 0, 0, 0.5 * curvature) * self.spread
        return bent + np.where(self.distance == 0, 0, slope) * self.distance


def distance_and_spread(
    points: Doubles, queries: Doubles, vertices: Indices, weights: Doubles
) -> tuple[Doubles, Doubles]:
    """Those attributes of `Simplices`, for a matrix of queries."""
    # Offsets from the first vertex keep the digits that the points share.
    first = points[vertices[:, 0]]
    columns = list(zip(vertices.T, weights.T, strict=True))
    center = sum(weight[:, None] * (points[rows] - first) for rows, weight in columns)
    spread = np.zeros(len(vertices))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows, weight in columns:
            squares = np.square(points[rows] - first - center).sum(axis=1)
            spread += np.where(weight == 0, 0, weight * squares)
        return np.hypot.reduce(queries - first - center, axis=1, initial=0), spread
