"""Piecewise linear interpolation on the Delaunay triangulation, in any dimension."""

from dataclasses import dataclass
from math import inf, nan, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._kernels.delaunay import GRID_ROWS, interpolate, locate
from bregcore._kernels.prepare import least_and_greatest
from bregcore._kernels.sphere import Cloud
from bregcore._kernels.tree import Tree
from bregcore._kernels.walk import spatial_order
from bregcore._rows import check_columns
from bregcore._rows.checks import as_choice, as_floats, check_fits, check_shape, real_array
from bregcore.divergences import get_divergence
from bregcore.divergences.domain import FINITE
from bregcore.learn.chart import Chart, Charted, Doubles
from bregcore.neighbors.index import Index
from bregcore.neighbors.scan import Indices

_NAME = "DelaunayInterpolator"
_IN_BLOCKS = "Pass the queries a block at a time."
_NAN_WAY_OUT = 'Drop that row, or build the interpolator with nan_policy="propagate".'
# Quickest in 2 and 3 columns, building included, and within a tenth of that in more.
_LEAF_SIZE = 64
# With this many queries per point, it pays to sort them by a second tree with smaller leaves: so
# small that the memo holds all the simplices that meet one.
_DENSE = 4
_FINE_LEAF_SIZE = 8
# Fewer queries than this are not worth sorting, and about this many show whether more need it.
_FEW_QUERIES = 64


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


