"""The geometric median: the point with the least sum of Euclidean distances to the rows."""

import warnings
from dataclasses import dataclass
from math import ldexp

import numpy as np
from numpy.typing import ArrayLike

from bregcore._kernels.pull import pull_of_rows
from bregcore._rows import Block, Rows, as_rows
from bregcore._rows.checks import as_count, as_weights
from bregcore._threads import single_threaded_blas
from bregcore.centers.options import as_fraction
from bregcore.centers.passes import points_at, prepared, spread_sample
from bregcore.divergences import Array, Divergence, get_divergence

# The search starts at the column medians of this many rows, which outliers do not move.
_SAMPLE = 255
# A line search ends once the slope has fallen to this share, or after this many passes.
_FLAT = 0.05
_MOST_TRIALS = 60
# A row is tried as the answer once it makes up this share of Σ weight/distance.
_DOMINANT = 0.25


@dataclass(frozen=True)
class _Site:
    """The sum of distances as seen from one point. Lengths are in units of the field's scale."""

    point: Array
    cost: float
    stiffness: float  # Σ weight/distance, which bounds the curvature
    held: float  # the weight of the rows at the point
    pull: Array  # the others' weighted unit vectors, added up
    nearest: int
    distance: float  # of the nearest row

    @property
    def descent(self) -> Array:
        """The steepest way down. The rows at the point resist any pull up to their weight."""
        size = np.linalg.norm(self.pull)
        return self.pull * (1 - self.held / size) if size > self.held else 0 * self.pull

    def fall(self, direction: Array) -> float:
        """How fast the cost falls along a unit vector."""
        return float(self.pull @ direction - self.held)


@dataclass(frozen=True)
class _Field:
    rows: Rows
    weights: Array | None
    scale: float

    def at(self, point: Array) -> _Site:
        divergence = self.rows.divergence
        center = prepared(divergence, point)
        parts = list(self.rows.map(_pull_in, divergence, center, self.weights, self.scale))
        sums = np.sum([part[0] for part in parts], axis=0)
        distance, nearest = min(part[1:] for part in parts)
        return _Site(point, sums[0], sums[1], sums[2], sums[3:], nearest, distance)

    def weight(self, row: int) -> float:
        return 1.0 if self.weights is None else self.weights[row]


def _pull_in(
    block: Block, divergence: Divergence, center: Array, weights: Array | None, scale: float
) -> tuple[Array, float, int]:
    own = None if weights is None else weights[block.span]
    sums, distance, nearest = pull_of_rows(divergence.form, block.data, center, own, scale)
    return sums, distance, block.start + nearest


def geometric_median(
    X: ArrayLike, sample_weight: ArrayLike | None = None, *, tol: float = 1e-12, max_iter: int = 500
) -> Array:
    """The Fermat-Weber point: the least weighted sum of Euclidean distances to the rows.

    Parameters
    ----------
    X : array of shape (n, d)
    sample_weight : array of shape (n,), optional
    tol : float
        Stop once the weighted mean of the unit vectors to the rows is this short.
    max_iter : int
        The most line searches. About ten are usual.

    Returns
    -------
    float64 array of shape (d,)
        If the median is a row, exactly that row. If the rows lie on a line and a whole segment is
        best, some point of it.

    Warns
    -----
    RuntimeWarning
        If `max_iter` is reached first.

    Notes
    -----
    Conjugate gradients from Weiszfeld's step. The Hessian is within a factor of 2 of Weiszfeld's
    bound on it in all directions but one, so a few dozen O(nd) passes suffice. X is not copied.

    Examples
    --------
    >>> from bregcore import geometric_median
    >>> geometric_median([[0, 0], [1, 0], [-1, 0.1], [1000, 0], [-5, 0]])
    array([0., 0.])
    """
    tol, max_iter = as_fraction(tol, "tol"), as_count(max_iter, "max_iter")
    rows = as_rows(X, get_divergence("euclidean"))
    weights = as_weights(sample_weight, rows.n)
    if weights is None:
        total, sample = float(rows.n), spread_sample(rows.n, _SAMPLE)
    else:
        weights /= weights.max()
        counted = np.flatnonzero(weights)
        total, sample = weights.sum(), counted[spread_sample(len(counted), _SAMPLE)]

    with single_threaded_blas(), np.errstate(all="ignore"):
        points = points_at(rows, sample)
        start = 2 * np.median(points / 2, axis=0)
        exponent = int(np.frexp(np.abs(points - start).max() or np.abs(start).max())[1])
        field = _Field(rows, weights, ldexp(1, max(-1000, min(exponent, 1000))))
        site, converged = _descend(field, field.at(start), tol * total, max_iter)
    if not converged:
        warnings.warn(
            f"the median missed tol={tol} in {max_iter} steps. Raise max_iter.",
            RuntimeWarning,
            stacklevel=2,
        )
    return site.point


def _descend(field: _Field, site: _Site, tolerance: float, max_iter: int) -> tuple[_Site, bool]:
    if not site.cost < np.inf:
        raise ValueError("the distances between the rows of X overflow. Scale the data down.")
    tried: set[int] = set()
    previous, direction = None, site.descent
    for _ in range(max_iter):
        # The cost has a corner at each row, which descent would only ever approach.
        share = field.weight(site.nearest) / site.stiffness
        crowded = share > _DOMINANT * site.distance or 1 / site.stiffness < 1e-3 * site.cost / (
            field.rows.n**2
        )
        if crowded and not site.held and site.nearest not in tried:
            corner = field.at(points_at(field.rows, np.array([site.nearest]))[0])
            if corner.cost <= site.cost or not corner.descent.any():
                tried.add(site.nearest)
                site, previous = corner, None

        descent = site.descent
        # Rounding the point changes the pull by up to the stiffness times that error.
        rounding = site.stiffness * np.linalg.norm(np.spacing(site.point) / field.scale)
        if np.linalg.norm(descent) <= tolerance + (0 if site.held else rounding / 4):
            return site, True
        if previous is None or site.held:
            direction = descent
        else:  # Polak and Ribière's, with restarts
            momentum = max(0.0, float(descent @ (descent - previous) / (previous @ previous)))
            direction = descent + momentum * direction
        if direction @ descent <= 0:
            direction = descent
        moved = _search(field, site, direction / np.linalg.norm(direction))
        if moved is site and (previous is None or site.held):
            return site, True
        site, previous = moved, None if moved is site else descent
    return site, False


def _search(field: _Field, site: _Site, direction: Array) -> _Site:
    """The least cost along a unit vector, roughly, by secants of the slope inside a bracket."""
    first = site.fall(direction)
    best, near, near_fall, far, far_fall = site, 0.0, first, np.inf, 0.0
    length = first / site.stiffness  # Weiszfeld's step, which never goes too far
    for trial in range(_MOST_TRIALS):
        point = site.point + (length * field.scale) * direction
        if far < np.inf and np.array_equal(point, best.point):
            break
        reached = field.at(point)
        fall = reached.fall(direction)
        if -_FLAT * first - 2 * reached.held <= fall <= _FLAT * first:
            best = reached
            break
        if fall > 0:
            ahead = (length - near) * fall / (near_fall - fall) if fall < near_fall else np.inf
            best, near, near_fall = reached, length, fall
        else:
            far, far_fall = length, fall
        if far == np.inf:
            length += ahead if ahead < 16 * length else 16 * length
        else:  # every other trial halves the bracket, as the slope jumps at a corner
            length = near + (far - near) * (
                0.5 if trial % 2 else near_fall / (near_fall - far_fall)
            )
    return site if np.array_equal(best.point, site.point) else best
