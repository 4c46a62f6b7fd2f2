"""The geometric median: the point with the least sum of Euclidean distances to the rows."""

import warnings
from collections import deque
from dataclasses import dataclass
from functools import reduce
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_count, as_fraction
from bregcore._kernels.pull import pull_of_rows
from bregcore._rows import Block, PerRow, Rows, as_rows
from bregcore._threads import single_threaded_blas
from bregcore.centers.centroid import points_at, unit_weights
from bregcore.centers.furthest import center_row, furthest, spread_sample
from bregcore.divergences import Array, Divergence, get_divergence

# The search starts at the column medians of this many rows, which outliers do not move.
_SAMPLE = 63
_MEMORY = 10
# A move that changes the gradient by less than this share of it says nothing of the curvature.
_LEAST_CURVATURE = 1e-10
# A line search takes slopes between these shares of the first, growing its step by this factor,
# and gives up on a bracket that is this narrow.
_FLATTER, _OVERSHOOT, _GROWTH, _NARROW = 0.9, 0.3, 8, 1e-3
# Moves that rounding alone could explain, with no progress between, after which the search ends.
_PATIENCE = 3

_History = deque[tuple[Array, Array, float]]  # moves, changes of gradient, and 1 over their product


@dataclass(slots=True)
class _Site:
    """The sum of distances as seen from one point. Lengths are in units of the field's scale."""

    point: Array
    cost: float
    stiffness: float  # Σ weight/distance, which bounds the curvature
    held: float  # the weight of the rows at the point
    pull: Array  # the others' weighted unit vectors, added up
    nearest: int
    descent: Array  # the steepest way down: the rows at the point resist a pull up to their weight
    residual: float  # its length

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
        center = center_row(divergence, point)
        parts = list(self.rows.map(_pull_in, divergence, center, PerRow(self.weights), self.scale))
        sums, (_, nearest) = reduce(np.add, (p[0] for p in parts)), min(p[1:] for p in parts)
        (cost, stiffness, held), pull = sums[:3].tolist(), sums[3:]
        residual = max((size := _length(pull)) - held, 0)
        descent = pull * (residual and residual / size)
        return _Site(point, cost, stiffness, held, pull, nearest, descent, residual)


def _pull_in(
    block: Block, divergence: Divergence, center: Array, weights: Array | None, scale: float
) -> tuple[Array, float, int]:
    sums, distance, nearest = pull_of_rows(divergence.form, block.data, center, weights, scale)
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
    Limited-memory BFGS from Weiszfeld's step. The Hessian is within a factor of 2 of Weiszfeld's
    bound on it in all directions but one, so about a dozen O(nd) passes suffice. X is not copied.

    Examples
    --------
    >>> from bregcore import geometric_median
    >>> geometric_median([[0, 0], [1, 0], [-1, 0.1], [1000, 0], [-5, 0]])
    array([0., 0.])
    """
    tol, max_iter = as_fraction(tol, "tol"), as_count(max_iter, "max_iter")
    rows = as_rows(X, get_divergence("euclidean"))
    weights, _ = unit_weights(sample_weight, rows.n)
    if weights is None:
        total, sample = float(rows.n), spread_sample(rows.n, _SAMPLE)
    else:
        counted = np.flatnonzero(weights)
        total, sample = weights.sum(), counted[spread_sample(len(counted), _SAMPLE)]

    with single_threaded_blas(), np.errstate(all="ignore"):
        start = np.sort(points_at(rows, sample), axis=0)[len(sample) // 2].copy()
        reach = furthest(rows, start).distances[0]
        if reach == np.inf:
            raise ValueError("the distances between the rows of X overflow. Scale the data down.")
        field = _Field(rows, weights, max(reach, np.finfo(float).tiny))
        site, converged = _descend(field, field.at(start), tol * total, max_iter)
    if not converged:
        warnings.warn(
            f"the median missed tol={tol} in {max_iter} steps. Raise max_iter.",
            RuntimeWarning,
            stacklevel=2,
        )
    return site.point


def _descend(field: _Field, site: _Site, tolerance: float, max_iter: int) -> tuple[_Site, bool]:
    corners: dict[int, _Site | None] = {}  # the rows looked at so far; None once visited
    history: _History = deque(maxlen=_MEMORY)
    least, idle, noise, quick = np.inf, 0, False, True
    for _ in range(max_iter):
        # The cost has a corner at each row, which descent would only ever approach. A look at one
        # costs a pass, so it waits until descent slows down or ends.
        due = not quick or site.residual <= tolerance
        if due and not site.held and site.nearest not in corners:
            corners[site.nearest] = field.at(points_at(field.rows, np.array([site.nearest]))[0])
        if (corner := corners.get(site.nearest)) and not site.held and _is_lower(corner, site):
            corners[site.nearest] = None
            site = corner

        if site.residual <= tolerance or idle == _PATIENCE:
            return site, True
        if site.held or noise:
            history.clear()
        moved = _search(field, site, _quasi_newton(site, history))
        step, change = (moved.point - site.point) / field.scale, site.pull - moved.pull
        length, curvature = _length(step), step.dot(change)
        if curvature > _LEAST_CURVATURE * length * site.residual and not site.held:
            history.append((step, change, 1 / curvature))
        # Rounding a point changes its pull by up to the stiffness times that error.
        rounding, residual = 2 * _length(np.spacing(site.point) / field.scale), moved.residual
        noise = length <= rounding or least <= residual <= rounding * moved.stiffness
        idle = idle + noise if noise or least <= residual else 0
        quick = residual < site.residual / 2 and not noise
        site, least = moved, min(least, residual)
    return site, False


def _quasi_newton(site: _Site, history: _History) -> Array:
    """The step of limited-memory BFGS, which with no history is Weiszfeld's."""
    step, shares = site.descent, []
    for move, change, softness in reversed(history):
        shares.append(move.dot(step) * softness)
        step = step - shares[-1] * change
    step = step / site.stiffness
    for move, change, softness in history:
        step = step + (shares.pop() - change.dot(step) * softness) * move
    return step if step @ site.descent > 0 else site.descent / site.stiffness


def _is_lower(corner: _Site, site: _Site) -> bool:
    """One far row can swamp both costs, but not the slope that leads from one to the other."""
    return corner.fall(_unit(site.point - corner.point)) <= 0 or corner.cost < site.cost


def _search(field: _Field, site: _Site, step: Array) -> _Site:
    """A multiple of the step that lowers the cost and flattens its slope, or the furthest safe one.

    Near the median the cost is flat to within rounding, so slopes decide wherever they can.
    """
    direction = _unit(step)
    first = site.fall(direction)
    best, near, far, multiple = site, 0.0, np.inf, 1.0
    while far - near > _NARROW * far or far == np.inf:
        point = site.point + multiple * step * field.scale
        if far < np.inf and np.array_equal(point, best.point):
            break
        reached = field.at(point)
        fall = reached.fall(direction)
        if fall > _FLATTER * first > 0:
            best, near = reached, multiple
        elif fall + 2 * reached.held >= -_OVERSHOOT * first or reached.cost < site.cost:
            return reached
        else:
            far = multiple
        multiple = _GROWTH * near if far == np.inf else (near + far) / 2
    return best


def _length(vector: Array) -> float:
    return sqrt(vector.dot(vector))  # a third of what `np.linalg.norm` takes on a short one


def _unit(vector: Array) -> Array:
    vector = vector / np.abs(vector).max()
    return vector / _length(vector)
