"""Estimates between sparse rows: an offset per row, less a term per column that both rows store.

The left side is stored by rows and the right side by columns, so one left row meets only the
entries that share its columns. `_rows/inverted.py` builds the sides and bounds their rounding.
"""

import numpy as np

from libc.math cimport INFINITY, signbit, sqrt
from libc.string cimport memset

from bregcore._kernels.arrays cimport as_matrix, doubles, indices, int32s, row_of
from bregcore._kernels.collect cimport Collector, Slot, passed_over
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, first_lanes, largest, load, lowest_bit, mask, splat, vd,
    vmin, where)

cdef enum:
    PADDING = 32  # values past the last row, so that readers may take whole tiles
    RUN = 32  # vectors of a column per call of the form
    TASK_QUERIES = 16


cdef class Side:
    """Compressed entries (`starts`, `places`, `entries`) and, per row, an offset and a slack.

    `entries` is laid out as in postings.pyx, and `dense` has more parts, with a value for each row.
    A row of a form with poles is infinitely far from any that shares fewer entries than it `needs`.
    """

    def __init__(self, starts, places, entries, offsets, slacks, dense, needs):
        self.n = len(offsets)
        padded = np.zeros((2, self.n + PADDING))
        padded[0, :self.n], padded[1, :self.n] = offsets, slacks
        self.arrays = starts, places, entries, padded, dense, needs
        self.starts, self.places, self.needs = indices(starts), int32s(places), int32s(needs)
        self.entries, self.dense = as_matrix(entries), as_matrix(dense)
        self.offsets, self.slacks = doubles(padded[0]), doubles(padded[1])


cdef class InvertedIndex:
    """raw form = scale · (left offset + right offset + sum), give or take the slacks and gamma."""

    def __init__(self, Form form, Side left, Side right, double gamma, double shared_per_pair):
        self.form, self.left, self.right, self.gamma = form, left, right, gamma
        self.scale = 1 if form.has_midpoints else form.high
        self.counts_shared = left.needs != NULL
        self.pair_nanoseconds = 1 + shared_per_pair
        self.scratch_bytes = (right.n + PADDING) * (sizeof(double) + sizeof(int32_t))

    cdef double* sums(self, intp i, intp first, void* scratch) noexcept nogil:
        """Left row i's sums with the right rows from `first` on; −0.0 if they share nothing."""
        cdef double* out = <double*>scratch
        cdef int32_t* shared = <int32_t*>(out + self.right.n + PADDING)
        cdef const int32_t* rows = self.right.places
        cdef const double* values
        cdef intp e, p, t, start, stop, n = self.right.n
        cdef double value
        for t in range(first, n + PADDING):
            out[t] = -0.0
        for p in range(self.left.dense.n):
            value, values = _part(&self.left.dense, p)[i], _part(&self.right.dense, p)
            for t in range(first, n):
                out[t] -= value * values[t]
        if self.counts_shared:
            memset(shared + first, 0, (n - first) * sizeof(int32_t))
        for e in range(self.left.starts[i], self.left.starts[i + 1]):
            stop = self.right.starts[self.left.places[e] + 1]
            start = _first_at_least(rows, self.right.starts[self.left.places[e]], stop, first)
            if self.form.has_midpoints:
                _add_midpoints(self, e, start, stop, out)
                continue
            for p in range(self.left.entries.n):
                value, values = _part(&self.left.entries, p)[e], _part(&self.right.entries, p)
                for t in range(start, stop):
                    # Adding zero makes +0.0 of the −0.0 that a product leaves when it underflows.
                    out[rows[t]] = out[rows[t]] - value * values[t] + 0.0
            for t in range(start, stop if self.counts_shared else start):
                shared[rows[t]] += 1
        for t in range(first, n if self.counts_shared else first):
            if shared[t] < max(self.left.needs[i], self.right.needs[t]):
                out[t] = INFINITY
        return out


cdef inline const double* _part(const Matrix* parts, intp p) noexcept nogil:
    return <const double*>row_of(parts, p).data


cdef inline intp _first_at_least(const int32_t* rows, intp start, intp stop,
                                 intp row) noexcept nogil:
    cdef intp middle
    while row and start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if rows[middle] < row else (start, middle)
    return start


