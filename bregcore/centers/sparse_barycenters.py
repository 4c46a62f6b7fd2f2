"""Barycentres and their factors for rows that are mostly zeros, at the cost of the stored entries.

An absent entry's part of a factor depends only on its row's fill and its column. So a factor is a
sparse matrix, which holds what stored entries add to that part, plus a few outer products.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bregcore._kernels.gradients import gradient_gaps
from bregcore._rows import Rows
from bregcore._rows.sparse import SparseRows, fills_of
from bregcore.centers.furthest import spread_sample
from bregcore.divergences import Array
from bregcore.divergences.barycenters import (
    Barycenter,
    ColumnMean,
    JensenShannonCenter,
    finite,
)
from bregcore.divergences.jensen_center import JensenStep
from bregcore.divergences.means import Summary

# A stored entry costs about ten dense ones, and narrow rows cost little either way.
_DENSEST, _FEWEST_COLUMNS = 0.1, 500
_SAMPLE = 16
# Newton's method for a Jensen-Shannon centre reaches the last place with a step of this size.
_LAST_STEP = 1e-9


@dataclass(frozen=True)
class SparseFactor:
    """The matrix `stored` + `left` · `right`, with the few operations that Newton's method uses."""

    stored: Any  # a SciPy matrix
    left: Array
    right: Array

    __array_ufunc__ = None  # so that `vector @ factor` comes here

    def __matmul__(self, vector: Array) -> Array:
        return self.stored @ vector + self.left @ (self.right @ vector)

    def __rmatmul__(self, vector: Array) -> Array:
        return vector @ self.stored + (vector @ self.left) @ self.right

    def __truediv__(self, divisor: float) -> Self:
        return type(self)(self.stored / divisor, self.left / divisor, self.right)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.stored[rows], self.left[rows], self.right)

    def along_simplex(self, normal: Array) -> Self:
        """Without its part along the simplex's normal, where the centre cannot go."""
        left = np.column_stack([self.left, -(self @ normal) / (normal @ normal)])
        return type(self)(self.stored, left, np.vstack([self.right, normal]))

    def crossed(self) -> Array:
        """C, where AAᵀ = stored · storedᵀ + C · leftᵀ + left · Cᵀ."""
        return self.stored @ self.right.T + self.left @ (self.right @ self.right.T) / 2

    def squares(self) -> Array:
        """The diagonal of AAᵀ."""
        own = self.stored.multiply(self.stored).sum(axis=1)
        return np.maximum(own + 2 * (self.crossed() * self.left).sum(axis=1), 0)


class SparseMean(ColumnMean):
    """`ColumnMean` on `SparseRows`. Its *coordinates* are the points, or if reversed, gradients."""

    def center(self, points: Any, weights: Array) -> Array:
        if len(points) == 1:
            return self.pinned(points.toarray()[0])
        divergence = self.divergence
        stored, fills = self._coordinates(points)
        mean = weights @ points.with_values(stored) + weights @ fills
        if divergence.is_reversed:
            mean = divergence.grad_inverse(mean)
        elif divergence.form.poles:  # rounding must not put the centre on one
            mean[points.columns] = np.maximum(mean[points.columns], 5e-324)
            mean = np.minimum(mean, np.nextafter(divergence.domain.greatest, 0))
        full, dense = _full_columns(points)
        if len(full):
            mean[full] = self.columnwise(dense, weights)
        return self.pinned(mean)

    def factor(self, points: Any, weights: Array, center: Array) -> Any:
        divergence = self.divergence
        reach = np.abs(points.values).max(initial=points.fills.max())
        root = self.root_curvature(np.full((1, 1), reach), center)
        origin = divergence.grad(center) if divergence.is_reversed else center
        scales = finite(1 / root if divergence.is_reversed else root) * np.isfinite(origin)
        stored, fills = self._coordinates(points)
        right = np.array([scales, -finite(origin * scales)])

        # A column with no absent entry may have an offset, so it is centred before any product.
        full, dense = _full_columns(points)
        if len(full):
            gaps = dense - center[full]
            if divergence.is_reversed:
                gaps = gradient_gaps(divergence.form, dense, center[full])
            stored[np.isin(points.columns, full)], right[:, full] = gaps.ravel(), 0

        stored = points.with_values(finite(stored * scales[points.columns]))
        # The squares of `right` may be out of range, so its size moves to `left`, which is scaled.
        sizes = np.abs(right).max(axis=1)
        left = np.column_stack([fills, np.ones_like(fills)]) * sizes
        factor = SparseFactor(stored, left, finite(right / sizes[:, None]))
        on_simplex = divergence.is_reversed and divergence.norm
        return factor.along_simplex(np.sqrt(center)) if on_simplex else factor

    def _coordinates(self, points: SparseRows) -> tuple[Array, Array]:
        """Those of stored entries less their fills', and the fills'. A pole's column is pinned."""
        values, fills = points.values, points.fills
        if self.divergence.is_reversed:
            values, fills = (finite(self.divergence.grad(part)) for part in (values, fills))
        return values - np.repeat(fills, points.counts), fills


