"""The centre under a Jensen-Bregman divergence, by the variational update."""

import warnings
from collections.abc import Callable

import numpy as np

from bregcore.divergences.bregman import Bregman
from bregcore.divergences.domain import Array
from bregcore.divergences.means import CenterStep, Summary, scaled

# For some centres: each entry's *pull*, the mean of ∇F((x + c)/2) − ∇F(c), which is 0 at the best
# centre, and the *rate* at which that falls as ∇F(c) rises.
Pulls = Callable[[Array], tuple[Array, Array]]

_MOST_STEPS = 1000
# Rounding in a mean of logarithms, relative to the centre.
_NOISE = 2e-13
# A secant over a shorter relative step than this, or a rate under it, is mostly rounding.
_SECANT = 1e-7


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
            points = np.maximum(points, _floor(summary.means))
        # A centre on a pole that it shares with any row would stay there, so restart that column.
        points = np.where(np.isfinite(summary.gradients), points, summary.means)
        if self.generator.kind and self.generator.domain.least == 0:
            points[summary.means == 0] = 0  # which halving would only approach
        if self.generator.norm:
            points = scaled(points, 1, centers)
        elif self.generator.kind:
            points = summary.boxed(points)
        return summary.pinned(points)

    def settle(self, summarize: Callable[[Array], Summary], centers: Array, tol: float) -> Array:
        """A plain step, which takes the centres off the poles, and then `solve`.

        Each pull takes a pass over the rows, and its rate is the secant from the pass before.
        """

        def measured(points: Array, summary: Summary) -> tuple[Array, Array, Array]:
            assert summary.gradients is not None
            with np.errstate(all="ignore"):
                return points, (slopes := self.generator.grad(points)), summary.gradients - slopes

        last = measured(centers, summary := summarize(centers))
        rates: Array = np.full((), 0.5)  # as for close rows, but nearly 0 among many zeros

        def pulls(present: Array) -> tuple[Array, Array]:
            nonlocal last, rates
            before, last_slopes, last_pull = last
            _, slopes, pull = last = measured(present, summarize(present))
            secants = (last_pull - pull) / (slopes - last_slopes)
            sound = np.isfinite(secants) & (np.abs(present - before) > _SECANT * np.abs(present))
            rates = np.where(sound, secants.clip(_SECANT, 1), rates)
            return pull, rates

        return summary.pinned(self.solve(pulls, self(summary, centers), summary, tol))

    def solve(self, pulls: Pulls, centers: Array, summary: Summary, tol: float) -> Array:
        """Newton's method in gradients, until no entry moves by more than `tol` of its scale.

        For Jensen-Shannon a pull is convex and falling, so this converges from any start that is
        off the poles. Otherwise a step that leaves the root's bracket gives way to bisection.
        A generator whose columns interact has neither rates nor brackets, so it takes plain steps.
        """
        generator, (least, greatest, spread) = self.generator, self._range(summary)
        low, high = np.asarray(least), np.asarray(greatest)
        with np.errstate(all="ignore"):
            for _ in range(_MOST_STEPS):
                pull, rates = pulls(centers)
                free = np.isfinite(pull) & (rates > 0)  # an entry on a pole stays there
                pull = np.where(free, pull, 0)
                rates = np.where(free, rates, 1) if generator.kind else np.ones(())
                if generator.norm:
                    pull = pull + _multiplier(centers, pull, rates)
                if generator.kind == "entropy":  # as a product, which keeps the last place
                    moved = (centers * np.exp(np.minimum(pull / rates, 700))).clip(least, greatest)
                else:
                    low, high = np.where(pull > 0, centers, low), np.where(pull < 0, centers, high)
                    moved = self._bracketed(centers, pull, rates, low, high).clip(least, greatest)
                size = np.abs(moved)
                scale = np.minimum(size, spread) if generator.domain.least >= 0 else spread
                settled = np.abs(moved - centers) <= tol * scale + _NOISE * size / rates
                centers = moved
                if settled.all():
                    return centers / centers.sum(-1, keepdims=True) if generator.norm else centers
        message = f"the Jensen centroid was still moving after {_MOST_STEPS} steps."
        warnings.warn(message, RuntimeWarning, stacklevel=5)
        return centers

    def _bracketed(
        self, centers: Array, pull: Array, rates: Array, low: Array, high: Array
    ) -> Array:
        slopes, inverse = self.generator.grad(centers), self.generator.grad_inverse
        plain = inverse(slopes + pull)
        if not self.generator.kind:
            return plain
        aim = inverse(slopes + pull / rates)
        middle = np.where(low > 0, np.sqrt(low) * np.sqrt(high), low / 2 + high / 2)
        # An aim that is off by its rounding alone is as good as the root.
        bisect = np.isfinite(middle) & (np.abs(pull / rates) > _SECANT * np.abs(slopes))
        otherwise = np.where(bisect, middle, plain)
        return np.where(pull == 0, centers, np.where((low < aim) & (aim < high), aim, otherwise))

    def _range(self, summary: Summary) -> tuple[Array | float, Array | float, Array]:
        """Bounds on each entry of the centres, and a scale for it."""
        generator, spread = self.generator, np.abs(summary.means)
        least: Array | float = generator.domain.least
        greatest: Array | float = 1.0 if generator.norm else generator.domain.greatest
        if summary.least is not None and summary.greatest is not None and not generator.norm:
            spread = summary.greatest - summary.least
            if generator.kind:
                least, greatest = summary.least, summary.greatest
            else:
                spread = spread.max(axis=-1, keepdims=True)
        if generator.poles():
            least = np.maximum(least, _floor(summary.means))
        return least, greatest, spread


def _floor(means: Array) -> Array:
    """A column that few rows use has its centre near 2^−(n/few) of them, which may underflow."""
    return np.minimum(1e-20 * means, 1e-300)


def _multiplier(centers: Array, pull: Array, rates: Array) -> Array:
    """What the simplex adds to every pull, so that to first order the step ends on it.

    A pull is at least −log 2, and their mean under the centre is at most 0, which bounds this.
    """
    shares = centers / rates
    missing = 1 - (centers + shares * pull).sum(axis=-1, keepdims=True)
    return (missing / shares.sum(axis=-1, keepdims=True)).clip(0, np.log(2))
