"""Forms with a quadratic part: Mahalanobis, and the weighted symmetrized divergences."""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, sqrt
from libc.stdlib cimport free, malloc

from bregcore._kernels.arrays cimport Picks, Row, as_row, doubles, entries, entry, intp, pick
from bregcore._kernels.doubled cimport (
    Doubled, less_product, number, plus, quotient, rounded, square_root, sum_as)
from bregcore._kernels.form cimport SUM_BLOCK, UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.merge cimport measure_sparse
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    LANES, equal, lane_of, load, load_part, splat, store, store_part, total, vabs, vd, vmax, where)

cdef enum:
    BAND = 4  # vectors of a product that are summed side by side, to hide the latency of adding
    # A product whose terms are this much larger than it is made again in doubled precision. With a
    # well-conditioned matrix of d columns they are about √d times as large.
    CANCELLATION = 128


cdef struct Square:
    # A d × d matrix in doubled precision, whose rows are padded with zeros to whole bands.
    double* high
    double* low
    intp d, stride
    bint lower  # triangular


cdef class Factor:
    """R, where the form is ‖gap · R‖² = gap · W · gap, for a matrix, a diagonal or one weight W."""

    cdef readonly object root  # R in float64: lower triangular, or 1-D
    cdef object arrays
    cdef Square W, R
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
        d = self.size
        stride = blocks_of(d, BAND * LANES) * BAND * LANES
        weights, upper, lower = [np.zeros((2, d, stride)) for _ in range(3)]
        weights[:, :, :d] = _symmetric_part(W)
        self.W, self.R = _square(weights, False), _square(lower, True)
        _cholesky(self.W, _square(upper, False))
        lower[:, :, :d] = np.tril(upper[:, :, :d].swapaxes(1, 2))
        norms = np.sqrt(np.diag(W))
        self.root, self.arrays, self.norms = lower[0, :, :d], (weights, norms), doubles(norms)
        # Each term loses a unit to the gap, to R and to their product, and one per addition.
        self.rounding = CANCELLATION * (min(d, SUM_BLOCK) + d // SUM_BLOCK + 3) * UNIT_ROUNDOFF

    cdef double apply(self, Row x, Row y, intp d, double* out) noexcept nogil:
        """Write (x − y) R and return its squared norm. A y with no data stands for zeros."""
        cdef intp j
        cdef vd gap, z, weights, sums = splat(0)
        for j from 0 <= j < d by LANES:
            gap = entries(x, j, d) - (entries(y, j, d) if y.data else splat(0))
            weights = load_part(self.norms + j, d - j) if self.size > 1 else splat(self.norms[0])
            z = where(equal(weights, splat(0)), weights, gap * weights)
            store_part(out + j, z, d - j)
            sums += z * z if self.diagonal else vabs(z)
        if self.diagonal:
            return total(sums)
        # The terms of the product have norms that add up to Σ |gapᵢ| ‖Rᵢ‖.
        cdef double squares = _product(splat(0), x, y, &self.R, out)
        if total(sums) > CANCELLATION * sqrt(squares):
            return _product(Doubled(splat(0), splat(0)), x, y, &self.R, out)
        return squares

    cdef void lift(self, Row x, Row pivot, intp d, bint second, double* out,
                   Offset* offset) noexcept nogil:
        """Add one side of ‖z − z′‖² = ‖z‖² + ‖z′‖² − ⟨z, 2z′⟩, where z = (x − pivot) R.

        Errors of ρ‖z‖ and ρ‖z′‖ move that by 2ρ ‖z − z′‖ (‖z‖ + ‖z′‖), which is at most ρ times
        the value and the two weights, as a form's `rounding` is allowed to.
        """
        cdef intp j
        cdef double squares = self.apply(x, pivot, d, out)
        for j in range(d if second else 0):
            out[j] *= 2
        offset.value += squares
        offset.weight += 2 * squares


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
        self.cost = 1 + 0.03 * size if size else 0.3
        if base is not None:
            self.rounding += base.rounding
            self.cost += 2 * base.cost
            self.poles, self.coupled = base.poles, base.coupled

    cdef intp columns(self, intp width) noexcept nogil:
        return width if self.base is None else self.base.columns(width)

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, d = self.columns(x.matrix.width)
        cdef double part
        if x.matrix.sparse or y.matrix.sparse:
            return measure_sparse(self, None, x, y, count, out)
        if self.base is not None:
            self.base.measure(x, y, count, out)
        cdef double* gap = <double*>malloc(2 * d * sizeof(double))
        if not gap:
            raise MemoryError
        for t in range(count):
            if self.base is not None and out[t] == INFINITY:
                continue
            part = self.R.apply(pick(&x, t), pick(&y, t), d, gap + d)
            if self.S is not None:
                self.base.slopes(pick(&x, t), pick(&y, t), x.matrix.width, gap)
                part += self.S.apply(as_row(gap), as_row(NULL), d, gap + d)
            if part != part:  # an infinite gap met a zero or its opposite
                part = INFINITY
            out[t] = part if self.base is None else part + out[t]
        free(gap)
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

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        cdef intp j, d = self.columns(width)
        cdef double high = 1 if self.base is None else self.base.high
        cdef Offset offset = Offset(0, 0, 0)
        cdef double* gap = out + self.lifted_width(width)
        if self.base is not None:
            offset = self.base.lift(row, width, second, mass, pivot, out)
            # The base's lift leaves out its constant factor, which here applies to it alone.
            offset = Offset(high * offset.value, high * offset.weight, high * offset.noise)
            for j in range(self.base.lifted_width(width) if second and high != 1 else 0):
                out[j] *= high
            out += self.base.lifted_width(width)
        self.R.lift(row, as_row(pivot), d, second, out, &offset)
        if self.S is not None:
            self.base.slopes(row, as_row(pivot), width, gap)
            self.S.lift(as_row(gap), as_row(NULL), d, second, out + d, &offset)
        return offset

    cdef void slopes(self, Row x, Row y, intp width, double* out) noexcept nogil:
        """(x − y) W, as it is when this is the symmetrized form of F(x) = ½ x · W · x."""
        _product(Doubled(splat(0), splat(0)), x, y, &self.R.W, out)


cdef _symmetric_part(W):
    """The high and low parts of (W + Wᵀ)/2, as `two_sum` makes them."""
    half = W / 2
    high = half + half.T
    share = high - half
    return high, (half - (high - share)) + (half.T - share)


cdef Square _square(parts, bint lower) except *:
    return Square(doubles(parts[0]), doubles(parts[1]), parts.shape[1], parts.shape[2], lower)


cdef inline number _at(number like, const Square* M, intp i, intp j) noexcept nogil:
    if number is vd:
        return load(M.high + i * M.stride + j)
    else:
        return Doubled(load(M.high + i * M.stride + j), load(M.low + i * M.stride + j))


cdef inline void _band(number zero, Row x, Row y, Square M, intp top, intp bottom, intp j,
                       number* sums) noexcept nogil:
    """sums = Σ (xᵢ − yᵢ) · row i of M, over these rows, for BAND vectors from column j on."""
    cdef number parts[BAND]
    cdef number gap
    cdef intp start, i, v
    for v in range(BAND):
        sums[v] = zero
    for start from top <= start < bottom by SUM_BLOCK:
        for v in range(BAND):
            parts[v] = zero
        for i in range(start, min(start + SUM_BLOCK, bottom)):
            gap = sum_as(zero, splat(entry(y, i) if y.data else 0), splat(-entry(x, i)))
            for v in range(BAND):
                parts[v] = less_product(parts[v], gap, _at(zero, &M, i, j + v * LANES))
        for v in range(BAND):
            sums[v] = plus(sums[v], parts[v], 1)


cdef double _product(number zero, Row x, Row y, const Square* M, double* out) noexcept nogil:
    """Write (x − y) M, computed in the precision of `zero`, and return its squared norm."""
    cdef number sums[BAND]
    cdef vd z, squares = splat(0)
    cdef intp j, v
    for j from 0 <= j < M.d by BAND * LANES:
        _band(zero, x, y, M[0], j if M.lower else 0, M.d, j, sums)
        for v in range(BAND):
            z = rounded(sums[v])
            squares += z * z
            if j + v * LANES < M.d:
                store_part(out + j + v * LANES, z, M.d - j - v * LANES)
    return total(squares)


cdef int _cholesky(Square W, Square U) except -1:
    """Fill U, with UᵀU = W, a row at a time. What lands below its diagonal means nothing."""
    cdef Doubled sums[BAND]
    cdef Doubled rest, zero = Doubled(splat(0), splat(0))
    cdef Doubled pivot = zero
    cdef intp i, j, v, k
    scratch = np.empty(2 * W.d)
    cdef double* column = doubles(scratch)
    for i in range(W.d):
        PyErr_CheckSignals()
        with nogil:
            for k in range(i):  # column i, as the x − y of `_band`
                column[k], column[W.d + k] = U.high[k * U.stride + i], -U.low[k * U.stride + i]
            for j from i - i % (BAND * LANES) <= j < W.d by BAND * LANES:
                _band(zero, as_row(column), as_row(column + W.d), U, 0, i, j, sums)
                for v in range(max(0, i - j) // LANES, BAND):
                    k = j + v * LANES
                    rest = plus(_at(zero, &W, i, k), sums[v], -1)
                    if k <= i:
                        pivot = square_root(Doubled(splat(lane_of(rest.high, i - k)),
                                                    splat(lane_of(rest.low, i - k))))
                    rest = quotient(rest, pivot)
                    store(U.high + i * U.stride + k, rest.high)
                    store(U.low + i * U.stride + k, rest.low)
    return 0
