"""Collectors for the rows within a radius of each query: their number, or the rows themselves."""

import numpy as np

from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, NAN, nextafter, nextafterf
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free

from bregcore._kernels.arrays cimport doubles, indices, intp, resized
from bregcore._kernels.collect cimport Bundle, Collector, Hits, Slot, id_of, lanes_reached
from bregcore._kernels.entries cimport Entry, sort_entries
from bregcore._kernels.form cimport PACKET, Form
from bregcore._kernels.simd cimport less, lowest_bit, mask, splat, vd, where

cdef enum:
    FIRST_ROOM = 8  # entries in a query's list, a power of two; it doubles when it is full
    FIRST_CHECK = 1 << 22  # entries held before the memory is first asked about


cdef class _Radius(Collector):
    """The rows that measure at most each query's radius.

    With `single`, a value is compared with the radius once it is rounded to float32.
    """

    cdef readonly object counts
    cdef intp* out_counts
    cdef const double* radii
    cdef bint single

    def __init__(self, Form form, queries, rows, radii, bint single, ids=None, query_labels=None):
        self._bind(form, queries, rows, ids, query_labels, None)
        self.counts = np.zeros(self.queries.n, np.int64)
        self.out_counts, self.radii, self.single = indices(self.counts), doubles(radii), single
        self.arrays.append(radii)
        cdef intp query
        for query in range(self.queries.n):
            self.takes_infinite |= self.radii[query] == INFINITY

    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil:
        Collector.open(self, slot, query, part, memory)
        cdef double radius = self.radii[query]
        if self.single and radius < INFINITY:
            radius = _last_to_round_within(radius)
        slot.worst.value = radius
        slot.limit = self.limit_for(radius) if radius < INFINITY else INFINITY
        slot.inside = (radius * radius if self.form.rooted else radius) / self.margin - 1e-290
        return 0

    cdef int close(self, Slot* slot) except -1 nogil:
        self.settle(slot)
        self.out_counts[slot.query] = slot.found.n
        return 0


cdef class Count(_Radius):
    """Only their number."""

    def __cinit__(self):
        self.only_counts, self.bundle_bytes = True, 2 * sizeof(vd)  # each lane's `inside`

    cdef int offer(self, Slot* slot, intp row, double lower, double upper) except -1 nogil:
        if upper < slot.inside:
            return self.accept(slot, row, upper)
        return Collector.offer(self, slot, row, lower, upper)

    cdef void open_bundle(self, Bundle* bundle, intp count) noexcept nogil:
        cdef intp lane
        for lane in range(PACKET):
            (<double*>bundle.memory)[lane] = bundle.slots[min(lane, count - 1)].inside

    cdef int sift(self, Bundle* bundle, const Hits* hits) except -1 nogil:
        """Count the rows that are surely inside a vector at a time, and offer only the rest."""
        cdef Hits unsure = hits[0]
        cdef vd counts[2]
        cdef vd lowers[2]
        cdef mask inside[2]
        cdef uint64_t rows = hits.rows
        cdef intp t, v, lane
        counts[0] = counts[1] = splat(0)
        while rows:
            t = lowest_bit(rows)
            rows &= rows - 1
            for v in range(2):
                inside[v] = (less(hits.uppers[2 * t + v], bundle.memory[v])
                             & less(hits.lowers[2 * t + v], bundle.memory[v]))
                lowers[v] = where(inside[v], splat(NAN), hits.lowers[2 * t + v])
            if not lanes_reached(bundle, lowers):
                unsure.rows ^= <uint64_t>1 << t
                for v in range(2):
                    counts[v] += where(inside[v], splat(1), splat(0))
        for lane in range(PACKET):
            if bundle.lanes >> lane & 1:
                bundle.slots[lane].found.n += <intp>(<double*>counts)[lane]
        return Collector.sift(self, bundle, &unsure)

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        slot.found.n += 1
        return 0


cdef inline double _last_to_round_within(double radius) noexcept nogil:
    """The greatest float64 whose float32 is at most a finite radius."""
    cdef float last = <float>min(radius, FLT_MAX)
    if last > radius:
        last = nextafterf(last, 0)
    cdef double beyond = min(<double>nextafterf(last, INFINITY), 2.0 ** 128)
    cdef double halfway = (last + beyond) / 2  # which rounds to the even one
    return nextafter(halfway, 0) if <float>halfway > last else halfway


cdef class Within(_Radius):
    """The rows themselves. `check(n)` is called as they pile up, to raise if n would not fit."""

    cdef object check
    cdef Entry** lists
    cdef intp n_held, next_check

    def __init__(self, Form form, queries, rows, radii, bint single, ids, query_labels, check):
        _Radius.__init__(self, form, queries, rows, radii, single, ids, query_labels)
        self.check, self.next_check = check, FIRST_CHECK
        self.lists = <Entry**>calloc(self.queries.n + 1, sizeof(Entry*))
        if not self.lists:
            raise MemoryError

    def __dealloc__(self):
        cdef intp query
        for query in range(self.queries.n if self.lists else 0):
            free(self.lists[query])
        free(self.lists)

    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil:
        cdef intp n = slot.found.n
        if not n or (n >= FIRST_ROOM and not n & (n - 1)):
            self._make_room(slot.query, max(2 * n, <intp>FIRST_ROOM))
        self.lists[slot.query][n] = Entry(value, id_of(self, row))
        slot.found.n += 1
        return 0

    cdef int _make_room(self, intp query, intp room) except -1 nogil:
        self.n_held += room // 2  # threads may lose a few additions, which an estimate can bear
        if self.n_held > self.next_check:
            with gil:
                self.next_check = self.n_held + self.n_held // 8
                self.check(self.n_held)
        self.lists[query] = <Entry*>resized(self.lists[query], room * sizeof(Entry))
        return 0

    cdef int close(self, Slot* slot) except -1 nogil:
        _Radius.close(self, slot)
        sort_entries(self.lists[slot.query], slot.found.n)
        return 0

    def runs(self):
        """The distances and ids, query after query, each query's ascending, and their counts."""
        cdef intp query, t, at = 0, n = 0
        for query in range(self.queries.n):
            n += self.out_counts[query]
        distances, ids = np.empty(n), np.empty(n, np.int64)
        cdef double* out_distances = doubles(distances)
        cdef intp* out_ids = indices(ids)
        with nogil:
            for query in range(self.queries.n):
                for t in range(self.out_counts[query]):
                    out_distances[at + t] = self.lists[query][t].value
                    out_ids[at + t] = self.lists[query][t].index
                at += self.out_counts[query]
        return distances, ids, self.counts
