"""The centre under a Jensen-Bregman divergence, by the variational update."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.means import CenterStep, Summary, scaled

_MOST_PASSES = 2000
# A column that few rows use has its centre near 2^−(n/few) of them. Stop it short of underflow.
_FLOOR = 1e-300
# How much further than in the last pass a step may be stretched, which keeps the secant honest.
_TRUST = 4.0
# Rounding in a mean of logarithms, relative to the centre.
_NOISE = 2e-13
_MULTIPLIER_STEPS = 8  # of Newton's method, on a function that is nearly linear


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
        if self.generator.norm:
            points = scaled(points, 1, centers)
        elif self.generator.kind:
            points = summary.boxed(points)
        return summary.pinned(points)

    def settle(self, summarize: Callable[[Array], Summary], centers: Array, tol: float) -> Array:
        """Repeat the step until it moves no entry by more than `tol` of its scale."""
        secant = _Secant(self.generator) if self.generator.kind else None
        for _ in range(_MOST_PASSES):
            summary = summarize(centers)
            moved = self(summary, centers)
            if secant:
                moved = summary.pinned(secant.stretch(summary, centers, moved))
            allowed = tol * self._scale(summary, moved) + _NOISE * np.abs(moved)
            if (np.abs(moved - centers) <= allowed).all():
                return moved
            centers = moved
        message = f"the Jensen centroid was still moving after {_MOST_PASSES} passes."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return centers

    def _scale(self, summary: Summary, centers: Array) -> Array:
        """An entry's size, but not far under its rows' if it may be 0, nor over their spread."""
        if summary.least is None or summary.greatest is None:
            return np.abs(centers) + np.abs(summary.means) / 100
        spread = summary.greatest - summary.least
        size = np.abs(centers) + (self.generator.domain.least <= 0) * spread / 100
        return size if self.generator.norm or not self.generator.kind else np.minimum(size, spread)


class _Secant:
    """Speeds the update up for a generator that goes column by column.

    In gradients, each entry follows t ← g(t) with a slope between 0 and 1: a half for close rows,
    but nearly 1 in a column that is mostly zeros. Two passes give the slope, so the fixed point.
    """

    def __init__(self, generator: Bregman) -> None:
        self.generator = generator
        self.last: tuple[Array, Array] | None = None
        self.factors: Array = np.full((), 2.0)

    def stretch(self, summary: Summary, centers: Array, plain: Array) -> Array:
        assert summary.gradients is not None
        with np.errstate(all="ignore"):
            t, g = self.generator.grad(centers), summary.gradients
            if self.last is not None:
                run = t - self.last[0]
                slopes = np.clip((g - self.last[1]) / run, 0, 1 - 1 / (_TRUST * self.factors))
                clear = np.isfinite(slopes) & (np.abs(run) > 1e-9 * np.abs(t))
                self.factors = np.where(clear, 1 / (1 - slopes), self.factors)
            self.last = t, g
            free = np.isfinite(t) & np.isfinite(g)
            aim = np.where(free, t + self.factors * (g - t), self.generator.grad(plain))
            if self.generator.norm:
                return scaled(
                    np.maximum(self._on_simplex(aim), np.minimum(plain, _FLOOR)), 1, plain
                )
            points = self.generator.grad_inverse(aim)
            # An aim outside the gradient's range does not survive the round trip.
            sound = np.abs(self.generator.grad(points) - aim) <= 1e-3 * np.abs(aim - t)
            inside = (points == summary.boxed(points)) & (np.abs(points) >= _FLOOR)
        return np.where(sound & inside, points, plain)

    def _on_simplex(self, logs: Array) -> Array:
        """The simplex takes one multiplier off every g, which is stretched like the rest."""
        for _ in range(_MULTIPLIER_STEPS):
            excess = logsumexp(logs, axis=1, keepdims=True)
            slope = (np.exp(logs - excess) * self.factors).sum(axis=1, keepdims=True)
            logs = logs - self.factors * (excess / slope)
        return np.exp(logs)
