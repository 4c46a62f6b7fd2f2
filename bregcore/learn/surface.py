"""Surfaces learned from samples, alone and in networks."""

import warnings
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bregcore._checks import as_count, check_columns, real_array
from bregcore._threads import single_threaded_blas
from bregcore.divergences import Array
from bregcore.learn.completion import Completion
from bregcore.learn.patches import Patches
from bregcore.learn.samples import as_samples
from bregcore.neighbors.lists import Indices


class Surface:
    """The smooth surface that samples lie on or near, as flat patches blended together.

    Parameters
    ----------
    X : array of shape (n, d)
        Distances are Euclidean, so give the columns comparable units. Repeated rows count once.
    dim : int, optional
        1 for a curve, 2 for a sheet, and so on. By default, it is the number of directions in
        which small neighbourhoods spread or, if they are flat at no scale, the power of the radius
        with which they fill.

    Attributes
    ----------
    dim, n_columns : int

    Notes
    -----
    Patches are as large as makes them flattest, so noisy samples get larger ones. The surface ends
    within a patch's radius of where the samples do. For a small `dim`, building takes O(n log n)
    time, a query O(log n), and the memory is O(n d dim). From Omohundro, "Geometric Learning
    Algorithms for Vision, Robotics, and Graphics".

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import Surface
    >>> angle = np.linspace(0, 2 * np.pi, 500)
    >>> circle = Surface(np.column_stack([np.cos(angle), np.sin(angle)]))
    >>> circle.dim
    1
    >>> circle.nearest([3, 4]).round(2)
    array([0.6, 0.8])
    >>> abs(circle.complete([0.6, np.nan])).round(2)  # 0.8 or −0.8, never their mean
    array([0.6, 0.8])
    """

    def __init__(self, X: ArrayLike, dim: int | None = None) -> None:
        X = _distinct(as_samples(X, "X", "Surface"))
        self.n_columns = X.shape[1]
        if dim is not None and (dim := as_count(dim, "dim")) > self.n_columns:
            raise ValueError(f"dim is {dim}, but X has only {self.n_columns} columns. Lower dim.")
        if len(X) < (least := (dim or 1) + 2):
            raise ValueError(
                f"a surface of dimension {dim or 1} needs at least {least} distinct rows, but X "
                f"has {len(X)}. Gather more samples."
            )
        with single_threaded_blas():
            self._patches = Patches(X, dim)
        self.dim = self._patches.dim
        self._completion = Completion([self._patches], [np.arange(self.n_columns)])

    def nearest(self, P: ArrayLike) -> Array:
        """The point of the surface nearest to each row of P, in the shape of P.

        Coordinates that are NaN do not count toward the distance.
        """
        return _match(self._completion, P, [list(range(self.n_columns))], keep_known=False)[0]

    def complete(self, P: ArrayLike) -> Array:
        """P, with each NaN filled in from the point of the surface that best matches the rest.

        On the graph of a mapping, this gives outputs from inputs, and inputs from outputs. If
        several points match, it is one of them. If none does, it is the nearest in the known
        coordinates, the least-squares inverse; `nearest` returns all of that point.
        """
        return _match(self._completion, P, [list(range(self.n_columns))], keep_known=True)[0]

    def __repr__(self) -> str:
        return f"<Surface of dimension {self.dim} in {self.n_columns} columns>"


