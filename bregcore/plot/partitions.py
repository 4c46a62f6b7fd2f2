"""Ways to divide rows or space: Voronoi regions, clusters, and a matrix in the clusters' order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from bregcore._checks import real_array
from bregcore._threads import single_threaded_blas
from bregcore.divergences import Array, Metric, get_divergence
from bregcore.plot import style
from bregcore.plot.views import Plane, Simplex, as_points, grid, nearest, required_view, view_for

_PIXELS = 600  # along each side: about what a figure shows
_MOST_CELLS = 2000  # of a matrix, along each side: a few to a pixel
_MOST_LEGEND_ENTRIES = 20
_MOST_NAMED_TICKS = 30


def voronoi(
    sites: ArrayLike,
    metric: Metric = "euclidean",
    *,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour each point x by the site with the least D(x, site).

    Borders are straight under a Bregman divergence, and curved under its reverse.

    Parameters
    ----------
    sites : array of shape (k, 2), or (k, 3) with rows that sum to 1
    metric : str or Divergence
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional
        The regions cover the sites and whatever is already drawn there.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import plot
    >>> ax = plot.voronoi([[1, 9], [4, 0.5], [2, 2]], "reverse_kl")
    """
    divergence = get_divergence(metric)
    sites = as_points(sites, "sites", divergence)
    view = required_view(sites, "sites", "Choose two columns.")
    ax = view.frame(ax, columns)
    ax.scatter(*view.project(sites).T, color="black", zorder=3, **style.dots(len(sites)))

    domain = view.domain(divergence)
    low, high = ax.dataLim.get_points()
    margin = 0.2 * np.where(high > low, high - low, np.abs(high) + (high == 0))
    low, high = np.clip([low - margin, high + margin], domain.least, domain.greatest)
    points = view.points_at(grid(low, high, _PIXELS))
    if divergence.norm:
        points = points / np.linalg.norm(points, divergence.norm, axis=1, keepdims=True)
    image = ax.imshow(
        _painted(nearest(divergence, points, sites)[1].reshape(_PIXELS, _PIXELS)),
        origin="lower",
        extent=(low[0], high[0], low[1], high[1]),
        aspect=ax.get_aspect(),
    )
    if isinstance(view, Simplex):
        image.set_clip_path(view.outline(ax))
    ax.set_title(f"nearest site under {style.literal(divergence.name)}")
    return ax


def _painted(regions: NDArray[np.intp]) -> Array:
    """Pale colours with dark borders, so that neighbours of one colour are still told apart."""
    pixels = to_rgba_array(style.COLORS, 0.35)[regions % len(style.COLORS)]
    pixels[regions < 0] = 0
    border = np.zeros(regions.shape, bool)
    for marks, picture in ((border, regions), (border.T, regions.T)):
        changes = picture[1:] != picture[:-1]
        marks[1:] |= changes
        marks[:-1] |= changes
    pixels[border] = (0.2, 0.2, 0.2, 1)
    return pixels


