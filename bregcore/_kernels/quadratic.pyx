"""Forms with a quadratic part: Mahalanobis, and the weighted symmetrized divergences.

They work on strips, so that each entry of a matrix is read once for LANES rows or pairs.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY
from libc.stdlib cimport free

from bregcore._kernels.arrays cimport Picks, doubles, intp, load_strip, resized
from bregcore._kernels.doubled cimport Doubled, less_product, number, plus, rounded, sum_as
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form, Offsets
from bregcore._kernels.merge cimport measure_sparse
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    LANES, bits, equal, first_lanes, less, load_part, mask, splat, store_part, vabs, vd, vmax,
    vsqrt, where)
from bregcore._kernels.triangles cimport Square, at, factor_row

cdef enum:
    BAND = 8  # columns of a product that are summed side by side. Matrices are padded to these
    # A product whose terms are this much larger than it is made again in doubled precision. With a
    # well-conditioned matrix of d columns they are about √d times as large.
    CANCELLATION = 128


cdef class Factor:
    """R, where the form is ‖gap · R‖² = gap · W · gap, for a matrix, a diagonal or one weight W."""

    cdef readonly object root  # R in float64: lower triangular, or 1-D
    cdef object arrays
    cdef Square W, U  # U is the transpose of R
    cdef const double* norms  # of the rows of R
    cdef intp size
    cdef bint diagonal
    cdef double rounding  # of gap · R, relative to its norm

    def __init__(self, W):
        self.size, self.diagonal = len(W), W.ndim == 1
        if self.diagonal:
            self.root = np.sqrt(W)
            self.norms, self.rounding = doubles(self.root), 4 * UNIT_ROUNDOFF
            return
        cdef intp i, d = self.size, padded = blocks_of(d, BAND) * BAND
        weights = np.zeros((2, padded, padded))
        weights[:, :d, :d] = _symmetric_part(W)
        upper, norms = weights.copy(), np.sqrt(np.diag(W))
        self.W, self.U, self.norms = _square(weights, d), _square(upper, d), doubles(norms)
        for i in range(d):
            PyErr_CheckSignals()
            with nogil:
                factor_row(Doubled(splat(0), splat(0)), self.U, i)
        upper[:] = np.triu(upper)
        self.root, self.arrays = upper[0, :d, :d].T, (weights, norms)
        # Each term loses a unit to the gap, to R and to their product, and one per addition.
        self.rounding = CANCELLATION * (min(d, SUM_BLOCK) + d // SUM_BLOCK + 3) * UNIT_ROUNDOFF

    cdef vd apply(self, const vd* x, const vd* y, intp d, vd* out) noexcept nogil:
        """Write (x − y) R and return its squared norm. A null y stands for zeros."""
        cdef intp j
        cdef double norm
        cdef vd sums = splat(0)
        for j in range(d):
            norm = self.norms[min(j, self.size - 1)]
            out[j] = (x[j] - y[j] if y else x[j]) * norm if norm else splat(0)
            sums += out[j] * out[j] if self.diagonal else vabs(out[j])
        if self.diagonal:
            return sums
        # The terms of the product have norms that add up to Σ |gapᵢ| ‖Rᵢ‖.
        cdef vd squares = _product(splat(0), x, y, self.U, True, first_lanes(LANES), out)
        cdef mask cancelled = less(CANCELLATION * vsqrt(squares), sums)
        if bits(cancelled):
            squares = where(cancelled, _product(Doubled(splat(0), splat(0)), x, y, self.U, True,
                                                cancelled, out), squares)
        return squares

    cdef void lift(self, const vd* x, const vd* pivot, intp d, bint second, vd* out,
                   Offsets* offsets) noexcept nogil:
        """Add one side of ‖z − z′‖² = ‖z‖² + ‖z′‖² − ⟨z, 2z′⟩, where z = (x − pivot) R.

        Errors of ρ‖z‖ and ρ‖z′‖ move that by 2ρ ‖z − z′‖ (‖z‖ + ‖z′‖), which is at most ρ times
        the value and the two weights, as a form's `rounding` is allowed to.
        """
        cdef intp j
        cdef vd squares = self.apply(x, pivot, d, out)
        for j in range(d if second else 0):
            out[j] *= 2
        offsets.value += squares
        offsets.weight += 2 * squares


cdef class QuadraticForm(Form):
    """base(x, y) + ‖(x − y) R‖² + ‖(∇F(x) − ∇F(y)) S‖², where base and S may be None.

    `floor` holds weights w with Σ wⱼ gapⱼ² <= ‖gap · R‖² for every gap, to bound boxes.
    """

    cdef Form base
    cdef Factor R, S
    cdef object floor_array
    cdef const double* floor

    def __init__(self, Form base, Factor R not None, Factor S, floor):
        self.base, self.R, self.S = base, R, S
        self.floor_array, self.floor = floor, doubles(floor)
        self.bounded = self.liftable = True
        self.low = self.high = 1
        cdef intp size = max(0 if R.diagonal else R.size, 0 if S is None or S.diagonal else S.size)
        self.rounding = 16 * UNIT_ROUNDOFF + max(R.rounding, 0 if S is None else S.rounding)
        self.cost = 0.5 + 0.012 * size if size else 0.3
        if base is not None:
            self.rounding += base.rounding
            self.cost += 2 * base.cost
            self.poles, self.coupled = base.poles, base.coupled

    cdef intp columns(self, intp width) noexcept nogil:
        return width if self.base is None else self.base.columns(width)

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, width = x.matrix.width, d = self.columns(width)
        if x.matrix.sparse or y.matrix.sparse:
            return measure_sparse(self, None, x, y, count, out)
        if self.base is not None:
            self.base.measure(x, y, count, out)
        cdef char* memory = <char*>resized(NULL, (2 * (width + d) + 1) * sizeof(vd))
        cdef vd* first = <vd*>(memory + -<size_t>memory % sizeof(vd))
        cdef vd* second = first + width
        cdef vd* slopes = second + width
        cdef vd value
        for t from 0 <= t < count by LANES:
            load_strip(&x, t, count, width, first)
            load_strip(&y, t, count, width, second)
            value = self.R.apply(first, second, d, slopes + d)
            if self.S is not None:
                self.base.strip_slopes(first, second, width, slopes)
                value += self.S.apply(slopes, NULL, d, slopes + d)
            if self.base is not None:
                value += load_part(out + t, count - t)
            # NaN is left where an infinite gap met a zero or its opposite.
            store_part(out + t, where(equal(value, value), value, splat(INFINITY)), count - t)
        free(memory)
        return 0

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        cdef intp j, v
        cdef vd gap
        out[0] = splat(0)
        out[1] = splat(0)
        if self.base is not None:
            self.base.bound(packet, n_vectors, lower, upper, width, out)
        for v in range(n_vectors):
            for j in range(self.columns(width)):
                gap = vmax(vmax(lower[j] - packet[2 * j + v], packet[2 * j + v] - upper[j]),
                           splat(0))
                out[v] += self.floor[min(j, self.R.size - 1)] * gap * gap

    cdef intp lifted_width(self, intp width) noexcept nogil:
        cdef intp own = self.columns(width) * (1 if self.S is None else 2)
        return own if self.base is None else own + self.base.lifted_width(width)

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        cdef intp j, d = self.columns(width)
        cdef double high = 1 if self.base is None else self.base.high
        cdef Offsets offsets = Offsets(splat(0), splat(0), splat(0))
        cdef vd* slopes = out + self.lifted_width(width)
        if self.base is not None:
            offsets = self.base.lift_strip(strip, width, second, mass, pivot, out)
            # The base's lift leaves out its constant factor, which here applies to it alone.
            offsets = Offsets(high * offsets.value, high * offsets.weight, high * offsets.noise)
            for j in range(self.base.lifted_width(width) if second and high != 1 else 0):
                out[j] *= high
            out += self.base.lifted_width(width)
        self.R.lift(strip, pivot, d, second, out, &offsets)
        if self.S is not None:
            self.base.strip_slopes(strip, pivot, width, slopes)
            self.S.lift(slopes, NULL, d, second, out + d, &offsets)
        return offsets

    cdef void strip_slopes(self, const vd* x, const vd* y, intp width, vd* out) noexcept nogil:
        """(x − y) W, as it is when this is the symmetrized form of F(x) = ½ x · W · x."""
        _product(Doubled(splat(0), splat(0)), x, y, self.R.W, False, first_lanes(LANES), out)


cdef _symmetric_part(W):
    """The high and low parts of (W + Wᵀ)/2, as `two_sum` makes them."""
    half = W / 2
    high = half + half.T
    share = high - half
    return high, (half - (high - share)) + (half.T - share)


cdef Square _square(parts, intp side) except *:
    return Square(doubles(parts[0]), doubles(parts[1]), side, 1, parts.shape[2])


cdef vd _product(number zero, const vd* x, const vd* y, Square M, bint upper, mask lanes,
                 vd* out) noexcept nogil:
    """Write M (x − y) to these lanes, in the precision of `zero`, and return its squared norm."""
    cdef number sums[BAND]
    cdef number parts[BAND]
    cdef number gap
    cdef vd squares = splat(0)
    cdef intp i, start, j, r
    M.depth = 1  # as it is already, but now the compiler knows
    for i from 0 <= i < M.side by BAND:
        for r in range(BAND):
            sums[r] = zero
        for start from i * upper <= start < M.side by SUM_BLOCK:
            for r in range(BAND):
                parts[r] = zero
            for j in range(start, min(start + SUM_BLOCK, M.side)):
                gap = sum_as(zero, y[j] if y else splat(0), -x[j])
                for r in range(BAND):
                    parts[r] = less_product(parts[r], gap, at(zero, M, i + r, j))
            for r in range(BAND):
                sums[r] = plus(sums[r], parts[r], 1)
        for r in range(BAND):
            if i + r < M.side:
                out[i + r] = where(lanes, rounded(sums[r]), out[i + r])
                squares += out[i + r] * out[i + r]
    return squares