class SparseJensenShannonCenter(JensenShannonCenter):
    """For `SparseRows` without smoothing. There log(m/c) is log ½ + log(1 + x/c)."""

    def center(self, points: Any, weights: Array) -> Array:
        if len(points) == 1:
            return points.toarray()[0]
        center = weights @ points.stored
        used = center > 0
        stored = points.stored[:, np.flatnonzero(used)]
        shares = np.repeat(weights, np.diff(stored.indptr))

        def sums(part: Array) -> tuple[Array, Array]:
            terms = _entry_terms(stored, part)
            logs, rates = (np.bincount(stored.indices, shares * each, len(part)) for each in terms)
            return logs - np.log(2), rates.astype(float, copy=False)

        summary = Summary(np.ones(1), center[used], np.zeros(()), stored.data.max(initial=0))
        step = JensenStep(self.divergence.base)
        center[used] = step.solve(sums, summary.means, summary, _LAST_STEP)
        return center

    def factor(self, points: Any, weights: Array, center: Array) -> Any:
        logs, rates = _entry_terms(points.stored, center)
        spread = finite(np.sqrt(center) / np.sqrt(2 * (weights @ points.with_values(rates))))
        stored = points.with_values(finite(logs * spread[points.columns]))
        factor = SparseFactor(stored, np.full((len(points), 1), -np.log(2)), spread[None])
        return factor.along_simplex(spread) if self.divergence.norm else factor


def mostly_zeros(rows: Rows) -> bool:
    """Whether a working set of these rows is quicker in sparse form, however they came."""
    if rows.n_columns < _FEWEST_COLUMNS or rows.divergence.domain.least > 0:
        return False
    if rows.sparse:
        return len(rows.whole().values) <= _DENSEST * rows.n * rows.n_columns
    sample = rows.take(spread_sample(rows.n, _SAMPLE))
    return bool((sample != fills_of(sample, rows.divergence)[:, None]).mean() <= _DENSEST)


def sparse_form_of(barycenter: Barycenter) -> Barycenter | None:
    """The barycentre that reads `SparseRows` in place of this one, if there is one."""
    if isinstance(barycenter, ColumnMean):
        return SparseMean(barycenter.divergence)
    if isinstance(barycenter, JensenShannonCenter) and not barycenter.divergence.smoothing:
        return SparseJensenShannonCenter(barycenter.divergence)
    return None


def _full_columns(points: SparseRows) -> tuple[np.ndarray, Array]:
    """The columns that every row stores, and their values."""
    first = points.columns[: points.starts[1]]
    full = first[np.bincount(points.columns, minlength=points.shape[1])[first] == len(points)]
    values = points.values[np.isin(points.columns, full)] if len(full) else np.empty(0)
    return full, values.reshape(len(points), len(full))


def _entry_terms(stored: Any, center: Array) -> tuple[Array, Array]:
    """log(1 + x/c) and x/(x + c) for each stored entry."""
    ratios = np.minimum(stored.data / center[stored.indices], 1e300)
    return np.log1p(ratios), ratios / (1 + ratios)
