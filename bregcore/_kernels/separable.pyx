"""The forms that add up one term per column: every built-in divergence but Mahalanobis.

Each loop is written once, in loops.pxd, and `_dispatch` inlines a copy of it for each term.
"""

from libc.float cimport DBL_MAX
from libc.math cimport M_LN2, frexp, ldexp, sqrt
from libc.string cimport memcmp

from bregcore._kernels.arrays cimport (
    Matrix, Picks, Row, as_row, entries, entry, intp, pick, picked, rectangle, repeated)
from bregcore._kernels.elementary cimport log, turn
from bregcore._kernels.form cimport LEAST_SAFE_SUM, SUM_BLOCK, UNIT_ROUNDOFF, Form, Offset, Offsets
from bregcore._kernels.loops cimport BOUND, MEASURE, TILE, Call, run_loop
from bregcore._kernels.merge cimport measure_sparse
from bregcore._kernels.simd cimport (
    LANES, at_most, bits, equal, first_lanes, largest, load, load_part, splat, store, store_part,
    total, vabs, vd, vmax, vsqrt, where)
from bregcore._kernels.terms cimport (
    BREGMAN, BURG, CHEBYSHEV, ENTROPY, EXPONENTIAL, HELLINGER, JENSEN, LOGISTIC, POLYNOMIAL, POWER,
    REVERSED, ROOT, ROOT_POLYNOMIAL, SQUARE, SYMMETRIZED, bregman, is_zero, log_gap, mapped_gap,
    root_gap, slope, term)

from bregcore._kernels.screen import Shape, gap_screen, ratio_screen

KINDS = {"square": SQUARE, "entropy": ENTROPY, "burg": BURG, "root": ROOT,
         "exponential": EXPONENTIAL, "logistic": LOGISTIC, "power": POWER}
FAMILIES = {"bregman": BREGMAN, "reversed": REVERSED, "symmetrized": SYMMETRIZED,
            "jensen": JENSEN, "hellinger": HELLINGER, "chebyshev": CHEBYSHEV}
# Rough nanoseconds per term.
COSTS = {SQUARE: 0.1, ENTROPY: 0.6, BURG: 0.6, ROOT: 0.6, EXPONENTIAL: 1.2, LOGISTIC: 1.2,
         POWER: 3, POLYNOMIAL: 0.3, ROOT_POLYNOMIAL: 0.8}
# The terms that are a function of x/y, times y for the entropy.
RATIO_SHAPES = {
    (BREGMAN, ENTROPY): Shape.ENTROPY_OF_RATIO, (REVERSED, ENTROPY): Shape.BURG_OF_RATIO,
    (JENSEN, ENTROPY): Shape.JENSEN_OF_RATIO, (BREGMAN, BURG): Shape.BURG_OF_RATIO,
    (REVERSED, BURG): Shape.BURG_OF_INVERSE}

cdef enum:
    LONGEST_SUM = 1 << 15  # columns added in one run, which keeps its rounding under 2e-12
    MOST_FACTORS = 16  # a power of x or √x up to this is quicker multiplied out, and as accurate
    ALL_LANES = (1 << LANES) - 1

# A spiral's radians per unit of log x, and its share beside the straight √x. With these, js over
# the lift is a smooth function of log(x/y) that stays between (ln 2)/2 and the last figure.
cdef double SPIRAL_RATE = 0.6, SPIRAL_SHARE = 0.285, SPIRAL_HIGH = 0.3553


