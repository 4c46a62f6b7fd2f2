"""One batch of a stream of rows, folded into k-means centres."""

import numpy as np

from bregcore._rows import PerRow
from bregcore.centers.summary import Summarizer
from bregcore.cluster.lloyd import furthest
from bregcore.cluster.part import Part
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
    for empty in np.flatnonzero(counts == 0):  # moves onto the row furthest from all centres
        if len(rows := furthest(batch, centers, 1)):
            centers = centers.copy()
            centers[empty] = batch.points_at(rows)
    old_rows, result = divergence.tabulate(centers), centers.copy()
    labels = np.concatenate(list(batch.map(Part.nearest, old_rows)))
    totals = counts + np.bincount(labels, batch.weights, batch.k)
    filled, own = totals > 0, np.arange(batch.k, dtype=np.int32)
    summarize_old = Summarizer(old_rows, divergence, step, counts, batch.k)

    def one_pass(present: Array) -> Summary:
        result[filled] = present
        new = batch.total(Part.summary, result, PerRow(labels))
        return (new + summarize_old(result, own))[filled]

    result[filled] = step.settle(one_pass, centers[filled], _TOLERANCE)
    return result, totals
