"""Hartigan's one-row moves under the Kullback-Leibler divergence, on the rows' non-zeros.

A cluster with weight W, column sums S and total T = ΣS costs T log W − Σ S log S at its mean, up to
a constant per row. That stays finite when a row brings a new column, so zeros block no move.

Rows are CSR. The table has a line per column, with the clusters side by side, padded to vectors.
A *mirrored* table goes on with as many columns again, for 1 − x, which costs a row O(d).
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport Sparse, doubles, indices, int32s, intp
from bregcore._kernels.elementary cimport log
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, lane_of, load, load_part, prefetch, splat, store, total, vabs, vd, vmax)

cdef enum:
    TASK_ROWS = 64
    AHEAD = 4  # entries between a line's prefetch and its use
    WIDEST = 8  # lanes on any instruction set, since a table may travel to another machine

# A move must gain this share of the mass involved: above the rounding of any x log x.
cdef double LEAST_GAIN = 1e-12


cdef struct Price:
    double change  # in a cluster's cost
    double size  # the mass whose logarithms went into that


cdef struct Entries:
    intp count
    const int32_t* columns
    const double* values


def cluster_table(weights, sums, bint mirrored):
    """The table of clusters with these weights (k,) and column sums (k, d)."""
    if mirrored:
        sums = np.hstack([sums, np.maximum(weights[:, None] - sums, 0)])
    table = np.zeros((sums.shape[1] + 2, blocks_of(len(weights), WIDEST) * WIDEST))
    k = len(weights)
    table[0, :k], table[1, :k], table[2:, :k] = weights, sums.sum(axis=1), sums.T
    return table


cdef class Moves(Job):
    """Moves between the k clusters of a table, which `make` changes in place."""

    cdef intp k, stride, n, n_columns
    cdef intp n_mirrored  # the table's columns past those of the rows
    cdef object table
    cdef double* weights
    cdef double* totals
    cdef double* sums
    cdef Sparse rows
    cdef const double* row_weights
    cdef int32_t* labels
    cdef const int32_t* targets
    cdef readonly double gain  # of the moves made so far

    def __init__(self, table, intp k):
        self.k, self.stride, self.table, self.weights = k, table.shape[1], table, doubles(table)
        self.n_columns = len(table) - 2
        self.totals, self.sums = self.weights + self.stride, self.weights + 2 * self.stride

    def propose(self, counts, weights, labels):
        """Each row's best cluster, were it the only one to move."""
        return self._visit(counts, weights, labels, None)

    def make(self, counts, weights, labels, targets):
        """Move each row in turn to its target if that still gains, and return the new labels."""
        return self._visit(counts, weights, labels, targets)

    cdef object _visit(self, counts, weights, labels, targets):
        starts = counts.indptr.astype(np.int64, copy=False)
        columns, labels = counts.indices.astype(np.int32, copy=False), labels.astype(np.int32)
        self.rows = Sparse(indices(starts), int32s(columns), doubles(counts.data), NULL)
        self.n, self.row_weights, self.labels = len(labels), doubles(weights), int32s(labels)
        self.targets, self.n_mirrored = int32s(targets), self.n_columns - counts.shape[1]
        self.plan(blocks_of(self.n, TASK_ROWS),
                  0 if self.targets else (len(columns) + self.n * self.n_mirrored) * self.k,
                  (self.stride + self.n_columns + 3 * self.n_mirrored) * sizeof(double))
        self.run()
        return labels

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* buffer = <double*>self.scratch(thread)
        cdef intp i, own, target
        cdef double weight
        cdef Entries row
        cdef Price leaving, joining
        for i in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, self.n)):
            own, weight = self.labels[i], self.row_weights[i]
            if weight == 0 or self.weights[own] <= weight * (1 + 1e-9):  # its cluster's last row
                continue
            if self.poll(thread):
                break
            row = self._entries(i, buffer + self.stride + self.n_columns)
            target = self.targets[i] if self.targets else self._cheapest(row, own, weight, buffer)
            if target == own:
                continue
            leaving = self._price(row, own, -weight, buffer)
            joining = self._price(row, target, weight, buffer)
            if leaving.change + joining.change < -LEAST_GAIN * (leaving.size + joining.size):
                self.labels[i] = target
                if self.targets:
                    self.gain -= leaving.change + joining.change
                    self._add(row, own, -weight)
                    self._add(row, target, weight)
        return 0

    cdef Entries _entries(self, intp i, double* values) noexcept nogil:
        """Row i, with its mirror image if the table has one."""
        cdef intp t, d = self.n_mirrored, first = self.rows.starts[i]
        cdef Entries row = Entries(self.rows.starts[i + 1] - first, self.rows.columns + first,
                                   self.rows.values + first)
        if not d:
            return row
        cdef int32_t* columns = <int32_t*>(values + 2 * d)
        for t in range(d):
            columns[t], values[t] = d + t, 1
        for t in range(row.count):
            columns[d + t], values[d + t] = row.columns[t], row.values[t]
            values[row.columns[t]] -= row.values[t]
        return Entries(d + row.count, columns, values)

    cdef intp _cheapest(self, Entries row, intp own, double weight, double* changes) noexcept nogil:
        """The other cluster whose cost grows least if the row joins it: a cluster to each lane."""
        cdef intp c, t, best = own
        cdef double value, mass = 0, least = INFINITY
        cdef const double* line
        cdef const double* later
        if self.k == 2:
            return 1 - own
        memset(changes, 0, self.stride * sizeof(double))
        for t in range(row.count):
            value = weight * row.values[t]
            mass += value
            line = self.sums + row.columns[t] * self.stride
            later = self.sums + row.columns[min(t + AHEAD, row.count - 1)] * self.stride
            for c from 0 <= c < self.k by LANES:
                prefetch(later + c)
                store(changes + c, load(changes + c) - _growth(load(line + c), splat(value)))
        for c from 0 <= c < self.k by LANES:
            store(changes + c, load(changes + c) + _spread(
                load(self.totals + c), load(self.weights + c), mass, weight))
        for c in range(self.k):
            if c != own and changes[c] < least:
                best, least = c, changes[c]
        return best

    cdef Price _price(self, Entries row, intp c, double weight, double* sums) noexcept nogil:
        """What adding a row, at a weight of either sign, does to a cluster: an entry to a lane."""
        cdef intp t, count = row.count
        cdef vd before, added, growth = splat(0), mass = splat(0), sizes = splat(0)
        for t in range(count):
            sums[t] = self.sums[row.columns[t] * self.stride + c]
        for t from 0 <= t < count by LANES:
            before = load_part(sums + t, count - t)
            added = weight * load_part(row.values + t, count - t)
            growth += _growth(before, added)
            mass += added
            sizes += before + vabs(added)
        cdef vd spread = _spread(splat(self.totals[c]), splat(self.weights[c]), total(mass), weight)
        return Price(lane_of(spread, 0) - total(growth), total(sizes) + self.totals[c])

    cdef void _add(self, Entries row, intp c, double weight) noexcept nogil:
        cdef intp t
        cdef double mass = 0
        cdef double* cell
        for t in range(row.count):
            cell = self.sums + row.columns[t] * self.stride + c
            cell[0] = max(cell[0] + weight * row.values[t], 0)
            mass += weight * row.values[t]
        self.weights[c] += weight
        self.totals[c] += mass


cdef inline vd _times_log(vd x, vd y) noexcept nogil:
    return x * log(vmax(y, splat(1e-307)))


cdef inline vd _growth(vd sums, vd added) noexcept nogil:
    """The change in S log S."""
    cdef vd after = vmax(sums + added, splat(0))
    return _times_log(after, after) - _times_log(sums, sums)


cdef inline vd _spread(vd totals, vd weights, double mass, double weight) noexcept nogil:
    """The change in T log W."""
    return _times_log(totals + mass, weights + weight) - _times_log(totals, weights)
