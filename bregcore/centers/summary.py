"""One block's share of a centre step: the `Summary` of its rows, cluster by cluster."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bregcore._kernels.sums import cluster_sums, scattered_sums
from bregcore._kernels.tally import Tally
from bregcore._rows.sparse import SparseRows
from bregcore.divergences import Array, Divergence
from bregcore.divergences.means import CenterStep, Summary

Labels = NDArray[np.int32]

# Entries per call of a gradient that only Python can evaluate: the call is hidden, the copy small.
_CHUNK_VALUES = 1 << 18


def summarize(
    rows: Any,
    divergence: Divergence,
    step: CenterStep,
    centers: Array,
    labels: Labels | None = None,
    weights: Array | None = None,
) -> Summary:
    """Summarise prepared rows for a step from these centres. No labels means one cluster."""
    k, n = len(centers), len(rows)
    scale = _scale(n, weights)
    if isinstance(rows, SparseRows):
        labels = np.zeros(n, np.int32) if labels is None else labels
        weights = np.full(n, scale) if weights is None else weights * scale
        totals, least, greatest = np.bincount(labels, weights, k), None, None
        sums = _filled_sums(rows, rows.values, rows.fills, labels, weights, k)
        gradients = step.generator and _sparse_gradients(rows, step, centers, labels, weights)
    else:
        kind, p = (step.generator.kind, step.generator.p) if step.generator else (None, 2.0)
        halfway = centers if kind and step.at_midpoints else None
        totals, *fields = cluster_sums(rows, labels, weights, scale, k, kind, p, halfway)
        sums, least, greatest = map(divergence.points, fields[:3])
        gradients = fields[3] if kind else None
        if step.generator and not kind:
            points = divergence.points(rows)
            gradients = _gradients(points.__getitem__, n, step, centers, labels, weights, scale)
    divisors = np.where(totals > 0, totals, 1.0)[:, None]
    sums /= divisors
    gradients = None if gradients is None else gradients / divisors
    return Summary(totals / scale, sums, least, greatest, gradients)


class RunningSummary:
    """Summaries of the same dense rows, with no gradients, at the cost of those that change label.

    The means can be three digits short of `summarize`'s, and the boxes wider.
    """

    def __init__(self, rows: Array, divergence: Divergence, weights: Array | None, k: int) -> None:
        self._points, self._scale = divergence.points, _scale(len(rows), weights)
        self._tally = Tally(rows, weights, self._scale, k)

    def __call__(self, labels: Labels) -> Summary:
        totals, sums, *box = self._tally.update(labels)
        sums /= np.where(totals > 0, totals, 1.0)[:, None]
        return Summary(totals / self._scale, *map(self._points, (sums, *box)))


def _scale(n: int, weights: Array | None) -> float:
    """Weights that add up to at most 1 keep sums in range, and a power of two costs no digits."""
    return 2.0 ** -np.frexp(n * (1.0 if weights is None else max(weights.max(), 1e-290)))[1]


def _gradients(
    points: Callable[[slice], Array],
    n: int,
    step: CenterStep,
    centers: Array,
    labels: Labels | None,
    weights: Array | None,
    scale: float,
) -> Array:
    """The sums of gradients, a few rows at a time."""
    assert step.generator is not None
    sums, size = np.zeros_like(centers), max(len(centers), _CHUNK_VALUES // centers.shape[1])
    for start in range(0, n, size):
        part = slice(start, start + size)
        own, shares = (None if values is None else values[part] for values in (labels, weights))
        at = np.asarray(points(part), np.float64)
        if step.at_midpoints:
            at = at / 2 + (centers if labels is None else centers[labels[part]]) / 2
        gradients = np.ascontiguousarray(step.generator.grad(at))
        sums += cluster_sums(gradients, own, shares, scale, len(centers))[1]
    return sums


def _filled_sums(
    rows: SparseRows, values: Array, fills: Array, labels: Labels, weights: Array, k: int
) -> Array:
    """The sums of rows that have these stored values and fills in place of their own."""
    if not fills.any():
        return scattered_sums(rows.with_values(values), labels, weights, k)
    excess = rows.with_values(values - np.repeat(fills, np.diff(rows.starts)))
    sums = scattered_sums(excess, labels, weights, k)
    return sums + np.bincount(labels, weights * fills, k)[:, None]


def _sparse_gradients(
    rows: SparseRows, step: CenterStep, centers: Array, labels: Labels, weights: Array
) -> Array:
    assert step.generator is not None
    grad, k, n = step.generator.grad, len(centers), len(rows)
    varied = (rows.fills != rows.fills[0]).any()
    if not step.generator.kind or (varied and step.at_midpoints):  # no two absent entries agree
        return _gradients(lambda part: rows[part].toarray(), n, step, centers, labels, weights, 1)
    if varied:
        return _filled_sums(rows, grad(rows.values), grad(rows.fills), labels, weights, k)

    stored, absent = rows.values, np.full_like(centers, rows.fills[0])
    if step.at_midpoints:
        stored = stored / 2 + centers[labels[rows.row_of_entry], rows.columns] / 2
        absent = absent / 2 + centers / 2
    # The gradient of an absent entry may be a pole, so count exactly where there are none.
    pattern, counted = rows.with_values(np.ones_like(stored)), (weights > 0) * 1.0
    full = scattered_sums(pattern, labels, counted, k) == np.bincount(labels, counted, k)[:, None]
    missing = np.bincount(labels, weights, k)[:, None] - scattered_sums(pattern, labels, weights, k)
    with np.errstate(all="ignore"):
        sums = scattered_sums(rows.with_values(grad(stored)), labels, weights, k)
        return sums + np.where(full, 0, np.maximum(missing, 5e-324) * grad(absent))
