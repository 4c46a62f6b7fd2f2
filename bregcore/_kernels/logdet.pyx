"""The LogDet divergence, tr(XY⁻¹) − log det(XY⁻¹) − p, with one matrix or pair in each lane.

A prepared row is a table (see tabulated.pyx) whose point is a flattened p × p matrix. The table
serves the lift and the box bound, and is made in doubled precision so that it is right to its last
digit. The direct form works from Cholesky factors, and adds up positive terms only.

A lower triangle is stored row after row, so that row i starts at i (i + 1)/2.
"""

import numpy as np

from libc.math cimport INFINITY, M_LN2, sqrt
from libc.stdlib cimport free, malloc

from bregcore._kernels.arrays cimport (
    Matrix, Picks, Row, as_matrix, doubles, intp, pick, rows_from, transposed)
from bregcore._kernels.doubled cimport (
    Doubled, less_product, number, plus, quotient, rounded, square_root, sum_as)
from bregcore._kernels.elementary cimport log
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Offset
from bregcore._kernels.parallel cimport Job, abandoned, blocks_of
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, exponent, lane_of, less, load, mantissa, mask, splat, store_part,
    vabs, vd, vmax, vsqrt, where)
from bregcore._kernels.tabulated cimport TabulatedForm
from bregcore._kernels.terms cimport burg_term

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
    LONG_SIDE = 64  # from here on, looking for Ctrl-C in each row costs nothing beside the row


cdef struct Work:
    intp p
    vd* x  # p × p
    vd* y
    void* triangles[3]  # of either kind of number


cdef class LogDetForm(TabulatedForm):
    """D(x, y), D(y, x), their sum, or their Jensen form: the Stein divergence."""

    cdef bint jensen

    def __init__(self, family):
        TabulatedForm.__init__(self, family != "reversed", family != "bregman")
        self.jensen = family == "jensen"
        self.liftable = self.bounded = not self.jensen
        self.cost, self.rounding = 1 + self.jensen, PLAIN_LIMIT * UNIT_ROUNDOFF / 4

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, d = self.columns(x.matrix.width), p = _side(d)
        cdef char* memory = <char*>malloc(_work_bytes(p))
        if not memory:
            raise MemoryError
        cdef Work work = _lay_out(memory, p)
        cdef vd values
        cdef mask plain
        for t from 0 <= t < count by LANES:
            if _give_up(p):
                store_part(out + t, splat(INFINITY), count - t)
                continue
            _load(&x, t, count, d, work.x)
            _load(&y, t, count, d, work.y)
            values = vmax(_condition(&x, t, count, p), _condition(&y, t, count, p))
            plain = at_most(values, splat(PLAIN_LIMIT / (p + 1)))
            if bits(plain):
                values = _values(self, &work, <vd*>work.triangles[0])
            if bits(plain) != (1 << LANES) - 1:
                values = where(plain, values, _values(self, &work, <Doubled*>work.triangles[0]))
            # NaN is what an overflow in the triangular solve leaves.
            store_part(out + t, where(equal(values, values), values, splat(INFINITY)), count - t)
        free(memory)
        return 0

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        """The direct form is free of the table's noise, so here that counts as rounding."""
        cdef Offset offset = TabulatedForm.lift(self, row, width, second, mass, pivot, out)
        # F is the logarithm of a product, which errs by 4 (p + 4) units even where it is near 0.
        cdef double noise = offset.noise + 4 * (_side(self.columns(width)) + 4) * UNIT_ROUNDOFF
        return Offset(offset.value, offset.weight + noise / self.rounding, 0)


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
        self.block = blocks_of(TASK_PRODUCTS, products) * LANES
        self.plan(blocks_of(self.points.n, self.block), 0.3 * products * self.points.n,
                  _work_bytes(self.p))
        self.run()

    cdef int task(self, intp index, int thread) except -1 nogil:
        cdef Work work = _lay_out(<char*>self.scratch(thread), self.p)
        cdef Picks rows = rows_from(&self.points, 0)
        cdef intp t, j, lane, d = self.points.width
        cdef intp stop = min((index + 1) * self.block, self.points.n)
        cdef double* out
        cdef mask symmetric
        cdef vd F
        for t from index * self.block <= t < stop by LANES:
            _load(&rows, t, stop, d, work.x)
            symmetric = _symmetrize(work.x, self.p)
            F = where(symmetric, _generator(&work), splat(INFINITY))
            for lane in range(min(LANES, stop - t)):
                out = self.out + (t + lane) * (2 * d + 2)
                for j in range(d):
                    out[j], out[d + j] = lane_of(work.x[j], lane), lane_of(work.y[j], lane)
                out[2 * d], out[2 * d + 1] = lane_of(F, lane), -self.p - lane_of(F, lane)
        return 0


