"""Labels for the rows, dense or sparse, that are at inf from every centre.

Each goes to the centre with the least mass on zeros, and among those the least finite part. That is
the nearest one in the limit where the zeros are raised by a vanishing amount. The centres have a
line per column. Mirrored poles add as many lines again, for 1 − c.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport (
    Matrix, Sparse, as_matrix, doubles, entry, int32s, intp, row_of)
from bregcore._kernels.elementary cimport log
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, less, load, load_part, mask, splat, store, vd, where)

cdef enum:
    TASK_ROWS = 64

# Masses this close, relative to the whole, are equal but for the order in which they were added.
cdef double TIE = 1e-12


def place_unreached(poles, rows, centers, labels):
    """Replace each label of −1."""
    _Place(poles, rows, centers, labels).run()


cdef class _Place(Job):
    cdef Matrix rows
    cdef object arrays
    cdef const double* lines
    cdef const double* totals
    cdef int32_t* labels
    cdef intp k
    cdef bint of_center, of_row, mirrored

    def __init__(self, poles, rows, centers, labels):
        self.rows, self.labels, self.k = as_matrix(rows), int32s(labels), len(centers)
        self.of_center, self.of_row, self.mirrored = poles.of_center, poles.of_row, poles.mirrored
        points = np.hstack([centers, 1 - centers]) if self.mirrored else centers
        self.arrays = np.ascontiguousarray(points.T), points.sum(axis=1)
        self.lines, self.totals = doubles(self.arrays[0]), doubles(self.arrays[1])
        self.plan(blocks_of(self.rows.n, TASK_ROWS), rows.nbytes * (0.3 + 0.03 * self.k),
                  2 * (self.k + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef double* mass = <double*>self.scratch(thread)
        cdef double* finite = mass + self.k + LANES
        cdef double whole, least, lowest
        cdef intp i, c
        for i in range(index * TASK_ROWS, min((index + 1) * TASK_ROWS, self.rows.n)):
            if self.labels[i] >= 0:
                continue
            for c in range(self.k):  # as for a row of zeros
                mass[c], finite[c] = self.of_row * self.totals[c], self.of_center * self.totals[c]
            whole, least = self._add_row(i, mass, finite), INFINITY
            for c in range(self.k):
                least = min(least, mass[c])
            self.labels[i], lowest = 0, INFINITY
            for c in range(self.k):
                if (mass[c] <= least + TIE * (whole + self.of_row * self.totals[c])
                        and finite[c] < lowest):
                    self.labels[i], lowest = c, finite[c]
            if self.poll(thread):
                break
        return 0

    cdef double _add_row(self, intp i, double* mass, double* finite) noexcept nogil:
        """Take in row i, and return its sum."""
        cdef const Sparse* sparse = self.rows.sparse
        cdef intp j, d = self.rows.width, t = sparse.starts[i] if sparse else 0
        cdef intp stop = sparse.starts[i + 1] if sparse else 0
        cdef double x, whole = 0
        if sparse and not (self.mirrored or sparse.fills[i]):
            for j in range(t, stop):
                whole += self._add(sparse.values[j], sparse.columns[j], mass, finite)
            return whole
        for j in range(d):
            x = sparse.fills[i] if sparse else entry(row_of(&self.rows, i), j)
            if t < stop and sparse.columns[t] == j:
                x, t = sparse.values[t], t + 1
            whole += self._add(x, j, mass, finite)
            whole += self._add(self.mirrored * (1 - x), d + j, mass, finite)
        return whole

    cdef double _add(self, double x, intp column, double* mass, double* finite) noexcept nogil:
        """Put x in place of a zero. The terms are x log(x/c) − x + c, and c log(c/x) − c + x."""
        if not x:
            return 0
        cdef intp c
        cdef vd center, own = splat(self.of_center * x), other, zero = splat(0)
        cdef vd log_x = log(splat(x))
        cdef mask used
        for c from 0 <= c < self.k by LANES:
            center = load_part(self.lines + column * self.k + c, self.k - c)
            used, other = less(zero, center), <double>self.of_row * center
            store(mass + c, load(mass + c) + where(used, -other, own))
            if bits(used):
                store(finite + c, load(finite + c) + where(
                    used, (own - other) * (log_x - log(center)) - own - other, zero))
        return x