cdef inline void _add_midpoints(InvertedIndex index, intp e, intp start, intp stop,
                                double* out) noexcept nogil:
    """Replace F(x/2) + F(y/2), which the offsets take for granted, with F(x/2 + y/2)."""
    cdef vd joint[RUN]
    cdef const double* changes = <double*>joint
    cdef const int32_t* rows
    cdef intp t, count
    cdef const double* halves = _part(&index.right.entries, 0)
    cdef const double* alone = _part(&index.right.entries, 1)
    cdef double own = _part(&index.left.entries, 1)[e]
    while start < stop:
        count, rows = min(RUN * LANES, stop - start), index.right.places + start
        index.form.midpoints(<const vd*>(halves + start), blocks_of(count, LANES),
                             _part(&index.left.entries, 0) + e, 1, joint)
        for t in range(blocks_of(count, LANES)):
            joint[t] = load(alone + start + t * LANES) + own - joint[t]
        for t from 0 <= t < count - 3 by 4:  # the rows differ, so the loads need not wait
            out[rows[t]], out[rows[t + 1]], out[rows[t + 2]], out[rows[t + 3]] = (
                out[rows[t]] + changes[t], out[rows[t + 1]] + changes[t + 1],
                out[rows[t + 2]] + changes[t + 2], out[rows[t + 3]] + changes[t + 3])
        for t in range(count - count % 4, count):
            out[rows[t]] += changes[t]
        start += count


def scan_index(Collector collector, InvertedIndex index, query_apart, row_apart):
    """Offer the index's right rows to its left rows, which are the collector's queries.

    If given, query_apart[i] + row_apart[j] is exactly the raw form of rows that share nothing.
    """
    _Scan(collector, index, query_apart, row_apart).run()


def scan_sparse(Collector collector):
    """Measure every pair of sparse rows, for a form that has no index."""
    _Scan(collector, None, None, None).run()


cdef class _Scan(Job):
    cdef Collector collector
    cdef InvertedIndex index
    cdef const double* query_apart
    cdef const double* row_apart
    cdef intp slot_start
    cdef double low, high  # turn the ends of an estimate into bounds on the raw form

    def __init__(self, Collector collector, InvertedIndex index, query_apart, row_apart):
        self.collector, self.index = collector, index
        self.query_apart, self.row_apart = doubles(query_apart), doubles(row_apart)
        if index is not None:
            self.slot_start = blocks_of(index.scratch_bytes, 64) * 64
            self.low, self.high = index.scale / (1 + index.gamma), index.scale / (1 - index.gamma)
        self.plan(blocks_of(collector.queries.n, TASK_QUERIES),
                  (100 if index is None else index.pair_nanoseconds) * collector.queries.n
                  * collector.rows.n, self.slot_start + collector.slot_bytes)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef char* scratch = <char*>self.scratch(thread)
        cdef Slot slot
        cdef intp i, row, first = index * TASK_QUERIES
        for i in range(first, min(first + TASK_QUERIES, self.collector.queries.n)):
            self.collector.open(&slot, i, 0, scratch + self.slot_start)
            if self.index is not None:
                self._offer_all(&slot, i, self.index.sums(i, 0, scratch))
            else:
                for row in range(self.collector.rows.n):
                    self.collector.offer(&slot, row, 0, INFINITY)
                    if row % 64 == 63 and self.poll(thread):
                        break
            self.collector.close(&slot)
            if self.poll(thread):
                break
        return 0

    cdef int _offer_all(self, Slot* slot, intp i, const double* sums) except -1 nogil:
        """Rows that share nothing with the query are many and alike, so they wait for the rest."""
        if self._sweep(slot, i, sums, False) <= slot.limit:
            self._sweep(slot, i, sums, True)
        return 0

    cdef inline double _sweep(self, Slot* slot, intp i, const double* sums,
                              bint zeros) except? -1 nogil:
        """Offer the rows whose sum is zero, or is not. Return the least lower bound of the rest."""
        cdef const double* offsets = self.index.right.offsets
        cdef const double* slacks = self.index.right.slacks
        cdef double own = self.index.left.offsets[i] - self.index.left.slacks[i]
        cdef intp j, n = self.index.right.n
        cdef unsigned hits
        cdef vd lower, least = splat(INFINITY)
        cdef mask zero
        for j from 0 <= j < n by LANES:
            lower = (load(sums + j) + (load(offsets + j) - load(slacks + j)) + own) * self.low
            zero = equal(load(sums + j), splat(0)) & first_lanes(n - j)
            hits = bits(at_most(lower, splat(slot.limit)) & first_lanes(n - j))
            hits &= bits(zero) if zeros else ~bits(zero)
            least = vmin(where(zero, lower, least), least)
            while hits:
                self._offer(slot, i, j + lowest_bit(hits), sums)
                hits &= hits - 1
        return -largest(-least)

    cdef inline int _offer(self, Slot* slot, intp i, intp row, const double* sums) except -1 nogil:
        cdef double value = self.query_apart[i] + self.row_apart[row] if self.row_apart else 0
        if sums[row] == 0 and signbit(sums[row]) and 1e-290 < value < INFINITY:
            value = sqrt(value) if self.collector.form.rooted else value
            if value <= slot.worst.value and not passed_over(self.collector, slot, row):
                self.collector.accept(slot, row, value)
            return 0
        cdef double slack = self.index.left.slacks[i] + self.index.right.slacks[row]
        value = sums[row] + self.index.right.offsets[row] + self.index.left.offsets[i]
        return self.collector.offer(slot, row, (value - slack) * self.low,
                                    (value + slack) * self.high)
