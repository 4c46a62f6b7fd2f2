"""Scattered points, values and queries, in the many forms that SciPy's interpolators take."""

from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import check_columns, check_fits, check_shape, real_array
from bregcore._kernels.copies import first_copies, means_of_copies
from bregcore._kernels.prepare import least_and_greatest
from bregcore.learn.chart import Doubles
from bregcore.neighbors.lists import Indices

IN_BLOCKS = "Pass the queries a block at a time."


def as_points(points: Any) -> Doubles:
    """A copy, of shape (n, d)."""
    if hasattr(points, "find_simplex"):  # SciPy's triangulation, known without importing it
        points = points.points
    array = _stacked(points, "points")
    if array.ndim == 1:
        array = array[:, None]
    check_shape(array.shape, "points")
    if not len(array):
        raise ValueError("points has no rows. At least one is needed.")
    return np.array(array, np.float64, order="C")


def as_queries(xi: tuple[Any, ...], width: int) -> NDArray[Any]:
    """A call's arguments as one array of shape (..., width)."""
    given = xi[0] if len(xi) == 1 else xi
    if type(given) is np.ndarray and given.shape[1:] == (width,) and given.dtype.kind == "f":
        return given  # the usual form, which a call in a loop should not pay to have checked
    queries = _stacked(given, "xi")
    if queries.ndim == 0:
        queries = queries[None]
    elif queries.ndim == 1 and queries.size % width == 0 and not isinstance(given, tuple):
        queries = queries.reshape(-1, width)
    check_columns(queries.shape[-1], "xi", width, "points")
    return queries


def _stacked(coordinates: Any, argument: str) -> NDArray[Any]:
    """An array as it is, or a tuple of coordinate arrays broadcast and stacked on a last axis."""
    if isinstance(coordinates, tuple) and len(coordinates) == 1:
        coordinates = coordinates[0]
    if not isinstance(coordinates, tuple):
        return real_array(coordinates, argument)
    if not coordinates:
        raise ValueError(f"{argument} is empty. Pass an array, or one array for each coordinate.")
    if all(isinstance(coordinate, float) for coordinate in coordinates):  # as in a solver's loop
        return np.array(coordinates)
    columns = [real_array(column, argument) for column in coordinates]
    shapes = {column.shape for column in columns}
    try:
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else columns[0].shape
    except ValueError:
        listed = ", ".join(str(column.shape) for column in columns)
        raise ValueError(
            f"the coordinates in {argument} must broadcast together, but their shapes are {listed}."
        ) from None
    check_fits(shape := (*shape, len(columns)), np.float64, IN_BLOCKS)
    stacked = np.empty(shape, np.result_type(*[column.dtype for column in columns]))
    for j, column in enumerate(columns):
        stacked[..., j] = column
    return stacked


def magnitude_of(rows: NDArray[Any]) -> float:
    """The largest absolute value, or inf if any is not finite."""
    least, greatest = least_and_greatest(rows) if rows.size else (0.0, 0.0)
    return max(-least, greatest) if least <= greatest else inf


def as_values(values: ArrayLike, n_points: int) -> NDArray[Any]:
    try:
        is_complex = np.iscomplexobj(values) and not np.ma.is_masked(values)
    except ValueError:  # ragged, which `real_array` explains
        is_complex = False
    checked = values if is_complex else real_array(values, "values")
    array = np.require(checked, complex if is_complex else float, ["C", "A", "E"])
    if array.shape[:1] != (n_points,):
        raise ValueError(
            f"values must have one entry per point, {n_points} in all, but its shape is "
            f"{array.shape}."
        )
    return array


def as_reals(values: NDArray[Any]) -> Doubles:
    """A view with a row for each value, in which a complex number is two columns."""
    return values.reshape(len(values), prod(values.shape[1:])).view(np.float64)


def merge_duplicates(points: Doubles, values: NDArray[Any]) -> tuple[NDArray[Any], Indices | slice]:
    """New values, in which equal points have the mean of theirs, and the first of each point."""
    if (firsts := first_copies(points)) is None:
        return values.copy(), slice(None)
    means = means_of_copies(as_reals(values), firsts)
    return means.view(values.dtype).reshape(values.shape), np.flatnonzero(
        firsts == np.arange(len(firsts))
    )
