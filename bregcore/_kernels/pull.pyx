"""One pass of the geometric median: what the rows' unit vectors add up to, seen from a centre.

Each task writes one row of sums, [Σ w‖x − c‖, Σ w/‖x − c‖, weight at c, Σ w (x − c)/‖x − c‖], and
its nearest row. Distances are in units of `scale`, so the sums stay in range.
"""

import numpy as np

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport (
    Matrix, Row, as_matrix, doubles, entries, indices, intp, repeated, row_of, rows_from)
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, load_part, splat, store_part, vd

cdef enum:
    TASK_VALUES = 1 << 16
    CHUNK = 64  # rows that are measured, then added while they are still in the cache

# A row this close, in units of the scale, counts as at the centre: 1/distance must stay finite.
cdef double TOUCHING = 1e-280


def pull_of_rows(Form euclidean, rows, center, weights, double scale):
    """The sums, and the distance and position of the nearest row that has weight."""
    cdef _Pull job = _Pull(euclidean, rows, center, weights, scale)
    job.run()
    best = job.least.argmin()
    return job.sums.sum(axis=0), job.least[best], job.nearest[best]


cdef class _Pull(Job):
    cdef Form form
    cdef Matrix rows, center
    cdef const double* weights
    cdef double per_scale
    cdef intp block
    cdef object sums, least, nearest
    cdef double* out_sums
    cdef double* out_least
    cdef intp* out_nearest

    def __init__(self, Form form, rows, center, weights, double scale):
        self.form, self.rows, self.center = form, as_matrix(rows), as_matrix(center)
        self.weights, self.per_scale = doubles(weights), 1 / scale
        self.block = blocks_of(TASK_VALUES, self.rows.width * CHUNK) * CHUNK
        cdef intp n_tasks = blocks_of(self.rows.n, self.block)
        self.sums = np.empty((n_tasks, 3 + self.rows.width))
        self.least, self.nearest = np.empty(n_tasks), np.empty(n_tasks, np.int64)
        self.out_sums, self.out_least = doubles(self.sums), doubles(self.least)
        self.out_nearest = indices(self.nearest)
        self.plan(n_tasks, self.rows.n * (4 + 0.3 * self.rows.width),
                  (self.rows.width + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double distances[CHUNK]
        cdef double shares[CHUNK]
        cdef intp start, t, j, n, d = self.rows.width, nearest = 0
        cdef intp stop = min((index + 1) * self.block, self.rows.n)
        cdef double* pull = <double*>self.scratch(thread)
        cdef double weight, distance, cost = 0, stiffness = 0, held = 0, least = INFINITY
        cdef Row center = row_of(&self.center, 0)
        cdef vd origin, part
        for j in range(d):
            pull[j] = 0
        for start from index * self.block <= start < stop by CHUNK:
            n = min(CHUNK, stop - start)
            self.form.measure(rows_from(&self.rows, start), repeated(&self.center, 0), n, distances)
            for t in range(n):
                weight = self.weights[start + t] if self.weights else 1
                distance, shares[t] = distances[t] * self.per_scale, 0
                if not weight:
                    continue
                if distance < least:
                    least, nearest = distance, start + t
                if distance < TOUCHING:
                    held += weight
                else:
                    shares[t] = weight / distance
                    cost += weight * distance
                    stiffness += shares[t]
            for j from 0 <= j < d by LANES:
                origin, part = entries(center, j, d), splat(0)
                for t in range(n):
                    if shares[t]:
                        part += shares[t] * (
                            (entries(row_of(&self.rows, start + t), j, d) - origin)
                            * self.per_scale)
                store_part(pull + j, load_part(pull + j, d - j) + part, d - j)

        cdef double* sums = self.out_sums + index * (3 + d)
        sums[0], sums[1], sums[2] = cost, stiffness, held
        for j in range(d):
            sums[3 + j] = pull[j]
        self.out_least[index], self.out_nearest[index] = least, nearest
        return 0
