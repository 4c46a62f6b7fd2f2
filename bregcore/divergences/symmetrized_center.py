"""The centre under a symmetrized Bregman divergence.

With m the rows' mean, g their mean gradient and t = ∇F(c), the mean divergence to c is a constant
plus (c − m)·(t − g) + ½ (c − m)ᵀA(c − m) + ½ (t − g)ᵀB(t − g). So no step looks at the rows again.
Its gradient is (t − g) + A(c − m) + H [(c − m) + B(t − g)], with H the Hessian of F.
"""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np

from bregcore._kernels.balance import flat_points
from bregcore._threads import single_threaded_blas
from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.means import CenterStep, GradientMean, Summary, scaled

# The relative step of a difference that stands for a derivative: the cube root of the roundoff.
_DIFFERENCE = 5e-6
_NEWTON_STEPS = 100
_CONJUGATE_STEPS = 50
_HALVINGS = 40
_SETTLED = 1e-14  # a step that saves less of the cost than this is lost in its rounding


def times(rows: Array, W: Array) -> Array:
    """Rows times a scalar, a diagonal or a matrix."""
    return rows @ W if W.ndim == 2 else rows * W


class SymmetrizedStep(CenterStep):
    """Minimises that cost from the present centre or a better start, so it never rises."""

    generator: Bregman

    def __init__(self, generator: Bregman, A: Array, B: Array) -> None:
        self.generator, self.A, self.B = generator, A, B

    def __call__(self, summary: Summary, centers: Array) -> Array:
        base, means = self.generator, summary.means
        coupled = max(self.A.ndim, self.B.ndim) == 2
        with np.errstate(all="ignore"), single_threaded_blas() if coupled else nullcontext():
            cost = _Cost(self, means, summary)
            other_mean = np.where(cost.free, GradientMean(base)(summary, means), means)
            if base.kind and not (base.norm or coupled):
                # The cost need not be convex, so the present centre may be in a better basin.
                between = means, other_mean, cost.gradients
                found = flat_points(base.kind, base.p, *between, self.A, self.B)
                terms = cost.terms(found)
                better = cost.terms(centers) < terms - 1e-9 * np.abs(terms)
                return summary.pinned(np.where(better & cost.free, centers, found))
            starts = np.array(
                [np.where(cost.free, centers, means), means, means / 2 + other_mean / 2]
            )
            if base.norm:
                starts = np.array([scaled(start, 1, means) for start in starts])
            best = np.argmin([cost(start) for start in starts], axis=0)
            return summary.pinned(_descend(cost, starts[best, np.arange(len(best))]))

    def change_of_units(self) -> tuple[np.ufunc, np.ufunc] | None:
        return None if self.A.any() or self.B.any() else super().change_of_units()


class _Cost:
    """The cost of each cluster's centre. A column with a row on a pole stays at its mean."""

    def __init__(self, step: SymmetrizedStep, means: Array, summary: Summary) -> None:
        assert summary.gradients is not None
        self.base, self.A, self.B = step.generator, step.A, step.B
        self.means, self.gradients = means, summary.gradients
        self.free = np.isfinite(summary.gradients)

    def _gaps(self, centers: Array) -> tuple[Array, Array]:
        slopes = self.base.grad(centers) - self.gradients
        return np.where(self.free, centers - self.means, 0), np.where(self.free, slopes, 0)

    def terms(self, centers: Array) -> Array:
        x, t = self._gaps(centers)
        return x * t + (x * times(x, self.A) + t * times(t, self.B)) / 2

    def __call__(self, centers: Array) -> Array:
        costs = self.terms(centers).sum(axis=1)
        inside = self.base.domain.contains(centers).all(axis=1) & np.isfinite(self.base.F(centers))
        return np.where(inside & ~np.isnan(costs), costs, np.inf)

    def curvature(self, centers: Array) -> Array:
        """The Hessian of a separable generator, as its diagonal."""
        reach = np.minimum(centers - self.base.domain.least, self.base.domain.greatest - centers)
        step = _DIFFERENCE * np.where(np.isfinite(reach), reach, 1.0)
        above, below = centers + step, centers - step
        values = (self.base.grad(above) - self.base.grad(below)) / (above - below)
        return np.where(self.free & np.isfinite(values) & (values > 0), values, 1.0)

    def hessian(self, centers: Array) -> Callable[[Array], Array]:
        """Multiplication by H. A user's generator has none, so it is a difference of gradients."""
        if self.base.kind:
            return self.curvature(centers).__mul__
        size = _DIFFERENCE * (np.abs(centers) + np.abs(self.means)).max(axis=1, keepdims=True)

        def multiply(vectors: Array) -> Array:
            step = (size + 1e-150) / np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-150)
            above, below = centers + step * vectors, centers - step * vectors
            return (self.base.grad(above) - self.base.grad(below)) / (2 * step)

        return multiply

    def gradient(self, centers: Array, H: Callable[[Array], Array]) -> Array:
        x, t = self._gaps(centers)
        return self.free * (t + times(x, self.A) + H(x + times(t, self.B)))


def _descend(cost: _Cost, centers: Array) -> Array:
    """Gauss-Newton steps for all clusters at once, each halved until it lowers the cost."""
    costs, moving = cost(centers), np.ones(len(centers), bool)
    for _ in range(_NEWTON_STEPS):
        step, before = _newton_step(cost, centers), costs
        waiting = moving & np.isfinite(step).all(axis=1)
        for _ in range(_HALVINGS):
            if not waiting.any():
                break
            trial = np.where(waiting[:, None], centers + step, centers)
            lower = (trial_costs := cost(trial)) < costs
            centers, costs = np.where(lower[:, None], trial, centers), np.fmin(trial_costs, costs)
            step = step / 2
            waiting &= ~lower & (np.abs(step) > 1e-12 * np.abs(centers)).any(axis=1)
        moving &= before - costs > _SETTLED * np.abs(costs)
        if not moving.any():
            break
    return centers


def _newton_step(cost: _Cost, centers: Array) -> Array:
    """Solve (2H + A + HBH) step = −gradient by conjugate gradients; on the simplex, within it."""
    H, inverse = cost.hessian(centers), cost.free * 1.0
    if cost.base.kind:
        h = cost.curvature(centers)
        a, b = (np.diag(W) if W.ndim == 2 else W for W in (cost.A, cost.B))
        inverse = cost.free / (2 * h + a + h * b * h)

    def dot(left: Array, right: Array) -> Array:
        return (left * right).sum(axis=1, keepdims=True)

    def project(residual: Array) -> Array:
        if not cost.base.norm:
            return residual
        return residual - dot(residual, inverse) / inverse.sum(axis=1, keepdims=True)

    step, residual = np.zeros_like(centers), project(-cost.gradient(centers, H))
    direction = inverse * residual
    size = first_size = dot(residual, direction)
    for _ in range(_CONJUGATE_STEPS):
        curved = H(direction)
        image = 2 * curved + times(direction, cost.A) + H(times(curved, cost.B))
        if not (unsolved := size > 1e-10 * first_size).any():
            break
        length = np.where(unsolved, size / dot(direction, image), 0)
        step, residual = step + length * direction, project(residual - length * image)
        size, last_size = dot(residual, inverse * residual), size
        direction = inverse * residual + np.where(unsolved, size / last_size, 0) * direction
    return step