cdef inline intp _side(intp n_entries) noexcept nogil:
    return <intp>sqrt(n_entries)


cdef inline intp _start(intp row) noexcept nogil:
    return row * (row + 1) // 2


cdef inline bint _give_up(intp p) noexcept nogil:
    """One large matrix can take seconds, so each O(p³) loop asks this as it goes."""
    return p >= LONG_SIDE and abandoned()


cdef inline intp _work_bytes(intp p) noexcept nogil:
    return (2 * (p * p + LANES) + 1) * sizeof(vd) + 3 * _start(p) * sizeof(Doubled)


cdef inline Work _lay_out(char* memory, intp p) noexcept nogil:
    cdef Work work
    cdef int k
    work.p, work.x = p, <vd*>(memory + -<size_t>memory % sizeof(vd))
    work.y = work.x + p * p + LANES
    for k in range(3):
        work.triangles[k] = <Doubled*>(work.y + p * p + LANES) + k * _start(p)
    return work


cdef void _load(const Picks* rows, intp t, intp count, intp d, vd* out) noexcept nogil:
    cdef intp j
    for j from 0 <= j < d by LANES:
        transposed(rows, t, count, j, out + j)


cdef inline vd _condition(const Picks* rows, intp t, intp count, intp p) noexcept nogil:
    """κ of each lane's matrix, from its table."""
    cdef double sums[LANES]
    cdef const double* table
    cdef intp lane, j
    for lane in range(LANES):
        table, sums[lane] = <const double*>pick(rows, min(t + lane, count - 1)).data, 0
        for j from 0 <= j < p * p by p + 1:
            sums[lane] -= table[j] * table[p * p + j]
    return load(sums)


cdef mask _symmetrize(vd* X, intp p) noexcept nogil:
    """Replace X by its symmetric part, and return whether the two were alike."""
    cdef intp i, j
    cdef vd a, b, worst = splat(0)
    for i in range(p):
        for j in range(i):
            a, b = X[i * p + j], X[j * p + i]
            if bits(equal(a, b)) != (1 << LANES) - 1:
                worst = vmax(worst, vabs(a - b) / (vsqrt(X[i * p + i]) * vsqrt(X[j * p + j])))
                a = where(equal(a, b), a, 0.5 * a + 0.5 * b)
                X[i * p + j], X[j * p + i] = a, a
    return at_most(worst, splat(ASYMMETRY))


cdef vd _generator(const Work* work) noexcept nogil:
    """Return F(x) = −log det x, or inf if x is singular to working precision. Leave −x⁻¹ in y."""
    cdef Doubled* L = <Doubled*>work.triangles[0]
    cdef Doubled* W = <Doubled*>work.triangles[1]
    cdef Doubled* G = <Doubled*>work.triangles[2]
    cdef intp i, j, k, p = work.p
    cdef vd product = splat(1), power = splat(0), condition = splat(0)
    _cholesky(work, 1, 0, L)
    for i in range(p):
        for j in range(i + 1):
            W[_start(i) + j] = Doubled(splat(i == j), splat(0))
            G[_start(i) + j] = Doubled(splat(0), splat(0))
    _solve(L, W, p)
    for k in range(p):  # −x⁻¹ = −WᵀW
        if _give_up(p):
            break
        for i in range(k + 1):
            _less_multiple(G + _start(i), W[_start(k) + i], W + _start(k), i + 1)
    for i in range(p):
        for j in range(i + 1):
            work.y[i * p + j] = rounded(G[_start(i) + j])
            work.y[j * p + i] = work.y[i * p + j]
        condition -= work.x[i * p + i] * work.y[i * p + i]
        product *= rounded(L[_start(i) + i])
        power, product = power + exponent(product), mantissa(product)
    return where(less(condition * (2 * p * UNIT_ROUNDOFF), splat(1)),
                 -2 * (power * M_LN2 + log(product)), splat(INFINITY))


