"""Forms with a quadratic part: Mahalanobis, and the weighted symmetrized divergences."""

from libc.math cimport INFINITY, fabs
from libc.stdlib cimport free, malloc

from bregcore._kernels.arrays cimport Picks, Row, as_row, doubles, entries, intp, pick
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Form, Offset
from bregcore._kernels.merge cimport measure_sparse
from bregcore._kernels.simd cimport (
    LANES, equal, load, load_part, splat, store, store_part, total, vd, vmax, where)

cdef enum:
    BAND = 8  # vectors of a product that are summed side by side, to hide the latency of adding


cdef class Factor:
    """R, for the quadratic form ‖gap · R‖²: lower triangular, a diagonal, or one value for all."""

    cdef object array, row_norms
    cdef const double* values
    cdef const double* norms
    cdef readonly intp size
    cdef readonly bint diagonal

    def __init__(self, array):
        self.array, self.values = array, doubles(array)
        self.size, self.diagonal = len(array), array.ndim == 1
        self.row_norms = (array.reshape(self.size, -1) ** 2).sum(axis=1) ** 0.5
        self.norms = doubles(self.row_norms)

    cdef double apply(self, const double* gap, intp d, double* out) noexcept nogil:
        """Write gap · R and return its squared norm."""
        cdef intp i, j, banded = 0 if self.diagonal else d - d % (BAND * LANES)
        cdef vd z, weights, squares = splat(0)
        for j from 0 <= j < banded by BAND * LANES:
            squares += _band(gap + j, self.values + j * d + j, d - j, d, out + j)
        for j from banded <= j < d by LANES:
            if self.diagonal:
                weights = (load_part(self.values + j, d - j) if self.size > 1
                           else splat(self.values[0]))
                z = where(equal(weights, splat(0)), weights, load_part(gap + j, d - j) * weights)
            else:
                z = splat(0)
                for i in range(j, d):  # R is lower triangular
                    z += gap[i] * load_part(self.values + i * d + j, d - j)
            store_part(out + j, z, d - j)
            squares += z * z
        return total(squares)

    cdef void lift(self, const double* gap, intp d, bint second, double rounding, double* out,
                   Offset* offset) noexcept nogil:
        """Add one side of ‖z − z′‖² = ‖z‖² + ‖z′‖² − ⟨z, 2z′⟩, where z = gap · R.

        A matrix gives z an error of at most e = rounding · n, with n = Σ|gapᵢ|‖Rᵢ‖. That moves the
        form by 2‖z − z′‖(e + e′) <= 2 rounding (n + n′)² <= 4 rounding (n² + n′²), and the direct
        form's own rounding moves it by as much.
        """
        cdef intp j
        cdef double squares = self.apply(gap, d, out), n = 0
        for j in range(d):
            n += 0 if self.diagonal else fabs(gap[j]) * self.norms[j]
            out[j] *= 1 + second
        offset.value += squares
        offset.weight += 2 * squares
        offset.noise += 8 * rounding * n * n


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
        self.rounding = (size + 16) * UNIT_ROUNDOFF
        self.cost = 0.3 + 0.05 * min(size, BAND * LANES) + 0.02 * size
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
            _subtract(pick(&x, t), pick(&y, t), d, gap)
            part = self.R.apply(gap, d, gap + d)
            if self.S is not None:
                self.base.slopes(pick(&x, t), pick(&y, t), x.matrix.width, gap)
                part += self.S.apply(gap, d, gap + d)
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
        cdef intp d = self.columns(width)
        cdef Offset offset = Offset(0, 0, 0)
        cdef double* gap = out + self.lifted_width(width)
        if self.base is not None:
            offset = self.base.lift(row, width, second, mass, pivot, out)
            out += self.base.lifted_width(width)
        _subtract(row, as_row(pivot), d, gap)
        self.R.lift(gap, d, second, self.rounding, out, &offset)
        if self.S is not None:
            self.base.slopes(row, as_row(pivot), width, gap)
            self.S.lift(gap, d, second, self.rounding, out + d, &offset)
        return offset


cdef inline vd _band(const double* gap, const double* rows, intp n_rows, intp stride,
                     double* out) noexcept nogil:
    """Write the first BAND vectors of gap · rows, and return the sum of their squares."""
    cdef vd sums[BAND]
    cdef vd squares = splat(0)
    cdef intp i, v
    for v in range(BAND):
        sums[v] = splat(0)
    for i in range(n_rows):
        for v in range(BAND):
            sums[v] += gap[i] * load(rows + i * stride + v * LANES)
    for v in range(BAND):
        store(out + v * LANES, sums[v])
        squares += sums[v] * sums[v]
    return squares


cdef inline void _subtract(Row x, Row y, intp d, double* out) noexcept nogil:
    cdef intp j
    for j from 0 <= j < d by LANES:
        store_part(out + j, entries(x, j, d) - entries(y, j, d), d - j)
