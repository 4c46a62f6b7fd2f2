"""Borůvka's algorithm on neighbour lists, which asks for a search only where they fall short.

Each row has a *lead*: the first entry of its list that lies in another component, or −1 once the
list has run out. Then only its *floor* is known: no row of another component is nearer, now or
later. So a component's lightest lead is its lightest edge, unless one of its rows has no lead and a
floor that low. Those rows are *doubtful*, and the caller searches.

Rows are numbered by position, which may be a tree's order. Ties and edges go by id. A component is
labelled by one of its rows, its root. A row stops being a root only once, so the edge that joins
its component to another is stored in that row's place, and threads need share no counter.
Positions are held in 32 bits where they can be, since the passes wait mostly for memory.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport Matrix, as_matrix, doubles, indices, int32s, intp, rows_at
from bregcore._kernels.edges cimport Ends, ends_of, find_root
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of, fetch_and_add
from bregcore._kernels.simd cimport prefetch

cdef extern from * nogil:
    bint replace_if "__sync_bool_compare_and_swap" (int32_t* place, int32_t held, int32_t new)

cdef enum:
    TASK_ROWS = 1 << 12
    BATCH = 512  # rows that go through each step of a pass together, so that few steps branch
    AHEAD = 8  # lists being fetched while one is read
    ENTRIES_PER_LINE = 8  # of the cache

cdef enum Pass:
    START, PROPOSE, DOUBT, JOIN, RELABEL


cdef class Forest(Job):
    """The components so far. A task is one pass over one block of rows.

    `neighbors` (n, k) lists each row's nearest in ascending order, padded with −1. No row that it
    leaves out precedes one that it lists, or is nearer than the row's entry in `floors`.
    The entries are positions if they are int32, as `nearby` makes them, and otherwise ids.
    """

    cdef readonly intp n_components
    cdef readonly object labels, weights, edges
    cdef object arrays
    cdef Form form
    cdef Matrix rows
    cdef Pass current
    cdef intp n, k, total
    cdef const int32_t* neighbors
    cdef const intp* ids
    cdef int32_t* positions  # of the ids
    cdef double* floors
    cdef intp* label
    cdef int32_t* leads
    cdef double* lengths  # of the leads
    cdef int32_t* exits  # for a root, its component's row with the lightest lead, or −1
    cdef int32_t* parents  # for a root, the root that it joins
    cdef int32_t* doubts  # the doubtful rows, block by block as threads finish
    cdef double* out_weights
    cdef Ends* out_edges

    def __init__(self, Form form not None, rows, ids, neighbors, floors):
        self.form, self.rows, self.ids = form, as_matrix(rows), indices(ids)
        self.n_components = self.n = len(rows)
        self.plan(blocks_of(self.n, TASK_ROWS), 5 * self.n, 0)
        leads, exits, parents, doubts, positions = state = np.empty((5, self.n + 1), np.int32)
        self.leads, self.exits, self.parents = int32s(leads), int32s(exits), int32s(parents)
        self.doubts, self.positions = int32s(doubts), int32s(positions)
        self.labels, lengths = np.empty(self.n, np.int64), np.empty(self.n)
        self.label, self.lengths = indices(self.labels), doubles(lengths)
        self.weights, self.edges = np.empty(self.n), np.empty((self.n, 2), np.int64)
        self.out_weights, self.out_edges = doubles(self.weights), <Ends*>indices(self.edges)
        self._pass(START)

        self.positions[self.n] = -1  # so that −1 stays −1
        neighbors = neighbors if neighbors.dtype == np.int32 else positions[neighbors]
        self.neighbors, self.k, self.floors = int32s(neighbors), neighbors.shape[1], doubles(floors)
        self.arrays = rows, ids, state, neighbors, floors, lengths
        self._pass(PROPOSE)

    def doubtful(self):
        """The rows that may have a lighter edge than their component's, and that edge's weight."""
        cdef intp t, count = self._pass(DOUBT)
        rows, reaches = np.empty(count, np.int64), np.empty(count)
        cdef intp* out = indices(rows)
        cdef double* reach = doubles(reaches)
        for t in range(count):
            out[t], reach[t] = self.doubts[t], self._reach(self.doubts[t])
        return rows, reaches

    def learn(self, rows, reaches, distances, neighbors):
        """Take the id of each row's nearest in another component, or −1 if none is in reach."""
        cdef const intp* asked = indices(rows)
        cdef const intp* found = indices(neighbors)
        cdef const double* reach = doubles(reaches)
        cdef const double* values = doubles(distances)
        cdef intp t, row
        for t in range(len(rows)):
            row = asked[t]
            if found[t] < 0 or values[t] == INFINITY:
                self.floors[row] = nextafter(reach[t], INFINITY)
            else:
                self.leads[row] = self.positions[found[t]]
                self.lengths[row] = self.floors[row] = values[t]
                self._offer(row)

    def merge(self, intp resting):
        """Join each component along its lightest edge, and return False if none has one.

        Only the one that is labelled `resting`, if any, may still have doubtful rows. It takes no
        edge, but others may join it.
        """
        if resting >= 0:
            self.exits[resting] = -1
        cdef intp n_joined = self._pass(JOIN)
        self.n_components -= n_joined
        self._pass(RELABEL)
        if self.n_components > 1:
            self._pass(PROPOSE)
        return n_joined > 0

    cdef intp _pass(self, Pass current) except -1:
        """Make one pass over all rows, and return how many doubts it found or edges it added."""
        self.current, self.total = current, 0
        self.run()
        return self.total

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp row, start = index * TASK_ROWS, stop = min(start + TASK_ROWS, self.n), count = 0
        cdef int32_t* parents = self.parents
        cdef int32_t found[TASK_ROWS]
        if self.current == START:
            for row in range(start, stop):
                self.label[row] = parents[row] = self.leads[row] = row
                self.exits[row], self.positions[self.ids[row]] = -1, row
        elif self.current == PROPOSE:
            for row from start <= row < stop by BATCH:
                self._propose(row, min(row + BATCH, stop))
                if self.poll(thread):
                    break
        elif self.current == DOUBT:
            for row in range(start, stop):
                found[count] = row
                count += ((self.floors[row] <= min(self._reach(row), DBL_MAX))
                          and self.leads[row] < 0)
            memcpy(self.doubts + fetch_and_add(&self.total, count), found, count * sizeof(int32_t))
        elif self.current == JOIN:
            for row in found[:_not_negative(self.exits, start, stop, found)]:
                count += self._join(row)
            fetch_and_add(&self.total, count)
        else:
            # Threads may shorten the same path at once, since each writes only ancestors. Two
            # steps without a test reach most roots.
            for row in range(start, stop):
                self.label[row] = find_root(parents, parents[parents[self.label[row]]])
                self.exits[row] = -1
        return 0

    cdef int _propose(self, intp start, intp stop) except -1 nogil:
        """Move these rows' leads out of their components, and offer them."""
        cdef int32_t leading[BATCH]
        cdef intp moved[BATCH]
        cdef intp targets[BATCH]
        cdef double lengths[BATCH]
        cdef const intp* label = self.label
        cdef const int32_t* neighbors = self.neighbors
        cdef int32_t* leads = self.leads
        cdef intp t, row, lead, k = self.k, n_stale = 0, n_moved = 0, n_offers = 0
        cdef intp n_leading = _not_negative(leads, start, stop, leading)
        for row in leading[:n_leading]:
            moved[n_stale] = row
            n_stale += label[leads[row]] == label[row]
        for t in range(n_stale):
            row = moved[t]
            prefetch(neighbors + moved[min(t + AHEAD, n_stale - 1)] * k)
            leads[row] = lead = _first_outside(neighbors + row * k, k, label, label[row])
            moved[n_moved], targets[n_moved] = row, lead
            n_moved += lead >= 0
        self.form.measure(rows_at(&self.rows, moved), rows_at(&self.rows, targets), n_moved,
                          lengths)
        for t in range(n_moved):
            self.lengths[moved[t]] = lengths[t]
            if lengths[t] == INFINITY:
                leads[moved[t]], self.floors[moved[t]] = -1, INFINITY
        for row in leading[:n_leading]:
            leading[n_offers] = row
            n_offers += leads[row] >= 0
        for row in leading[:n_offers]:
            if self.n_components == self.n:  # a lone row has no rival, and needs no locked write
                self.exits[row] = row
            else:
                self._offer(row)
        return 0

    cdef inline void _offer(self, intp row) noexcept nogil:
        """Make a row its component's exit if its lead is the lightest. Threads may race."""
        cdef int32_t* place = &self.exits[self.label[row]]
        cdef intp held = place[0]
        while (held < 0 or self._lighter(row, held)) and not replace_if(place, held, row):
            held = place[0]

    cdef inline bint _lighter(self, intp row, intp other) noexcept nogil:
        if self.lengths[row] != self.lengths[other]:
            return self.lengths[row] < self.lengths[other]
        cdef Ends a = self._ends(row), b = self._ends(other)
        return a.low < b.low or (a.low == b.low and a.high < b.high)

    cdef inline double _reach(self, intp row) noexcept nogil:
        cdef intp way_out = self.exits[self.label[row]]
        return INFINITY if way_out < 0 else self.lengths[way_out]

    cdef inline bint _join(self, intp root) noexcept nogil:
        """Hang a root on the one that its exit leads to. If the choice is mutual, one stays."""
        cdef intp way_out = self.exits[root], other = self.label[self.leads[way_out]]
        cdef intp way_back = self.exits[other]
        cdef bint stays = (way_back == self.leads[way_out]) & (
            self.leads[max(way_back, 0)] == way_out) & (root < other)
        self.parents[root] = other + stays * (root - other)  # a branch would be a coin toss
        self.out_weights[root], self.out_edges[root] = self.lengths[way_out], self._ends(way_out)
        return not stays

    cdef inline Ends _ends(self, intp row) noexcept nogil:
        return ends_of(self.ids[row], self.ids[self.leads[row]])


