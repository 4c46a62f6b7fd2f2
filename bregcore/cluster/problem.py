"""What is to be clustered: the checked input, in units that keep the objective in range."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import floor, log2
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bregcore._checks import as_count, check_fits
from bregcore._kernels.assign import MOST_CENTERS
from bregcore._kernels.own import measure_own
from bregcore._rows import Block, PerRow, Rows, as_rows, shaped
from bregcore._rows.sparse import SparseRows, fills_of
from bregcore.centers.centroid import as_result, unit_weights
from bregcore.cluster.assignment import nearest
from bregcore.cluster.rescaled import in_range
from bregcore.divergences import Array, Divergence, Metric, get_divergence

T = TypeVar("T")


class TooFewRowsError(ValueError):
    """There are more clusters than rows that the divergence tells apart."""

    n_distinct: int


@dataclass(frozen=True)
class Problem:
    """Rows to put in k clusters. Their divergence has no root.

    The rows are the user's times 2^`shift`, and the weights the user's over `weight_unit`.
    """

    rows: Rows
    weights: Array | None
    k: int
    shift: int = 0
    weight_unit: float = 1.0

    @property
    def divergence(self) -> Divergence:
        return self.rows.divergence

    def map(self, function: Callable[..., T], *args: Any) -> Iterator[T]:
        """One pass of function(block, divergence, the block's weights, *args)."""
        return self.rows.map(function, self.divergence, PerRow(self.weights), *args)

    def n_nonzero(self) -> int:
        """The input's entries that were not zero, however they are stored. It takes a pass."""
        return sum(self.rows.map(_n_nonzero, self.divergence))

    def users_centers(self, centers: Array) -> Array:
        """Centres in the units, type and shape of the user's rows."""
        centers = np.ldexp(centers, -self.shift) if self.shift else centers
        return shaped(as_result(centers, self.divergence, self.rows.dtype), self.rows)

    def users_inertia(self, inertia: float) -> float:
        """The objective in the user's units, where it may round to 0 or inf."""
        power = log2(self.weight_unit) - self.shift * (self.divergence.degree or 0)
        with np.errstate(over="ignore"):
            return float(np.ldexp(inertia * 2 ** (power % 1), floor(power)))

    def too_few_rows(self, n_distinct: int, centers: Array) -> TooFewRowsError:
        """The refusal for rows that are all at a divergence of 0 from these prepared centres."""
        message = (
            f"n_clusters is {self.k}, but X has only {n_distinct} distinct rows"
            + " of positive weight" * (self.weights is not None)
            + f" under {self.divergence.name}. Ask for fewer."
        )
        differ = any(self.map(_any_off_center, centers))
        error = TooFewRowsError(underflow(self.divergence) if differ else message)
        error.n_distinct = n_distinct
        return error


def underflow(divergence: Divergence) -> str:
    return (
        f"distinct rows of X are too close for {divergence.name}, which underflows to 0 between "
        "them. Move each column of X towards 0 and scale it up, or ask for fewer clusters."
    )


def as_problem(
    X: ArrayLike, n_clusters: int, metric: Metric, sample_weight: ArrayLike | None
) -> Problem:
    rows = as_rows(X, get_divergence(metric).squared(), sparse=True)
    k = as_count(n_clusters, "n_clusters")
    if k > rows.n:
        raise ValueError(f"n_clusters is {k}, but X has only {rows.n} rows. Ask for fewer.")
    if k > MOST_CENTERS:
        raise ValueError(f"n_clusters is {k}, but the most is {MOST_CENTERS:,}.")
    check_fits((k, rows.n_columns, 12), np.float64, "Ask for fewer clusters.")  # centres and sums
    weights, weight_unit = unit_weights(sample_weight, rows.n)
    rows, shift = in_range(rows)
    return Problem(rows, weights, k, shift, weight_unit)


def _n_nonzero(block: Block, divergence: Divergence) -> int:
    if isinstance(block.data, SparseRows):
        return len(block.data.values)
    points = divergence.points(block.data)
    fills = fills_of(points, divergence)[:, None] if divergence.smoothing else 0
    return int(np.count_nonzero(points != fills))


def _any_off_center(
    block: Block, divergence: Divergence, weights: Array | None, centers: Array
) -> bool:
    """Whether a row that counts differs from its nearest centre, however slightly."""
    labels = nearest(block, divergence, centers)
    gaps = measure_own(get_divergence("chebyshev").form, block.data, centers, labels)
    return bool(gaps.any(where=weights is None or weights > 0))
