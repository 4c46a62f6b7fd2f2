"""The LogDet divergence, tr(XY⁻¹) − log det(XY⁻¹) − p.

A prepared row is a table (see tabulated.pyx) whose point is a flattened p × p matrix. The table
serves the lift and the box bound, and is made in doubled precision so that it is right to its last
digit. The direct form works from Cholesky factors, and adds up positive terms only.

Small matrices go LANES at a time, and large ones singly: see triangles.pxd.
"""

import numpy as np

from libc.math cimport INFINITY, M_LN2, sqrt
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from bregcore._kernels.arrays cimport (
    Matrix, Picks, as_matrix, doubles, intp, load_strip, pick, resized, rows_from)
from bregcore._kernels.doubled cimport (
    Doubled, less_product, number, plus, quotient, rounded, sum_as)
from bregcore._kernels.elementary cimport log
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Offsets
from bregcore._kernels.parallel cimport Job, abandoned, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, exponent, lane_of, less, load, load_part, mantissa, mask, splat,
    store_part, total, vabs, vd, vmax, vsqrt, where)
from bregcore._kernels.tabulated cimport TabulatedForm
from bregcore._kernels.terms cimport burg_term
from bregcore._kernels.triangles cimport (
    Square, at, divide_row, factor_row, piece, piece_of, set_at, set_piece, subtract_rows)

# Below this the factors of X and Y agree in too many digits, and the form starts from X − Y. Every
# eigenvalue of XY⁻¹ is then between 0.3 and 2.4.
cdef double CLOSE = 0.5
# A computed factor is the exact one of a matrix whose entries (i, j) have moved by at most p + 1
# units of √(XᵢᵢXⱼⱼ). Relative to X, such a move is magnified by at most κ = Σ Xᵢᵢ (X⁻¹)ᵢᵢ, a
# condition number that is free of the columns' units. Up to this (p + 1) κ, which makes 4e-12,
# plain float64 will do. A midpoint is no worse conditioned than its two ends.
cdef double PLAIN_LIMIT = 1 << 15
# Asymmetry up to this, relative to the diagonal, is taken for rounding, float32's included.
cdef double ASYMMETRY = 1e-5

cdef enum:
    TASK_PRODUCTS = 1 << 16  # in a task that makes tables
    # From here on, LANES matrices would not fit in the cache, and looking for Ctrl-C in each row
    # costs nothing beside the row.
    LONG_SIDE = 128


cdef struct Work:
    intp p, depth
    Square x, y  # with no low parts, and no padding
    Square A, B, E


cdef class LogDetForm(TabulatedForm):
    """D(x, y), D(y, x), their sum, or their Jensen form: the Stein divergence."""

    cdef bint jensen

    def __init__(self, family):
        TabulatedForm.__init__(self, family != "reversed", family != "bregman")
        self.jensen = family == "jensen"
        self.liftable = self.bounded = not self.jensen
        self.cost, self.rounding = 1 + self.jensen, PLAIN_LIMIT * UNIT_ROUNDOFF / 4

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, p = _side(self.columns(x.matrix.width))
        cdef char* memory = <char*>resized(NULL, _work_bytes(p))
        cdef Work work = _lay_out(memory, p)
        cdef vd values
        cdef mask plain
        for t from 0 <= t < count by work.depth:
            if _give_up(p):
                out[t] = INFINITY
                continue
            values = vmax(_load(&x, t, count, work.x), _load(&y, t, count, work.y))
            plain = at_most(values, splat(PLAIN_LIMIT / (p + 1)))
            if bits(plain):
                values = _values(splat(0), self, &work)
            if bits(plain) != (1 << LANES) - 1:
                values = where(plain, values, _values(Doubled(splat(0), splat(0)), self, &work))
            # NaN is what an overflow in the triangular solve leaves.
            store_part(out + t, where(equal(values, values), values, splat(INFINITY)),
                       min(work.depth, count - t))
        free(memory)
        return 0

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        """The direct form is free of the table's noise, so here that counts as rounding."""
        cdef Offsets lifted = TabulatedForm.lift_strip(self, strip, width, second, mass, pivot, out)
        # F is the logarithm of a product, which errs by 4 (p + 4) units even where it is near 0.
        cdef vd noise = lifted.noise + 4 * (_side(self.columns(width)) + 4) * UNIT_ROUNDOFF
        return Offsets(lifted.value, lifted.weight + noise * (1 / self.rounding), splat(0))


def logdet_table(points):
    """Prepared rows from flattened matrices. F is inf where one is not positive definite."""
    return _Table(points).result