cdef inline intp _not_negative(const int32_t* values, intp start, intp stop,
                               int32_t* out) noexcept nogil:
    """List the places in this range that hold no −1, and count them."""
    cdef intp at, count = 0
    for at in range(start, stop):
        out[count] = at
        count += values[at] >= 0
    return count


cdef inline intp _first_outside(const int32_t* listed, intp k, const intp* label,
                                intp own) noexcept nogil:
    cdef intp t
    for t in range(k):
        if listed[t] < 0 or label[listed[t]] != own:
            return listed[t]
    return -1


def lists_within(distances, neighbors, sample, intp k):
    """The lists and floors of a sample's forest, from longer lists of all the rows."""
    cdef intp m = len(sample), length = distances.shape[1], t, at, first, count
    numbers = np.full(len(distances) + 1, -1, np.int64)
    numbers[sample + 1] = np.arange(m)
    kept, floors = np.full((m, k), -1, np.int64), np.empty(m)
    cdef const intp* number = indices(numbers) + 1  # so that −1 stays −1
    cdef const intp* rows = indices(sample)
    cdef const intp* listed = indices(neighbors)
    cdef const double* values = doubles(distances)
    cdef intp* out = indices(kept)
    cdef double* floor = doubles(floors)
    with nogil:
        for t in range(m):
            count, first = 0, rows[t] * length
            for at from 0 <= at < length by ENTRIES_PER_LINE:
                prefetch(listed + rows[min(t + 2, m - 1)] * length + at)
            for at in range(first, first + length):
                out[t * k + count] = number[listed[at]]
                count += number[listed[at]] >= 0
                if count == k:
                    break
            floor[t] = values[at]
    return kept, floors