cdef class SeparableForm(Form):
    """factor · Σ term(x, y), or the root of that."""

    cdef readonly tuple arguments
    cdef int family, kind
    cdef double p, factor
    cdef Form raw  # the form under the root

    def __init__(self, family, kind="square", double p=2, double factor=1):
        self.family, self.kind, self.p, self.factor = FAMILIES[family], KINDS[kind], p, factor
        self.arguments = family, kind, p, factor
        if self.kind == POWER and p <= MOST_FACTORS and p == <int>p:
            self.kind = POLYNOMIAL
        elif self.kind == POWER and 2 * p <= MOST_FACTORS and 2 * p == <int>(2 * p):
            self.kind = ROOT_POLYNOMIAL
        self.columnwise = self.bounded = True
        cdef bint jensen = self.family == JENSEN
        self.cost = COSTS[self.kind] * (1 + jensen)
        if self.family == HELLINGER or (jensen and self.kind == BURG):
            self.cost = 0.3 if jensen else 0.6
        # Terms lose up to 70 units where their two branches meet, and powers as `raised` does.
        self.rounding = UNIT_ROUNDOFF * (
            16 if self.kind == SQUARE else min(256 + 8 * p, 8192) if self.kind == POWER else 128)

        self.has_midpoints = jensen and self.kind == ENTROPY
        self.liftable = self.kind in (ENTROPY, EXPONENTIAL) if jensen else self.family != CHEBYSHEV
        self.poles = not jensen and self.kind in (ENTROPY, LOGISTIC)
        self.high = factor / 2 if jensen else factor
        # js(x, y)/(√x − √y)² falls from ½ at x = y to (ln 2)/2 at y = 0.
        self.low = self.high * (M_LN2 if self.has_midpoints else 1)

    def root(self):
        cdef SeparableForm form = SeparableForm(*self.arguments)
        form.rooted, form.raw = True, self
        return form

    def sharpened(self):
        if not self.has_midpoints:
            return self
        cdef SeparableForm form = Spiral(*self.arguments)
        form.rooted, form.raw = self.rooted, self.raw
        form.high, form.rounding = self.factor * SPIRAL_HIGH, 1e-8  # for `turn`
        return form

    def screen(self, rows, center):
        if self.family == BREGMAN and self.kind == SQUARE:
            return gap_screen(rows, center, self.factor)
        if (shape := RATIO_SHAPES.get((self.family, self.kind))) is None:
            return None
        return ratio_screen(shape, rows, center, self.factor, self.kind == ENTROPY)

    cdef int measure(self, Picks x, Picks y, intp count, double* out) except -1 nogil:
        cdef intp t, width = x.matrix.width
        cdef double raw
        if x.matrix.sparse or y.matrix.sparse:
            if self.family == CHEBYSHEV:
                return measure_sparse(self, None, x, y, count, out)
            if self.rooted:
                return measure_sparse(self, self.raw, x, y, count, out)
            return measure_sparse(self, self, x, y, count, out)
        _sums(self, x, y, count, out)
        if self.rooted:
            t = 0
            while t + LANES <= count and _all_safe(self.factor * load(out + t)):
                store(out + t, vsqrt(self.factor * load(out + t)))
                t += LANES
            for t in range(t, count):
                raw = self.factor * out[t]
                if LEAST_SAFE_SUM <= raw <= DBL_MAX:
                    out[t] = sqrt(raw)
                else:
                    out[t] = sqrt(self.factor) * _scaled_root(self.family, pick(&x, t),
                                                              pick(&y, t), width)
        elif self.factor != 1:
            for t in range(count):
                out[t] *= self.factor
        return 0

    cdef void tile(self, const vd* packet, int n_vectors, Picks y, intp count,
                   vd* out) noexcept nogil:
        cdef Call call
        cdef intp t
        call.packet, call.n_vectors, call.out = packet, n_vectors, out
        call.y, call.count, call.width = y, count, y.matrix.width
        _dispatch(TILE, self, &call)
        if self.factor != 1:
            for t in range(2 * count):
                out[t] *= self.factor

    cdef void bound(self, const vd* packet, int n_vectors, const double* lower,
                    const double* upper, intp width, vd* out) noexcept nogil:
        cdef Call call
        call.packet, call.n_vectors, call.out = packet, n_vectors, out
        call.lower, call.upper, call.width = lower, upper, width
        _dispatch(BOUND, self, &call)
        out[0] *= self.factor
        out[1] *= self.factor

    cdef intp lifted_width(self, intp width) noexcept nogil:
        return 2 * width if self.family == SYMMETRIZED else width

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        cdef vd offsets = _lift(self, as_row(<double*>strip), width * LANES, second, <double*>mass,
                                <double*>pivot, <double*>out)
        return Offsets(offsets, 2 * offsets, splat(0))

    cdef Offset lift(self, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
        cdef double offset = total(_lift(self, row, width, second, mass, pivot, out))
        return Offset(offset, 2 * offset)

    cdef void strip_slopes(self, const vd* x, const vd* y, intp width, vd* out) noexcept nogil:
        self.slopes(as_row(<double*>x), as_row(<double*>y), width * LANES, <double*>out)

    cdef void slopes(self, Row x, Row y, intp width, double* out) noexcept nogil:
        cdef intp j
        cdef vd a, b
        for j from 0 <= j < width by LANES:
            a, b = entries(x, j, width), entries(y, j, width)
            store_part(out + j, slope(self.kind, a, b, a - b, self.p), width - j)

    cdef void midpoints(self, const vd* strips, intp n_strips, const double* half, intp width,
                        vd* out) noexcept nogil:
        cdef intp s, start, j
        cdef vd part
        if width == 1:  # an inverted index asks this of long runs
            for s in range(n_strips):
                out[s] = _x_log_x(strips[s] + half[0])
            return
        for s in range(n_strips):
            out[s] = splat(0)
            for start from 0 <= start < width by SUM_BLOCK:
                part = splat(0)
                for j in range(start, min(start + SUM_BLOCK, width)):
                    part += _x_log_x(strips[s * width + j] + half[j * LANES])
                out[s] += part


cdef class Spiral(SeparableForm):
    """js, with a lift that bounds it within 2.6%, for dense rows.

    js is the squared distance between the curves √x · e^(iλ log x), integrated over λ. The plain
    lift takes λ = 0 alone. This adds one other rate, and so two more values for each column.
    """

    cdef intp lifted_width(self, intp width) noexcept nogil:
        return 3 * width

    cdef Offsets lift_strip(self, const vd* strip, intp width, bint second, const vd* mass,
                            const vd* pivot, vd* out) noexcept nogil:
        cdef intp j, part
        cdef vd x, c, gap, root, sine, versine, offset = splat(0)
        cdef vd z[3]
        for j in range(width):
            x, c = strip[j], pivot[j]
            gap, root = root_gap(x, c, x - c), vsqrt(x)
            turn(SPIRAL_RATE * where(is_zero(x), x, log_gap(x, c, x - c)), &sine, &versine)
            z[0] = sqrt(1 - SPIRAL_SHARE) * gap
            z[1] = sqrt(SPIRAL_SHARE) * (gap - root * versine)
            z[2] = sqrt(SPIRAL_SHARE) * (root * sine)
            for part in range(3):
                offset += z[part] * z[part]
                out[3 * j + part] = (1 + second) * z[part]
        return Offsets(offset, 2 * offset, splat(0))


cdef inline bint _all_safe(vd sums) noexcept nogil:
    return bits(at_most(splat(LEAST_SAFE_SUM), sums) & at_most(sums, splat(DBL_MAX))) == ALL_LANES


cdef inline vd _x_log_x(vd x) noexcept nogil:
    # Adding 1e-300 spares a test for zero. It changes x log x by less than 1e-297.
    return x * log(x + 1e-300)


cdef inline void _dispatch_kind(int loop, int family, int kind, const Call* call) noexcept nogil:
    if kind == ENTROPY:
        run_loop(loop, family, ENTROPY, call)
    elif kind == BURG:
        run_loop(loop, family, BURG, call)
    else:  # the rarer generators share one copy, which branches on the kind as it goes
        run_loop(loop, family, kind, call)


cdef inline void _dispatch(int loop, SeparableForm form, Call* call) noexcept nogil:
    call.p = form.p
    if form.family == BREGMAN and form.kind == SQUARE:
        run_loop(loop, BREGMAN, SQUARE, call)
    elif form.family == HELLINGER:
        run_loop(loop, HELLINGER, SQUARE, call)
    elif form.family == CHEBYSHEV:
        run_loop(loop, CHEBYSHEV, SQUARE, call)
    elif form.family == BREGMAN:
        _dispatch_kind(loop, BREGMAN, form.kind, call)
    elif form.family == REVERSED:
        _dispatch_kind(loop, REVERSED, form.kind, call)
    elif form.family == SYMMETRIZED:
        _dispatch_kind(loop, SYMMETRIZED, form.kind, call)
    else:
        _dispatch_kind(loop, JENSEN, form.kind, call)


cdef void _sums(SeparableForm form, Picks x, Picks y, intp count, double* out) noexcept nogil:
    """out[t] = Σ term(x[t], y[t]). Very wide rows are added up as two halves."""
    cdef Call call
    call.x, call.y, call.count, call.width, call.out = x, y, count, x.matrix.width, out
    if call.width <= LONGEST_SUM or form.family == CHEBYSHEV:
        _dispatch(MEASURE, form, &call)
        return
    cdef Matrix a, b
    cdef intp t, side, i, j, half = call.width // 2
    cdef double parts[2]
    for t in range(count):
        i, j = picked(&x, t), picked(&y, t)
        for side in range(2):
            a = rectangle(x.matrix, i, i + 1, side * half, call.width if side else half)
            b = rectangle(y.matrix, j, j + 1, side * half, call.width if side else half)
            _sums(form, repeated(&a, 0), repeated(&b, 0), 1, parts + side)
        out[t] = parts[0] + parts[1]


cdef double _scaled_root(int family, Row x, Row y, intp width) noexcept nogil:
    """√(Σ term(x, y)) where the sum is out of range."""
    cdef intp j
    cdef int shift
    cdef double squares = 0
    cdef vd a, b, widest = splat(0), sums = splat(0)
    if x.single == y.single and memcmp(x.data, y.data, width * (4 if x.single else 8)) == 0:
        return 0
    for j from 0 <= j < width by LANES:
        widest = vmax(widest, vabs(entries(x, j, width) - entries(y, j, width)))
    if family != BREGMAN:  # the other roots are of terms of degree 1, on rows that sum to 1
        for j from 0 <= j < width by LANES:
            a, b = entries(x, j, width) * 2.0 ** 600, entries(y, j, width) * 2.0 ** 600
            sums += (term(JENSEN, ENTROPY, a, b, 0) if family == JENSEN
                     else term(HELLINGER, SQUARE, a, b, 0))
        return sqrt(total(sums)) * 2.0 ** -300
    frexp(min(largest(widest), DBL_MAX), &shift)
    for j in range(width):
        squares += ldexp(entry(x, j) - entry(y, j), -shift) ** 2
    return ldexp(sqrt(squares), shift)


cdef inline vd _lift(SeparableForm form, Row row, intp width, bint second, const double* mass,
                     const double* pivot, double* out) noexcept nogil:
    """Lift each entry, and add up the offsets lane by lane: so `row` may be a flattened strip."""
    cdef int kind = form.kind
    if form.family == HELLINGER or form.family == JENSEN:
        return _lift_mapped(kind, row, width, second, pivot, out)
    if form.family != SYMMETRIZED:
        return _lift_kind(kind, form.p, row, width, second ^ (form.family == REVERSED), mass, pivot,
                          out)
    return (_lift_kind(kind, form.p, row, width, second, mass, pivot, out)
            + _lift_kind(kind, form.p, row, width, not second, mass, pivot, out + width))


cdef vd _lift_kind(int kind, double p, Row row, intp width, bint second, const double* mass,
                   const double* pivot, double* out) noexcept nogil:
    """Each call inlines a copy of the loop without the branches on its kind."""
    if kind == SQUARE:
        return _lift_bregman(SQUARE, p, row, width, second, mass, pivot, out)
    if kind == ENTROPY:
        return _lift_bregman(ENTROPY, p, row, width, second, mass, pivot, out)
    if kind == BURG:
        return _lift_bregman(BURG, p, row, width, second, mass, pivot, out)
    if kind == EXPONENTIAL:
        return _lift_bregman(EXPONENTIAL, p, row, width, second, mass, pivot, out)
    if kind == LOGISTIC:
        return _lift_bregman(LOGISTIC, p, row, width, second, mass, pivot, out)
    if kind == POWER:
        return _lift_bregman(POWER, p, row, width, second, mass, pivot, out)
    if kind == ROOT_POLYNOMIAL:
        return _lift_bregman(ROOT_POLYNOMIAL, p, row, width, second, mass, pivot, out)
    return _lift_bregman(kind, p, row, width, second, mass, pivot, out)


cdef inline vd _lift_bregman(int kind, double p, Row row, intp width, bint second,
                             const double* mass, const double* pivot, double* out) noexcept nogil:
    """One side of D(x, y) + D(m, c) = D(x, c) + D(m, y) − ⟨x − m, ∇F(y) − ∇F(c)⟩.

    The identity holds in each column, with m the mass and c the pivot, and its four divergences are
    positive. So Σ|uv| <= D(x, y) + D(m, c) + D(x, c) + D(m, y). `Frame` supplies D(m, c).
    """
    cdef intp j
    cdef vd x, m, c, value, vector, offset = splat(0)
    for j from 0 <= j < width by LANES:
        x = entries(row, j, width)
        m, c = load_part(mass + j, width - j), load_part(pivot + j, width - j)
        if not second:
            value, vector = bregman(kind, x, c, x - c, p), x - m
        else:
            # Where m = c, writing c for it lets the value share the slope's logarithm.
            vector = -slope(kind, c, x, c - x, p)
            if kind == ENTROPY and bits(equal(m, c) | is_zero(m)) == ALL_LANES:
                value = where(is_zero(m), x, bregman(kind, c, x, c - x, p))  # D(0, x) is x
            elif bits(equal(m, c)) == ALL_LANES:
                value = bregman(kind, c, x, c - x, p)
            else:
                value = bregman(kind, m, x, m - x, p)
        offset += where(first_lanes(width - j), value, splat(0))
        store_part(out + j, vector, width - j)
    return offset


cdef vd _lift_mapped(int kind, Row row, intp width, bint second, const double* pivot,
                     double* out) noexcept nogil:
    """The lift of Σ mapped_gap(x, y)², on the gaps to the pivot."""
    cdef intp j
    cdef vd x, c, z, offset = splat(0)
    for j from 0 <= j < width by LANES:
        x, c = entries(row, j, width), entries(as_row(pivot), j, width)
        z = mapped_gap(kind, x, c, x - c)
        offset += z * z
        store_part(out + j, z + z if second else z, width - j)
    return offset
