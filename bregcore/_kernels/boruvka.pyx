"""Borůvka's algorithm on neighbour lists, which asks for a search only where they fall short.

Each row has a *lead*: the first entry of its list that lies in another component. When the list
runs out, the lead keeps a distance and loses its index (−1). That distance is a floor: no row of
another component is nearer, now or later. So a component's lightest lead is its lightest edge,
unless one of its rows has a floor that low. Those rows are *doubtful*, and the caller searches.

Rows are numbered by position, which may be a tree's order. Ties and edges go by id. Components
are numbered in the order of their first rows, so those that begin in one block of rows are a range.
"""

import numpy as np

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint8_t

from bregcore._kernels.arrays cimport address, doubles, indices, intp
from bregcore._kernels.collect cimport Entry
from bregcore._kernels.edges cimport Edge, edge, find_root, lighter
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport prefetch

cdef enum:
    TASK_ROWS = 1 << 15
    ENTRIES_PER_LINE = 8  # of the cache


cdef struct Exit:
    # A component's lightest known edge, from one of its rows to a row outside.
    double weight
    intp source, target


cdef class Forest(Job):
    """The components so far. A task moves a block's leads on, and finds its own components' exits.

    `distances` and `neighbors` are ascending lists (n, k), k < 256. An index of −1 or a distance of
    inf ends a list, and that entry's distance is a floor for every row that is not listed.
    """

    cdef readonly intp n_components, n_edges
    cdef readonly object labels, weights, edges
    cdef object arrays
    cdef intp n, k
    cdef intp largest  # the component that sits a round out: the others' edges halve the count too
    cdef const double* distances
    cdef const intp* neighbors
    cdef const intp* ids
    cdef intp* label
    cdef uint8_t* cursors
    cdef Entry* leads
    cdef Exit* exits
    cdef intp* parents
    cdef intp* sizes
    cdef intp* firsts  # of each block, and one more: the first component to begin there or later
    cdef intp* strays  # from each block's start, its rows with a lead in an earlier one's component
    cdef intp* n_strays

    def __init__(self, distances, neighbors, ids=None):
        self.n, self.k = distances.shape
        self.n_components, self.largest = self.n, -1
        self.plan(blocks_of(self.n, TASK_ROWS), 5 * self.n, 0)
        self.labels = np.arange(self.n, dtype=np.int64)
        self.weights, self.edges = np.empty(self.n - 1), np.empty((self.n - 1, 2), np.int64)
        memory = np.empty(7 * self.n + 2 * self.n_tasks + 1, np.int64)
        cursors = np.zeros(self.n, np.uint8)
        self.arrays = distances, neighbors, ids, memory, cursors
        self.distances, self.neighbors = doubles(distances), indices(neighbors)
        self.ids, self.label = indices(ids), indices(self.labels)
        self.cursors = <uint8_t*>address(cursors)
        self.parents = self.strays = indices(memory)  # never needed at the same time
        self.sizes = self.parents + self.n
        self.leads = <Entry*>(self.parents + 2 * self.n)
        self.exits = <Exit*>(self.parents + 4 * self.n)
        self.n_strays = self.parents + 7 * self.n
        self.firsts = self.n_strays + self.n_tasks
        cdef intp t
        for t in range(self.n):
            self.sizes[t], self.leads[t] = 1, Entry(0, t)
        for t in range(self.n_tasks + 1):
            self.firsts[t] = min(t * TASK_ROWS, self.n)
        self._propose()

    def doubtful(self):
        """The rows that may have a lighter edge than their component's, and that edge's weight."""
        rows, reaches = np.empty(self.n, np.int64), np.empty(self.n)
        cdef intp* out = indices(rows)
        cdef double* reach = doubles(reaches)
        cdef intp row, count = 0
        cdef Entry lead
        with nogil:
            for row in range(self.n):
                lead = self.leads[row]
                out[count], reach[count] = row, self.exits[self.label[row]].weight
                count += ((lead.index < 0) & (lead.value <= reach[count]) & (lead.value < INFINITY)
                          & (self.label[row] != self.largest))
        return rows[:count], reaches[:count]

    def learn(self, rows, reaches, distances, neighbors):
        """Take each row's nearest in another component, or −1 if none is within its reach."""
        cdef const intp* asked = indices(rows)
        cdef const intp* found = indices(neighbors)
        cdef const double* reach = doubles(reaches)
        cdef const double* values = doubles(distances)
        cdef intp t, count = len(rows)
        with nogil:
            for t in range(count):
                if found[t] < 0 or values[t] == INFINITY:
                    self.leads[asked[t]].value = nextafter(reach[t], INFINITY)
                else:
                    self.leads[asked[t]] = Entry(values[t], found[t])
                    self._offer(asked[t])

    def merge(self):
        """With no row doubtful, join each component along its lightest edge. False if none can."""
        cdef intp before = self.n_components
        cdef double* weights = doubles(self.weights)
        cdef intp* edges = indices(self.edges)
        with nogil:
            self._join(weights, edges)
            self._rename()
        if 1 < self.n_components < before:
            self._propose()
        return self.n_components < before

    cdef void _join(self, double* weights, intp* edges) noexcept nogil:
        cdef intp component, a, b
        cdef Edge lightest
        for component in range(self.n_components):
            self.parents[component] = component
        for component in range(self.n_components):
            if component == self.largest or self.exits[component].target < 0:
                continue
            a = find_root(self.parents, component)
            b = find_root(self.parents, self.label[self.exits[component].target])
            if a != b:
                self.parents[max(a, b)] = min(a, b)
                lightest = self._edge(self.exits[component])
                weights[self.n_edges] = lightest.weight
                edges[2 * self.n_edges], edges[2 * self.n_edges + 1] = lightest.low, lightest.high
                self.n_edges += 1

    cdef void _rename(self) noexcept nogil:
        """Number the joined components from 0. A parent always comes before its children."""
        cdef intp old, new, size, block, row, largest = 0, most = 0, count = 0
        cdef intp* renamed = self.parents
        cdef bint is_root
        cdef intp start = 0
        for block in range(1, self.n_tasks + 1):
            for old in range(start, self.firsts[block]):
                is_root = self.parents[old] == old
                new = renamed[self.parents[old]]
                renamed[old] = new = new + is_root * (count - new)  # a branch would be a coin toss
                count += is_root
                size, self.sizes[old] = self.sizes[old], 0
                self.sizes[new] += size
                if self.sizes[new] > most:
                    largest, most = new, self.sizes[new]
            start, self.firsts[block] = self.firsts[block], count
        self.n_components, self.largest = count, largest
        for row in range(self.n):
            self.label[row] = renamed[self.label[row]]

    cdef int _propose(self) except -1:
        cdef intp block, t
        self.run()
        for block in range(self.n_tasks):
            for t in range(self.n_strays[block]):
                self._offer(self.strays[block * TASK_ROWS + t])
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, row, start = index * TASK_ROWS, n_strays = 0, first = self.firsts[index]
        for t in range(first, self.firsts[index + 1]):
            self.exits[t] = Exit(INFINITY, -1, -1)
        for row in range(start, min(start + TASK_ROWS, self.n)):
            if self.leads[row].index < 0 or self.label[row] == self.largest or not self._lead(row):
                continue
            if self.label[row] >= first:
                self._offer(row)
            else:
                self.strays[start + n_strays] = row
                n_strays += 1
        self.n_strays[index] = n_strays
        return 0

    cdef inline bint _lead(self, intp row) noexcept nogil:
        """Move a row's lead out of its component. False if the list runs out first."""
        cdef Entry lead = self.leads[row]
        cdef intp cursor = self.cursors[row], own = self.label[row]
        while lead.index >= 0 and self.label[lead.index] == own:
            if cursor == self.k:
                lead.index = -1
                break
            lead.value = self.distances[row * self.k + cursor]
            lead.index = self.neighbors[row * self.k + cursor] if lead.value < INFINITY else -1
            cursor = self.k if lead.index < 0 else cursor + 1
        self.leads[row], self.cursors[row] = lead, <uint8_t>cursor
        return lead.index >= 0

    cdef inline void _offer(self, intp row) noexcept nogil:
        cdef Exit* best = &self.exits[self.label[row]]
        cdef Exit offered = Exit(self.leads[row].value, row, self.leads[row].index)
        if offered.weight < best.weight or (offered.weight == best.weight and lighter(
                self._edge(offered), self._edge(best[0]))):
            best[0] = offered

    cdef inline Edge _edge(self, Exit way) noexcept nogil:
        if self.ids:
            return edge(way.weight, self.ids[way.source], self.ids[way.target])
        return edge(way.weight, way.source, way.target)


