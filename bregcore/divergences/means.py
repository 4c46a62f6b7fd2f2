"""Centre steps: from a few means over a cluster's rows to its centre."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.prepare import scaled_rows
from bregcore.divergences.domain import Array

if TYPE_CHECKING:
    from bregcore.divergences.base import Divergence
    from bregcore.divergences.bregman import Bregman

_TINIEST = 5e-324


@dataclass
class Summary:
    """All that a centre step needs of k clusters. Summaries of separate rows add up with `+`.

    An empty cluster has weight 0 and means of 0. Any other has its means inside its box, from
    `least` to `greatest`, but sparse rows give no box.
    """

    weights: Array  # (k,); the others are (k, d)
    means: Array
    least: Array | None = None
    greatest: Array | None = None
    gradients: Array | None = None  # their means, if the step has a generator

    def __add__(self, other: Self) -> "Summary":
        weights = self.weights + other.weights
        shares = [(part.weights / np.maximum(weights, _TINIEST))[:, None] for part in (self, other)]

        def mean(first: Array, second: Array) -> Array:
            with np.errstate(invalid="ignore"):  # opposite poles
                mixed = shares[0] * first + shares[1] * second
            between = mixed.clip(np.minimum(first, second), np.maximum(first, second))
            return np.where(first == second, first, between)

        def both(join: Callable[..., Array], *parts: Array | None) -> Array | None:
            return None if parts[0] is None else join(*parts)

        return Summary(
            weights,
            mean(self.means, other.means),
            both(np.minimum, self.least, other.least),
            both(np.maximum, self.greatest, other.greatest),
            both(mean, self.gradients, other.gradients),
        )

    def __getitem__(self, clusters: NDArray[np.bool_] | slice) -> "Summary":
        parts = (None if part is None else part[clusters] for part in vars(self).values())
        return Summary(*parts)  # type: ignore[arg-type]

    def folded(self, count: int) -> "Summary":
        """That of one cluster's rows, from that of the same rows laid a power of two abreast."""
        weights, *fields = vars(self).values()
        parts = (None if part is None else part.reshape(count, -1) for part in fields)
        columns = Summary(weights.repeat(count), *parts)  # type: ignore[arg-type]
        while (count := count // 2) > 0:
            columns = columns[:count] + columns[count:]
        return columns

    def boxed(self, points: Array) -> Array:
        """The points, moved into each cluster's box where rounding has put them outside."""
        return points if self.least is None else points.clip(self.least, self.greatest)

    def pinned(self, points: Array) -> Array:
        """The points, but for a cluster of identical rows exactly that row."""
        if self.least is None:
            return points
        return np.where((self.least == self.greatest).all(1, keepdims=True), self.least, points)


class CenterStep(ABC):
    """Maps the `Summary` of clusters that have rows, and their present centres, to new centres.

    Attributes
    ----------
    generator : Bregman or None
        The summary must hold the means of this generator's gradient.
    at_midpoints : bool
        Those gradients are taken halfway from each row to its present centre, so that a step only
        approaches the best centre, and `settle` is needed to reach it.
    """

    generator: "Bregman | None" = None
    at_midpoints = False

    @abstractmethod
    def __call__(self, summary: Summary, centers: Array) -> Array: ...

    def change_of_units(self) -> tuple[np.ufunc, np.ufunc] | None:
        """An operation on a column that the centre follows, and its inverse, if it may need one.

        The gradients eˣ and xᵖ can leave the range of floats while the centre does not.
        """
        kind = self.generator and self.generator.kind
        changes = {"exponential": (np.subtract, np.add), "power": (np.divide, np.multiply)}
        return changes.get(kind or "")

    def settle(self, summarize: Callable[[Array], Summary], centers: Array, tol: float) -> Array:
        """The best centres for fixed clusters, given a function that makes a pass over them."""
        return self(summarize(centers), centers)


class Mean(CenterStep):
    """The arithmetic mean, which is the centre under every Bregman divergence."""

    def __init__(self, divergence: "Divergence") -> None:
        self.poles = divergence.poles()

    def __call__(self, summary: Summary, centers: Array) -> Array:
        means = summary.means
        if self.poles and summary.least is not None and summary.greatest is not None:
            # A mean that was rounded onto a pole would shut out some of its own rows.
            means = np.maximum(means, np.minimum(summary.greatest, _TINIEST))
            if self.poles.mirrored:
                means = np.minimum(means, np.maximum(summary.least, np.nextafter(1, 0)))
        return means


class GradientMean(CenterStep):
    """∇F⁻¹ of the mean gradient, which is the centre under a reversed Bregman divergence."""

    generator: "Bregman"

    def __init__(self, generator: "Bregman", unit_sums: bool = False) -> None:
        self.generator, self.unit_sums = generator, unit_sums or generator.norm == 1

    def __call__(self, summary: Summary, centers: Array) -> Array:
        assert summary.gradients is not None
        with np.errstate(all="ignore"):
            points = self.generator.grad_inverse(summary.gradients)
        # Rows on opposite poles have no finite centre, so any point will do.
        points = np.where(np.isnan(points), summary.means, points)
        if self.generator.kind:  # column by column, it is a mean of the entries
            points = summary.boxed(points)
        return summary.pinned(scaled(points, 1, centers) if self.unit_sums else points)

    def change_of_units(self) -> tuple[np.ufunc, np.ufunc] | None:
        return None if self.unit_sums else super().change_of_units()


class Direction(CenterStep):
    """The mean at unit length, which is the centre under the cosine divergence."""

    def __call__(self, summary: Summary, centers: Array) -> Array:
        return summary.pinned(scaled(summary.means, 2, centers))


def scaled(points: Array, norm: int, otherwise: Array) -> Array:
    """Rows of unit sum (1) or length (2). A row of zeros is replaced from `otherwise`."""
    units, zero_row = scaled_rows(np.ascontiguousarray(points), 0.0, norm)
    return units if zero_row < 0 else np.where(units.any(axis=1, keepdims=True), units, otherwise)
