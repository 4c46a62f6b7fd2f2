"""One batch of a stream of rows, folded into k-means centres."""

from functools import reduce
from operator import add

import numpy as np

from bregcore._rows import Block, PerRow
from bregcore.centers.centroid import points_at
from bregcore.centers.summary import summarize
from bregcore.cluster.assignment import nearest_with_values
from bregcore.cluster.lloyd import measure
from bregcore.cluster.problem import Problem
from bregcore.divergences import Array
from bregcore.divergences.means import Summary

# For centres that are found by iteration. The next batch moves them by far more.
_TOLERANCE = 1e-8


def absorb(batch: Problem, centers: Array, counts: Array) -> tuple[Array, Array]:
    """The centres and their weights, after each row of the batch has joined its nearest.

    An old centre stands in for the rows behind it, with their weight. Where centres are means, the
    new one is thus exactly the mean of every row that has ever joined it.
    """
    divergence, step = batch.divergence, batch.divergence.center_step()
    centers = _revived(batch, centers, counts)
    labels = measure(batch, centers)[0]
    totals = counts + np.bincount(labels, batch.weights, batch.k)
    filled, own = totals > 0, np.arange(batch.k, dtype=np.int32)
    old_rows, result = divergence.tabulate(centers), centers.copy()

    def one_pass(present: Array) -> Summary:
        result[filled] = present
        parts = batch.map(summarize, step, result, PerRow(labels))
        old = summarize(Block(old_rows, 0), divergence, counts, step, result, own)
        return (reduce(add, parts) + old)[filled]

    result[filled] = step.settle(one_pass, centers[filled], _TOLERANCE)
    return result, totals


def _revived(batch: Problem, centers: Array, counts: Array) -> Array:
    """Move each centre that has no rows yet onto the row that is furthest from all centres."""
    centers = centers.copy()
    for empty in np.flatnonzero(counts == 0):
        prepared = batch.divergence.tabulate(centers)
        parts = batch.rows.map(nearest_with_values, batch.divergence, prepared)
        values = np.concatenate([part[1] for part in parts])
        if batch.weights is not None:
            values[batch.weights == 0] = 0
        if not values.any():
            break
        centers[empty] = points_at(batch.rows, [int(values.argmax())])
    return centers
