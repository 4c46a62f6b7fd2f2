"""Euclidean balls: those of a tree's nodes, and the distance from a point to a stored one.

A row is a ball, in float64: its centre, then its radius.
"""

import numpy as np

from libc.float cimport DBL_MAX
from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport Matrix, Picks, address, doubles, entry, intp, pick
from bregcore._kernels.form cimport Form, leeway
from bregcore._kernels.simd cimport splat, vd, vmax, vmin, vsqrt
from bregcore._kernels.tree cimport Node


cdef class BallForm(Form):
    """max(0, ‖q − c‖ − r). A query has a last column too, which is not read."""

    cdef Form distance

    def __init__(self, Form euclidean not None):
        self.distance, self.bounded = euclidean, True
        self.cost, self.rounding = euclidean.cost, euclidean.rounding

    cdef intp columns(self, intp width) noexcept nogil:
        return width - 1

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef Matrix points = x.matrix[0], centers = y.matrix[0]
        cdef intp t, d = centers.width - 1
        points.width = centers.width = d
        x.matrix, y.matrix = &points, &centers
        self.distance.measure(x, y, count, out)
        for t in range(count):
            out[t] = max(out[t] - entry(pick(&y, t), d), 0.0)
        return 0

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        # The subtraction cancels, so the distance's rounding and underflow come off before it.
        cdef double shrink = 1 - leeway(self, width)
        cdef int v
        self.distance.bound(packet, n_vectors, lower, upper, width - 1, out)
        for v in range(2):
            out[v] = vsqrt(vmin(out[v], splat(DBL_MAX))) * shrink - 1e-145
            out[v] = vmax(out[v] - upper[width - 1], splat(0))


cdef class SquarelessForm(Form):
    """The Euclidean distance where its square is out of range: a box's widest gap bounds it."""

    cdef Form distance, widest_gap

    def __init__(self, Form euclidean not None, Form chebyshev not None):
        self.distance, self.widest_gap, self.bounded = euclidean, chebyshev, True
        self.cost, self.rounding = euclidean.cost, euclidean.rounding

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        return self.distance.measure(x, y, count, out)

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        self.widest_gap.bound(packet, n_vectors, lower, upper, width, out)


def node_balls(nodes, balls):
    """A ball for each node of a tree over these, whose squares must be in range.

    A leaf's is centred on the box around its own. Any other is the smallest around its children's.
    """
    cdef intp index, i, j, d = balls.shape[1] - 1
    result = np.zeros((len(nodes), d + 1))
    cdef const Node* node
    cdef const Node* first = <Node*>address(nodes)
    cdef const double* stored = doubles(balls)
    cdef double* found = doubles(result)
    cdef double* ball
    cdef double least, greatest
    for index in reversed(range(len(nodes))):
        node, ball = first + index, found + index * (d + 1)
        if node.left >= 0:
            enclose(found + node.left * (d + 1), found + node.right * (d + 1), d, ball)
            _widen(ball, found + node.left * (d + 1), d)  # by what rounding moved the centre
            _widen(ball, found + node.right * (d + 1), d)
        elif node.size:
            for j in range(d):
                least, greatest = INFINITY, -INFINITY
                for i in range(node.start * (d + 1), (node.start + node.size) * (d + 1), d + 1):
                    least = min(least, stored[i + j] - stored[i + d])
                    greatest = max(greatest, stored[i + j] + stored[i + d])
                ball[j] = 0.5 * (least + greatest)
            for i in range(node.start, node.start + node.size):
                _widen(ball, stored + i * (d + 1), d)
    return result


cdef inline void _widen(double* ball, const double* inner, intp d) noexcept nogil:
    ball[d] = max(ball[d], separation(ball, inner, d) + inner[d])
