"""One pass of the geometric median: what the rows' unit vectors add up to, seen from a centre.

Each task writes one row of results: the distance and position of its nearest row, and then the sums
[Σ w‖x − c‖, Σ w/‖x − c‖, weight at c, Σ w (x − c)/‖x − c‖]. Distances are in units of `scale`, so
the sums stay in range.
"""

import numpy as np

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, entries, intp, repeated, row_of, rows_from)
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, first_lanes, less, load, load_part, lowest_bit, mask, smallest,
    splat, store, store_part, total, vd, where)

cdef enum:
    TASK_VALUES = 1 << 16
    CHUNK = 64  # rows that are measured, then added while they are still in the cache

# A row this close, in units of the scale, counts as at the centre: 1/distance must stay finite.
cdef double TOUCHING = 1e-280


def pull_of_rows(Form euclidean, rows, center, weights, double scale):
    """The sums, and the distance and position of the nearest row that has weight."""
    cdef _Pull job = _Pull(euclidean, rows, center, weights, scale)
    job.run()
    distance, nearest = job.results[job.results[:, 0].argmin(), :2]
    return job.results[:, 2:].sum(axis=0), distance, int(nearest)


cdef class _Pull(Job):
    cdef Form form
    cdef Matrix rows, center
    cdef const double* weights
    cdef double per_scale
    cdef intp block
    cdef object results
    cdef double* out

    def __init__(self, Form form, rows, center, weights, double scale):
        self.form, self.rows, self.center = form, as_matrix(rows), as_matrix(center)
        self.weights, self.per_scale = doubles(weights), 1 / scale
        self.block = blocks_of(TASK_VALUES, self.rows.width * CHUNK) * CHUNK
        cdef intp n_tasks = blocks_of(self.rows.n, self.block)
        self.results = np.empty((n_tasks, 5 + self.rows.width))
        self.out = doubles(self.results)
        self.plan(n_tasks, self.rows.n * (4 + 0.3 * self.rows.width),
                  (self.rows.width + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double shares[CHUNK]  # first each row's distance, and then its weight over that
        cdef intp start, t, j, n, d = self.rows.width, nearest = 0
        cdef intp stop = min((index + 1) * self.block, self.rows.n)
        cdef double* pull = <double*>self.scratch(thread)
        cdef double least = INFINITY
        cdef vd weight, distance, share, cost = splat(0), stiffness = splat(0), held = splat(0)
        cdef mask apart
        for j in range(d):
            pull[j] = 0
        for start from index * self.block <= start < stop by CHUNK:
            n = min(CHUNK, stop - start)
            self.form.measure(repeated(&self.center, 0), rows_from(&self.rows, start), n, shares)
            for t from 0 <= t < n by LANES:
                weight = (load_part(self.weights + start + t, n - t) if self.weights
                          else where(first_lanes(n - t), splat(1), splat(0)))
                distance = where(less(splat(0), weight), load(shares + t) * self.per_scale,
                                 splat(INFINITY))
                if bits(less(distance, splat(least))):
                    least = smallest(distance)
                    nearest = start + t + lowest_bit(bits(equal(distance, splat(least))))
                apart = at_most(splat(TOUCHING), distance)
                share = where(apart, weight / distance, splat(0))
                store(shares + t, share)
                held += where(apart, splat(0), weight)
                cost += where(less(splat(0), weight), weight * distance, splat(0))
                stiffness += share
            for j from 0 <= j < d by LANES:
                store_part(pull + j, load_part(pull + j, d - j) + self._pull(start, n, j, shares),
                           d - j)

        cdef double* out = self.out + index * (5 + d)
        out[:5] = [least, nearest, total(cost), total(stiffness), total(held)]
        for j in range(d):
            out[5 + j] = pull[j]
        return 0

    cdef inline vd _pull(self, intp start, intp n, intp j, const double* shares) noexcept nogil:
        """The sum of share · (x − c) over n rows, in the columns from j on."""
        cdef intp t, d = self.rows.width
        cdef vd origin = entries(row_of(&self.center, 0), j, d), latest = splat(0), other = splat(0)
        cdef vd gap
        for t in range(n):
            if shares[t]:  # two sums take turns, so that neither waits for its last addition
                gap = (entries(row_of(&self.rows, start + t), j, d) - origin) * self.per_scale
                latest, other = other + shares[t] * gap, latest
        return latest + other
