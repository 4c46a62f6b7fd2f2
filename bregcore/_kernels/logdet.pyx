"""The direct form of the LogDet divergence, tr(XY⁻¹) − log det(XY⁻¹) − p.

A prepared row is a table (see tabulated.pyx) whose point is a flattened p × p matrix. The table
serves the lift and the box bound; the direct form works from triangular factors, and adds up
positive terms only.
"""

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdlib cimport free, malloc

from bregcore._kernels.arrays cimport Picks, Row, entry, intp, pick
from bregcore._kernels.form cimport UNIT_ROUNDOFF, Offset
from bregcore._kernels.simd cimport lane_of, splat
from bregcore._kernels.tabulated cimport TabulatedForm
from bregcore._kernels.terms cimport burg_term

# Below this the factors of X and Y agree in too many digits, and the form starts from X − Y. Every
# eigenvalue of XY⁻¹ is then between 0.3 and 2.4.
cdef double CLOSE = 0.5


cdef struct Work:
    # p × p matrices; factors are lower triangular.
    intp p
    double* gap
    double* middle
    double* first
    double* second


cdef class LogDetForm(TabulatedForm):
    """D(x, y), D(y, x), their sum, or their Jensen form: the Stein divergence."""

    cdef bint jensen

    def __init__(self, family):
        TabulatedForm.__init__(self, family != "reversed", family != "bregman")
        self.jensen = family == "jensen"
        self.liftable = self.bounded = not self.jensen
        self.cost, self.rounding = 3, 128 * UNIT_ROUNDOFF

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, j, d = self.columns(x.matrix.width)
        cdef const double* a
        cdef const double* b
        cdef double* memory = <double*>malloc(4 * d * sizeof(double))
        if not memory:
            raise MemoryError
        cdef Work work = Work(<intp>(sqrt(d) + 0.5), memory, memory + d, memory + 2 * d,
                              memory + 3 * d)
        for t in range(count):
            a, b = <const double*>pick(&x, t).data, <const double*>pick(&y, t).data
            if self.jensen:
                for j in range(d):
                    work.middle[j] = 0.5 * a[j] + 0.5 * b[j]
                out[t] = 0.5 * (_logdet(&work, a, work.middle, b, 0.5)
                                + _logdet(&work, b, work.middle, a, 0.5))
            else:
                out[t] = ((_logdet(&work, a, b, b, 1) if self.forward else 0)
                          + (_logdet(&work, b, a, a, 1) if self.backward else 0))
        free(memory)
        return 0

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        """The table's inverse and determinant are only as good as the matrix is conditioned.

        Σ Xᵢᵢ (X⁻¹)ᵢᵢ measures that, free of the columns' units, and joins the row's weight.
        """
        cdef Offset offset = TabulatedForm.lift(self, row, width, second, mass, pivot, out)
        cdef intp j, d = self.columns(width), step = <intp>(sqrt(d) + 0.5) + 1
        for j from 0 <= j < d by step:
            offset.weight += 2 * fabs(entry(row, j) * entry(row, d + j))
        return offset


cdef inline double _burg(double ratio, double excess) noexcept nogil:
    """ratio − 1 − log ratio, given excess = ratio − 1."""
    return lane_of(burg_term(splat(ratio), splat(1), splat(excess)), 0)


cdef double _logdet(Work* work, const double* X, const double* Y, const double* other,
                    double share) noexcept nogil:
    """D(X, Y), where X − Y is exactly share · (X − other)."""
    cdef intp i, j, p = work.p
    cdef double* T = work.first
    cdef double ratio, value = 0
    if not (_cholesky(X, T, p) and _cholesky(Y, work.second, p)):
        return INFINITY
    # With T = L_Y⁻¹ L_X, the trace is ‖T‖² and the determinant is the product of the Tᵢᵢ².
    _solve(work.second, T, p, True)
    for i in range(p):
        ratio = T[i * p + i]
        if 1e-100 < ratio:
            value += _burg(ratio * ratio, ratio * ratio - 1)
        else:  # the square may underflow
            value += 2 * _burg(ratio, ratio - 1) + 1
        for j in range(i):
            value += T[i * p + j] * T[i * p + j]
    if value >= CLOSE or value != value:
        return value if value == value else INFINITY
    for j in range(p * p):
        work.gap[j] = share * (X[j] - other[j])
    return _near_identity(work.second, work.gap, p)


cdef double _near_identity(const double* L, double* M, intp p) noexcept nogil:
    """D(I + M′, I) for M′ = L⁻¹ M L⁻ᵀ, by an elimination that keeps I and M′ apart."""
    cdef intp i, j, k
    cdef double pivot, multiplier, value = 0
    _solve(L, M, p, False)
    for i in range(p):
        for j in range(i):
            M[i * p + j], M[j * p + i] = M[j * p + i], M[i * p + j]
    _solve(L, M, p, False)
    for k in range(p):
        pivot = 1 + M[k * p + k]
        value += _burg(pivot, M[k * p + k])
        for i in range(k + 1, p):
            multiplier = M[k * p + i] / pivot
            value += multiplier * M[k * p + i]
            for j in range(i, p):
                M[i * p + j] -= multiplier * M[k * p + j]
    return value


cdef bint _cholesky(const double* A, double* L, intp p) noexcept nogil:
    cdef intp i, j, k
    cdef double rest
    for i in range(p):
        for j in range(i + 1):
            rest = A[i * p + j]
            for k in range(j):
                rest -= L[i * p + k] * L[j * p + k]
            if j == i and not rest > 0:
                return False
            L[i * p + j] = sqrt(rest) if j == i else rest / L[j * p + j]
    return True


cdef void _solve(const double* L, double* B, intp p, bint triangular) noexcept nogil:
    """B ← L⁻¹ B."""
    cdef intp i, j, k
    for i in range(p):
        for k in range(i):
            for j in range(k + 1 if triangular else p):
                B[i * p + j] -= L[i * p + k] * B[k * p + j]
        for j in range(i + 1 if triangular else p):
            B[i * p + j] /= L[i * p + i]