class ConstraintNetwork:
    """Surfaces over overlapping groups of columns, which a row must lie on all at once.

    A few small surfaces need far fewer samples than one over every column, and each can be learned
    from samples of its own.

    Parameters
    ----------
    constraints : iterable of (columns, surface)
        `surface` is a `Surface`, or samples to learn one from. `columns` says which column of the
        network each of its columns is. Every column from 0 to the greatest must be in some group.

    Attributes
    ----------
    groups : list of lists of int
    surfaces : list of Surface
    n_columns : int

    Notes
    -----
    Values are passed from surface to surface, along up to 64 choices of branches, and the best few
    are refined on all surfaces together. A row that is still unsolved gets up to 4,096.
    A step costs a query of each surface, and the cube of their total dimension.

    Examples
    --------
    >>> import numpy as np
    >>> from bregcore import ConstraintNetwork
    >>> a, b = np.random.default_rng(0).uniform(0, 4, (2, 3000))
    >>> network = ConstraintNetwork([
    ...     ([0, 1, 2], np.column_stack([a, b, a + b])),
    ...     ([0, 1, 3], np.column_stack([a, b, a - b])),
    ... ])
    >>> network.complete([np.nan, np.nan, 5, 1]).round(2)
    array([3., 2., 5., 1.])
    """

    def __init__(self, constraints: Iterable[tuple[Sequence[int], Surface | ArrayLike]]) -> None:
        checked = [_as_constraint(pair, f"constraints[{i}]") for i, pair in enumerate(constraints)]
        if not checked:
            raise ValueError("constraints is empty. Pass at least one (columns, surface) pair.")
        self.groups: list[list[int]] = [columns.tolist() for columns, _ in checked]
        self.surfaces = [surface for _, surface in checked]
        linked = scipy.cluster.hierarchy.DisjointSet(chain(*self.groups))
        self.n_columns = len(linked)
        if missing := [column for column in range(self.n_columns) if column not in linked]:
            raise ValueError(
                f"column {missing[0]} is in none of the constraints. Number the columns from 0, "
                "with no gaps."
            )
        for group in self.groups:
            for column in group:
                linked.merge(group[0], column)
        self._parts = [sorted(part) for part in linked.subsets()]
        self._completion = Completion(
            [surface._patches for surface in self.surfaces], [columns for columns, _ in checked]
        )

    def complete(self, P: ArrayLike) -> Array:
        """P, with each NaN filled in so that the row lies on every surface.

        If several rows do, it is one of them. If the search finds none, it has the least sum of
        squared distances from the surfaces that was found, and a RuntimeWarning names it.
        """
        completed, misses = _match(self._completion, P, self._parts, keep_known=True)
        # A lone surface's nearest patches are found exactly, so its least squares are the least.
        if len(self.surfaces) > 1 and (missed := np.flatnonzero(misses)).size:
            warnings.warn(
                f"{missed.size} of P's {misses.size} rows are not on every surface: "
                f"rows {missed[:10].tolist()}{' and more' * (missed.size > 10)}, by up to "
                f"{misses.max():.2g}. Their known values conflict, or leave too many branches to "
                "search. They have the least squared distances that were found.",
                RuntimeWarning,
                stacklevel=2,
            )
        return completed

    def __repr__(self) -> str:
        return f"<ConstraintNetwork over the groups {self.groups}>"


def _distinct(X: Array) -> Array:
    """The distinct rows in ascending order, which the first column alone mostly settles."""
    X = X.take(X[:, 0].argsort(), axis=0)
    return np.unique(X, axis=0) if (X[1:, 0] == X[:-1, 0]).any() else X


def _as_constraint(
    pair: tuple[Sequence[int], Surface | ArrayLike], argument: str
) -> tuple[Indices, Surface]:
    try:
        group, surface = pair
        group = list(group)
    except (TypeError, ValueError):
        raise ValueError(f"{argument} must be a pair: a list of columns, and a surface.") from None
    columns = [as_count(column, f"a column of {argument}", 0) for column in group]
    if not isinstance(surface, Surface):
        surface = Surface(as_samples(surface, f"{argument}[1]", "a surface", 3))
    if not len(columns) == len(set(columns)) == surface.n_columns:
        raise ValueError(
            f"{argument} lists the columns {columns}, but its surface needs {surface.n_columns} "
            "different ones."
        )
    return np.array(columns, np.int64), surface


def _match(
    completion: Completion, P: ArrayLike, parts: list[list[int]], *, keep_known: bool
) -> tuple[Array, Array]:
    """Check P, one row or many, and solve it. Each part's columns must hold a known value."""
    array = real_array(P, "P")
    rows = array[None] if array.ndim == 1 else array
    unknown = np.isnan(rows)
    as_samples(np.where(unknown, 0, rows), "P", "apart from NaN for an unknown, a surface")
    check_columns(rows.shape[1], "P", completion.n_columns, "the model")
    for part in parts:
        if (blank := unknown[:, part].all(axis=1)).any():
            where = "" if len(parts) == 1 else f" in the columns {part}, which no others constrain"
            raise ValueError(
                f"P[{blank.argmax()}] has nothing known{where}. Give at least one value that is "
                "not NaN."
            )
    result, misses = rows.astype(np.float64), np.zeros(len(rows))
    wanted = unknown | (not keep_known)
    solved = wanted.any(axis=1)
    points, misses[solved] = completion(result[solved])
    result[wanted] = points[wanted[solved]]
    return result.reshape(array.shape), misses
