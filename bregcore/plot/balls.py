"""Enclosing balls: their shape, the path that found them, and how far each row lies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike

from bregcore._rays import reach
from bregcore.centers import Ball
from bregcore.divergences import Array, Divergence
from bregcore.plot import style
from bregcore.plot.views import Plane, Simplex, as_points, grid, nearest, required_view

_ANGLES = np.linspace(0, 2 * np.pi, 720, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MOST_TRACED_BALLS = 12  # more outlines than this merge into a blur
# A ball is cut off this many times further out than the rows go: some have no end.
_FURTHEST_RIM = 20
_WAY_OUT = "Use ball_distances, which takes any rows."


def ball(
    ball: Ball,
    X: ArrayLike | None = None,
    *,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a ball of either side, in the plane or where it meets the 3-class simplex.

    Balls drawn on the same axes differ in colour and dashes.

    Parameters
    ----------
    ball : Ball
        From `enclosing_ball`, on 2 columns or on 3 that sum to 1.
    X : array of shape (n, d), optional
        The rows that it was fitted to. They are drawn as the metric smooths and scales them, with
        the core-set ringed.
    label : str, optional
        For the legend. The default is the metric's name.
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import enclosing_ball, plot
    >>> X = [[1, 9], [4, 0.5], [2, 2]]
    >>> ax = plot.ball(enclosing_ball(X, "kl"), X)
    >>> ax = plot.ball(enclosing_ball(X, "reverse_kl"), ax=ax)
    """
    points = None if X is None else _fitted_points(ball, X)
    if points is not None:
        view = required_view(points, "X", _WAY_OUT)
    elif len(ball.center) == 3:  # the centre may lie off the simplex
        view = Simplex()
    else:
        view = required_view(ball.center[None], "ball", _WAY_OUT)
    ax = view.frame(ax, columns)

    number = sum(patch.get_gid() == "ball" for patch in ax.patches)
    color = style.COLORS[number % len(style.COLORS)]
    limit = _limit(ball.center, points)
    rim = Polygon(
        _rim(ball.divergence, ball.center, ball.radius, view, limit),
        facecolor=to_rgba(color, 0.1),
        edgecolor=color,
        linewidth=1.8,
        linestyle=style.LINE_STYLES[number % len(style.LINE_STYLES)],
        label=style.literal(ball.divergence.name if label is None else label),
        gid="ball",
    )
    ax.add_patch(rim)
    if points is not None:
        _draw_rows(ax, view.project(points), ball)
    center = view.project(ball.center)
    ax.plot(*center, "X", color=color, mec="white", ms=10, zorder=5, label="centre" * (not number))
    return _finish(ax)


def ball_trace(
    ball: Ball, X: ArrayLike, *, columns: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how a ball was found: its first balls, the path of its centre, and its core-set.

    Parameters
    ----------
    ball : Ball
        From `enclosing_ball`, usually with ``method="bbc"``, on 2 columns or on 3 that sum to 1.
    X : array of shape (n, d)
        The rows that it was fitted to.
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import datasets, enclosing_ball, plot
    >>> X, _ = datasets.clusters(100)
    >>> ax = plot.ball_trace(enclosing_ball(X, "reverse_kl", method="bbc", max_iter=10), X)
    """
    points = _fitted_points(ball, X)
    view = required_view(points, "X", _WAY_OUT)
    ax = view.frame(ax, columns)

    limit, trace = _limit(ball.center, points), ball.trace
    for step in range(min(ball.n_iter, _MOST_TRACED_BALLS)):
        rim = _rim(ball.divergence, trace.centers[step], trace.radii[step], view, limit)
        label = "earlier balls" * (not step)
        # As an artist, so that the first, huge balls do not set the limits of the axes.
        ax.add_artist(Polygon(rim, fill=False, color=style.COLORS[4], lw=0.7, label=label))
    rim = _rim(ball.divergence, ball.center, ball.radius, view, limit)
    ax.add_patch(Polygon(rim, fill=False, color=style.BLUE, lw=1.8, label="last ball"))
    _draw_rows(ax, view.project(points), ball)
    path = view.project(trace.centers)
    ax.plot(*path.T, ".-", color="black", lw=0.9, ms=4, label="path of the centre")
    ax.plot(*path[-1], "X", color=style.BLUE, mec="white", ms=10, zorder=5)
    return _finish(ax)


def ball_distances(ball: Ball, X: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the rows' divergences from a ball's centre, in any number of columns.

    Parameters
    ----------
    ball : Ball
    X : array or sparse array of shape (n, d)
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import datasets, enclosing_ball, plot
    >>> X = datasets.topic_rows(500, 16)
    >>> ax = plot.ball_distances(enclosing_ball(X, "kl", nu=0.05), X)
    """
    distances = ball.distances(X)
    ax = style.axes_or_new(ax)
    style.histogram(ax, distances, f"{style.literal(ball.divergence.name)} from the centre")
    ax.axvline(ball.radius, color="black", linestyle="--", label=f"radius, {ball.radius:.4g}")
    style.legend(ax)
    return ax


def _fitted_points(ball: Ball, X: ArrayLike) -> Array:
    points = as_points(X, "X", ball.divergence, like=ball.center)
    if ball.coreset.max() >= len(points):
        raise ValueError(
            f"the core-set has row {ball.coreset.max()}, but X has only {len(points)} rows. Pass "
            "the rows that the ball was fitted to."
        )
    return points


def _limit(center: Array, points: Array | None) -> float:
    furthest = 0 if points is None else float(np.abs(points - center).max())
    return _FURTHEST_RIM * furthest or 1e150


def _rim(divergence: Divergence, center: Array, radius: float, view: Plane, limit: float) -> Array:
    """The ball's boundary in the picture, by rays from its centre."""

    def distances(points: Array) -> Array:
        return nearest(divergence, points, center[None])[0]

    origin = center
    if isinstance(view, Simplex):  # the centre may lie off it
        tries = view.points_at(np.vstack([view.project(center), grid(np.zeros(2), np.ones(2), 60)]))
        origin = tries[np.argmin(distances(tries))]

    # A second fan is stretched to the first one's outline, so that a thin ball is smooth too.
    fan = _CIRCLE
    for _ in range(2):
        rays = view.directions(fan)
        lengths = reach(
            lambda x: distances(x) <= radius, origin, rays, view.domain(divergence), limit
        )
        rim = view.project(origin + lengths[:, None] * rays)
        if (extent := np.ptp(rim, axis=0)).all():
            fan = _CIRCLE * (extent / extent.max())
    return rim


def _draw_rows(ax: Axes, xy: Array, ball: Ball) -> None:
    ax.scatter(*xy.T, color=style.GREY, zorder=2, **style.dots(len(xy)))
    rings: dict[str, Any] = {"s": 70, "fc": "none", "ec": style.VERMILION, "lw": 1.5, "zorder": 4}
    ax.scatter(*xy[ball.coreset].T, label="core-set", **rings)


def _finish(ax: Axes) -> Axes:
    ax.autoscale_view()
    style.keep_shapes(ax)
    style.legend(ax)
    return ax