cdef class _Table(Job):
    cdef Matrix points
    cdef object result
    cdef double* out
    cdef intp p, block

    def __init__(self, points):
        self.points = as_matrix(points)
        self.p = _side(self.points.width)
        self.result = np.empty((self.points.n, 2 * self.points.width + 2))
        self.out = doubles(self.result)
        cdef intp products = (self.p + 4) * self.points.width
        self.block = blocks_of(TASK_PRODUCTS, products) * _depth(self.p)
        self.plan(blocks_of(self.points.n, self.block), 0.3 * products * self.points.n,
                  _work_bytes(self.p))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Work work = _lay_out(<char*>self.scratch(thread), self.p)
        cdef Picks rows = rows_from(&self.points, 0)
        cdef intp t, j, lane, d = self.points.width, depth = work.depth
        cdef intp stop = min((index + 1) * self.block, self.points.n)
        cdef double* out
        cdef mask symmetric
        cdef vd F
        for t from index * self.block <= t < stop by depth:
            _copy(&rows, t, stop, work.x)
            symmetric = _symmetrize(work.x)
            F = where(symmetric, _generator(&work), splat(INFINITY))
            for lane in range(min(depth, stop - t)):
                out = self.out + (t + lane) * (2 * d + 2)
                for j in range(d):
                    out[j] = work.x.high[j * depth + lane]
                    out[d + j] = work.y.high[j * depth + lane]
                out[2 * d], out[2 * d + 1] = lane_of(F, lane), -self.p - lane_of(F, lane)
        return 0


cdef inline intp _side(intp n_entries) noexcept nogil:
    return <intp>sqrt(n_entries)


cdef inline intp _depth(intp p) noexcept nogil:
    return LANES if p < LONG_SIDE else 1


cdef inline intp _stride(intp p) noexcept nogil:
    return (blocks_of(p * _depth(p), LANES) | 1) * LANES  # odd, so that rows share no cache set


cdef inline bint _give_up(intp p) noexcept nogil:
    """One large matrix can take seconds, so each O(p³) loop asks this as it goes."""
    return p >= LONG_SIDE and abandoned()


cdef inline intp _work_bytes(intp p) noexcept nogil:
    return (8 * p * _stride(p) + LANES) * sizeof(double)


cdef inline Work _lay_out(char* memory, intp p) noexcept nogil:
    cdef intp k, depth = _depth(p), size = p * _stride(p)
    cdef double* start = <double*>(memory + -<size_t>memory % sizeof(vd))
    cdef Square squares[3]
    for k in range(3):
        squares[k] = Square(start + (2 + k) * size, start + (5 + k) * size, p, depth, _stride(p))
    return Work(p, depth, Square(start, NULL, p, depth, p * depth),
                Square(start + size, NULL, p, depth, p * depth), squares[0], squares[1], squares[2])


cdef void _copy(const Picks* rows, intp t, intp count, Square X) noexcept nogil:
    if X.depth == 1:
        memcpy(X.high, pick(rows, t).data, X.side * X.side * sizeof(double))
    else:
        load_strip(rows, t, count, X.side * X.side, <vd*>X.high)


cdef vd _load(const Picks* rows, intp t, intp count, Square X) noexcept nogil:
    """Copy these tables' matrices, and return κ of each."""
    cdef double sums[LANES]
    cdef const double* table
    cdef intp lane, j, p = X.side
    _copy(rows, t, count, X)
    for lane in range(LANES):
        table, sums[lane] = <const double*>pick(rows, min(t + lane % X.depth, count - 1)).data, 0
        for j from 0 <= j < p * p by p + 1:
            sums[lane] -= table[j] * table[p * p + j]
    return load(sums)


cdef mask _symmetrize(Square X) noexcept nogil:
    """Replace X by its symmetric part, and return whether the two were alike."""
    cdef intp i, j
    cdef vd a, b, worst = splat(0)
    for i in range(X.side):
        for j in range(i):
            a, b = at(worst, X, i, j), at(worst, X, j, i)
            if bits(equal(a, b)) != (1 << LANES) - 1:
                worst = vmax(worst, vabs(a - b) / (vsqrt(at(a, X, i, i)) * vsqrt(at(a, X, j, j))))
                a = where(equal(a, b), a, 0.5 * a + 0.5 * b)
                set_at(X, i, j, a)
                set_at(X, j, i, a)
    return at_most(worst, splat(ASYMMETRY))


cdef vd _generator(const Work* work) noexcept nogil:
    """Return F(x) = −log det x, or inf if x is singular to working precision. Leave −x⁻¹ in y."""
    cdef Square U = work.A, W = work.B, G = work.E
    cdef Doubled zero = Doubled(splat(0), splat(0))
    cdef intp i, j, p = work.p
    cdef vd product = splat(1), power = splat(0), condition = splat(0)
    _factor(zero, work.x, 1, work.x, 0, U)
    _clear(W)
    _clear(G)
    for i in range(p):
        set_at(W, i, i, Doubled(splat(1), splat(0)))
    _solve(zero, U, W)
    for i in range(p):  # −x⁻¹ = −WᵀW
        if _give_up(p):
            break
        subtract_rows(zero, G, i, W, W, i, p, True)
        for j in range(i + 1):
            set_at(work.y, i, j, rounded(at(zero, G, i, j)))
            set_at(work.y, j, i, rounded(at(zero, G, i, j)))
        condition -= at(power, work.x, i, i) * at(power, work.y, i, i)
        product *= rounded(at(zero, U, i, i))
        power, product = power + exponent(product), mantissa(product)
    return where(less(condition * (2 * p * UNIT_ROUNDOFF), splat(1)),
                 -2 * (power * M_LN2 + log(product)), splat(INFINITY))


