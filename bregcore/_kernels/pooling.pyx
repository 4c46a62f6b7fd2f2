"""The transitive distances of many spanning graphs, pooled.

A graph's samples stand in a line with a gap before each place (see `line_up`), and every row hangs
on one place at some length. Two rows are as far apart as the greatest of their two lengths and the
gaps between their places. Arrays have one row per graph.

A task takes a strip of *landmarks*, a lane each. For each graph it tabulates their distances to
every place, so that a row then costs one look-up, one maximum and one pooling step.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from bregcore._kernels.arrays cimport address, doubles, floats, indices, int32s, intp
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.product cimport real, vector
from bregcore._kernels.simd cimport (
    LANES, less, less_f, lowest_bit, splat, splat_f, vd, vf, vmax, vmax_f, vmin, vmin_f, where,
    where_f)

cdef enum:
    STRIP = 2  # vectors of landmarks: with more, the pooled values outgrow the L2 cache
    BATCH = 4  # graphs per pass over the pooled values
    TILE_ROWS = 64  # transposed at a time, from the L1 cache
    TASK_ROWS = 512  # hung by one task


def hang(distances, neighbors, places):
    """Hang each row on the first entry of its list that a graph has sampled.

    `places` (T, n) is each stored row's place in each graph, or −1. Returns the rows' places and
    lengths (T, len(neighbors)); the place is −1 where the list has no sample.
    """
    cdef _Hang job = _Hang(distances, neighbors, places)
    job.run()
    return job.places, job.lengths


def pool(gaps, places, lengths, landmark_places, landmark_lengths, bint mean, out):
    """out[l, i] = the least or mean distance from landmark l to row i, in the type of `gaps`."""
    _Pool(gaps, places, lengths, landmark_places, landmark_lengths, mean, out).run()
    return out


cdef class _Hang(Job):
    """A task is a block of rows in 64 graphs, which are the bits of one word per stored row."""

    cdef intp n, k, n_stored, n_graphs
    cdef object places, lengths, members
    cdef const double* distances
    cdef const intp* neighbors
    cdef const int32_t* stored_places
    cdef const uint64_t* words
    cdef int32_t* out_places
    cdef double* out_lengths

    def __init__(self, distances, neighbors, places):
        self.n, self.k = distances.shape
        self.n_graphs, self.n_stored = places.shape
        self.distances, self.neighbors = doubles(distances), indices(neighbors)
        self.stored_places = int32s(places)
        self.members = np.zeros((blocks_of(self.n_graphs, 64), self.n_stored), np.int64)
        cdef uint64_t* words = <uint64_t*>indices(self.members)
        cdef intp graph, row
        for graph in range(self.n_graphs):
            for row in range(self.n_stored):
                words[graph // 64 * self.n_stored + row] |= (
                    <uint64_t>(self.stored_places[graph * self.n_stored + row] >= 0) << graph % 64)
        self.words = words
        self.places = np.full((self.n_graphs, self.n), -1, np.int32)
        self.lengths = np.empty((self.n_graphs, self.n))
        self.out_places, self.out_lengths = int32s(self.places), doubles(self.lengths)
        self.plan(len(self.members) * blocks_of(self.n, TASK_ROWS), 4 * self.places.size, 0)

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp n_blocks = blocks_of(self.n, TASK_ROWS), row, at, graph, neighbor
        cdef intp word = index // n_blocks, start = index % n_blocks * TASK_ROWS
        cdef uint64_t waiting, hits
        for row in range(start, min(start + TASK_ROWS, self.n)):
            waiting = ~0ULL >> max(64 * (word + 1) - self.n_graphs, 0)
            for at in range(row * self.k, (row + 1) * self.k):
                neighbor = self.neighbors[at]
                if neighbor < 0 or not waiting:
                    break
                hits = waiting & self.words[word * self.n_stored + neighbor]
                waiting ^= hits
                while hits:
                    graph = 64 * word + lowest_bit(hits)
                    hits &= hits - 1
                    self.out_places[graph * self.n + row] = (
                        self.stored_places[graph * self.n_stored + neighbor])
                    self.out_lengths[graph * self.n + row] = self.distances[at]
        return 0


cdef class _Pool(Job):
    cdef intp n_graphs, n_places, n, n_landmarks, width
    cdef bint mean, single, out_single
    cdef const void* gaps
    cdef const int32_t* places
    cdef const void* lengths
    cdef const int32_t* landmark_places
    cdef const void* landmark_lengths
    cdef void* out

    def __init__(self, gaps, places, lengths, landmark_places, landmark_lengths, bint mean, out):
        self.n_graphs, self.n_places = gaps.shape
        self.n_landmarks, self.n = out.shape
        self.mean, self.single, self.out_single = mean, gaps.itemsize == 4, out.itemsize == 4
        self.places, self.landmark_places = int32s(places), int32s(landmark_places)
        self.gaps, self.out = address(gaps), address(out)
        if self.single:
            self.lengths, self.landmark_lengths = floats(lengths), floats(landmark_lengths)
        else:
            self.lengths, self.landmark_lengths = doubles(lengths), doubles(landmark_lengths)
        self.width = STRIP * LANES * (1 + self.single)
        self.plan(blocks_of(self.n_landmarks, self.width), out.size * (1 + 0.05 * self.n_graphs),
                  (self.n + min(BATCH, self.n_graphs) * self.n_places) * STRIP * sizeof(vd))

    cdef int task(self, intp index, int thread) except -1 nogil:
        if self.single:
            return _strip(self, index, thread, <vf*>self.scratch(thread), <float*>self.gaps)
        return _strip(self, index, thread, <vd*>self.scratch(thread), <double*>self.gaps)


cdef inline int _strip(_Pool job, intp index, int thread, vector* pooled,
                       const real* gaps) except -1 nogil:
    cdef vector* tables = pooled + job.n * STRIP
    cdef intp t, count, graph = 0, first = index * job.width
    cdef const real* lengths
    for t in range(job.n * job.width):
        (<real*>pooled)[t] = 0 if job.mean else INFINITY
    while graph < job.n_graphs:
        count = BATCH if graph + BATCH <= job.n_graphs else 1
        for t in range(count):
            _tabulate(job, graph + t, first, tables + t * job.n_places * STRIP, gaps)
        lengths = <const real*>job.lengths + graph * job.n
        if count == 1:
            _absorb(job, graph, 1, job.mean, tables, lengths, pooled)
        elif job.mean:
            _absorb(job, graph, BATCH, True, tables, lengths, pooled)
        else:
            _absorb(job, graph, BATCH, False, tables, lengths, pooled)
        graph += count
        if job.poll(thread):
            return 0
    _write(job, first, <const real*>pooled)
    return 0


cdef inline void _tabulate(_Pool job, intp graph, intp first, vector* table,
                           const real* gaps) noexcept nogil:
    """table[p] = the distances from the strip's landmarks to place p: a sweep each way."""
    cdef vector homes[STRIP]
    cdef vector lengths[STRIP]
    cdef vector widest[STRIP]
    cdef intp lane, at, p, s, m = job.n_places
    for lane in range(job.width):
        at = graph * job.n_landmarks + min(first + lane, job.n_landmarks - 1)
        (<real*>homes)[lane] = job.landmark_places[at]
        (<real*>lengths)[lane] = (<const real*>job.landmark_lengths)[at]
    gaps += graph * m
    for s in range(STRIP):
        widest[s] = lengths[s]
    for p in range(m):
        for s in range(STRIP):
            table[p * STRIP + s] = widest[s] = _cross(widest[s], gaps[p], homes[s], p)
    for s in range(STRIP):
        widest[s] = lengths[s]
    for p in range(m - 2, -1, -1):
        for s in range(STRIP):
            widest[s] = _cross(widest[s], gaps[p + 1], -homes[s], -p)
            table[p * STRIP + s] = _greater(table[p * STRIP + s], widest[s])


