"""Clusters' sums, kept from one labelling to the next by moving only the rows that changed.

As in sums.pyx, each fixed part of the rows has a table, and the tables are added in order. A
cluster's line holds the fields of every LANES columns, then the weight that came and that went.

Taking a row out can cancel a sum's digits. So each sum also counts the magnitudes that came and
went, and once too little of those remains, all sums start again from the rows.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memset

from bregcore._kernels.arrays cimport (
    Matrix, Row, address, aligned, as_matrix, doubles, entries, int32s, intp, row_of)
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, lane_of, less, lowest_bit, prefetch, splat, store_part, vabs, vd, vmax, vmin)

cdef enum:
    SUM, LEAST, GREATEST, CAME, WENT, N_FIELDS

cdef enum:
    ROWS_PER_CLUSTER = 256  # in a part, so that adding up the tables is cheap beside the moves
    MOST_PARTS = 32
    BATCH = 2048  # rows that are compared before any is moved
    WORD = 32  # labels per word of flags: two cache lines
    AHEAD = 24  # rows between a prefetch and its use
    AHEAD_BYTES = 512  # of a row; the processor fetches the rest unasked

# The share of a sum's magnitudes that may leave it. That costs three digits of sixteen.
cdef double MOST_GONE = 1 - 2.0 ** -10

LEAST_ROWS_PER_CLUSTER = ROWS_PER_CLUSTER


cdef class Tally(Job):
    """The sums of dense rows in k clusters. The arguments are as for `cluster_sums`."""

    cdef object arrays
    cdef Matrix rows
    cdef const double* weights
    cdef const int32_t* labels
    cdef int32_t* counted  # the cluster that each row is in, or −1
    cdef vd* tables
    cdef intp k, stride
    cdef double scale

    def __init__(self, rows, weights, double scale, intp k):
        self.rows, self.weights, self.scale, self.k = as_matrix(rows), doubles(weights), scale, k
        cdef intp n = self.rows.n, d = self.rows.width
        self.stride = blocks_of(d, LANES) * N_FIELDS + 2
        self.plan(max(1, min(n // (ROWS_PER_CLUSTER * k), <intp>MOST_PARTS)), n * (1 + 0.05 * d), 0)
        counted, tables = np.empty(n, np.int32), aligned(
            self.n_tasks * k * self.stride * sizeof(vd))
        self.arrays = rows, weights, counted, tables
        self.counted, self.tables = int32s(counted), <vd*>address(tables)
        self._clear()

    def update(self, labels):
        """Each cluster's weight, its sums, and a box around all the rows that it has had."""
        self.labels = int32s(labels)
        weights, fields = np.empty(self.k), np.empty((3, self.k, self.rows.width))
        self.run()
        if not self._combine(doubles(weights), doubles(fields)):
            self._clear()
            self.run()
            self._combine(doubles(weights), doubles(fields))
        return (weights, *fields)

    cdef void _clear(self) noexcept:
        cdef intp c, j
        memset(self.counted, -1, self.rows.n * sizeof(int32_t))
        memset(self.tables, 0, self.n_tasks * self.k * self.stride * sizeof(vd))
        for c from 0 <= c < self.n_tasks * self.k * self.stride by self.stride:
            for j from c <= j < c + self.stride - 2 by N_FIELDS:
                self.tables[j + LEAST] = splat(INFINITY)
                self.tables[j + GREATEST] = splat(-INFINITY)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp moved[BATCH]
        cdef unsigned hits
        cdef intp first, i, count, stop = self.rows.n * (index + 1) // self.n_tasks
        cdef const int32_t* labels = self.labels
        cdef const int32_t* counted = self.counted
        cdef vd* table = self.tables + index * self.k * self.stride
        for first from self.rows.n * index // self.n_tasks <= first < stop by BATCH:
            count = 0
            for i from first <= i < min(first + BATCH, stop) by WORD:
                prefetch(labels + i + BATCH)
                prefetch(labels + i + BATCH + WORD // 2)
                prefetch(counted + i + BATCH)
                prefetch(counted + i + BATCH + WORD // 2)
                hits = (_unequal(labels + i, counted + i, WORD) if i + WORD <= stop
                        else _unequal(labels + i, counted + i, stop - i))
                while hits:
                    moved[count] = i + lowest_bit(hits)
                    count += 1
                    hits &= hits - 1
            if self.rows.width <= LANES:
                _move(self, True, table, moved, count)
            else:
                _move(self, False, table, moved, count)
            if self.poll(thread):
                break
        return 0

    cdef bint _combine(self, double* weights, double* out) noexcept:
        """Write the totals, and return whether they have kept their digits."""
        cdef intp c, j, part, d = self.rows.width, size = self.k * self.stride
        cdef const vd* cell
        cdef vd added, least, greatest, came, went
        cdef unsigned cancelled = 0
        for c in range(self.k):
            cell = self.tables + c * self.stride
            for j from 0 <= j < d by LANES:
                added = came = went = splat(0)
                least, greatest = cell[LEAST], cell[GREATEST]
                for part from 0 <= part < self.n_tasks * size by size:
                    added += cell[part + SUM]
                    least = vmin(least, cell[part + LEAST])
                    greatest = vmax(greatest, cell[part + GREATEST])
                    came += cell[part + CAME]
                    went += cell[part + WENT]
                store_part(out + (SUM * self.k + c) * d + j, added, d - j)
                store_part(out + (LEAST * self.k + c) * d + j, least, d - j)
                store_part(out + (GREATEST * self.k + c) * d + j, greatest, d - j)
                cancelled |= bits(less(MOST_GONE * came, went) | less(splat(1e308), came))
                cell += N_FIELDS
            came = went = splat(0)
            for part from 0 <= part < self.n_tasks * size by size:
                came += cell[part]
                went += cell[part + 1]
            weights[c] = lane_of(came - went, 0)
            cancelled |= bits(less(MOST_GONE * came, went))
        return not cancelled


cdef inline unsigned _unequal(const int32_t* a, const int32_t* b, int count) noexcept nogil:
    cdef unsigned flags = 0
    cdef int lane
    for lane in range(count):
        flags |= <unsigned>(a[lane] != b[lane]) << lane
    return flags


cdef inline void _move(Tally tally, bint narrow, vd* table, const intp* moved,
                       intp count) noexcept nogil:
    """`narrow` is a constant that says that a row fits one vector."""
    cdef Matrix rows = tally.rows
    cdef const int32_t* labels = tally.labels
    cdef const double* weights = tally.weights
    cdef int32_t* counted = tally.counted
    cdef intp t, i, j, stride = tally.stride
    cdef intp d = min(rows.width, <intp>LANES) if narrow else rows.width
    cdef double weight, scale = tally.scale
    cdef Row row
    cdef vd* cell
    cdef vd x
    for t in range(count):
        row = row_of(&rows, moved[min(t + AHEAD, count - 1)])
        for j from 0 <= j < (1 if narrow else min(rows.stride + 63, <intp>AHEAD_BYTES)) by 64:
            prefetch(row.data + j)
        i = moved[t]
        row, weight = row_of(&rows, i), weights[i] * scale if weights else scale
        if weight and counted[i] >= 0:
            cell = table + counted[i] * stride
            for j from 0 <= j < (1 if narrow else d) by LANES:
                x = weight * entries(row, j, d)
                cell[SUM] -= x
                cell[WENT] += vabs(x)
                cell += N_FIELDS
            cell[1] += weight
        counted[i] = labels[i]
        if weight:
            cell = table + labels[i] * stride
            for j from 0 <= j < (1 if narrow else d) by LANES:
                x = entries(row, j, d)
                cell[SUM] += weight * x
                cell[LEAST] = vmin(cell[LEAST], x)
                cell[GREATEST] = vmax(cell[GREATEST], x)
                cell[CAME] += vabs(weight * x)
                cell += N_FIELDS
            cell[0] += weight
