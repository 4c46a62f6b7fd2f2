"""The min-max product of two square float64 matrices, a panel of columns at a time."""

import numpy as np

from libc.math cimport INFINITY

from bregcore._kernels.arrays cimport doubles, intp
from bregcore._kernels.parallel cimport Job, blocks_of
from bregcore._kernels.simd cimport LANES, splat, vd, vmax, vmin

cdef enum:
    ROWS = 4  # by STRIP vectors: a tile that fits 16 registers beside its operands
    STRIP = 2


def minimax_product(A, B):
    """[i, j] = min over k of max(A[i, k], B[k, j]), for two powers of one symmetric matrix.

    Such a product is symmetric, so only half of it is computed.
    """
    out = np.empty_like(A)
    _Product(A, B, out).run()
    return out


cdef class _Product(Job):
    cdef const double* A
    cdef const double* B
    cdef double* out
    cdef intp n

    def __init__(self, A, B, out):
        self.A, self.B, self.out, self.n = doubles(A), doubles(B), doubles(out), len(A)
        self.plan(blocks_of(self.n, STRIP * LANES), 0.05 * self.n * A.size,
                  self.n * STRIP * sizeof(vd))

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef intp k, i, n = self.n, left = index * STRIP * LANES
        cdef intp width = min(STRIP * LANES, n - left)
        cdef double* panel = <double*>self.scratch(thread)
        for k in range(n):
            for i in range(STRIP * LANES):
                panel[k * STRIP * LANES + i] = self.B[k * n + left + min(i, width - 1)]
        for i from left <= i < n by ROWS:
            self._tile(i, left, width, <const vd*>panel)
            if self.poll(thread):
                break
        return 0

    cdef void _tile(self, intp top, intp left, intp width, const vd* panel) noexcept nogil:
        cdef vd least[ROWS * STRIP]
        cdef vd spilled[ROWS * STRIP]  # read by lane, so that `least` can stay in registers
        cdef intp k, r, s, n = self.n
        cdef vd first_leg
        for s in range(ROWS * STRIP):
            least[s] = splat(INFINITY)
        for k in range(n):
            for r in range(ROWS):
                first_leg = splat(self.A[min(top + r, n - 1) * n + k])
                for s in range(STRIP):
                    least[r * STRIP + s] = vmin(least[r * STRIP + s],
                                                vmax(first_leg, panel[k * STRIP + s]))
        for s in range(ROWS * STRIP):
            spilled[s] = least[s]
        for r in range(min(ROWS, n - top)):
            for s in range(width):
                self.out[(top + r) * n + left + s] = self.out[(left + s) * n + top + r] = (
                    (<double*>spilled)[r * STRIP * LANES + s])