cdef inline void _absorb(_Pool job, intp graph, int count, bint mean, const vector* tables,
                         const real* lengths, vector* pooled) noexcept nogil:
    """Pool `count` graphs into every row's values."""
    cdef intp i, g, s, n = job.n, m = job.n_places
    cdef const int32_t* places = job.places + graph * n
    cdef const vector* entry
    cdef double share = 1.0 / job.n_graphs
    cdef vector value
    cdef vector values[STRIP]
    for i in range(n):
        for s in range(STRIP):
            values[s] = pooled[i * STRIP + s]
        for g in range(count):
            entry = tables + (g * m + places[g * n + i]) * STRIP
            for s in range(STRIP):
                value = _at_least(entry[s], lengths[g * n + i])
                values[s] = _add(values[s], value, share) if mean else _lesser(values[s], value)
        for s in range(STRIP):
            pooled[i * STRIP + s] = values[s]


cdef inline void _write(_Pool job, intp first, const real* pooled) noexcept nogil:
    cdef intp top, lane, i, n = job.n, width = job.width
    for top from 0 <= top < n by TILE_ROWS:
        for lane in range(min(width, job.n_landmarks - first)):
            for i in range(top, min(top + TILE_ROWS, n)):
                if job.out_single:
                    (<float*>job.out)[(first + lane) * n + i] = <float>pooled[i * width + lane]
                else:
                    (<double*>job.out)[(first + lane) * n + i] = pooled[i * width + lane]


cdef inline vector _cross(vector widest, double gap, vector homes, intp place) noexcept nogil:
    """Take in a gap, in the lanes whose home lies before this place."""
    if vector is vf:
        return where_f(less_f(homes, splat_f(place)), _at_least(widest, gap), widest)
    else:
        return where(less(homes, splat(place)), _at_least(widest, gap), widest)


cdef inline vector _at_least(vector a, double floor) noexcept nogil:
    if vector is vf:
        return vmax_f(a, splat_f(<float>floor))
    else:
        return vmax(a, splat(floor))


cdef inline vector _greater(vector a, vector b) noexcept nogil:
    if vector is vf:
        return vmax_f(a, b)
    else:
        return vmax(a, b)


cdef inline vector _lesser(vector a, vector b) noexcept nogil:
    if vector is vf:
        return vmin_f(a, b)
    else:
        return vmin(a, b)


cdef inline vector _add(vector total, vector value, double share) noexcept nogil:
    if vector is vf:
        return total + value * splat_f(<float>share)
    else:
        return total + value * splat(share)
