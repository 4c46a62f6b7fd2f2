"""The centre of a few weighted points, and how their divergences change as the weights do.

For weights λ, the *barycentre* c minimises Σ λᵢ D(xᵢ, c). That least value is concave in λ, with
gradient D(xᵢ, c) and Hessian −AAᵀ. Row i of the *factor* A is the gradient of D(xᵢ, ·) at c, in
coordinates where the sum's own Hessian is the identity. Enclosing balls need nothing else.

A `CenterStep` serves many rows, from their means alone. A ball's proof needs more, and has its few
points at hand: a centre to the last place, with the poles that other rows force on it.

Points are float64. Callers silence NumPy's warnings, since poles are expected here.
"""

from abc import ABC, abstractmethod

import numpy as np

from bregcore._kernels.gradients import JensenShannon, gradient_gaps, interpolate
from bregcore._threads import scipy_linalg
from bregcore.divergences.base import Divergence
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.separable import KullbackLeibler, Separable
from bregcore.divergences.symmetrized import JensenBregman

# Steps for a Hessian product, as shares of the way to a point. Each is tried until halving it
# changes the product by under _STRAIGHT, which leaves about the square of that after extrapolation.
_SHARES = 2.0 ** -np.arange(4, 120, 7)
_STRAIGHT = 1e-3
# Points that are independent by less than this, relative to their size, count as dependent.
_RANK_TOLERANCE = 1e-11


class Barycenter(ABC):
    """The centres and factors of one divergence, which takes no square root."""

    needs_support = False  # `factor` must be given every point that has weight

    def __init__(self, divergence: Divergence) -> None:
        self.divergence = divergence

    def recipe(self) -> tuple[str, str, float, bool] | None:
        """For barycenter.pxd, if it applies: the family, kind, p and hold on the simplex."""
        return None

    @abstractmethod
    def center(self, points: Array, weights: Array) -> Array:
        """The barycentre, for positive weights that add up to 1."""

    @abstractmethod
    def factor(self, points: Array, weights: Array, center: Array) -> Array:
        """A row of A for each point. The weights may be 0."""


class Mean(Barycenter):
    """A Bregman barycentre: the mean of the points or, if reversed, of their gradients."""

    divergence: Bregman
    # Where not NaN, the value that a reversed centre must have for every row to be at a finite D.
    pins: Array | None = None

    def center(self, points: Array, weights: Array) -> Array:
        if len(points) == 1:
            return self.pinned(points[0])
        if not self.divergence.is_reversed:
            center = weights @ points
            return center + weights @ (points - center)  # the digits that an offset took
        gradient = weights @ self.divergence.grad(points)
        return self.divergence.grad_inverse(gradient[None])[0]

    def toward(self, center: Array, point: Array, share: float) -> Array:
        """The barycentre of two, with this weight on the second."""
        divergence = self.divergence
        if not divergence.is_reversed:
            return interpolate(center, point, share)
        if divergence.kind:
            return self.pinned(interpolate(center, point, share, divergence.kind, divergence.p))
        return self.center(np.array([center, point]), np.array([1 - share, share]))

    def pinned(self, center: Array) -> Array:
        """The centre with its pins in place, and on the simplex if it belongs there."""
        if self.pins is not None:
            center = np.where(np.isnan(self.pins), center, self.pins)
        total = center.sum() if self.divergence.norm and self.divergence.is_reversed else 1
        return center if abs(total - 1) < 1e-15 else center / total  # as close as a scaled row is

    def factor(self, points: Array, weights: Array, center: Array) -> Array:
        # The Hessian is known only by its products. They are taken with a basis among the points,
        # and the others combine those, so that AAᵀ is exactly flat wherever the true one is.
        if self.divergence.is_reversed:
            origin = self.divergence.grad(center[None])
            gaps = self.divergence.grad(points) - origin
        else:
            origin, gaps = center[None], points - center
        basis, combinations = _basis(gaps)
        if not len(basis):
            return np.zeros((len(points), 1))
        inner = gaps[basis] @ self._products(origin, gaps[basis]).T
        sizes = np.sqrt(np.abs(np.diag(inner)))
        inner = finite(inner / sizes / sizes[:, None])
        values, vectors = np.linalg.eigh(inner + inner.T)
        return combinations @ (finite(sizes)[:, None] * vectors * np.sqrt(np.abs(values) / 2))

    def _products(self, origin: Array, gaps: Array) -> Array:
        """The Hessian times each gap, by differences that stay inside the points' hull."""
        divergence = self.divergence
        if divergence.symmetric:  # so F is quadratic
            return divergence.grad(gaps) - divergence.grad(0 * origin)
        mapping = divergence.grad_inverse if divergence.is_reversed else divergence.grad
        image = mapping(origin)
        products, errors = np.zeros_like(gaps), np.full(len(gaps), np.inf)
        for share in _SHARES:
            rough = np.flatnonzero(errors > _STRAIGHT)
            if not len(rough):
                break
            steps = share * gaps[rough]
            whole = (mapping(origin + steps) - image) / share
            half = (mapping(origin + steps / 2) - image) / (share / 2)
            error = np.abs((steps * whole).sum(axis=1) / (steps * half).sum(axis=1) - 1)
            better = error < errors[rough]
            extrapolated = np.where(error[:, None] < 0.1, 2 * half - whole, half)
            products[rough[better]], errors[rough[better]] = extrapolated[better], error[better]
        return products


