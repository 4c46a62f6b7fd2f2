"""One block's share of a centre step: the `Summary` of its rows, cluster by cluster."""

from math import frexp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.scatter import scattered_means
from bregcore._kernels.sums import Sums
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence
from bregcore.divergences.means import CenterStep, Summary

Labels = NDArray[np.int32]

# Entries in a dense copy of some rows: enough to hide the cost of Python, and small in memory.
_CHUNK_VALUES = 1 << 18


class Summarizer:
    """Summaries of the same prepared rows in k clusters, for one centre step."""

    def __init__(
        self, rows: Any, divergence: Divergence, step: CenterStep, weights: Array | None, k: int
    ) -> None:
        self.rows, self.divergence, self.step, self.weights = rows, divergence, step, weights
        # Weights that add up to at most 1 keep sums in range, and a power of two costs no digits.
        heaviest = 1.0 if weights is None else max(weights.max(), 1e-290)
        self.scale = 2.0 ** -frexp(len(rows) * heaviest)[1]
        self.kind, p = (step.generator.kind, step.generator.p) if step.generator else (None, 2.0)
        if not isinstance(rows, SparseRows):
            self.sums = Sums(rows, weights, self.scale, k, self.kind, p)

    def __call__(self, centers: Array, labels: Labels | None, afresh: bool = True) -> Summary:
        """The summary for a step from these centres. One cluster needs no labels.

        Unless it starts afresh, only dense rows whose label has changed are read. The means can
        then be three digits short, and the boxes wider.
        """
        rows, step, k = self.rows, self.step, len(centers)
        if isinstance(rows, SparseRows):
            labels = np.zeros(len(rows), np.int32) if labels is None else labels
            weights = self.scale * (np.ones(len(rows)) if self.weights is None else self.weights)
            totals, least, greatest = np.bincount(labels, weights, k) / self.scale, None, None
            means = _filled_means(rows, rows.values, rows.fills, labels, weights, k)
            gradients = _sparse_gradients(rows, step, centers, labels, weights)
        else:
            halfway = centers if self.kind and step.at_midpoints else None
            totals, *prepared, gradients = self.sums.update(labels, halfway, afresh)
            least, greatest, means = map(self.divergence.points, prepared)
        if step.generator and gradients is None:
            gradients = self._gradients(centers, labels, totals + (totals == 0))
        return Summary(totals, means, least, greatest, gradients)

    def _gradients(self, centers: Array, labels: Labels | None, totals: Array) -> Array:
        """The means of gradients that only Python can evaluate, a few dense rows at a time."""
        assert self.step.generator is not None
        result = np.zeros_like(centers)
        for part in chunks(len(self.rows), centers):
            rows, own = self.rows[part], None if labels is None else labels[part]
            weights = None if self.weights is None else self.weights[part]
            at = rows.toarray() if isinstance(rows, SparseRows) else self.divergence.points(rows)
            at = np.asarray(at, np.float64)
            if self.step.at_midpoints:
                at = at / 2 + (centers if own is None else centers[own]) / 2
            gradients = np.ascontiguousarray(self.step.generator.grad(at))
            sizes, _, _, means, _ = Sums(gradients, weights, self.scale, len(centers)).update(own)
            result += (sizes / totals)[:, None] * means
        return result


def chunks(n_rows: int, centers: Array) -> list[slice]:
    """Runs of rows that are few enough to copy, yet no fewer than the centres."""
    size = max(len(centers), _CHUNK_VALUES // centers.shape[1])
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _filled_means(
    rows: SparseRows, values: Array, fills: Array, labels: Labels, weights: Array, k: int
) -> Array:
    """The means of rows that have these stored values and fills in place of their own."""
    if not fills.any():
        return scattered_means(rows, values, labels, weights, k)
    excess = scattered_means(rows, values - np.repeat(fills, rows.counts), labels, weights, k)
    shares = weights / np.maximum(np.bincount(labels, weights), 5e-324)[labels]
    return excess + np.bincount(labels, shares * fills, k)[:, None]


def _sparse_gradients(
    rows: SparseRows, step: CenterStep, centers: Array, labels: Labels, weights: Array
) -> Array | None:
    """The means of gradients at the cost of the stored entries, if the absent ones allow that."""
    varied = (rows.fills != rows.fills[0]).any()
    if not (step.generator and step.generator.kind) or (varied and step.at_midpoints):
        return None
    grad, k = step.generator.grad, len(centers)
    if varied:
        return _filled_means(rows, grad(rows.values), grad(rows.fills), labels, weights, k)

    stored, absent = rows.values, np.full_like(centers, rows.fills[0])
    if step.at_midpoints:
        stored = stored / 2 + centers[labels[rows.row_of_entry], rows.columns] / 2
        absent = absent / 2 + centers / 2
    # The gradient of an absent entry may be a pole, so count exactly where there are none.
    ones, counted = np.ones_like(stored), (weights > 0) * 1.0
    empty = np.bincount(labels, counted, k)[:, None] == 0
    full = empty | (scattered_means(rows, ones, labels, counted, k) == 1)
    missing = 1 - scattered_means(rows, ones, labels, weights, k)
    with np.errstate(all="ignore"):
        means = scattered_means(rows, grad(stored), labels, weights, k)
        return means + np.where(full, 0, np.maximum(missing, 5e-324) * grad(absent))
