"""The centre under a Jensen-Bregman divergence, by the variational update."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.means import CenterStep, Summary, nudges, scaled

_MOST_STEPS = 1000
# A column that few rows use has its centre near 2^−(n/few) of them. Stop it short of underflow.
_FLOOR = 1e-300
_LEAST_PULL = 1e-7  # a measured slope that is closer than this to 1 is mostly rounding
# Rounding in a mean of logarithms, relative to the centre.
_NOISE = 2e-13
_MULTIPLIER_STEPS = 50  # at most, of Newton's method on a convex function


class JensenStep(CenterStep):
    """c ← ∇F⁻¹(mean ∇F((x + c)/2)).

    The divergence is the least of ½D(x, s) + ½D(c, s) over s, reached at the midpoint. Holding each
    s and minimising over c therefore cannot raise the objective.
    """

    generator: Bregman
    at_midpoints = True

    def __init__(self, generator: Bregman) -> None:
        self.generator = generator

    def __call__(self, summary: Summary, centers: Array) -> Array:
        assert summary.gradients is not None
        with np.errstate(all="ignore"):
            points = self.generator.grad_inverse(summary.gradients)
        if self.generator.poles():
            points = np.maximum(points, np.minimum(summary.means, _FLOOR))
        # A centre on a pole that it shares with any row would stay there, so restart that column.
        points = np.where(np.isfinite(summary.gradients), points, summary.means)
        if self.generator.kind and self.generator.domain.least == 0:
            points[summary.means == 0] = 0  # which halving would only approach
        if self.generator.norm:
            points = scaled(points, 1, centers)
        return summary.pinned(points)

    def settle(self, summarize: Callable[[Array], Summary], centers: Array, tol: float) -> Array:
        """Repeat the step until it moves no entry by more than `tol` of its scale."""
        newton = _Newton(self.generator, summarize) if self.generator.kind else None
        for _ in range(_MOST_STEPS):
            summary = summarize(centers)
            moved = self(summary, centers)
            if newton:
                moved = summary.pinned(newton.step(summary, centers, moved))
            allowed = tol * self._scale(summary, moved) + _NOISE * np.abs(moved)
            if (np.abs(moved - centers) <= allowed).all():
                return moved
            centers = moved
        message = f"the Jensen centroid was still moving after {_MOST_STEPS} steps."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return centers

    def _scale(self, summary: Summary, centers: Array) -> Array:
        """An entry's size, but not far under its rows' if it may be 0, nor over their spread."""
        generator, size = self.generator, np.abs(centers)
        spread = np.abs(summary.means)
        if summary.least is not None and summary.greatest is not None:
            spread = summary.greatest - summary.least
        if generator.poles():  # an entry far under its rows is a stiff root, with fewer digits
            size = size + np.minimum(spread / 100, 1e4 * size)
        elif generator.domain.least <= 0:
            size = size + spread / 100
        return size if generator.norm or not generator.kind else np.minimum(size, spread)


class _Newton:
    """Speeds the update up for a generator that goes column by column.

    In gradients, each entry follows t ← g(t) with a slope between 0 and 1: a half for close rows,
    but nearly 1 in a column that is mostly zeros. A second pass, from a nearby point, measures it.
    """

    def __init__(self, generator: Bregman, summarize: Callable[[Array], Summary]) -> None:
        self.generator, self.summarize = generator, summarize
        # Brackets on the fixed points, in gradients.
        self.low: Array = np.full((), -np.inf)
        self.high: Array = np.full((), np.inf)

    def step(self, summary: Summary, centers: Array, plain: Array) -> Array:
        """Newton's step for t = g(t), or where that goes astray, the plain one."""
        grad, nearby = self.generator.grad, centers + nudges(self.generator.domain, centers)
        g, nearby_g = summary.gradients, self.summarize(nearby).gradients
        assert g is not None and nearby_g is not None
        with np.errstate(all="ignore"):
            t = grad(centers)
            slopes = (nearby_g - g) / (grad(nearby) - t)
            free = np.isfinite(slopes) & (plain != 0)
            factors = np.where(free, 1 / np.clip(1 - slopes, _LEAST_PULL, 1), 1)
            if self.generator.norm:
                logs = np.where(free, t + factors * (g - logsumexp(g, 1)[:, None] - t), grad(plain))
                return np.maximum(_on_simplex(logs, factors), np.minimum(plain, _FLOOR))
            self.low = np.where(free & (g > t), t, self.low)
            self.high = np.where(free & (g < t), t, self.high)
            aim = t + factors * (g - t)
            if self.generator.poles():
                aim = np.maximum(aim, np.log(_FLOOR))
            points = self.generator.grad_inverse(aim)
            # An aim outside the gradient's range does not survive the round trip.
            sound = free & (np.abs(grad(points) - aim) <= 1e-3 * np.abs(aim - t))
            sound &= (self.low <= aim) & (aim <= self.high) & np.isfinite(points)
        return np.where(sound, summary.boxed(points), plain)


def _on_simplex(logs: Array, factors: Array) -> Array:
    """The simplex takes one multiplier off every g, which is stretched like the rest of a step."""
    for _ in range(_MULTIPLIER_STEPS):
        excess = logsumexp(logs, axis=1, keepdims=True)
        points = np.exp(logs - excess)
        if (np.abs(excess) < 1e-14).all():
            break
        logs = logs - factors * (excess / (points * factors).sum(axis=1, keepdims=True))
    return points
