"""Prim's algorithm, for many samples of the same rows at once: a task each.

The rows outside the tree stay packed, in ascending order, so that a matrix is read forward. Each
has its lightest edge to the tree: a length, and the two ends as one number, low · n + high. That is
exact in a double for as many rows as quadratic time allows, and breaks ties as edges.pxd says.
"""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.string cimport memmove

from bregcore._kernels.arrays cimport Matrix, doubles, indices, intp
from bregcore._kernels.edges cimport as_source, weigh
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport (
    LANES, bits, equal, largest, less, load, lowest_bit, mask, splat, store, vd, vmax, vmin, where)


cdef struct Outside:
    intp count
    intp* rows
    double* numbers  # the same rows
    double* lengths  # these two are followed by a vector of inf
    double* ends


def prim(Form form, rows, intp n, samples):
    """The trees of the ascending samples (T, m) of n rows: weights, edges and the rows' order.

    Step t takes in row order[t + 1] by edge t. With no form, `rows` holds the distances
    themselves: square, or condensed if 1-D.
    """
    cdef _Prim job = _Prim(form, rows, n, samples)
    job.run()
    return job.results


cdef class _Prim(Job):
    cdef Form form
    cdef Matrix rows
    cdef intp n, size
    cdef const intp* samples
    cdef tuple results
    cdef double* weights
    cdef intp* edges
    cdef intp* order

    def __init__(self, Form form, rows, intp n, samples):
        self.form, self.rows, self.n, self.samples = form, as_source(rows), n, indices(samples)
        n_trees, m = samples.shape
        weights, edges, order = self.results = (
            np.empty((n_trees, m - 1)), np.empty((n_trees, m - 1, 2), np.int64), samples.copy())
        self.weights, self.edges, self.order = doubles(weights), indices(edges), indices(order)
        self.size = m
        cdef double pair = 1 if form is None else 2 + form.cost * self.rows.width
        self.plan(n_trees, pair * samples.size * m / 2, 5 * (m + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, step, m = self.size, room = m + LANES, newest = self.samples[index * m]
        cdef double* values = <double*>self.scratch(thread)
        cdef Outside outside = Outside(m - 1, <intp*>(values + room), values + 2 * room,
                                       values + 3 * room, values + 4 * room)
        for t in range(room):
            outside.numbers[t] = outside.rows[t] = self.samples[index * m + min(t + 1, m - 1)]
            outside.lengths[t] = outside.ends[t] = INFINITY
        for step in range(index * (m - 1), (index + 1) * (m - 1)):
            weigh(self.form, &self.rows, self.n, newest, outside.rows, outside.count, values)
            t = _relax(&outside, self.n, newest, values)
            self.order[step + index + 1] = newest = outside.rows[t]
            self.weights[step] = outside.lengths[t]
            self.edges[2 * step] = <intp>outside.ends[t] // self.n
            self.edges[2 * step + 1] = <intp>outside.ends[t] % self.n
            _remove(&outside, t)
            if step % 8 == 7 and self.poll(thread):
                break
        return 0


cdef inline intp _relax(Outside* outside, double n, double newest, double* values) noexcept nogil:
    """Hang rows on the newest row of the tree where that is lighter, and find the lightest."""
    cdef intp t, count = outside.count
    cdef double* lengths = outside.lengths
    cdef double* ends = outside.ends
    cdef vd value, length, number, pair, held, least = splat(INFINITY), first = splat(INFINITY)
    cdef mask lighter
    store(values + count, splat(NAN))
    for t from 0 <= t < count by LANES:
        value, length, number = load(values + t), load(lengths + t), load(outside.numbers + t)
        pair, held = vmin(number, splat(newest)) * n + vmax(number, splat(newest)), load(ends + t)
        lighter = less(value, length) | equal(value, length) & less(pair, held)
        store(ends + t, where(lighter, pair, held))
        store(lengths + t, vmin(value, length))
        least = vmin(vmin(value, length), least)
    least = splat(-largest(-least))
    for t from 0 <= t < count by LANES:
        first = vmin(where(equal(load(lengths + t), least), load(ends + t), splat(INFINITY)), first)
    first = splat(-largest(-first))
    for t from 0 <= t < count by LANES:
        if bits(equal(load(ends + t), first)):
            return t + lowest_bit(bits(equal(load(ends + t), first)))
    return 0


cdef inline void _remove(Outside* outside, intp t) noexcept nogil:
    cdef size_t later = (outside.count - t) * sizeof(double)  # with the first of the padding
    outside.count -= 1
    memmove(outside.rows + t, outside.rows + t + 1, later)
    memmove(outside.numbers + t, outside.numbers + t + 1, later)
    memmove(outside.lengths + t, outside.lengths + t + 1, later)
    memmove(outside.ends + t, outside.ends + t + 1, later)