def lists_within(distances, neighbors, sample, intp k):
    """The first k entries of the sample's lists that are in the sample too, numbered as in it."""
    cdef intp m = len(sample), length = distances.shape[1], t, at, first, count
    cdef intp* kept
    numbers = np.full(len(distances) + 1, -1, np.int64)
    numbers[sample + 1] = np.arange(m)
    kept_distances, kept_neighbors = np.empty((m, k)), np.full((m, k), -1, np.int64)
    cdef const intp* number = indices(numbers) + 1  # so that −1 stays −1
    cdef const intp* rows = indices(sample)
    cdef const intp* listed = indices(neighbors)
    cdef const double* values = doubles(distances)
    cdef intp* out = indices(kept_neighbors)
    cdef double* out_values = doubles(kept_distances)
    with nogil:
        for t in range(m):
            count, first, kept = 0, rows[t] * length, out + t * k
            for at from 0 <= at < length by ENTRIES_PER_LINE:
                prefetch(listed + rows[min(t + 2, m - 1)] * length + at)
            for at in range(first, first + length):
                kept[count] = at
                count += number[listed[at]] >= 0
                if count == k:
                    break
            for at in range(count):
                out_values[t * k + at], kept[at] = values[kept[at]], number[listed[kept[at]]]
            if count < k:
                out_values[t * k + count], kept[count] = values[first + length - 1], -1
    return kept_distances, kept_neighbors
