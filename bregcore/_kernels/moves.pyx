"""Hartigan's one-row moves under the Kullback-Leibler divergence, on the rows' non-zeros.

A cluster with weight W, column sums S and total T = ΣS costs T log W − Σ S log S at its mean, up to
a constant per row. That stays finite when a row brings a new column, so zeros block no move.

Rows are CSR. The table has a line per column, with the clusters side by side, padded to vectors.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Sparse, doubles, indices, int32s, intp
from bregcore._kernels.elementary cimport log
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, equal, load, splat, store, vabs, vd, vmax, where)

cdef enum:
    TASK_ROWS = 64
    WIDEST = 8  # lanes on any instruction set, since a table may travel to another machine

# A move must gain this share of the magnitudes that were added up: well above their rounding.
cdef double LEAST_GAIN = 1e-13
cdef double[WIDEST] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7]


def cluster_table(weights, sums):
    """The table of clusters with these weights (k,) and column sums (k, d)."""
    table = np.zeros((sums.shape[1] + 2, blocks_of(len(weights), WIDEST) * WIDEST))
    table[:, :len(weights)] = np.vstack([weights, sums.sum(axis=1), sums.T])
    return table


cdef class Moves(Job):
    """Moves between the k clusters of a table, which `make` changes in place."""

    cdef intp k, stride, n
    cdef object table
    cdef double* weights
    cdef double* totals
    cdef double* sums
    cdef Sparse rows
    cdef const double* row_weights
    cdef int32_t* labels
    cdef bint moving
    cdef readonly double gain  # of the moves made so far

    def __init__(self, table, intp k):
        self.k, self.stride, self.table, self.weights = k, table.shape[1], table, doubles(table)
        self.totals, self.sums = self.weights + self.stride, self.weights + 2 * self.stride

    def propose(self, counts, weights, labels):
        """Each row's best cluster, were it the only one to move."""
        return self._visit(counts, weights, labels, False)

    def make(self, counts, weights, labels):
        """Move each row in turn to its best cluster, and return the new labels."""
        return self._visit(counts, weights, labels, True)

    cdef object _visit(self, counts, weights, labels, bint moving):
        starts = counts.indptr.astype(np.int64, copy=False)
        columns, labels = counts.indices.astype(np.int32, copy=False), labels.astype(np.int32)
        self.rows = Sparse(indices(starts), int32s(columns), doubles(counts.data), NULL)
        self.n, self.row_weights, self.labels = len(labels), doubles(weights), int32s(labels)
        self.moving = moving
        self.plan(blocks_of(self.n, TASK_ROWS), 0 if moving else 0.5 * len(columns) * self.stride,
                  2 * self.stride * sizeof(double))
        self.run()
        return labels

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* changes = <double*>self.scratch(thread)
        cdef double* sizes = changes + self.stride
        cdef intp i, c, own, best
        cdef double weight, least
        for i in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, self.n)):
            own, weight = self.labels[i], self.row_weights[i]
            if weight == 0 or self.weights[own] <= weight * (1 + 1e-9):  # its cluster's last row
                continue
            self._price(i, own, weight, changes, sizes)
            best, least = own, INFINITY
            for c in range(self.k):
                if c != own and changes[c] < least:
                    best, least = c, changes[c]
            if least + changes[own] < -LEAST_GAIN * (sizes[own] + sizes[best]):
                self.labels[i] = best
                if self.moving:
                    self.gain -= least + changes[own]
                    self._add(i, own, -weight)
                    self._add(i, best, weight)
        return 0

    cdef void _price(self, intp i, intp own, double weight, double* changes,
                     double* sizes) noexcept nogil:
        """The change in each cluster's cost if row i joins it, or for its own, leaves it."""
        cdef intp c, t
        cdef vd signed_weight, before, after, change, size, mass
        for c from 0 <= c < self.k by LANES:
            signed_weight = where(equal(load(LANE_NUMBERS), splat(own - c)), splat(-weight),
                                  splat(weight))
            change = size = mass = splat(0)
            for t in range(self.rows.starts[i], self.rows.starts[i + 1]):
                before = load(self.sums + self.rows.columns[t] * self.stride + c)
                after = vmax(before + signed_weight * self.rows.values[t], splat(0))
                after, before = _times_log(after, after), _times_log(before, before)
                change += before - after
                size += vabs(after)
                mass += signed_weight * self.rows.values[t]
            before = _times_log(load(self.totals + c), load(self.weights + c))
            after = _times_log(load(self.totals + c) + mass, load(self.weights + c) + signed_weight)
            store(changes + c, change + (after - before))
            store(sizes + c, size + vabs(after) + load(self.totals + c))

    cdef void _add(self, intp i, intp c, double weight) noexcept nogil:
        cdef intp t
        cdef double* cell
        self.weights[c] += weight
        for t in range(self.rows.starts[i], self.rows.starts[i + 1]):
            cell = self.sums + self.rows.columns[t] * self.stride + c
            cell[0] = max(cell[0] + weight * self.rows.values[t], 0)
            self.totals[c] += weight * self.rows.values[t]


cdef inline vd _times_log(vd x, vd y) noexcept nogil:
    return x * log(vmax(y, splat(5e-324)))