class DelaunayInterpolator:
    """Piecewise linear interpolation of scattered data, called as SciPy's LinearNDInterpolator is.

    It finds the Delaunay simplex around each query without triangulating the points, so it also
    works in tens of dimensions.

    Parameters
    ----------
    points : array of shape (n, d), tuple of d coordinate arrays, or scipy.spatial.Delaunay
        Any number of rows and columns. If they lie in a lower flat, as probability vectors or
        fewer than d + 1 points do, that flat is triangulated, and the rest of space is outside.
    values : real or complex array of shape (n, ...)
        Duplicate points get the mean of their values.
    fill_value : float or complex
        The result outside the hull, with ``outside="fill"``.
    rescale : bool
        Divide each column by its range first.
    outside : {"fill", "project"}
        "project" gives a query outside the hull the value at the hull's nearest point.
    nan_policy : {"raise", "propagate"}
        "propagate" accepts NaN in values and queries, as SciPy does. A query with NaN gets
        `fill_value`, and one that gives weight to a NaN value gets NaN.

    Attributes
    ----------
    points : array of shape (n, d)
    values : array of shape (n, ...)
        Read-only copies, with the mean in place of each duplicate's value.
    dim : int
        The dimension of the flat that the points span.

    Notes
    -----
    Building takes O(nd log n) time and O(nd) memory. For a fixed d, a query takes O(log n) expected
    time; in many dimensions it takes a few passes over the points. Where the triangulation is not
    unique, as on a grid, all queries see the same one, so the interpolant is continuous.

    References
    ----------
    S. M. Omohundro, "Geometric learning algorithms for vision, robotics, and graphics".

    Examples
    --------
    >>> from bregcore import DelaunayInterpolator
    >>> points, values = [[0, 0], [4, 0], [0, 4], [5, 5]], [0, 4, 8, 1]
    >>> DelaunayInterpolator(points, values)([[1, 1], [2, -3]])
    array([ 3., nan])
    >>> DelaunayInterpolator(points, values, outside="project")([[1, 1], [2, -3]])
    array([3., 2.])
    """

    def __init__(
        self,
        points: Any,
        values: ArrayLike,
        fill_value: complex = nan,
        rescale: bool = False,
        *,
        outside: str = "fill",
        nan_policy: str = "raise",
    ) -> None:
        self.outside = as_choice(outside, "outside", ("fill", "project"))
        self.nan_policy = as_choice(nan_policy, "nan_policy", ("raise", "propagate"))
        self.points, magnitude = _as_points(points)
        self.values = _as_values(values, len(self.points))
        self._check(self.values, "values")
        self.fill_value: Any = fill_value
        self._fill()  # refuses a bad one now
        self._distinct = _merge_duplicates(self.points, self.values)
        self.points.flags.writeable = self.values.flags.writeable = False
        self._chart = Chart(self.points[self._distinct], magnitude, rescale)
        self.dim = self._chart.dim
        self._plant()

    def _plant(self) -> None:
        rows = self._chart(self.points[self._distinct]).coordinates
        ids = np.arange(len(self.points))[self._distinct]
        self._tree = _tree_over(rows, _LEAF_SIZE, ids)
        self._cloud = Cloud(self._tree)

    def __getstate__(self) -> dict[str, Any]:
        """All but the tree, whose layout depends on the processor."""
        return {name: part for name, part in vars(self).items() if name not in ("_tree", "_cloud")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._plant()

    def __repr__(self) -> str:
        n, d = self.points.shape
        return f"<{_NAME} of {n:,} × {d} points, dim={self.dim}, outside={self.outside!r}>"

    def __call__(self, *xi: ArrayLike) -> NDArray[Any]:
        """The interpolant at an array of shape (..., d), or at d coordinate arrays that broadcast.

        The result has the queries' shape, then the shape of one value. It is float64 or complex128.
        """
        queries, charted, missing = self._queries(xi)
        values, fill = _as_reals(self.values), self._fill()
        check_fits((len(charted.coordinates), len(fill)), np.float64, _IN_BLOCKS)
        out = interpolate(*self._search(charted), values, fill)
        if charted.off_flat is not None and self.outside == "fill":
            out[charted.off_flat] = fill
        out[missing] = fill
        return out.view(self.values.dtype).reshape(queries.shape[:-1] + self.values.shape[1:])

    def locate(self, *xi: ArrayLike) -> Simplices:
        """The vertices and weights behind the interpolant at these queries, and its error bound.

        Examples
        --------
        >>> from bregcore import DelaunayInterpolator
        >>> f = DelaunayInterpolator([[0, 0], [4, 0], [0, 4], [5, 5]], [0, 4, 8, 1])
        >>> found = f.locate(1, 0)
        >>> found.vertices, found.weights
        (array([ 0,  1, -1]), array([0.75, 0.25, 0.  ]))
        >>> float(found.error_bound(curvature=2))
        3.0
        """
        queries, charted, missing = self._queries(xi)
        check_fits((len(charted.coordinates), self.dim + 1, 2), np.float64, _IN_BLOCKS)
        vertices, weights, inside = locate(*self._search(charted))
        vertices, weights = vertices[:, : self.dim + 1], weights[:, : self.dim + 1]
        if charted.off_flat is not None:
            inside &= ~charted.off_flat
        if self.outside == "fill":
            vertices[~inside], weights[~inside] = -1, nan
        vertices[missing], weights[missing], inside[missing] = -1, nan, False

        # Offsets from the first vertex keep the digits that the points share.
        first = self.points[vertices[:, 0]]
        columns = list(zip(vertices.T, weights.T, strict=True))
        center = sum(weight[:, None] * (self.points[rows] - first) for rows, weight in columns)
        spread = np.zeros(len(vertices))
        with np.errstate(over="ignore", invalid="ignore"):
            for rows, weight in columns:
                squares = np.square(self.points[rows] - first - center).sum(axis=1)
                spread += np.where(weight == 0, 0, weight * squares)
            gaps = queries.reshape(first.shape) - first - center
            distance = np.where(inside, 0, np.hypot.reduce(gaps, axis=1, initial=0))
        parts: tuple[Any, ...] = vertices, weights, inside, distance, spread
        return Simplices(*(part.reshape(queries.shape[:-1] + part.shape[1:]) for part in parts))

    def _fill(self) -> Doubles:
        """`fill_value` as one row of real numbers. As in SciPy, it may be set later."""
        try:
            fill = (complex if self.values.dtype.kind == "c" else float)(self.fill_value)
        except (TypeError, ValueError):
            raise ValueError(
                f"fill_value must be one number like the values, but it is {self.fill_value!r}."
            ) from None
        return _as_reals(np.full((1, *self.values.shape[1:]), fill))[0]

    def _check(self, array: NDArray[Any], argument: str) -> None:
        bad = ~np.isfinite(array) if self.nan_policy == "raise" else np.isinf(array)
        if bad.any():
            place = np.unravel_index(bad.argmax(), array.shape)
            raise ValueError(
                f"{_NAME} needs finite values, but {argument}[{', '.join(map(str, place))}] is "
                f"{array[place]}. {FINITE.way_out if np.isinf(array[place]) else _NAN_WAY_OUT}"
            )

    def _queries(self, xi: tuple[Any, ...]) -> tuple[NDArray[Any], Charted, Indices]:
        """The queries in their own shape and in the chart, and which of them have NaN."""
        width = self.points.shape[1]
        given = xi[0] if len(xi) == 1 else xi
        queries = _stacked(given, "xi")
        if queries.ndim == 0:
            queries = queries[None]
        elif queries.ndim == 1 and queries.size % width == 0 and not isinstance(given, tuple):
            queries = queries.reshape(-1, width)
        check_columns(queries.shape[-1], "xi", width, "points")
        rows = as_floats(queries.reshape(-1, width))
        epsilon = float(np.finfo(rows.dtype).eps)
        rows = rows.astype(np.float64, copy=False)
        missing = np.empty(0, np.int64)
        if not (magnitude := _magnitude(rows)) < inf:
            self._check(rows, "xi")
            missing, rows = np.flatnonzero(np.isnan(rows).any(axis=1)), rows.copy()
            rows[missing] = self.points[0]
            magnitude = _magnitude(rows)
        return queries, self._chart(rows, magnitude, epsilon), missing

    def _search(self, charted: Charted) -> tuple[Any, ...]:
        """The arguments that both kernels take."""
        queries, project = charted.coordinates, self.outside == "project"
        return self._cloud, queries, _order(self._tree, queries), charted.noise, project


def _tree_over(rows: Doubles, leaf_size: int, ids: Indices | None = None) -> Tree:
    return Index.build(rows, get_divergence("sqeuclidean"), "kd", leaf_size, ids).tree


def _order(tree: Tree, queries: Doubles) -> Indices | None:
    """An order in which queries that share a simplex come close together; None if they do now."""
    m, d = queries.shape
    if m < _FEW_QUERIES:
        return None
    if len(tree) < GRID_ROWS.get(d, 0):
        picks = np.arange(1, m, (m // _FEW_QUERIES) | 1)
        steps = np.abs(queries[picks] - queries[picks - 1]) * len(tree) ** (1 / d)
        if (steps <= np.ptp(tree.boxes[0], axis=0)).all(axis=1).mean() > 0.5:
            return None
    if m > _DENSE * len(tree):
        tree = _tree_over(tree.rows, _FINE_LEAF_SIZE if d <= 2 else 1)
    return spatial_order(tree, queries)


def _stacked(coordinates: Any, argument: str) -> NDArray[Any]:
    """An array as it is, or a tuple of coordinate arrays broadcast and stacked on a last axis."""
    if isinstance(coordinates, tuple) and len(coordinates) == 1:
        coordinates = coordinates[0]
    if not isinstance(coordinates, tuple):
        return real_array(coordinates, argument)
    if not coordinates:
        raise ValueError(f"{argument} is empty. Pass an array, or one array for each coordinate.")
    columns = [real_array(column, argument) for column in coordinates]
    try:
        columns = list(np.broadcast_arrays(*columns))
    except ValueError:
        shapes = ", ".join(str(column.shape) for column in columns)
        raise ValueError(
            f"the coordinates in {argument} must broadcast together, but their shapes are {shapes}."
        ) from None
    check_fits((*columns[0].shape, len(columns)), np.float64, _IN_BLOCKS)
    return np.stack(columns, axis=-1)


def _magnitude(rows: Doubles) -> float:
    """The largest absolute value, or inf if any is not finite."""
    least, greatest = least_and_greatest(rows) if rows.size else (0.0, 0.0)
    return max(-least, greatest) if least <= greatest else inf


def _as_points(points: Any) -> tuple[Doubles, float]:
    if hasattr(points, "find_simplex"):  # SciPy's triangulation, known without importing it
        points = points.points
    array = _stacked(points, "points")
    if array.ndim == 1:
        array = array[:, None]
    check_shape(array.shape, "points")
    if not len(array):
        raise ValueError("points has no rows. At least one is needed.")
    array = np.array(array, np.float64, order="C")
    if not (magnitude := _magnitude(array)) < inf:
        FINITE.check(array, _NAME, "points")
    return array, magnitude


def _as_values(values: ArrayLike, n_points: int) -> NDArray[Any]:
    try:
        is_complex = np.iscomplexobj(values) and not np.ma.is_masked(values)
    except ValueError:  # ragged, which `real_array` explains
        is_complex = False
    if is_complex:
        array = np.array(values, np.complex128, order="C")
    else:
        array = np.array(real_array(values, "values"), np.float64, order="C")
    if array.shape[:1] != (n_points,):
        raise ValueError(
            f"values must have one entry per point, {n_points} in all, but its shape is "
            f"{array.shape}."
        )
    return array


def _as_reals(values: NDArray[Any]) -> Doubles:
    """A view with a row for each value, in which a complex number is two columns."""
    return values.reshape(len(values), prod(values.shape[1:])).view(np.float64)


def _merge_duplicates(points: Doubles, values: NDArray[Any]) -> Indices | slice:
    """Give equal points the mean of their values, in place, and select the first of each."""
    hashes = np.zeros(len(points), np.uint64)
    for column in points.T:
        hashes += (column + 0.0).view(np.uint64)  # the sum turns −0 into 0
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    ascending = np.sort(hashes)
    repeated = ascending[1:][ascending[1:] == ascending[:-1]]
    if not repeated.size:
        return slice(None)

    rows = np.flatnonzero(np.isin(hashes, repeated))
    rows = rows[np.lexsort(points[rows].T)]
    starts = np.flatnonzero(np.r_[True, (points[rows[1:]] != points[rows[:-1]]).any(axis=1)])
    counts = np.diff(starts, append=len(rows))
    firsts, reals = np.repeat(rows[starts], counts), _as_reals(values)
    # As a correction to the first, so that equal values stay exactly as they are.
    shares = (reals[rows] - reals[firsts]) / np.repeat(counts, counts)[:, None]
    reals[rows] = reals[firsts] + np.repeat(np.add.reduceat(shares, starts), counts, axis=0)
    return np.delete(np.arange(len(points)), rows[rows != firsts])
