"""Collectors: what a search does with the rows that pass its filter.

A search offers a row with bounds on its raw form. The collector holds it back, since most such rows
are later beaten by the bounds of others, and measures only those that still matter when the buffer
fills or the search ends. Results depend on measured values alone, never on the order of offers.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT64_MAX, uint16_t, uint64_t

from bregcore._kernels.arrays cimport (
    as_matrix, doubles, indices, intp, repeated, row_of, rows_at)
from bregcore._kernels.form cimport PACKET, UNIT_ROUNDOFF, Form
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, count_bits, equal, less, load, lowest_bit, mask, prefetch, splat, store,
    vd, vmax, vmin, where)

# Looked up once: a search for one query takes only a few microseconds.
cdef object _empty = np.empty, _INDEX = np.dtype(np.int64)

cdef enum:
    BATCH = 32  # the most rows measured between two looks at the limit
    SPARE = 96  # pending rows beyond 2k: enough that a sharp filter settles only once
    LANE_LISTS = 64  # up to this k, sorted lists across the lanes beat a heap in each
    INSERTION_SORT = 24  # up to this many entries
    WAITING_ROWS = 128  # more than a packet meets in a search among a few columns
    BATCH_NANOSECONDS = 1000  # a batch that would take longer is made smaller


cdef struct Waiting:
    vd lowers[2 * WAITING_ROWS]  # as in `Hits`
    intp rows[WAITING_ROWS]


cdef class Collector:
    """The buffering that all collectors share.

    `ids` names the rows, by default with their positions. A query passes over the rows whose entry
    in `row_labels`, by default the id, equals its entry in `query_labels`.
    """

    def __init__(self, Form form not None, queries, rows, ids=None, query_labels=None,
                 row_labels=None):
        self._bind(form, queries, rows, ids, query_labels, row_labels)

    cdef int _bind(self, Form form, queries, rows, ids, query_labels, row_labels) except -1:
        self.form, self.queries, self.rows = form, as_matrix(queries), as_matrix(rows)
        self.arrays = [queries, rows, ids, query_labels, row_labels]
        self.ids, self.query_labels = indices(ids), indices(query_labels)
        self.row_labels = indices(row_labels)
        # Tiles, bounds and the direct form each round their terms and add them in their own order.
        self.margin = 1 + 4 * (form.rounding + self.rows.width * UNIT_ROUNDOFF)
        self.capacity, self.n_parts = SPARE, 1
        self.batch = <intp>min(2 + BATCH_NANOSECONDS / (1 + form.cost * self.rows.width), BATCH)
        self.slot_bytes = self.capacity * sizeof(Entry)
        return 0

    cdef double limit_for(self, double value) noexcept nogil:
        """A raw form above this measures more than `value`. Infinite rows never pass."""
        if self.form.rooted:  # but a square can overflow while its root does not
            return value * value * self.margin + 1e-290
        return min(value * self.margin + 1e-290, DBL_MAX)

    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil:
        slot.query, slot.output = query, part * self.queries.n + query
        slot.label = self.query_labels[query] if self.query_labels else -1
        slot.worst = Entry(DBL_MAX, INT64_MAX)
        slot.limit = self.limit_for(INFINITY)
        slot.pending = <Entry*>memory
        slot.n_pending = slot.n_found = slot.n_uppers = 0
        return 0

    cdef int offer(self, Slot* slot, intp row, double lower, double upper) except -1 nogil:
        """Take a row whose raw form lies between these. `upper` may be NaN, for no bound."""
        if not passed_over(self, slot, row):
            _hold(self, slot, row, lower)
        return 0

    cdef void open_bundle(self, Bundle* bundle, intp count) noexcept nogil:
        """Set up the memory of a bundle, whose first `count` slots are open."""

    cdef int sift(self, Bundle* bundle, const Hits* hits) except -1 nogil:
        """`offer`, for a whole packet. It keeps the bundle's limits up to date."""
        cdef uint64_t rows = hits.rows
        cdef unsigned lanes
        cdef intp t, lane
        while rows:
            t = lowest_bit(rows)
            rows &= rows - 1
            lanes = lanes_reached(bundle, hits.lowers + 2 * t)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                self.offer(&bundle.slots[lane], hits.start + t,
                           (<const double*>hits.lowers)[t * PACKET + lane],
                           (<const double*>hits.uppers)[t * PACKET + lane])
                bundle.limits[lane] = bundle.slots[lane].limit
        return 0

    cdef int drain(self, Bundle* bundle) except -1 nogil:
        """Hand the slots whatever `sift` has kept back. It must come before `close`."""
        return 0

    cdef int settle(self, Slot* slot) except -1 nogil:
        """Measure the pending rows that still matter, the most promising first."""
        cdef intp positions[BATCH]
        cdef double values[BATCH]
        cdef intp t, count, start = 0, n = _drop_beaten(slot)
        if n > self.batch:
            sort_entries(slot.pending, n)
        while start < n and slot.pending[start].value <= slot.limit:
            count = min(self.batch, n - start)
            for t in range(count):
                positions[t] = slot.pending[start + t].index
                prefetch(row_of(&self.rows, positions[t]).data)
            self.form.measure(repeated(&self.queries, slot.query), rows_at(&self.rows, positions),
                              count, values)
            for t in range(count):
                if values[t] <= slot.worst.value:
                    self.accept(slot, positions[t], values[t])
            start += count
        slot.n_pending = 0
        return 0

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        """Take a measured row that is not passed over, and no larger than the slot's worst."""
        return 0

    cdef int close(self, Slot* slot) except -1 nogil:
        return self.settle(slot)