class ColumnMean(Mean):
    """The same for a generator that is a sum over columns, and so has a diagonal Hessian."""

    divergence: Separable

    def recipe(self) -> tuple[str, str, float, bool] | None:
        divergence = self.divergence
        if not divergence.is_reversed:
            return "bregman", divergence.kind, divergence.p, False
        recipe = "reversed", divergence.kind, divergence.p, bool(divergence.norm)
        return (
            recipe if divergence.kind in ("entropy", "burg", "root") and self.pins is None else None
        )

    def center(self, points: Array, weights: Array) -> Array:
        return self.pinned(self.columnwise(points, weights) if len(points) > 1 else points[0])

    def columnwise(self, points: Array, weights: Array) -> Array:
        """The centre of each column by itself, to about one last place."""
        divergence = self.divergence
        center = super().center(points, weights)
        inside = divergence.domain.least < center.min() <= center.max() < divergence.domain.greatest
        if inside and not divergence.is_reversed:
            return center
        least, greatest = points.min(axis=0), points.max(axis=0)
        if divergence.form.poles:  # rounding must not put the centre on one
            least, greatest = np.nextafter(least, greatest), np.nextafter(greatest, least)
        center = np.minimum(np.maximum(center, least), greatest)
        if not divergence.is_reversed:
            return center
        # One Newton step restores the digits that the trip through gradient space lost.
        root = self.root_curvature(points, center)
        step = finite(weights @ gradient_gaps(divergence.form, points, center) / root / root)
        return np.minimum(np.maximum(center + step, least), greatest)

    def factor(self, points: Array, weights: Array, center: Array) -> Array:
        root = self.root_curvature(points, center)
        if not self.divergence.is_reversed:
            return finite((points - center) * root)
        factor = finite(gradient_gaps(self.divergence.form, points, center) / root)
        if self.divergence.norm:  # drop the part along the simplex's normal, where c cannot go
            factor -= np.outer(factor @ np.sqrt(center), np.sqrt(center) / center.sum())
        return factor

    def root_curvature(self, points: Array, center: Array) -> Array:
        """√f″ in each column. Gradient gaps do not cancel, so a step of one last place will do."""
        probe = np.nextafter(center, 0)
        if (at_zero := np.abs(center) < 1e-300).any():
            probe = np.where(at_zero, center + 1e-8 * np.abs(points).max(axis=0), probe)
        gap = gradient_gaps(self.divergence.form, probe[None], center)[0]
        return np.sqrt(np.abs(gap)) / np.sqrt(np.abs(probe - center))


class JensenShannonCenter(Barycenter):
    """`JensenStep`'s centre, from pulls that do not cancel."""

    divergence: JensenBregman
    needs_support = True

    def recipe(self) -> tuple[str, str, float, bool] | None:
        return "jensen", "entropy", 2.0, bool(self.divergence.norm)

    def center(self, points: Array, weights: Array) -> Array:
        return JensenShannon(points, weights, self.divergence.norm).center

    def factor(self, points: Array, weights: Array, center: Array) -> Array:
        return JensenShannon(points, weights, self.divergence.norm, center).factor()


def barycenter_of(divergence: Divergence) -> Barycenter | None:
    """None unless the divergence is known to be convex in its centre, in some coordinates."""
    if isinstance(divergence, Bregman):
        return (ColumnMean if isinstance(divergence, Separable) else Mean)(divergence)
    if isinstance(divergence, JensenBregman) and isinstance(divergence.base, KullbackLeibler):
        return JensenShannonCenter(divergence)
    return None


def finite(values: Array) -> Array:
    """Zero in place of what a pole gave: a column that sits on one does not move."""
    return np.where(np.isfinite(values), values, 0.0)


def _basis(gaps: Array) -> tuple[np.ndarray, Array]:
    """Which rows span the others, and the combinations of those that give every row."""
    scaled = finite(gaps / np.abs(gaps).max(axis=0))
    sizes = np.abs(scaled).max(axis=1)
    combinations = np.zeros((len(gaps), 0))
    with scipy_linalg() as linalg:
        options = {"mode": "r", "pivoting": True, "check_finite": False}
        triangle, order = linalg.qr(finite(scaled.T / sizes), **options)
        if rank := np.count_nonzero(np.abs(np.diag(triangle)) > _RANK_TOLERANCE):
            solved = linalg.solve_triangular(triangle[:rank, :rank], triangle[:rank])
            combinations = solved.T[np.argsort(order)]
    return order[:rank], combinations * sizes[:, None] / sizes[order[:rank]]