cdef vd _values(LogDetForm form, const Work* work, number* A) noexcept nogil:
    """The form between x and y, in the precision of the first triangle, A."""
    cdef number* B = <number*>work.triangles[1]
    cdef vd first = splat(0), second = splat(0)
    _cholesky(work, 1, 0, A)
    if form.jensen:
        _cholesky(work, 0.5, 0.5, B)
        first = _logdet(work, A, B, 0.5)
        _cholesky(work, 0, 1, A)
        return 0.5 * (first + _logdet(work, A, B, -0.5))
    _cholesky(work, 0, 1, B)
    if form.forward:
        first = _logdet(work, A, B, 1)
    if form.backward:
        second = _logdet(work, B, A, -1)
    return first + second


cdef vd _logdet(const Work* work, number* A, number* B, double share) noexcept nogil:
    """D(AAᵀ, BBᵀ), where AAᵀ − BBᵀ is share · (x − y)."""
    cdef number* E = <number*>work.triangles[2]
    cdef number rest
    cdef intp i, j, a, b, p = work.p
    for i in range(_start(p)):
        E[i] = plus(A[i], B[i], -1)
    cdef vd far = _from_gap(A, B, E, p)
    if not bits(less(far, splat(CLOSE))):
        return far
    # AAᵀ − BBᵀ = EAᵀ + BEᵀ gives E = A − B a column at a time, without cancellation.
    for j in range(p):
        if _give_up(p):
            break
        for i in range(j, p):
            a, b = _start(i), _start(j)
            rest = _less_dot(_entry(work, i, j, share, -share, A), E + a, A + b, j)
            rest = _less_dot(rest, B + a, E + b, j + (i > j))
            E[a + j] = quotient(rest, A[b + j] if i > j else plus(A[b + j], B[b + j], 1))
    return where(less(far, splat(CLOSE)), _from_gap(A, B, E, p), far)


cdef vd _from_gap(number* A, number* B, number* E, intp p) noexcept nogil:
    """D = ‖B⁻¹E‖² + 2 Σ (r − 1 − log r), with E = A − B and r = Aᵢᵢ/Bᵢᵢ. E is used up."""
    cdef intp i, k
    cdef vd part, value = splat(0)
    for i in range(p):
        k = _start(i) + i
        value += 2 * burg_term(rounded(A[k]), rounded(B[k]), rounded(E[k]))
    _solve(B, E, p)
    for i in range(p):
        part = splat(0)
        for k in range(_start(i), _start(i + 1)):
            part += rounded(E[k]) * rounded(E[k])
        value += part
    return value


cdef inline number _entry(const Work* work, intp i, intp j, double of_x, double of_y,
                          number* like) noexcept nogil:
    """Entry (i, j) of of_x · x + of_y · y. The two factors are 0 or powers of two."""
    cdef intp k = i * work.p + j
    return sum_as(like[0], of_x * work.x[k], of_y * work.y[k] if of_y else splat(0))


cdef void _cholesky(const Work* work, double of_x, double of_y, number* L) noexcept nogil:
    cdef intp i, j
    cdef number rest
    for j in range(work.p):
        if _give_up(work.p):
            return
        for i in range(j, work.p):
            rest = _less_dot(_entry(work, i, j, of_x, of_y, L), L + _start(i), L + _start(j), j)
            L[_start(i) + j] = square_root(rest) if i == j else quotient(rest, L[_start(j) + j])


cdef void _solve(number* L, number* E, intp p) noexcept nogil:
    """E ← L⁻¹E."""
    cdef intp i, k
    cdef number* row
    for i in range(p):
        if _give_up(p):
            return
        row = E + _start(i)
        for k in range(i):
            _less_multiple(row, L[_start(i) + k], E + _start(k), k + 1)
        for k in range(i + 1):
            row[k] = quotient(row[k], L[_start(i) + i])


cdef inline number _less_dot(number rest, number* a, number* b, intp n) noexcept nogil:
    cdef intp k
    for k in range(n):
        rest = less_product(rest, a[k], b[k])
    return rest


cdef inline void _less_multiple(number* rest, number a, number* b, intp n) noexcept nogil:
    cdef intp k
    for k in range(n):
        rest[k] = less_product(rest[k], a, b[k])