cdef inline intp _drop_beaten(Slot* slot) noexcept nogil:
    cdef intp t, kept = 0
    cdef Entry* pending = slot.pending
    cdef double limit = slot.limit
    for t in range(slot.n_pending):
        pending[kept] = pending[t]
        kept += pending[kept].value <= limit
    slot.n_pending = kept
    return kept


cdef inline int _hold(Collector collector, Slot* slot, intp row, double lower) except -1 nogil:
    slot.pending[slot.n_pending] = Entry(lower, row)
    slot.n_pending += 1
    if slot.n_pending == collector.capacity and 4 * _drop_beaten(slot) > 3 * collector.capacity:
        collector.settle(slot)
    return 0


cdef class Nearest(Collector):
    """The k least values of each query, at most its `reach`, ascending, with ties to the lowest id.

    Places that no finite row fills hold inf and −1. With `n_parts` > 1 a scan divides the rows, and
    the results have one block of rows per part. `places` may give each query another row of them.
    """

    def __init__(self, Form form not None, queries, rows, intp k, *, ids=None, query_labels=None,
                 row_labels=None, reach=None, intp n_parts=1, places=None):
        self._bind(form, queries, rows, ids, query_labels, row_labels)
        self.k, self.n_parts, self.capacity = k, n_parts, 2 * k + SPARE
        self.wanted = k
        self.bundle_bytes = (k + 1) * 2 * sizeof(vd) + sizeof(Waiting) if k <= LANE_LISTS else 0
        self.slot_bytes = (self.capacity + k) * sizeof(Entry) + k * sizeof(double)
        shape = n_parts * self.queries.n, k
        self.distances, self.indices = _empty(shape), _empty(shape, _INDEX)
        self.out_distances, self.out_indices = doubles(self.distances), indices(self.indices)
        self.reach, self.places = doubles(reach), indices(places)
        self.arrays += reach, places

    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil:
        Collector.open(self, slot, query, part, memory)
        slot.found = slot.pending + self.capacity
        slot.uppers = <double*>(slot.found + self.k)
        if self.places:
            slot.output = self.places[query]
        cdef intp end
        for end in range(2):
            prefetch(self.out_distances + slot.output * self.k + end * (self.k - 1))
            prefetch(self.out_indices + slot.output * self.k + end * (self.k - 1))
        if self.reach and self.reach[query] < INFINITY:
            slot.worst.value, slot.limit = self.reach[query], self.limit_for(self.reach[query])
        return 0

    cdef int offer(self, Slot* slot, intp row, double lower, double upper) except -1 nogil:
        if passed_over(self, slot, row) or _loses_ties(self, slot, row):
            return 0
        upper = max(upper, 0) * self.margin + 1e-290 if upper == upper else INFINITY
        if upper < slot.limit:
            # `uppers` is a max-heap of the k least upper bounds, so its top limits the rest.
            _push_upper(slot, self.k, upper)
            if slot.n_uppers == self.k:
                slot.limit = min(slot.limit, slot.uppers[0])
        return _hold(self, slot, row, lower)

    cdef void open_bundle(self, Bundle* bundle, intp count) noexcept nogil:
        """Its memory is the lanes' labels, their k least upper bounds, ascending, and `Waiting`."""
        cdef intp t
        if self.bundle_bytes:
            for t in range(2 * self.k + 2):
                bundle.memory[t] = splat(INFINITY)
            for t in range(count):
                (<double*>bundle.memory)[t] = bundle.slots[t].label

    cdef int sift(self, Bundle* bundle, const Hits* hits) except -1 nogil:
        """Insert the upper bounds in all lanes' lists at once, and lower the limits to the last.

        The lower bounds wait, as whole vectors: by the time of `drain`, most are beaten.
        """
        if not self.bundle_bytes:
            return Collector.sift(self, bundle, hits)
        if bundle.n_waiting + count_bits(hits.rows) > WAITING_ROWS:
            self.drain(bundle)
        cdef double reach[PACKET]
        cdef vd* lists = bundle.memory + 2
        cdef Waiting* waiting = <Waiting*>(lists + 2 * self.k)
        cdef vd carried[2]
        cdef mask matters
        cdef vd held, label, none = splat(INFINITY)
        cdef uint64_t rows = hits.rows
        cdef intp t, v, level, k = self.k, n = bundle.n_waiting
        cdef unsigned lane, lanes = bundle.lanes
        for lane in range(PACKET):
            reach[lane] = bundle.limits[lane] if lanes >> lane & 1 else NAN
        while rows:
            t = lowest_bit(rows)
            rows &= rows - 1
            for v in range(2):
                matters = at_most(hits.lowers[2 * t + v], load(reach + v * LANES))
                carried[v] = where(matters, vmin(hits.uppers[2 * t + v], none), none)
                waiting.lowers[2 * n + v] = where(matters, hits.lowers[2 * t + v], splat(NAN))
            waiting.rows[n] = hits.start + t
            n += 1
            if self.query_labels:
                label = splat(self.row_labels[hits.start + t] if self.row_labels
                              else id_of(self, hits.start + t))
                for v in range(2):
                    carried[v] = where(equal(label, bundle.memory[v]), none, carried[v])
            for level in range(k):
                for v in range(2):
                    held = lists[2 * level + v]
                    lists[2 * level + v] = vmin(held, carried[v])
                    carried[v] = vmax(held, carried[v])
        for v in range(2):
            held = vmax(lists[2 * k - 2 + v], splat(0)) * self.margin + 1e-290
            store(bundle.limits + v * LANES, vmin(held, load(bundle.limits + v * LANES)))
        bundle.n_waiting = n
        return 0

    cdef int drain(self, Bundle* bundle) except -1 nogil:
        if not bundle.n_waiting:
            return 0
        cdef const Waiting* waiting = <Waiting*>(bundle.memory + 2 + 2 * self.k)
        cdef const double* lowers = <const double*>waiting.lowers
        cdef uint16_t pairs[(WAITING_ROWS + 1) * PACKET]
        cdef intp t, lane, row, n = 0
        cdef unsigned lanes
        cdef Slot* slot
        # Listing the pairs four at a time, with no test between, spares most mispredicted branches.
        for t in range(bundle.n_waiting):
            lanes = lanes_within(bundle, waiting.lowers + 2 * t)
            row, n = n, n + count_bits(lanes)
            while True:
                for lane in range(4):
                    pairs[row + lane] = t * PACKET + lowest_bit(lanes | 1 << PACKET)
                    lanes &= lanes - 1
                row += 4
                if not lanes:
                    break
        bundle.n_waiting = 0
        for t in range(n):
            lane, row = pairs[t] % PACKET, waiting.rows[pairs[t] // PACKET]
            slot = &bundle.slots[lane]
            slot.limit = min(slot.limit, bundle.limits[lane])
            if not (passed_over(self, slot, row) or _loses_ties(self, slot, row)):
                _hold(self, slot, row, lowers[pairs[t]])
                if slot.limit < bundle.limits[lane]:  # holding it set off a settling
                    bundle.limits[lane] = slot.limit
        return 0

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        cdef Entry entry = Entry(value, id_of(self, row))
        cdef intp t
        if slot.n_found < self.k:
            slot.found[slot.n_found] = entry
            slot.n_found += 1
            if slot.n_found < self.k:
                return 0
            # In descending order the list is a max-heap, and mostly it needs no other sorting.
            sort_entries(slot.found, self.k)
            for t in range(self.k // 2):
                entry = slot.found[t]
                slot.found[t], slot.found[self.k - 1 - t] = slot.found[self.k - 1 - t], entry
        elif precedes(entry, slot.worst):
            replace_top(slot.found, self.k, entry)
        slot.worst = slot.found[0]
        slot.limit = min(slot.limit, self.limit_for(slot.worst.value))
        return 0

    cdef int close(self, Slot* slot) except -1 nogil:
        cdef intp t, n
        cdef double* distances = self.out_distances + slot.output * self.k
        cdef intp* ids = self.out_indices + slot.output * self.k
        if not slot.n_found and _drop_beaten(slot) <= self.batch:
            n = self._rank_pending(slot, distances, ids)
        else:
            self.settle(slot)
            n = slot.n_found
            for t in range(n):
                slot.pending[t] = slot.found[n - 1 - t]
            sort_entries(slot.pending, n)
            for t in range(n):
                distances[t], ids[t] = slot.pending[t].value, slot.pending[t].index
        for t in range(n, self.k):
            distances[t], ids[t], self.fell_short = INFINITY, -1, True
        return 0

    cdef intp _rank_pending(self, Slot* slot, double* distances, intp* ids) except -1 nogil:
        """The usual end: few rows are left, and counting who precedes each beats sorting them."""
        cdef intp positions[BATCH]
        cdef double values[BATCH + LANES]
        cdef intp t, j, rank, n = slot.n_pending, n_kept = 0
        cdef uint64_t below, level
        for t in range(n):
            positions[t] = slot.pending[t].index
        store(values + n - n % LANES, splat(NAN))
        self.form.measure(repeated(&self.queries, slot.query), rows_at(&self.rows, positions), n,
                          values)
        for t in range(n):
            below = level = 0
            for j from 0 <= j < n by LANES:
                below |= <uint64_t>bits(less(load(values + j), splat(values[t]))) << j
                level |= <uint64_t>bits(equal(load(values + j), splat(values[t]))) << j
            rank, level = count_bits(below), level & ~(<uint64_t>1 << t)
            while level:
                rank += id_of(self, positions[lowest_bit(level)]) < id_of(self, positions[t])
                level &= level - 1
            if rank < self.k and values[t] <= slot.worst.value:
                distances[rank], ids[rank] = values[t], id_of(self, positions[t])
                n_kept += 1
        return n_kept


cdef inline bint _loses_ties(Collector collector, const Slot* slot, intp row) noexcept nogil:
    """Whether copies of the query fill the list already, all with lower ids than this row."""
    return slot.worst.value == 0 and id_of(collector, row) > slot.worst.index


cdef inline void _push_upper(Slot* slot, intp k, double upper) noexcept nogil:
    cdef double* heap = slot.uppers
    cdef intp child, at = slot.n_uppers
    if at < k:
        slot.n_uppers += 1
        while at and heap[(at - 1) >> 1] < upper:
            heap[at] = heap[(at - 1) >> 1]
            at = (at - 1) >> 1
    else:
        at, child = 0, 1
        while child < k:
            child += (child + 1 < k) & (heap[min(child + 1, k - 1)] > heap[child])
            if heap[child] <= upper:
                break
            heap[at] = heap[child]
            at, child = child, 2 * child + 1
    heap[at] = upper


cdef void replace_top(Entry* heap, intp n, Entry entry) noexcept nogil:
    """Put an entry in the place of a max-heap's greatest."""
    cdef intp at = 0, child = 1
    while child < n:
        child += child + 1 < n and precedes(heap[child], heap[child + 1])
        if precedes(heap[child], entry):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = entry


cdef intp partition_entries(Entry* entries, intp n, intp at) noexcept nogil:
    """Split entries around the one at this place (or −1 for any), and return where it ends up."""
    cdef intp t
    cdef Entry entry, pivot
    if at < 0:  # a scrambled place, so that no natural order of the input makes the pivots bad
        at = <intp>((<unsigned long long>(n + entries[0].index) * 0x9E3779B97F4A7C15ULL >> 32)
                    * <unsigned>n >> 32)
    pivot, entries[at] = entries[at], entries[n - 1]
    at = 0
    for t in range(n - 1):
        entry = entries[t]
        entries[t], entries[at] = entries[at], entry
        at += precedes(entry, pivot)
    entries[n - 1], entries[at] = entries[at], pivot
    return at


cdef void sort_entries(Entry* entries, intp n) noexcept nogil:
    """Sort entries with distinct indices: quicksort with a branch-free partition."""
    cdef intp t, at
    cdef Entry entry
    while n > INSERTION_SORT:
        at = partition_entries(entries, n, -1)
        sort_entries(entries, at)
        entries, n = entries + at + 1, n - at - 1
    for t in range(1, n):
        entry, at = entries[t], t
        while at and precedes(entry, entries[at - 1]):
            entries[at] = entries[at - 1]
            at -= 1
        entries[at] = entry
