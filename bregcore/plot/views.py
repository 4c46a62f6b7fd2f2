"""The two surfaces on which points are drawn: the plane, and the triangle of three shares."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike

from bregcore._checks import as_matrix, check_columns
from bregcore.divergences import Array, Divergence
from bregcore.divergences.domain import FINITE, NON_NEGATIVE, Domain
from bregcore.neighbors.index import Index
from bregcore.neighbors.lists import Indices
from bregcore.plot.style import GREY, axes_or_new, literal, note

_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_SUM_TOLERANCE = 0.02  # three shares that were rounded to two places
_OFF_THE_EDGE = 1e-12  # keeps the rim of a grid inside every domain


class Plane:
    """Two columns, drawn as they are."""

    n_columns = 2

    def domain(self, divergence: Divergence) -> Domain:
        return divergence.domain

    def project(self, points: Array) -> Array:
        return points

    def directions(self, xy: Array) -> Array:
        """The steps between points that appear as these steps in the picture."""
        return xy

    def points_at(self, xy: Array) -> Array:
        return xy

    def frame(self, ax: Axes | None, columns: Sequence[str] | None) -> Axes:
        """The axes, or new ones, made ready for this surface."""
        ax, (across, up) = axes_or_new(ax), self._titles(columns)
        ax.set(xlabel=across, ylabel=up)
        return ax

    def _titles(self, columns: Sequence[str] | None) -> list[str]:
        if columns is None:
            return ["x₁", "x₂", "x₃"][: self.n_columns]
        if len(columns) != self.n_columns:
            raise ValueError(f"columns must hold {self.n_columns} titles, not {len(columns)}.")
        return list(map(literal, columns))


class Simplex(Plane):
    """Three columns that sum to 1. Other points appear where they land when scaled to that sum."""

    n_columns = 3

    def domain(self, divergence: Divergence) -> Domain:
        return divergence.domain if divergence.domain.least >= 0 else NON_NEGATIVE

    def project(self, points: Array) -> Array:
        return points / points.sum(axis=-1, keepdims=True) @ _CORNERS

    def directions(self, xy: Array) -> Array:
        steps = xy @ np.linalg.inv(_CORNERS[1:])
        return np.column_stack([-steps.sum(axis=1), steps])

    def points_at(self, xy: Array) -> Array:
        shares = np.maximum(self.directions(xy) + np.eye(3)[0], _OFF_THE_EDGE)
        return shares / shares.sum(axis=1, keepdims=True)

    def frame(self, ax: Axes | None, columns: Sequence[str] | None) -> Axes:
        ax = axes_or_new(ax)
        if ax.axison:  # otherwise an earlier call drew the triangle
            ax.add_patch(self.outline(ax))
            for xy, title in zip(_CORNERS, self._titles(columns), strict=True):
                note(ax, title, xy, (0, 12 if xy[1] else -12))
            ax.set(xlim=(-0.06, 1.06), ylim=(-0.06, 0.95), aspect="equal")
            ax.set_axis_off()
        return ax

    def outline(self, ax: Axes) -> Polygon:
        return Polygon(_CORNERS, fill=False, color=GREY, transform=ax.transData)


def view_for(points: Array) -> Plane | None:
    """The surface on which these points lie, if there is one."""
    if points.shape[1] == 2:
        return Plane()
    shares = points.shape[1] == 3 and (points >= 0).all()
    return Simplex() if shares and np.allclose(points.sum(1), 1, 0, _SUM_TOLERANCE) else None


def required_view(points: Array, argument: str, way_out: str) -> Plane:
    if (view := view_for(points)) is None:
        raise ValueError(
            f"{argument} must have 2 columns, or 3 that are non-negative and sum to 1, but it has "
            f"{points.shape[1]}{' that are not so' * (points.shape[1] == 3)}. {way_out}"
        )
    return view


def as_points(
    X: ArrayLike, argument: str, divergence: Divergence | None = None, like: Array | None = None
) -> Array:
    """Checked rows in float64, smoothed and scaled as the divergence would."""
    points = np.asarray(as_matrix(X, argument), np.float64)
    if not len(points):
        raise ValueError(f"{argument} has no rows.")
    if like is not None:
        check_columns(points.shape[1], argument, like.shape[-1], "the rest of the plot")
    if divergence is not None:
        return divergence.scale(points, argument)
    FINITE.check(points, "a plot", argument)
    return points


def nearest(divergence: Divergence, points: Array, sites: Array) -> tuple[Array, Indices]:
    """Each point's least D(point, site) and that site, for points that are already scaled.

    Where F is not defined, or every site is infinitely far, they are inf and −1.
    """
    generator, defined = divergence, np.ones(len(points), bool)
    while hasattr(generator, "base"):
        generator = generator.base
    if hasattr(generator, "F"):
        with np.errstate(all="ignore"):
            defined = np.isfinite(generator.F(points))
    values, rows = np.full((len(points), 1), np.inf), np.empty((len(points), 1), np.int64)
    index = Index.build(divergence.tabulate(sites), divergence)
    values[defined], rows[defined] = index.nearest(divergence.tabulate(points[defined]), 1)
    return values[:, 0], np.where(np.isfinite(values), rows, -1)[:, 0]


def grid(low: Array, high: Array, side: int) -> Array:
    """The centres of side × side pixels over a box, a row of the picture at a time."""
    across, up = (low + (np.arange(side)[:, None] + 0.5) / side * (high - low)).T
    return np.column_stack([np.tile(across, side), np.repeat(up, side)])
