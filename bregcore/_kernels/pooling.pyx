"""The transitive distances of many spanning graphs, pooled.

A graph's samples stand in a line with gaps between them (see `line_up`), and every row hangs
on one place at some length. Two rows are as far apart as the greatest of their two lengths and the
gaps between their places. Arrays have one row per graph.

A task takes a strip of *landmarks*, a lane each. For each graph it tabulates their distances to
every place, so that a row then costs one look-up, one maximum and one pooling step.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, uint64_t

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, indices, int32s, intp, rectangle, transpose_into, wrap)
from bregcore._kernels.edges cimport as_source, weigh
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, less, load, lowest_bit, smallest, splat, vd, vmax, vmin, where)

cdef enum:
    STRIP = 2  # vectors of landmarks: with more, the pooled values outgrow the L2 cache
    WIDTH = STRIP * LANES
    BATCH = 4  # graphs per pass over the pooled values
    TASK_ROWS = 512  # hung by one task


def hang(Form form, rows, distances, neighbors, lines):
    """Hang each row on the nearest of each graph's samples, which `lines` (T, m) holds by place.

    That is nearly always an entry of the row's list; otherwise all are weighed (see edges.pxd).
    Returns the rows' places and lengths (T, n).
    """
    cdef _Hang job = _Hang(form, rows, distances, neighbors, lines)
    job.run()
    return job.places, job.lengths


def pool(gaps, places, lengths, landmarks, bint mean, out):
    """out[l, i] = the least or mean distance from landmark l to row i."""
    _Pool(gaps, places, lengths, landmarks, mean, out).run()
    return out


cdef class _Hang(Job):
    """A task is a block of rows in 64 graphs, which are the bits of one word per row."""

    cdef Form form
    cdef Matrix rows
    cdef intp n, k, n_graphs, n_places
    cdef object places, lengths, members
    cdef const double* distances
    cdef const intp* neighbors
    cdef const intp* lines
    cdef uint64_t* words
    cdef int32_t* out_places
    cdef double* out_lengths

    def __init__(self, Form form, rows, distances, neighbors, lines):
        self.form, self.rows, self.lines = form, as_source(rows), indices(lines)
        (self.n, self.k), (self.n_graphs, self.n_places) = distances.shape, lines.shape
        self.distances, self.neighbors = doubles(distances), indices(neighbors)
        self.members = np.zeros((blocks_of(self.n_graphs, 64), self.n), np.int64)
        self.places = np.empty((self.n_graphs, self.n), np.int32)
        self.lengths = np.empty((self.n_graphs, self.n))
        self.words = <uint64_t*>indices(self.members)
        self.out_places, self.out_lengths = int32s(self.places), doubles(self.lengths)
        cdef intp graph, place, row
        for graph in range(self.n_graphs):  # samples hang on themselves
            for place in range(self.n_places):
                row = self.lines[graph * self.n_places + place]
                self.words[graph // 64 * self.n + row] |= 1ULL << graph % 64
                self._put(graph, row, place, 0)
        self.plan(len(self.members) * blocks_of(self.n, TASK_ROWS), 4 * self.places.size,
                  (self.n_places + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp n_blocks = blocks_of(self.n, TASK_ROWS), row, graph, neighbor, at = 0
        cdef intp word = index // n_blocks, start = index % n_blocks * TASK_ROWS
        cdef const uint64_t* words = self.words + word * self.n
        cdef uint64_t waiting, hits
        for row in range(start, min(start + TASK_ROWS, self.n)):
            waiting = ~0ULL >> max(64 * (word + 1) - self.n_graphs, 0) & ~words[row]
            for at in range(row * self.k, (row + 1) * self.k):
                neighbor = self.neighbors[at]
                if not waiting or self.distances[at] == INFINITY:
                    break
                hits = waiting & words[neighbor]
                waiting ^= hits
                while hits:
                    graph, hits = 64 * word + lowest_bit(hits), hits & (hits - 1)
                    self._put(graph, row, self.out_places[graph * self.n + neighbor],
                              self.distances[at])
            while waiting and not self.poll(thread):
                graph, waiting = 64 * word + lowest_bit(waiting), waiting & (waiting - 1)
                if self.distances[at] == INFINITY:  # so is every sample, and any place will do
                    self._put(graph, row, 0, INFINITY)
                else:
                    self._weigh_all(graph, row, <double*>self.scratch(thread))
        return 0

    cdef int _weigh_all(self, intp graph, intp row, double* values) except -1 nogil:
        cdef const intp* line = self.lines + graph * self.n_places
        cdef intp place, best = -1, m = self.n_places
        cdef vd least = splat(INFINITY)
        weigh(self.form, &self.rows, self.n, row, line, m, values)
        for place in range(m, m + LANES):
            values[place] = NAN
        for place from 0 <= place < m by LANES:
            least = vmin(load(values + place), least)
        cdef double length = smallest(least)
        for place in range(m):
            if values[place] == length and (best < 0 or line[place] < line[best]):
                best = place
        self._put(graph, row, max(best, 0), length)
        return 0

    cdef inline void _put(self, intp graph, intp row, intp place, double length) noexcept nogil:
        self.out_places[graph * self.n + row] = <int32_t>place
        self.out_lengths[graph * self.n + row] = length


@cython.final  # so that its methods are inlined
cdef class _Pool(Job):
    cdef intp n_graphs, n_places, n
    cdef bint mean
    cdef const double* gaps
    cdef const int32_t* places
    cdef const double* lengths
    cdef const intp* landmarks
    cdef Matrix out

    def __init__(self, gaps, places, lengths, landmarks, bint mean, out):
        (self.n_graphs, self.n), self.n_places = places.shape, gaps.shape[1] + 1
        self.gaps, self.places, self.lengths = doubles(gaps), int32s(places), doubles(lengths)
        self.landmarks, self.mean, self.out = indices(landmarks), mean, as_matrix(out)
        self.plan(blocks_of(len(out), WIDTH), out.size * (1 + 0.1 * self.n_graphs),
                  (self.n + min(BATCH, self.n_graphs) * self.n_places) * STRIP * sizeof(vd))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef vd* pooled = <vd*>self.scratch(thread)
        cdef vd* tables = pooled + self.n * STRIP
        cdef intp t, count, graph = 0, first = index * WIDTH, last = min(first + WIDTH, self.out.n)
        for t in range(self.n * STRIP):
            pooled[t] = splat(0 if self.mean else INFINITY)
        while graph < self.n_graphs:
            count = BATCH if graph + BATCH <= self.n_graphs else 1
            for t in range(count):
                self._tabulate(graph + t, first, tables + t * self.n_places * STRIP)
            if count == 1:
                self._absorb(graph, 1, self.mean, tables, pooled)
            elif self.mean:
                self._absorb(graph, BATCH, True, tables, pooled)
            else:
                self._absorb(graph, BATCH, False, tables, pooled)
            graph += count
            if self.poll(thread):
                return 0
        transpose_into(wrap(<double*>pooled, self.n, WIDTH),
                       rectangle(&self.out, first, last, 0, self.n))
        return 0

    cdef inline void _tabulate(self, intp graph, intp first, vd* table) noexcept nogil:
        """table[p] = the distances from the strip's landmarks to place p: a sweep each way."""
        cdef vd homes[STRIP]
        cdef vd lengths[STRIP]
        cdef vd widest[STRIP]
        cdef intp lane, at, p, s, m = self.n_places
        cdef const double* gaps = self.gaps + graph * (m - 1)
        for lane in range(WIDTH):
            at = graph * self.n + self.landmarks[min(first + lane, self.out.n - 1)]
            (<double*>homes)[lane], (<double*>lengths)[lane] = self.places[at], self.lengths[at]
        for s in range(STRIP):
            table[s] = widest[s] = lengths[s]
        for p in range(1, m):
            for s in range(STRIP):
                table[p * STRIP + s] = widest[s] = _cross(widest[s], gaps[p - 1], homes[s], p)
        for s in range(STRIP):
            widest[s] = lengths[s]
        for p in range(m - 2, -1, -1):
            for s in range(STRIP):
                widest[s] = _cross(widest[s], gaps[p], -homes[s], -p)
                table[p * STRIP + s] = vmax(table[p * STRIP + s], widest[s])

    cdef inline void _absorb(self, intp graph, int count, bint mean, const vd* tables,
                             vd* pooled) noexcept nogil:
        """Pool `count` graphs into every row's values. Pass `count` and `mean` as constants."""
        cdef intp i, g, s, n = self.n, m = self.n_places
        cdef const int32_t* places = self.places + graph * n
        cdef const double* lengths = self.lengths + graph * n
        cdef const vd* entry
        cdef vd value, share = splat(1.0 / self.n_graphs)
        cdef vd values[STRIP]
        for i in range(n):
            for s in range(STRIP):
                values[s] = pooled[i * STRIP + s]
            for g in range(count):
                entry = tables + (g * m + places[g * n + i]) * STRIP
                for s in range(STRIP):
                    value = vmax(entry[s], splat(lengths[g * n + i]))
                    values[s] = values[s] + value * share if mean else vmin(values[s], value)
            for s in range(STRIP):
                pooled[i * STRIP + s] = values[s]


cdef inline vd _cross(vd widest, double gap, vd homes, intp place) noexcept nogil:
    """Take in a gap, in the lanes whose home lies before this place."""
    return where(less(homes, splat(place)), vmax(widest, splat(gap)), widest)
