"""What is to be clustered: the checked input, in units that keep the objective in range."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from math import floor, log2
from operator import add
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bregcore._checks import as_count, check_fits
from bregcore._kernels.assign import MOST_CENTERS
from bregcore._kernels.own import measure_own
from bregcore._rows import Block, PerRow, Rows, as_rows, shaped
from bregcore._rows.blocks import PreparedRows
from bregcore._rows.sparse import SparseRows, fills_of
from bregcore.centers.centroid import TOLERANCE, as_result, unit_weights
from bregcore.centers.summary import Labels
from bregcore.cluster.part import Part
from bregcore.cluster.rescaled import shift_for, shifted, underflow
from bregcore.divergences import Array, Divergence, Metric, get_divergence
from bregcore.divergences.means import Summary

T = TypeVar("T")

# Rows that are to be clustered can expect at least this many passes.
_PASSES = 16
# Leaving out unused columns repays its copy of the rows if under this share of them is left.
_NARROWER = 0.7


class TooFewRowsError(ValueError):
    """There are more clusters than rows that the divergence tells apart."""

    n_distinct: int


@dataclass
class Problem:
    """Rows to put in k clusters, in about so many `passes`. Their divergence has no root.

    Passes see the rows times 2^`shift`, and the weights are the user's over `weight_unit`.
    """

    rows: Rows
    weights: Array | None
    k: int
    shift: int = 0
    passes: int = 1
    weight_unit: float = 1.0
    used: NDArray[np.bool_] | None = None  # the user's columns that the rows have, if not all

    def __post_init__(self) -> None:
        self.divergence = self.rows.divergence
        self.n_columns = self.rows.n_columns if self.used is None else len(self.used)
        self.whole = None  # the only part, if the rows are in memory
        if isinstance(self.rows, PreparedRows):
            data = shifted(self.rows.whole(), self.shift)
            self.whole = Part(data, 0, self.divergence, self.weights, self.passes)

    def map(self, function: Callable[..., T], *args: Any) -> Iterable[T]:
        """One pass of function(part, *args), for each `Part` of the rows."""
        if self.whole:
            return [function(self.whole, *[a.values if type(a) is PerRow else a for a in args])]
        setting = self.divergence, PerRow(self.weights), self.shift, self.passes
        return self.rows.map(_on_part, *setting, function, *args)

    def total(self, function: Callable[..., T], *args: Any) -> T:
        """The sum of a pass's results."""
        return reduce(add, self.map(function, *args))

    def take(self, indices: ArrayLike) -> Array:
        """A few prepared rows, as passes see them, in float64."""
        return shifted(np.asarray(self.rows.take(indices), np.float64), self.shift)

    def points_at(self, indices: ArrayLike) -> Array:
        return np.ascontiguousarray(self.divergence.points(self.take(indices)))

    def centroids(self, start: Array, labels: Labels) -> Array:
        """The best centre for each cluster, none of which may be empty."""

        def one_pass(centers: Array) -> Summary:
            return self.total(Part.summary, centers, PerRow(labels))

        return self.divergence.center_step().settle(one_pass, start, TOLERANCE)

    def n_nonzero(self) -> int:
        """The input's entries that were not zero, however they are stored. It takes a pass."""
        return self.total(_n_nonzero)

    def narrowed(self) -> "Problem":
        """Without the columns that no sparse row uses, if they are many. Centres are 0 there."""
        divergence = self.divergence
        if not self.rows.sparse or divergence.smoothing or not divergence.form.columnwise:
            return self
        rows, used = self.rows.whole(), np.zeros(self.n_columns, bool)
        used[rows.columns] = True
        if not 0 < np.count_nonzero(used) < _NARROWER * self.n_columns:
            return self
        narrow = PreparedRows(SparseRows(rows.stored[:, used], rows.fills), divergence)
        narrow.dtype = self.rows.dtype
        return replace(self, rows=narrow, used=used)

    def users_centers(self, centers: Array) -> Array:
        """Centres in the units, type and shape of the user's rows."""
        centers = np.ldexp(centers, -self.shift) if self.shift else centers
        centers = as_result(centers, self.divergence, self.rows.dtype)
        if self.used is None:
            return shaped(centers, self.rows)
        wide = np.zeros((len(centers), self.n_columns), centers.dtype)
        wide[:, self.used] = centers
        return wide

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
        error = TooFewRowsError(str(underflow(self.divergence)) if differ else message)
        error.n_distinct = n_distinct
        return error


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
    return Problem(rows, weights, k, shift_for(rows), _PASSES, weight_unit)


def _on_part(
    block: Block,
    divergence: Divergence,
    weights: Array | None,
    shift: int,
    passes: int,
    function: Callable[..., T],
    *args: Any,
) -> T:
    cache, passes = ({}, 1) if block.cache is None else (block.cache, passes)
    if "part" not in cache:
        cache["part"] = Part(shifted(block.data, shift), block.start, divergence, weights, passes)
    return function(cache["part"], *args)


def _n_nonzero(part: Part) -> int:
    if isinstance(part.rows, SparseRows):
        return len(part.rows.values)
    points = part.divergence.points(part.rows)
    fills = fills_of(points, part.divergence)[:, None] if part.divergence.smoothing else 0
    return int(np.count_nonzero(points != fills))


def _any_off_center(part: Part, centers: Array) -> bool:
    """Whether a row that counts differs from its nearest centre, however slightly."""
    gaps = measure_own(get_divergence("chebyshev").form, part.rows, centers, part.nearest(centers))
    return bool(gaps.any(where=part.weights is None or part.weights > 0))
