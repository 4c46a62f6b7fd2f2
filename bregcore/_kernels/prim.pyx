"""Prim's algorithm, for many samples of the same rows at once: a task each.

The rows outside the tree stay packed at the front of three arrays: the row, its least distance to
the tree, and the tree's row at that distance. Ties are broken as in edges.pxd.
"""

import numpy as np

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport (
    Matrix, as_matrix, doubles, entry, indices, intp, repeated, row_of, rows_at)
from bregcore._kernels.edges cimport edge, lighter
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, first_lanes, largest, load_part, lowest_bit, splat, vd, vmin, where)


cdef struct Outside:
    intp count
    intp* rows
    intp* parents
    double* lengths


def prim(Form form, rows, samples):
    """The trees of the ascending samples (T, m): weights (T, m − 1) and edges (T, m − 1, 2).

    With no form, `rows` holds the distances themselves: square, or condensed if 1-D.
    """
    cdef _Prim job = _Prim(form, rows, samples)
    job.run()
    return job.weights, job.edges


cdef class _Prim(Job):
    cdef Form form
    cdef Matrix rows
    cdef intp size
    cdef intp n_condensed  # the rows that a condensed matrix stands for, or 0
    cdef const intp* samples
    cdef object weights, edges
    cdef double* out_weights
    cdef intp* out_edges

    def __init__(self, Form form, rows, samples):
        self.form, self.samples, self.size = form, indices(samples), samples.shape[1]
        if form is None and rows.ndim == 1:
            self.n_condensed, rows = int((2 * len(rows)) ** 0.5) + 1, rows[None]
        self.rows = as_matrix(rows)
        self.weights = np.empty((len(samples), self.size - 1))
        self.edges = np.empty((len(samples), self.size - 1, 2), np.int64)
        self.out_weights, self.out_edges = doubles(self.weights), indices(self.edges)
        cdef double pair = 1 if form is None else 2 + form.cost * self.rows.width
        self.plan(len(samples), pair * samples.size * self.size / 2, 4 * self.size * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, step, m = self.size, newest = self.samples[index * m]
        cdef intp* memory = <intp*>self.scratch(thread)
        cdef Outside outside = Outside(m - 1, memory, memory + m, <double*>(memory + 2 * m))
        cdef double* values = outside.lengths + m
        for t in range(m - 1):
            outside.rows[t] = self.samples[index * m + t + 1]
            outside.parents[t], outside.lengths[t] = newest, INFINITY
        for step in range(index * (m - 1), (index + 1) * (m - 1)):
            self._measure(newest, &outside, values)
            t = _nearest(&outside, _relax(&outside, newest, values))
            newest, self.out_weights[step] = outside.rows[t], outside.lengths[t]
            self.out_edges[2 * step] = min(newest, outside.parents[t])
            self.out_edges[2 * step + 1] = max(newest, outside.parents[t])
            _remove(&outside, t)
            if step % 8 == 0 and self.poll(thread):
                break
        return 0

    cdef int _measure(self, intp row, const Outside* outside, double* out) except -1 nogil:
        cdef intp t, i, j, n = self.n_condensed
        if self.form is not None:
            return self.form.measure(repeated(&self.rows, row), rows_at(&self.rows, outside.rows),
                                     outside.count, out)
        if n:
            for t in range(outside.count):
                i, j = min(row, outside.rows[t]), max(row, outside.rows[t])
                out[t] = entry(row_of(&self.rows, 0), i * n + j - (i + 1) * (i + 2) // 2)
        else:
            for t in range(outside.count):
                out[t] = entry(row_of(&self.rows, row), outside.rows[t])
        return 0


cdef inline double _relax(Outside* outside, intp newest, const double* values) noexcept nogil:
    """Hang rows on the newest row of the tree where that is nearer, and return the least length."""
    cdef intp start, t, n = outside.count
    cdef unsigned nearer
    cdef vd value, length, least = splat(INFINITY)
    for start from 0 <= start < n by LANES:
        value = load_part(values + start, n - start)
        length = load_part(outside.lengths + start, n - start)
        least = where(first_lanes(n - start), vmin(least, vmin(value, length)), least)
        nearer = bits(at_most(value, length) & first_lanes(n - start))
        while nearer:
            t = start + lowest_bit(nearer)
            nearer &= nearer - 1
            if values[t] < outside.lengths[t] or newest < outside.parents[t]:
                outside.lengths[t], outside.parents[t] = values[t], newest
    return -largest(-least)


cdef inline intp _nearest(const Outside* outside, double least) noexcept nogil:
    cdef intp start, t, best = -1, n = outside.count
    cdef unsigned tied
    for start from 0 <= start < n by LANES:
        tied = bits(at_most(load_part(outside.lengths + start, n - start), splat(least))
                    & first_lanes(n - start))
        while tied:
            t = start + lowest_bit(tied)
            tied &= tied - 1
            if best < 0 or lighter(edge(least, outside.rows[t], outside.parents[t]),
                                   edge(least, outside.rows[best], outside.parents[best])):
                best = t
    return best


cdef inline void _remove(Outside* outside, intp t) noexcept nogil:
    outside.count -= 1
    outside.rows[t] = outside.rows[outside.count]
    outside.parents[t] = outside.parents[outside.count]
    outside.lengths[t] = outside.lengths[outside.count]
