"""Piecewise linear interpolation on the Delaunay triangulation, in any dimension."""

from collections.abc import Callable
from functools import partial
from math import comb, inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import as_choice, as_floats, check_fits
from bregcore._kernels.delaunay import InCloud, Locator, OnLine
from bregcore._kernels.mesh import Mesh
from bregcore._kernels.sphere import Cloud
from bregcore._kernels.walk import spatial_order
from bregcore.divergences import get_divergence
from bregcore.divergences.domain import FINITE
from bregcore.learn import scattered
from bregcore.learn.chart import Chart, Doubles, Mask
from bregcore.learn.simplices import Simplices, distance_and_spread
from bregcore.neighbors.constructions import build_tree
from bregcore.neighbors.lists import Indices

_NAME = "DelaunayInterpolator"
_NAN_WAY_OUT = 'Drop that row, or build the interpolator with nan_policy="propagate".'
# Quickest in 2 and 3 columns, building included, and within a tenth of that in more.
_LEAF_SIZE = 64
# Fewer queries than this are not worth sorting.
_FEW_QUERIES = 64
# The simplices per point that random points have, by the number of columns.
_SIMPLICES_PER_POINT = {2: 2, 3: 7, 4: 32, 5: 190, 6: 1300, 7: 10_000, 8: 80_000}
# Exploring costs a query more than pivoting does. A mesh of up to this size is soon explored, so it
# serves every call. A larger one serves calls with twice as many queries.
_SMALL_MESH = 1 << 15
# Until there are this many times more, searches take most of the time, and sorting speeds them up.
_DENSE = 8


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
    time; in many dimensions it takes a few passes over the points. In few, the simplices that are
    found are kept for later queries. Where the triangulation is not unique, as on a grid, all
    queries see the same one, so the interpolant is continuous.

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
        self.points = scattered.as_points(points)
        if (magnitude := scattered.magnitude_of(self.points)) == inf:
            FINITE.check(self.points, _NAME, "points")
        values = scattered.as_values(values, len(self.points))
        if scattered.magnitude_of(scattered.as_reals(values)) == inf:
            self._check(values, "values")
        self.values, self._distinct = scattered.merge_duplicates(self.points, values)
        self.fill_value: Any = fill_value
        self._fills()  # refuses a bad one now
        self.points.flags.writeable = self.values.flags.writeable = False
        self._chart = Chart(self.points[self._distinct], magnitude, rescale)
        self.dim = self._chart.dim
        self._build_search()

    def _build_search(self) -> None:
        rows = self._chart(self.points[self._distinct])[0]
        ids = None if isinstance(self._distinct, slice) else self._distinct
        self._reals = scattered.as_reals(self.values)
        self._space: Callable[[Doubles, Doubles, bool], Locator]
        if rows.shape[1] == 1:
            line, order = _sorted(rows[:, 0])
            self._space = partial(OnLine, line, order if ids is None else ids[order])
        else:
            self._space = _Space(rows, ids).locator

    def __getstate__(self) -> dict[str, Any]:
        """All but what `_build_search` makes, whose layout depends on the processor."""
        return {name: part for name, part in vars(self).items() if name not in ("_reals", "_space")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._build_search()

    def __repr__(self) -> str:
        n, d = self.points.shape
        return f"<{_NAME} of {n:,} × {d} points, dim={self.dim}, outside={self.outside!r}>"

    def __call__(self, *xi: ArrayLike) -> NDArray[Any]:
        """The interpolant at an array of shape (..., d), or at d coordinate arrays that broadcast.

        The result has the queries' shape, then the shape of one value. It is float64 or complex128.
        """
        queries, values = scattered.as_queries(xi, self.points.shape[1]), self.values
        shape = queries.shape[:-1] + values.shape[1:]
        check_fits(shape, values.dtype, scattered.IN_BLOCKS)
        out = np.empty(shape, values.dtype)
        self._locator(queries)[0].interpolate(self._reals, out, *self._fills())
        return out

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
        queries = scattered.as_queries(xi, self.points.shape[1])
        check_fits((*queries.shape[:-1], self.dim + 1, 2), float, scattered.IN_BLOCKS)
        locator, off_flat = self._locator(queries)
        vertices, weights, inside = locator.locate()
        vertices, weights = vertices[:, : self.dim + 1], weights[:, : self.dim + 1]
        weights[vertices[:, 0] < 0] = nan
        if off_flat is not None:
            inside &= ~off_flat
        rows = queries.reshape(-1, queries.shape[-1])
        distance, spread = distance_and_spread(self.points, rows, vertices, weights)
        parts: tuple[Any, ...] = vertices, weights, inside, np.where(inside, 0, distance), spread
        return Simplices(*(part.reshape(queries.shape[:-1] + part.shape[1:]) for part in parts))

    def _fills(self) -> tuple[float, float]:
        """`fill_value` for a pair of real columns. As in SciPy, it may be set later."""
        try:
            if self.values.dtype.kind == "c":
                return complex(self.fill_value).real, complex(self.fill_value).imag
            return (float(self.fill_value),) * 2
        except (TypeError, ValueError):
            raise ValueError(
                f"fill_value must be one number like the values, but it is {self.fill_value!r}."
            ) from None

    def _check(self, array: NDArray[Any], argument: str) -> None:
        bad = ~np.isfinite(array) if self.nan_policy == "raise" else np.isinf(array)
        if bad.any():
            place = np.unravel_index(bad.argmax(), array.shape)
            raise ValueError(
                f"{_NAME} needs finite values, but {argument}[{', '.join(map(str, place))}] is "
                f"{array[place]}. {FINITE.way_out if np.isinf(array[place]) else _NAN_WAY_OUT}"
            )

    def _locator(self, queries: NDArray[Any]) -> tuple[Locator, Mask | None]:
        """The kernel for these queries, and which of them are off the points' flat."""
        rows = as_floats(queries if queries.ndim == 2 else queries.reshape(-1, queries.shape[-1]))
        if (magnitude := scattered.magnitude_of(rows)) == inf:
            self._check(rows, "xi")
        rows, noise, off_flat = self._chart(rows, magnitude)
        project = self.outside == "project"
        if off_flat is not None and not project:
            rows[off_flat] = nan
        return self._space(rows, noise, project), off_flat


def _sorted(column: Doubles) -> tuple[Doubles, Indices]:
    """A column in ascending order, and that order.

    NumPy sorts integers three times as fast as it finds an order. So a key is a value's leading
    bits with its place after them, and the few values that share those are put right afterwards.
    """
    keys, places = (column - column.min()).view(np.int64), (1 << len(column).bit_length()) - 1
    keys &= ~places
    keys |= np.arange(len(column))
    keys.sort()
    keys &= places
    line = column[keys]
    if (line[1:] < line[:-1]).any():
        again = line.argsort(kind="stable")  # quick on long ascending runs
        return line[again], keys[again]
    return line, keys


class _Space:
    """Points in several columns: their tree, and the mesh of the simplices found so far."""

    def __init__(self, rows: Doubles, ids: Indices | None) -> None:
        self._tree = build_tree(rows, get_divergence("sqeuclidean"), "kd", _LEAF_SIZE, ids)
        self._cloud = Cloud(self._tree)
        self._mesh: Mesh | None = None
        n, d = rows.shape
        self._n_simplices = n * _SIMPLICES_PER_POINT.get(d, inf)
        if self._n_simplices < inf:  # few points cannot have more than the upper bound theorem says
            most = 2 * comb(max(n - d // 2 - 1, 1), (d + 1) // 2) + 1
            self._n_simplices = min(self._n_simplices, most)

    def locator(self, queries: Doubles, noise: Doubles, project: bool) -> Locator:
        """Which way a call goes depends on its size alone, so earlier calls change no result."""
        size, mesh, order = self._n_simplices * queries.shape[1] / 2, None, None
        if size <= _SMALL_MESH or size <= len(queries) / 2:
            mesh = self._mesh = self._mesh or Mesh(self._cloud, 2 * int(self._n_simplices))
        if size > _SMALL_MESH and _FEW_QUERIES <= len(queries) < _DENSE * size:
            order = spatial_order(self._tree, queries)
        return InCloud(self._cloud, mesh, order, queries, noise, project)
