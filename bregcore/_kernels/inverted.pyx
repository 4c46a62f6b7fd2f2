"""Estimates between sparse rows: an offset per row, less a term per column that both rows store.

The left side is stored by rows and the right side by columns, so one left row meets only the
entries that share its columns. `_rows/inverted.py` builds the sides and bounds their rounding.
"""

import numpy as np

from libc.math cimport INFINITY, signbit, sqrt
from libc.string cimport memset

from bregcore._kernels.arrays cimport as_row, doubles, indices, int32s
from bregcore._kernels.collect cimport Collector, Slot, passed_over
from bregcore._kernels.form cimport Offset
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, first_lanes, largest, load, lowest_bit, mask, splat, vd,
    vmin, where)

cdef enum:
    PADDING = 32  # values past the last row, so that readers may take whole tiles
    RUN = 32  # vectors of a column per call of the form
    TASK_ENTRIES = 1 << 14
    TASK_QUERIES = 16


cdef class Side:
    """Compressed entries (`starts`, `places`, `values`) and, per row, an offset and a slack.

    For a Jensen form the values are halves, and `alone` is F of each. A row of a form with poles is
    infinitely far from any row that shares fewer of its entries than it `needs`.
    """

    def __init__(self, starts, places, values, alone, offsets, slacks, needs):
        self.n = len(offsets)
        offsets, slacks = (np.append(array, np.zeros(PADDING)) for array in (offsets, slacks))
        if alone is not None:
            values, alone = np.pad(values, (0, LANES)), np.pad(alone, (0, LANES))
        self.arrays = starts, places, values, alone, offsets, slacks, needs
        self.starts, self.places, self.values = indices(starts), int32s(places), doubles(values)
        self.alone, self.offsets, self.slacks = doubles(alone), doubles(offsets), doubles(slacks)
        self.needs = int32s(needs)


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
        cdef const double* values = self.right.values
        cdef intp e, t, start, stop, n = self.right.n
        cdef double value
        for t in range(first, n + PADDING):
            out[t] = -0.0
        if self.counts_shared:
            memset(shared + first, 0, (n - first) * sizeof(int32_t))
        for e in range(self.left.starts[i], self.left.starts[i + 1]):
            stop = self.right.starts[self.left.places[e] + 1]
            start = _first_at_least(rows, self.right.starts[self.left.places[e]], stop, first)
            if self.left.alone:
                _add_midpoints(self, e, start, stop, out)
                continue
            value = self.left.values[e]
            for t in range(start, stop):
                # Adding zero makes +0.0 of the −0.0 that a product leaves when it underflows.
                out[rows[t]] = out[rows[t]] - value * values[t] + 0.0
            for t in range(start, stop if self.counts_shared else start):
                shared[rows[t]] += 1
        for t in range(first, n if self.counts_shared else first):
            if shared[t] < max(self.left.needs[i], self.right.needs[t]):
                out[t] = INFINITY
        return out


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
    cdef double own = index.left.alone[e]
    while start < stop:
        count, rows = min(RUN * LANES, stop - start), index.right.places + start
        index.form.midpoints(<const vd*>(index.right.values + start), blocks_of(count, LANES),
                             index.left.values + e, 1, joint)
        for t in range(blocks_of(count, LANES)):
            joint[t] = load(index.right.alone + start + t * LANES) + own - joint[t]
        for t from 0 <= t < count - 3 by 4:  # the rows differ, so the loads need not wait
            out[rows[t]], out[rows[t + 1]], out[rows[t + 2]], out[rows[t + 3]] = (
                out[rows[t]] + changes[t], out[rows[t + 1]] + changes[t + 1],
                out[rows[t + 2]] + changes[t + 2], out[rows[t + 3]] + changes[t + 3])
        for t in range(count - count % 4, count):
            out[rows[t]] += changes[t]
        start += count


def lift_entries(Form form, values, bint second, double mass, double pivot):
    """Each value as a row of one column: its offset, weight, and lift (or half) side by side."""
    return _LiftEntries(form, values, second, mass, pivot).result


cdef class _LiftEntries(Job):
    cdef Form form
    cdef object result
    cdef const double* values
    cdef double* out
    cdef intp n, width
    cdef bint second
    cdef double mass, pivot

    def __init__(self, Form form, values, bint second, double mass, double pivot):
        self.form, self.values, self.n = form, doubles(values), len(values)
        self.second, self.mass, self.pivot = second, mass, pivot
        self.width = 2 + form.lifted_width(1)
        self.result = np.empty((self.n, self.width))
        self.out = doubles(self.result)
        self.plan(blocks_of(self.n, TASK_ENTRIES), 10.0 * self.n, 0)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp e
        cdef double* out
        cdef Offset offset
        for e in range(index * TASK_ENTRIES, min((index + 1) * TASK_ENTRIES, self.n)):
            out = self.out + e * self.width
            if self.form.has_midpoints:
                offset = self.form.halve(as_row(self.values + e), 1, out + 2)
            else:
                offset = self.form.lift(as_row(self.values + e), 1, self.second, &self.mass,
                                        &self.pivot, out + 2)
            out[0], out[1] = offset.value, offset.weight
        return 0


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
