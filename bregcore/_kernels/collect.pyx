"""Collectors: what a search does with the rows that pass its filter.

A search offers a row with bounds on its raw form. The collector holds it back, since most such rows
are later beaten by the bounds of others, and measures only those that still matter when the buffer
fills or the search ends. Results depend on measured values alone, never on the order of offers.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, NAN
from libc.stdint cimport INT64_MAX, uint16_t, uint64_t
from libc.string cimport memmove

from bregcore._kernels.arrays cimport (
    CACHE_LINE, as_matrix, doubles, indices, intp, repeated, row_of, rows_at)
from bregcore._kernels.entries cimport Entry, precedes, select_between, select_entries, sort_entries
from bregcore._kernels.form cimport PACKET, Form, leeway
from bregcore._kernels.simd cimport (
    LANES, at_most, count_bits, equal, load, lowest_bit, mask, prefetch, splat, store, vd, vmax,
    vmin, where)

# Looked up once: a search for one query takes only a few microseconds.
cdef object _empty = np.empty, _INDEX = np.dtype(np.int64)

cdef enum:
    BATCH = 32  # the most rows in one call of the form
    SPARE = 96  # pending rows beyond 2k: enough that a sharp filter settles only once
    LANE_LISTS = 64  # up to this k, sorted lists across the lanes beat a shortlist in each
    WAITING_ROWS = 128  # more than a packet meets in a search among a few columns
    FETCHED_BYTES = 2048  # of a row, before it is measured; the CPU fetches the rest in time
    BATCH_NANOSECONDS = 500  # of measuring, which is worth another look at the limit


cdef struct Waiting:
    vd lowers[2 * WAITING_ROWS]  # as in `Hits`
    intp rows[WAITING_ROWS]


cdef class Collector:
    """The buffering that all collectors share.

    `ids` names the rows, by default with their positions. A query passes over the rows whose entry
    in `row_labels`, by default the id, equals its entry in `query_labels`.
    """

    cdef int _bind(self, Form form, queries, rows, ids, query_labels, row_labels) except -1:
        self.form, self.queries, self.rows = form, as_matrix(queries), as_matrix(rows)
        self.arrays = [queries, rows, ids, query_labels, row_labels]
        self.ids, self.query_labels = indices(ids), indices(query_labels)
        self.row_labels = indices(row_labels)
        self.margin = 1 + leeway(form, self.rows.width)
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
        slot.n_pending = slot.found.n = 0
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
        cdef intp count, n
        while _drop_beaten(slot):
            count = n = slot.n_pending
            if self.wanted:
                count = min(n, max(self.wanted - slot.found.n, self.batch, n // 4))
            if count < n:
                select_entries(slot.pending, n, count - 1)
            _measure(self, slot, count)
            slot.n_pending = n - count
            if count < n:
                memmove(slot.pending, slot.pending + count, (n - count) * sizeof(Entry))
                self.tighten(slot)
        return 0

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        """Take a measured row that is not passed over, and no larger than the slot's worst."""
        return 0

    cdef void tighten(self, Slot* slot) noexcept nogil:
        """Lower the slot's limit by the rows that it has accepted, if enough of them are new."""

    cdef int close(self, Slot* slot) except -1 nogil:
        return self.settle(slot)


cdef inline int _measure(Collector collector, Slot* slot, intp n) except -1 nogil:
    """Measure the first n pending rows."""
    cdef intp positions[BATCH]
    cdef double values[BATCH]
    cdef intp t, start, count, line
    cdef intp fetched = min(collector.rows.stride, <intp>FETCHED_BYTES)
    for start from 0 <= start < n by BATCH:
        count = min(<intp>BATCH, n - start)
        for t in range(count):
            positions[t] = slot.pending[start + t].index
            for line from 0 <= line < fetched by CACHE_LINE:
                prefetch(row_of(&collector.rows, positions[t]).data + line)
            if collector.ids:
                prefetch(collector.ids + positions[t])
        collector.form.measure(repeated(&collector.queries, slot.query),
                               rows_at(&collector.rows, positions), count, values)
        for t in range(count):
            if values[t] <= slot.worst.value:
                collector.accept(slot, positions[t], values[t])
    return 0