def clusters(
    X: ArrayLike,
    labels: ArrayLike,
    edges: ArrayLike | None = None,
    *,
    columns: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows with a colour and marker for each cluster, and their spanning tree.

    Parameters
    ----------
    X : array or sparse array of shape (n, d)
        Rows that lie neither in the plane nor on the 3-class simplex are drawn by their first two
        principal components. A single column is drawn against the row's index.
    labels : array of shape (n,)
    edges : array of shape (m, 2), optional
        Pairs of rows, as from `minimum_spanning_tree`. Those that join two clusters are dashed.
    columns : sequence of str, optional
        Titles of the columns.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import datasets, minimum_spanning_tree, plot
    >>> X, labels = datasets.clusters(200, n_clusters=3, kind="narrow_gaussian")
    >>> ax = plot.clusters(X, labels, minimum_spanning_tree(X)[1])
    """
    xy, view, columns = _flattened(X, columns)
    names, groups = np.unique(_per_row(labels, "labels", len(xy)), return_inverse=True)
    pairs = None if edges is None else _as_edges(edges, len(xy))
    ax = view.frame(ax, columns)

    looks = groups % (len(style.COLORS) * len(style.MARKERS))
    for look in np.unique(looks):
        ax.scatter(
            *xy[looks == look].T,
            color=style.COLORS[look % len(style.COLORS)],
            marker=style.MARKERS[look % len(style.MARKERS)],
            label=style.literal(names[look]) * (len(names) <= _MOST_LEGEND_ENTRIES),
            zorder=2,
            **style.dots(len(xy)),
        )
    if pairs is not None:
        cut = groups[pairs[:, 0]] != groups[pairs[:, 1]]
        within = LineCollection(list(xy[pairs[~cut]]), color=style.GREY, lw=0.6, zorder=1)
        between = LineCollection(list(xy[pairs[cut]]), color="black", lw=1.2, linestyle="--")
        for lines, label in ((within, "tree"), (between, "edges between clusters")):
            lines.set_label(label * bool(lines.get_paths()))
            ax.add_collection(lines)
    style.keep_shapes(ax)
    style.legend(ax, marker_scale=(30 / style.dots(len(xy))["s"]) ** 0.5)
    return ax


def _flattened(X: Any, columns: Sequence[str] | None) -> tuple[Array, Plane, Sequence[str] | None]:
    """Where to draw each row, on what, and the titles of that picture's columns."""
    if sparse.issparse(X) and min(X.shape) > 3:
        points = sparse.csr_array(X, dtype=np.float64)
    else:
        points = as_points(X.toarray() if sparse.issparse(X) else X, "X")
        if view := view_for(points):
            return view.project(points), view, columns
    if points.shape[1] == 1:
        xy = np.column_stack([points, np.arange(len(points))])
        return xy, Plane(), [columns[0] if columns else "x", "row"]
    return _principal_scores(points), Plane(), ["principal component 1", "principal component 2"]


def _principal_scores(points: Any) -> Array:
    """The rows' first two principal components. Sparse rows are never centred, or made dense."""
    n = points.shape[0]
    if (points.max(axis=0) != points.min(axis=0)).sum() == 0:
        return np.zeros((n, 2))
    unit = abs(points).max()  # so that no square overflows
    points = points / unit
    mean = points.mean(axis=0)
    if n < 3:  # too few for an iterative solver, and they lie on a line
        return unit * np.outer(np.linalg.norm(points - mean, axis=1) * [-1, 1], [1, 0])
    centered = LinearOperator(
        points.shape,
        matvec=lambda v: points @ v - mean @ v,
        rmatvec=lambda u: points.T @ u.ravel() - mean * u.sum(),
        dtype=float,
    )
    start = np.random.default_rng(0).normal(size=min(points.shape))
    with single_threaded_blas():
        left, sizes, _ = svds(centered, 2, tol=1e-4, v0=start)
    return (unit * left * sizes)[:, np.argsort(-sizes)]


def _per_row(values: ArrayLike, argument: str, n: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape != (n,):
        raise ValueError(
            f"{argument} must have {n} values, one per row, but its shape is {array.shape}."
        )
    return array


def _as_edges(edges: ArrayLike, n: int) -> NDArray[np.intp]:
    pairs = real_array(edges, "edges")
    is_index = pairs.dtype.kind in "iu" and ((pairs >= 0) & (pairs < n)).all()
    if pairs.shape[1:] != (2,) or not is_index:
        raise ValueError(
            f"edges must be pairs of rows from 0 to {n - 1}, as in minimum_spanning_tree(X)[1]."
        )
    return pairs


def distance_matrix(
    D: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    names: ArrayLike | None = None,
    title: str = "distance",
    ax: Axes | None = None,
) -> Axes:
    """Draw a matrix of distances, such as `transitive_distance` returns. Infinite ones are grey.

    Parameters
    ----------
    D : array of shape (n, m)
        Past 2,000 rows or columns, evenly spaced ones are drawn.
    labels : array of shape (n,), optional
        For a square matrix: rows and columns are sorted by these, so that clusters show as blocks.
    names : array of shape (n,), optional
        For a square matrix: written beside the rows and columns, if there are at most 30.
    title : str
        For the colour bar.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from bregcore import datasets, plot, transitive_distance
    >>> X, labels = datasets.clusters(200, n_clusters=3, kind="narrow_gaussian")
    >>> ax = plot.distance_matrix(transitive_distance(X), labels)
    """
    matrix = real_array(D, "D")
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(
            f"D must be a matrix, but its shape is {matrix.shape}. SciPy's squareform expands "
            "a condensed one."
        )
    n, m = matrix.shape
    if n != m and (labels is not None or names is not None):
        raise ValueError(f"labels and names need a square D, but its shape is {matrix.shape}.")
    rows, columns = np.arange(n), np.arange(m)
    if labels is not None:
        rows = columns = np.argsort(_per_row(labels, "labels", n), kind="stable")
    ticks = [] if names is None else list(_per_row(names, "names", n)[rows])

    ax = style.axes_or_new(ax)
    image = ax.imshow(
        matrix[np.ix_(rows[:: -(-n // _MOST_CELLS)], columns[:: -(-m // _MOST_CELLS)])],
        cmap=colormaps[style.RAMP].with_extremes(bad="lightgrey"),
        extent=(-0.5, m - 0.5, n - 0.5, -0.5),
        aspect="equal" if n == m else "auto",
    )
    infinite = " (grey is infinite)" * bool(np.ma.is_masked(image.get_array()))
    ax.figure.colorbar(image, ax=ax, label=style.literal(title) + infinite)
    order = ", by cluster" * (labels is not None)
    ax.set(xlabel="to row" + order, ylabel="from row" + order)
    ax.locator_params(integer=True)
    if 0 < len(ticks) <= _MOST_NAMED_TICKS:
        ax.set_xticks(range(n), list(map(style.literal, ticks)), rotation=90)
        ax.set_yticks(range(n), list(map(style.literal, ticks)))
    return ax
