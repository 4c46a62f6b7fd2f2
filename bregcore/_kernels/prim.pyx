"""Prim's algorithm, for many samples of the same rows at once: a task each.

The rows outside the tree stay packed, in ascending order, so that a matrix is read forward. Each
has its lightest edge to the tree: a length, and the *anchor* at its other end. Of one row's equally
long edges, the one with the lowest anchor comes first in the order of edges.pxd.
"""

import numpy as np

from libc.math cimport INFINITY, NAN
from libc.string cimport memmove

from bregcore._kernels.arrays cimport Matrix, doubles, indices, intp
from bregcore._kernels.edges cimport Ends, as_source, ends_of, weigh
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport (
    LANES, bits, equal, less, load, lowest_bit, mask, smallest, splat, store, vd, vmin, where)


cdef struct Outside:
    intp count
    intp* rows
    double* lengths  # these two are followed by a vector of inf
    double* anchors


def prim(Form form, rows, intp n, samples):
    """The trees of the ascending samples (T, m) of n rows: weights, edges and the rows' order.

    Step t takes in row order[t + 1] by edge t. With no form, `rows` holds the distances
    themselves: square, or condensed if 1-D.
    """
    n_trees, m = samples.shape
    results = np.empty((n_trees, m - 1)), np.empty((n_trees, m - 1, 2), np.int64), samples.copy()
    _Prim(form, rows, n, samples, *results).run()
    return results


cdef class _Prim(Job):
    cdef Form form
    cdef Matrix rows
    cdef intp n, size
    cdef const intp* samples
    cdef double* weights
    cdef Ends* edges
    cdef intp* order

    def __init__(self, Form form, rows, intp n, samples, weights, edges, order):
        self.form, self.rows, self.n, self.samples = form, as_source(rows), n, indices(samples)
        self.weights, self.edges = doubles(weights), <Ends*>indices(edges)
        self.order, self.size = indices(order), order.shape[1]
        cdef double pair = 1 if form is None else 2 + form.cost * self.rows.width
        self.plan(len(samples), pair * samples.size * self.size / 2,
                  4 * (self.size + LANES) * sizeof(double))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp t, step, m = self.size, room = m + LANES, newest = self.samples[index * m]
        cdef double* values = <double*>self.scratch(thread)
        cdef Outside outside = Outside(m - 1, <intp*>(values + room), values + 2 * room,
                                       values + 3 * room)
        for t in range(room):
            outside.rows[t] = self.samples[index * m + min(t + 1, m - 1)]
            outside.lengths[t], outside.anchors[t] = INFINITY, newest if t < m - 1 else INFINITY
        for step in range(index * (m - 1), (index + 1) * (m - 1)):
            weigh(self.form, &self.rows, self.n, newest, outside.rows, outside.count, values)
            t = _first_edge(&outside, _relax(&outside, newest, values))
            self.order[step + index + 1] = newest = outside.rows[t]
            self.weights[step] = outside.lengths[t]
            self.edges[step] = ends_of(newest, <intp>outside.anchors[t])
            _remove(&outside, t)
            if step % 8 == 7 and self.poll(thread):
                break
        return 0


cdef inline double _relax(Outside* outside, double newest, double* values) noexcept nogil:
    """Hang rows on the newest row of the tree where that is lighter. Returns the least length."""
    cdef intp t, count = outside.count
    cdef double* lengths = outside.lengths
    cdef double* anchors = outside.anchors
    cdef vd value, length, anchor, least = splat(INFINITY)
    cdef mask lighter
    store(values + count, splat(NAN))
    for t from 0 <= t < count by LANES:
        value, length, anchor = load(values + t), load(lengths + t), load(anchors + t)
        lighter = less(value, length) | equal(value, length) & less(splat(newest), anchor)
        store(anchors + t, where(lighter, splat(newest), anchor))
        store(lengths + t, vmin(value, length))
        least = vmin(vmin(value, length), least)
    return smallest(least)


cdef inline intp _first_edge(const Outside* outside, double length) noexcept nogil:
    """The place of the first edge of this length, in the order of edges.pxd.

    Rows ascend, so an edge precedes an earlier row's only if its anchor is below both its ends.
    """
    cdef intp t, first = 0
    cdef double low = INFINITY
    cdef unsigned hits
    cdef mask tied
    for t from 0 <= t < outside.count by LANES:
        tied = equal(load(outside.lengths + t), splat(length))
        while hits := bits(tied & less(load(outside.anchors + t), splat(low))):
            first = t + lowest_bit(hits)
            low = min(outside.anchors[first], <double>outside.rows[first])
    return first


cdef inline void _remove(Outside* outside, intp t) noexcept nogil:
    cdef size_t later = (outside.count - t) * sizeof(double)  # with the first of the padding
    outside.count -= 1
    memmove(outside.rows + t, outside.rows + t + 1, later)
    memmove(outside.lengths + t, outside.lengths + t + 1, later)
    memmove(outside.anchors + t, outside.anchors + t + 1, later)
