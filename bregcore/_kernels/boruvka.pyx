"""Borůvka's algorithm on neighbour lists, which asks for a search only where they fall short.

Each row has a *lead*: the first entry of its list that lies in another component. When the list
runs out, the lead keeps a distance and loses its index (−1). That distance is a floor: no row of
another component is nearer, now or later. So a component's lightest lead is its lightest edge,
unless one of its rows has a floor that low. Those rows are *doubtful*, and the caller searches.

Rows are numbered by position, which may be a tree's order. Ties and edges go by id.
"""

import numpy as np

from libc.math cimport INFINITY, nextafter

from bregcore._kernels.arrays cimport doubles, indices, intp
from bregcore._kernels.collect cimport Entry
from bregcore._kernels.edges cimport Edge, edge, find_root, lighter
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport prefetch

cdef enum:
    TASK_ROWS = 1 << 13
    ENTRIES_PER_LINE = 8  # of the cache


cdef struct Exit:
    # A component's lightest known edge, from one of its rows to a row outside.
    double weight
    intp source, target


cdef class Forest(Job):
    """The components so far. Its tasks move the leads on, a block of rows each.

    `distances` and `neighbors` are ascending lists (n, k). An index of −1 or a distance of inf
    ends a list, and that entry's distance is a floor for every row that is not listed.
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
    cdef intp* cursors
    cdef Entry* leads
    cdef Exit* exits
    cdef intp* parents
    cdef intp* renamed
    cdef intp* sizes

    def __init__(self, distances, neighbors, ids=None):
        self.n, self.k = distances.shape
        self.n_components, self.largest = self.n, -1
        self.labels = np.arange(self.n, dtype=np.int64)
        self.weights, self.edges = np.empty(self.n - 1), np.empty((self.n - 1, 2), np.int64)
        memory = np.empty(9 * self.n, np.int64)
        self.arrays = distances, neighbors, ids, memory
        self.distances, self.neighbors = doubles(distances), indices(neighbors)
        self.ids = indices(ids)
        self.label, self.cursors = indices(self.labels), indices(memory)
        self.parents, self.renamed = self.cursors + self.n, self.cursors + 2 * self.n
        self.sizes = self.cursors + 3 * self.n
        self.leads = <Entry*>(self.cursors + 4 * self.n)
        self.exits = <Exit*>(self.cursors + 6 * self.n)
        cdef intp row
        for row in range(self.n):
            self.cursors[row], self.sizes[row], self.leads[row] = 0, 1, Entry(0, row)
        self.plan(blocks_of(self.n, TASK_ROWS), 5 * self.n, 0)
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
        cdef intp old, new, size, row, count = 0
        self.largest = 0
        for old in range(self.n_components):
            size, self.sizes[old] = self.sizes[old], 0
            self.renamed[old] = count
            new = self.renamed[old] = self.renamed[self.parents[old]]
            count += self.parents[old] == old
            self.sizes[new] += size
            if self.sizes[new] > self.sizes[self.largest]:
                self.largest = new
        self.n_components = count
        for row in range(self.n):
            self.label[row] = self.renamed[self.label[row]]

    cdef int _propose(self) except -1:
        cdef intp t
        self.run()
        with nogil:
            for t in range(self.n_components):
                self.exits[t] = Exit(INFINITY, -1, -1)
            for t in range(self.n):
                if self.leads[t].index >= 0:
                    self._offer(t)
        return 0

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp row, at
        cdef Entry lead
        for row in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, self.n)):
            lead = self.leads[row]
            while lead.index >= 0 and self.label[lead.index] == self.label[row]:
                if self.cursors[row] == self.k:
                    lead.index = -1
                    break
                at = row * self.k + self.cursors[row]
                lead.value = self.distances[at]
                lead.index = self.neighbors[at] if lead.value < INFINITY else -1
                self.cursors[row] = self.k if lead.index < 0 else self.cursors[row] + 1
            self.leads[row] = lead
        return 0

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
