"""Searching sparse rows: through an inverted index, or by measuring every pair.

An index gives a query's lower bounds on all rows at once. So the rows that are likely to be nearest
are measured first, and the rest then face a limit that is nearly final. That is what lets a loose
bound do, such as the lift of a Jensen form, which needs no logarithms.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN, signbit, sqrt

from bregcore._kernels.arrays cimport doubles, intp
from bregcore._kernels.collect cimport Collector, Slot, passed_over
from bregcore._kernels.entries cimport Entry, select_entries
from bregcore._kernels.form cimport LEAST_SAFE_SUM
from bregcore._kernels.inverted cimport InvertedIndex
from bregcore._kernels.merge cimport Entries, entries_of, measure_arrays
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, at_most, bits, load, lowest_bit, splat, vd, vmin

cdef enum:
    TASK_PAIRS = 1 << 14
    BLOCK = 4  # vectors of rows that share a vector of minima
    # The k-th least of the minima of 4k groups is expected to be the 1.15k-th least of all rows.
    GROUPS_PER_ROW = 4


cdef struct Query:
    Slot slot
    const double* sums
    vd* minima  # of the *keys*, which are the lower bounds less the query's own share
    double own, apart


cdef class SparseScan(Job):
    """Offer the rows to the collector's queries. They are the two sides of the index, if any."""

    cdef Collector collector
    cdef InvertedIndex index
    cdef object table
    cdef double* floors  # each row's offset less its slack
    cdef double* apart  # its raw form from a row of zeros, or NaN until that is needed
    cdef intp n_queries, n_blocks, n_groups, rank, sums_start, minima_start
    cdef double low, high  # turn the ends of an estimate into bounds on the raw form

    def __init__(self, Collector collector, InvertedIndex index):
        self.collector, self.index = collector, index
        cdef intp t, n = collector.rows.n, n_bytes = collector.slot_bytes
        cdef double pair = 100
        if index is not None:
            self.table = np.empty((2, index.stride))
            self.floors = doubles(self.table)
            self.apart = self.floors + index.stride
            for t in range(index.stride):
                self.floors[t], self.apart[t] = index.right.offsets[t] - index.right.slacks[t], NAN
            self.low = (1 if index.midpoints else index.form.low) / (1 + index.recipe.gamma)
            self.high = index.scale / (1 - index.recipe.gamma)
            self.rank = collector.wanted + (collector.query_labels != NULL)
            self.n_blocks = blocks_of(n, BLOCK * LANES)
            self.n_groups = min(blocks_of(GROUPS_PER_ROW * self.rank, LANES), self.n_blocks)
            self.sums_start = blocks_of(n_bytes + self.n_groups * LANES * sizeof(Entry), 64) * 64
            self.minima_start = self.sums_start + blocks_of(index.sums_bytes, 64) * 64
            n_bytes, pair = self.minima_start + self.n_blocks * sizeof(vd), index.pair_nanoseconds
        self.n_queries = min(blocks_of(TASK_PAIRS, n + 1), blocks_of(collector.queries.n, 8))
        self.plan(blocks_of(collector.queries.n, self.n_queries),
                  collector.queries.n * (n * pair + 100.0 * collector.wanted), n_bytes)
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef char* scratch = <char*>self.scratch(thread)
        cdef Query query
        cdef intp i, row, first = index * self.n_queries
        for i in range(first, min(first + self.n_queries, self.collector.queries.n)):
            self.collector.open(&query.slot, i, 0, scratch)
            if self.index is not None:
                self._search(&query, i, scratch)
            else:
                for row in range(self.collector.rows.n):
                    self.collector.offer(&query.slot, row, 0, INFINITY)
                    if row % 64 == 63 and self.poll(thread):
                        break
            self.collector.close(&query.slot)
            if self.poll(thread):
                break
        return 0

    cdef int _search(self, Query* query, intp i, char* scratch) except -1 nogil:
        cdef intp b, j
        cdef vd least
        query.sums = self.index.sums(i, 0, scratch + self.sums_start)
        query.own, query.apart = self.index.left.offsets[i] - self.index.left.slacks[i], NAN
        query.minima = <vd*>(scratch + self.minima_start)
        for b in range(self.n_blocks):
            least = splat(INFINITY)
            for j in range(b * BLOCK, (b + 1) * BLOCK):
                least = vmin(load(query.sums + j * LANES) + load(self.floors + j * LANES), least)
            query.minima[b] = least
        cdef double likely = NAN
        if self.collector.wanted and self.rank <= self.n_groups * LANES:
            likely = self._threshold(query, <Entry*>(scratch + self.collector.slot_bytes))
            self._sweep(query, NAN, likely)
            self.collector.settle(&query.slot)
            self.collector.tighten(&query.slot)
        return self._sweep(query, likely, INFINITY)

    cdef inline double _threshold(self, const Query* query, Entry* groups) noexcept nogil:
        """A key that `rank` rows reach, and few more."""
        cdef intp g, b, lane
        cdef vd least
        for g in range(self.n_groups):
            least = splat(INFINITY)
            for b from g <= b < self.n_blocks by self.n_groups:
                least = vmin(query.minima[b], least)
            for lane in range(LANES):
                groups[g * LANES + lane] = Entry((<double*>&least)[lane], g * LANES + lane)
        select_entries(groups, self.n_groups * LANES, self.rank - 1)
        return groups[self.rank - 1].value

    cdef int _sweep(self, Query* query, double done, double most) except -1 nogil:
        """Offer the rows whose keys are at most `most`, but not at most `done`."""
        cdef intp b, j
        cdef unsigned hits
        cdef vd keys
        for b in range(self.n_blocks):
            if not self._matter(query, query.minima[b], most):
                continue
            hits = 0
            for j in range(BLOCK):
                keys = (load(query.sums + (b * BLOCK + j) * LANES)
                        + load(self.floors + (b * BLOCK + j) * LANES))
                hits |= (self._matter(query, keys, most)
                         & ~bits(at_most(keys, splat(done)))) << j * LANES
            while hits:
                self._offer(query, b * BLOCK * LANES + lowest_bit(hits))
                hits &= hits - 1
        return 0

    cdef inline unsigned _matter(self, const Query* query, vd keys, double most) noexcept nogil:
        return bits(at_most(keys, splat(most))
                    & at_most((keys + query.own) * self.low, splat(query.slot.limit)))

    cdef inline int _offer(self, Query* query, intp row) except -1 nogil:
        cdef Slot* slot = &query.slot
        cdef double value = query.sums[row]
        if value == 0 and signbit(value) and LEAST_SAFE_SUM < self._apart(query, row) <= DBL_MAX:
            value = query.apart + self.apart[row]
            value = sqrt(value) if self.collector.form.rooted else value
            if value <= slot.worst.value and not passed_over(self.collector, slot, row):
                self.collector.accept(slot, row, value)
            return 0
        cdef double slack = self.index.left.slacks[slot.query] + self.index.right.slacks[row]
        value += self.index.right.offsets[row] + self.index.left.offsets[slot.query]
        return self.collector.offer(slot, row, (value - slack) * self.low,
                                    (value + slack) * self.high)

    cdef inline double _apart(self, Query* query, intp row) noexcept nogil:
        """The raw form, as merge.pyx has it, of rows that share nothing; NaN if it has no such way.

        Threads that race to fill in a row's value write the same bits.
        """
        cdef const double* zeros = self.index.recipe.zeros
        cdef Entries stored
        if self.index.recipe.smoothed or self.index.midpoints or not self.collector.rows.sparse:
            return NAN
        if query.apart != query.apart:
            stored = entries_of(&self.collector.queries, query.slot.query)
            query.apart = measure_arrays(self.index.form, stored.values, zeros, stored.count)
        if self.apart[row] != self.apart[row]:
            stored = entries_of(&self.collector.rows, row)
            self.apart[row] = measure_arrays(self.index.form, zeros, stored.values, stored.count)
        return query.apart + self.apart[row]
