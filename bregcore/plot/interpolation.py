"""The Delaunay simplex that an interpolated value comes from."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Circle, Polygon
from numpy.typing import ArrayLike

from bregcore.divergences import Array
from bregcore.learn import DelaunayInterpolator
from bregcore.plot import style
from bregcore.plot.views import as_points, required_view


def delaunay_simplex(
    interpolator: DelaunayInterpolator,
    query: ArrayLike,
    *,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the simplex that holds a query, its vertices' weights, and its empty circumcircle.

    Parameters
    ----------
    interpolator : DelaunayInterpolator
        On 2 columns, or on 3 that sum to 1.
    query : array of shape (d,)
        If it is outside the hull, the face that it is projected to is drawn, if there is one.
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import DelaunayInterpolator, plot
    >>> f = DelaunayInterpolator([[0, 0], [4, 0], [1, 3], [5, 4]], [0, 1, 2, 3])
    >>> ax = plot.delaunay_simplex(f, [2, 1])
    """
    points = as_points(interpolator.points, "interpolator.points")
    view = required_view(points, "interpolator.points", "Its locate method takes any.")
    asked = as_points(np.reshape(query, (1, -1)), "query", like=points)
    found = interpolator.locate(asked)
    used = found.vertices[0] >= 0
    xy = view.project(points)
    corners, weights = xy[found.vertices[0][used]], found.weights[0][used]

    ax = view.frame(ax, columns)
    ax.scatter(*xy.T, color=style.GREY, zorder=2, **style.dots(len(xy)))
    if len(corners):
        label, face = "simplex, with weights", to_rgba(style.BLUE, 0.15)
        ax.add_patch(Polygon(corners, fc=face, ec=style.BLUE, lw=1.8, label=label))
        _write_weights(ax, corners, weights)
    if len(corners) == 3:
        _draw_circumcircle(ax, corners, xy)
    label = "query" if found.inside[0] else "query, outside the hull"
    ax.plot(*view.project(asked[0]), "*", color=style.VERMILION, ms=12, label=label)
    style.keep_shapes(ax)
    style.legend(ax)
    return ax


def _write_weights(ax: Axes, corners: Array, weights: Array) -> None:
    for corner, weight in zip(corners, weights, strict=True):
        away = corner - corners.mean(axis=0)
        angle = np.arctan2(away[1], away[0])
        box = {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1}
        style.note(ax, f"{weight:.2f}", corner, (17 * np.cos(angle), 13 * np.sin(angle)), bbox=box)


def _draw_circumcircle(ax: Axes, corners: Array, xy: Array) -> None:
    sides = corners[1:] - corners[0]
    offset = np.linalg.lstsq(2 * sides, (sides**2).sum(axis=1), rcond=None)[0]
    center, radius = corners[0] + offset, float(np.linalg.norm(offset))
    # With rescale=True the empty shape is an ellipse, and this circle may hold points.
    if np.linalg.norm(xy - center, axis=1).min() > radius * (1 - 1e-6):
        ax.add_artist(Circle(center, radius, fill=False, ls="--", label="empty circumcircle"))
