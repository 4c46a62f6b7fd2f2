# The centre of weighted dense rows, and their factor A, for a generator f that is a sum over
# columns. divergences/barycenters.py defines both.
#
# In each column the centre c is where the rows' weighted *pulls* cancel, and row i of A is its pull
# times a *scale*. For a Bregman divergence these are x − c and √f″(c). Otherwise the pull is
# f′(x) − f′(c), or that of the midpoint of x and c, and the scale follows from how fast it falls.

from libc.math cimport INFINITY, M_LN2

from bregcore._kernels.arrays cimport Matrix, entries, intp, row_of
from bregcore._kernels.elementary cimport exp
from bregcore._kernels.parallel cimport abandoned
from bregcore._kernels.simd cimport (
    LANES, equal, largest, less, load_part, splat, store_part, total, vabs, vd, vmax, vmin, vsqrt,
    where)
from bregcore._kernels.terms cimport BREGMAN, ENTROPY, JENSEN, slope
from bregcore._kernels.vectors cimport dot, subtract


cdef struct Barycenter:
    int family, kind
    double p
    bint on_simplex  # the centre has to be held there
    Matrix rows
    const double* weights
    intp* support  # the rows that have weight, the heaviest first
    intp n_support
    double* center
    double* scales
    double* pulls  # their weighted sum


cdef inline void find_support(Barycenter* b) noexcept nogil:
    cdef intp i, count = 0
    for i in range(b.rows.n):
        b.support[count] = i
        if b.weights[i] > b.weights[b.support[0]]:
            b.support[0], b.support[count] = i, b.support[0]
        count += b.weights[i] > 0
    b.n_support = count


cdef inline bint find_center(const Barycenter* b) noexcept nogil:
    """Return whether Newton's method settled. Unless the centre is a mean, it takes 3-6 steps."""
    cdef intp j, t, d = b.rows.width
    cdef vd first, gaps
    for j from 0 <= j < d by LANES:
        # Gaps from the heaviest row lose no digits to an offset, and do not leave the domain.
        first, gaps = _columns(b, 0, j), splat(0)
        for t in range(1, b.n_support):
            gaps += b.weights[b.support[t]] * (_columns(b, t, j) - first)
        store_part(b.center + j, first + gaps, d - j)
    cdef bint settled = b.family == BREGMAN or b.n_support == 1
    for _ in range(60):
        if settled or abandoned():
            break
        find_pulls(b)
        settled = _move(b) < 1e-9  # which leaves about the square of that
    cdef double size = _sum(b.center, d) if b.on_simplex and b.n_support > 1 else 1
    for j in range(d if size != 1 else 0):
        b.center[j] /= size
    return settled


cdef inline void factor_row(const Barycenter* b, intp i, double* out) noexcept nogil:
    cdef intp j, d = b.rows.width
    cdef vd pull
    for j from 0 <= j < d by LANES:
        pull = _pull(b, entries(row_of(&b.rows, i), j, d), load_part(b.center + j, d - j))
        store_part(out + j, _finite(pull * load_part(b.scales + j, d - j)), d - j)
    _along_simplex(b, out)


cdef inline double drift(const Barycenter* b) noexcept nogil:
    """‖λA‖², which is 0 at the true centre. The pulls become λA."""
    cdef intp j
    for j in range(b.rows.width):
        b.pulls[j] *= b.scales[j]
    _along_simplex(b, b.pulls)
    return dot(b.pulls, b.pulls, b.rows.width)


cdef inline void find_pulls(const Barycenter* b) noexcept nogil:
    """Set the scales, and the sum of the pulls."""
    cdef intp j, t, d = b.rows.width
    cdef vd x, c, probe, pulls, rates, scale
    for j from 0 <= j < d by LANES:
        c, pulls, rates = load_part(b.center + j, d - j), splat(0), splat(0)
        for t in range(b.n_support):
            x = _columns(b, t, j)
            pulls += b.weights[b.support[t]] * _pull(b, x, c)
            if b.family == JENSEN:
                rates += b.weights[b.support[t]] * (0.5 * x / (0.5 * x + 0.5 * c))
        probe = where(equal(c, splat(0)), splat(1e-100), c * (1 - 2.0 ** -40))
        scale = vsqrt(slope(b.kind, probe, c, probe - c, b.p) / (probe - c))
        if b.family != BREGMAN:
            scale = vsqrt(0.5 * c / rates) if b.family == JENSEN else splat(1) / scale
        store_part(b.scales + j, _finite(scale), d - j)
        store_part(b.pulls + j, _finite(pulls), d - j)


cdef inline double _move(const Barycenter* b) noexcept nogil:
    """Newton's step in log c, or for steeper generators in 1/c. Returns the largest, relative."""
    cdef intp j, d = b.rows.width
    cdef vd c, scale, step, moved, longest = splat(0)
    cdef double softness = 1 + (b.family == JENSEN), shift = 0
    if b.on_simplex:  # which adds the same to every pull, so that the step ends on it
        shift = (1 - _sum(b.center, d)) / softness
        for j in range(d):
            shift -= b.scales[j] * b.scales[j] * b.pulls[j]
        shift /= dot(b.scales, b.scales, d)
        if b.family == JENSEN:  # a pull is at least −log 2, and their mean under c at most 0
            shift = min(max(shift, 0), M_LN2)
    for j from 0 <= j < d by LANES:
        c, scale = load_part(b.center + j, d - j), load_part(b.scales + j, d - j)
        step = _finite(softness * (scale / c * scale) * (load_part(b.pulls + j, d - j) + shift))
        moved = (c * exp(vmax(vmin(step, splat(700)), splat(-700))) if b.kind == ENTROPY
                 else c / (splat(1) - vmin(step, splat(0.5))))
        # A column that few rows use has its centre near 2^−(all/few) of them, which may underflow.
        moved = vmax(vmin(moved, splat(1)) if b.on_simplex else moved, vmin(c, splat(1e-300)))
        longest = vmax(longest, _finite(vabs(moved - c) / vmax(moved, c)))
        store_part(b.center + j, moved, d - j)
    return largest(longest)


cdef inline double _sum(const double* x, intp n) noexcept nogil:
    cdef vd sums = splat(0)
    cdef intp j
    for j from 0 <= j < n by LANES:
        sums += load_part(x + j, n - j)
    return total(sums)


cdef inline void _along_simplex(const Barycenter* b, double* vector) noexcept nogil:
    """Remove the part along the simplex's normal, where the centre cannot go."""
    cdef intp d = b.rows.width
    if b.on_simplex:
        subtract(vector, dot(vector, b.scales, d) / dot(b.scales, b.scales, d), b.scales, d)


cdef inline vd _pull(const Barycenter* b, vd x, vd c) noexcept nogil:
    if b.family == BREGMAN:
        return x - c
    if b.family == JENSEN:
        return slope(ENTROPY, 0.5 * x + 0.5 * c, c, 0.5 * (x - c), 2)
    return slope(b.kind, x, c, x - c, b.p)


cdef inline vd _columns(const Barycenter* b, intp t, intp j) noexcept nogil:
    return entries(row_of(&b.rows, b.support[t]), j, b.rows.width)


cdef inline vd _finite(vd x) noexcept nogil:
    """Zero in place of what a pole gave: a column that sits on one does not move."""
    return where(less(vabs(x), splat(INFINITY)), x, splat(0))