cdef inline void _clear(Square M) noexcept nogil:
    memset(M.high, 0, M.side * M.stride * sizeof(double))
    memset(M.low, 0, M.side * M.stride * sizeof(double))


cdef vd _values(number zero, LogDetForm form, const Work* work) noexcept nogil:
    """The form between x and y, in the precision of `zero`."""
    cdef vd first = splat(0), second = splat(0)
    _factor(zero, work.x, 1, work.y, 0, work.A)
    if form.jensen:
        _factor(zero, work.x, 0.5, work.y, 0.5, work.B)
        first = _logdet(zero, work, work.A, work.B, 0.5)
        _factor(zero, work.x, 0, work.y, 1, work.A)
        return 0.5 * (first + _logdet(zero, work, work.A, work.B, -0.5))
    _factor(zero, work.x, 0, work.y, 1, work.B)
    if form.forward:
        first = _logdet(zero, work, work.A, work.B, 1)
    if form.backward:
        second = _logdet(zero, work, work.B, work.A, -1)
    return first + second


cdef vd _logdet(number zero, const Work* work, Square A, Square B, double share) noexcept nogil:
    """D(AᵀA, BᵀB), where AᵀA − BᵀB is share · (x − y)."""
    cdef Square E = work.E
    cdef number corner
    cdef intp i, k, p = work.p
    for i in range(p):
        for k from piece_of(E, i) <= k < p * E.depth by LANES:
            set_piece(E, i, k, plus(piece(zero, A, i, k), piece(zero, B, i, k), -1), LANES)
    cdef vd far = _from_gap(zero, A, B, E)
    if not bits(less(far, splat(CLOSE))):
        return far
    # AᵀA − BᵀB = EᵀA + BᵀE gives E = A − B a row at a time, without cancellation.
    _blend(zero, work.x, share, work.y, -share, E)
    for i in range(p):
        if _give_up(p):
            break
        subtract_rows(zero, E, i, E, A, 0, i, False)
        subtract_rows(zero, E, i, B, E, 0, i, False)
        corner = quotient(at(zero, E, i, i), plus(at(zero, A, i, i), at(zero, B, i, i), 1))
        for k from piece_of(E, i + 1) <= k < p * E.depth by LANES:
            set_piece(E, i, k, less_product(piece(zero, E, i, k), corner, piece(zero, A, i, k)),
                      LANES)
        divide_row(E, i, i + 1, p, at(zero, B, i, i))
        set_at(E, i, i, corner)
    return where(less(far, splat(CLOSE)), _from_gap(zero, A, B, E), far)


cdef vd _from_gap(number zero, Square A, Square B, Square E) noexcept nogil:
    """D = ‖EB⁻¹‖² + 2 Σ (r − 1 − log r), with E = A − B and r = Aᵢᵢ/Bᵢᵢ. E is used up."""
    cdef intp i, j, k
    cdef vd z, part, value = splat(0)
    for i in range(E.side):
        value += 2 * burg_term(rounded(at(zero, A, i, i)), rounded(at(zero, B, i, i)),
                               rounded(at(zero, E, i, i)))
        for j in range(i):  # E becomes its transpose
            set_at(E, i, j, at(zero, E, j, i))
            set_at(E, j, i, zero)
    _solve(zero, B, E)
    for i in range(E.side):
        part = splat(0)
        for k from 0 <= k < (i + 1) * E.depth by LANES:
            z = rounded(piece(zero, E, i, k))
            part += z * z
        value += part if E.depth > 1 else splat(total(part))
    return value


cdef void _blend(number zero, Square x, double of_x, Square y, double of_y,
                 Square out) noexcept nogil:
    """The upper triangle of of_x · x + of_y · y. The two factors are 0 or powers of two."""
    cdef intp i, k, length = x.stride
    for i in range(x.side):
        for k from piece_of(x, i) <= k < length by LANES:
            set_piece(out, i, k, sum_as(zero, of_x * load_part(x.high + i * length + k, length - k),
                                        of_y * load_part(y.high + i * length + k, length - k)),
                      LANES)


cdef void _factor(number zero, Square x, double of_x, Square y, double of_y,
                  Square U) noexcept nogil:
    """The upper triangle with UᵀU = of_x · x + of_y · y."""
    cdef intp i
    _blend(zero, x, of_x, y, of_y, U)
    for i in range(U.side):
        if _give_up(U.side):
            return
        factor_row(zero, U, i)


cdef void _solve(number zero, Square U, Square E) noexcept nogil:
    """E ← U⁻ᵀE, for a lower triangle E."""
    cdef intp i
    for i in range(U.side):
        if _give_up(U.side):
            return
        subtract_rows(zero, E, i, U, E, 0, i, True)
        divide_row(E, i, 0, i + 1, at(zero, U, i, i))