cdef inline intp _drop_beaten(Slot* slot) noexcept nogil:
    cdef intp t, kept = 0
    cdef Entry* pending = slot.pending
    cdef double limit = slot.limit
    cdef bint matters
    for t in range(slot.n_pending):
        matters = pending[t].value <= limit
        pending[kept] = pending[t]
        kept += matters
    slot.n_pending = kept
    return kept


cdef inline int _hold(Collector collector, Slot* slot, intp row, double lower) except -1 nogil:
    slot.pending[slot.n_pending] = Entry(lower, row)
    slot.n_pending += 1
    if slot.n_pending == collector.capacity and 4 * _drop_beaten(slot) > 3 * collector.capacity:
        collector.settle(slot)
        collector.tighten(slot)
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
        self.slot_bytes = (self.capacity + 2 * _length_due(k) + BATCH) * sizeof(Entry)
        shape = n_parts * self.queries.n, k
        self.distances, self.indices = _empty(shape), _empty(shape, _INDEX)
        self.out_distances, self.out_indices = doubles(self.distances), indices(self.indices)
        self.reach, self.places = doubles(reach), indices(places)
        self.arrays += reach, places

    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil:
        Collector.open(self, slot, query, part, memory)
        slot.uppers = Shortlist(slot.pending + self.capacity, 0, self.k)
        slot.found = Shortlist(slot.uppers.entries + _length_due(self.k), 0, self.k)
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
        if _ruled_out(self, slot, row):
            return 0
        upper = max(upper, 0) * self.margin + 1e-290 if upper == upper else INFINITY
        if upper < slot.limit:
            slot.uppers.entries[slot.uppers.n] = Entry(upper, row)
            slot.uppers.n += 1
            if _cut_if_due(&slot.uppers, self.k):
                slot.limit = min(slot.limit, slot.uppers.entries[slot.uppers.n - 1].value)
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
            if not _ruled_out(self, slot, row):
                _hold(self, slot, row, lowers[pairs[t]])
                if slot.limit < bundle.limits[lane]:  # holding it set off a settling
                    bundle.limits[lane] = slot.limit
        return 0

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        cdef Entry entry = Entry(value, id_of(self, row))
        slot.found.entries[slot.found.n] = entry
        slot.found.n += precedes(entry, slot.worst)
        if slot.found.n == slot.found.due + BATCH:
            self.tighten(slot)
        return 0

    cdef void tighten(self, Slot* slot) noexcept nogil:
        if _cut_if_due(&slot.found, self.k):
            slot.worst = slot.found.entries[slot.found.n - 1]
            slot.limit = min(slot.limit, self.limit_for(slot.worst.value))

    cdef int close(self, Slot* slot) except -1 nogil:
        cdef double* distances = self.out_distances + slot.output * self.k
        cdef intp* ids = self.out_indices + slot.output * self.k
        self.settle(slot)
        sort_entries(slot.found.entries, slot.found.n)
        cdef intp t, n = min(slot.found.n, self.k)
        for t in range(n):
            distances[t], ids[t] = slot.found.entries[t].value, slot.found.entries[t].index
        for t in range(n, self.k):
            distances[t], ids[t], self.fell_short = INFINITY, -1, True
        return 0


cdef inline bint _ruled_out(Collector collector, const Slot* slot, intp row) noexcept nogil:
    """Whether the row is passed over, or copies of the query with lower ids fill the list."""
    return passed_over(collector, slot, row) or (
        slot.worst.value == 0 and id_of(collector, row) > slot.worst.index)


cdef inline intp _length_due(intp k) noexcept nogil:
    """Cutting a shortlist takes O(k) time, so at this length it costs O(1) per entry added."""
    return k + 2 * k // 3 + 1


cdef inline bint _cut_if_due(Shortlist* shortlist, intp k) noexcept nogil:
    """Keep only the k least entries, or a few more, with the greatest of them last."""
    if shortlist.n < shortlist.due:
        return False
    shortlist.n = 1 + select_between(shortlist.entries, shortlist.n, k - 1, k - 1 + k // 4)
    shortlist.due = _length_due(k)
    return True
