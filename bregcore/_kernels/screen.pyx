"""Upper bounds on the divergences of dense rows from one centre, about as quick as reading them.

A screen adds up weight · φ(entry) along each row, in float32, for one of a few *shapes* φ. Rows are
read where they are, a *group* at a time. Loads run on into the next group, where the weights are
zero, so the matrix's last rows always pass. Whatever overflows becomes inf or NaN, and passes too.
Below, ε = 2⁻²⁴.
"""

from libc.math cimport INFINITY, M_LN2, fabs, log, sqrt

from bregcore._kernels.arrays cimport address, aligned, as_matrix, doubles, floats, row_of
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, bits_f, less_f, lowest_bit, narrow_both, prefetch, rotate_f, splat_f,
    to_floats, vi, where_f)

cdef enum:
    AHEAD = 8192  # bytes: what memory delivers while one fetch is on its way
    ABREAST = 4  # groups that are worked on side by side
    ROOT_HALF_BITS = 0x3f3504f3  # √½ in float32

cdef enum:  # layouts of a group
    WIDE  # one row, of more than half a vector
    NARROW  # as many rows as fit in one vector
    TRIPLES  # as many rows of three columns as fill three vectors, which takes half the work

cdef struct Term:
    int shape
    bint rough
    bint single  # the rows are float32

cdef struct Span:
    intp start, stop
    float cut
    intp* positions

# Sums between these lose nothing that matters to underflow, and nothing to overflow.
cdef double LEAST = 1e-30, GREATEST = 1e30
# The rough logarithm takes a third of the work, and loosens a bound by about 0.03 of the total
# weight. It is tried once the level is this share of that weight.
cdef double FAR = 0.15
# What `_line` needs added to be below the logarithm, and above it.
cdef double BELOW = -127 * M_LN2 - 2.0 ** -14, ABOVE = -127 * M_LN2 + 0.05967 + 2.0 ** -14


def plain_screen(rows, weights, double scale, double shift, double ceiling):
    """A screen for (⟨row, weights⟩ + shift)/scale, where the caller has allowed for rounding."""
    cdef Screen screen = Screen(PLAIN, rows, scale)
    cdef const float* weight = floats(weights)
    screen.shift, screen.ceiling = shift, min(ceiling, GREATEST)
    for j in range(screen.rows.width):
        screen.describe(j, 0, 0, weight[j])
    return screen


def gap_screen(rows, center, double factor):
    """A screen for factor · ‖x − c‖².

    The two parts of c leave a float32 gap within 3 roundings, as no float32 is nearer to c than the
    first part. So each square is within 7, which `Screen` allows for.
    """
    cdef Screen screen = Screen(SQUARED_GAP, rows, 1 / factor)
    cdef const double* c = doubles(center)
    for j in range(screen.rows.width):
        screen.describe(j, c[j], c[j] - <float>c[j], 1)
    return screen


def ratio_screen(Shape shape, rows, center, double factor, bint weighted):
    """A screen for factor · Σ φ(x/c), each term times c if `weighted`. None if c is out of range.

    The roundings of r, of `_log` and of the products leave each part of φ within 14ε. Outside
    [½, 2] those parts add up to under 512φ, so they cost 2⁻¹¹φ. Inside, they cost 32ε|r − 1|, and
    φ >= (r − 1)²/16. By Cauchy-Schwarz that is 128ε √(total weight · sum) in all. What `_log`
    leaves out of its series costs under 2⁻¹¹φ, most where |r − 1| = 0.29.
    """
    cdef const double* c = doubles(center)
    cdef intp j, d = center.size
    cdef double weight, floor, total = 0, scale = (1 - 2.0 ** -10) / factor
    for j in range(d):
        if not LEAST < c[j] < GREATEST:
            return None
        total += c[j] if weighted else 1
    cdef Screen rough, fine = Screen(shape, rows, scale / total)
    rough = Screen(shape, rows, scale / total)
    for j in range(d):
        # Small weights are raised, so that none underflows. Below the floor, x or r may have.
        weight, floor = max((c[j] if weighted else 1) / total, 1e-20), 1e-37 * max(1, 1 / c[j])
        fine.describe(j, 1 / c[j], floor, weight)
        rough.describe(j, 1 / c[j], floor, weight)
    fine.noise = 2.0 ** -17
    if shape == ENTROPY_OF_RATIO:
        rough = _rough_entropy(rows, c, total, factor)
    rough.finer, rough.far = fine, FAR * total * factor
    return rough


cdef Screen _rough_entropy(rows, const double* c, double total, double factor):
    """Σ x (log x − log c − 1) + Σ c, with all multiplied by 1/(ln 2 · Σ c).

    That puts a point where the rough logarithm is exact at x = Σ c. It is the corner of the
    simplex, where probabilities crowd. No term is under −c, so their sizes add up to the bound
    plus Σ c at most, and `Screen` allows for the rounding of both.
    """
    cdef float magnifier = 1 / (M_LN2 * total)
    cdef Screen screen = Screen(ENTROPY_OF_RATIO, rows, magnifier / factor)
    for j in range(screen.rows.width):
        screen.describe(j, 0, ABOVE - log(magnifier * c[j]) - 1, magnifier)
    screen.shift = magnifier * total * (1 + _rounding(screen))
    return screen


cdef inline double _rounding(Screen screen) noexcept:
    """Twice ε for each addition along a lane and across the lanes, and for a term's own."""
    return (screen.n_vectors + 14) * 2.0 ** -23


cdef class Screen:

    def __init__(self, Shape shape, rows, double scale):
        self.shape, self.rows = shape, as_matrix(rows)
        cdef intp lane, k, start, d = self.rows.width
        self.layout = TRIPLES if d == 3 else NARROW if 2 * d <= FLOAT_LANES else WIDE
        self.group = FLOAT_LANES if d == 3 else max(1, FLOAT_LANES // d)
        self.n_vectors = blocks_of(self.group * d, FLOAT_LANES)
        self.scale, self.ceiling = scale * (1 - _rounding(self)), GREATEST

        memory = aligned(self.n_vectors * sizeof(Columns) + 3 * sizeof(vf))
        self.arrays, self.flags = (rows, memory), <vf*>address(memory)
        self.columns = <Columns*>(self.flags + 3)
        for start from 0 <= start < self.group * d by d:
            self.starts |= 1 << start % FLOAT_LANES
            self.row_in[start % FLOAT_LANES] = start // d
        for lane in range(FLOAT_LANES):
            for k in range(3):
                (<float*>&self.flags[k])[lane] = (
                    lane % 3 == k if self.layout == TRIPLES
                    else lane % d + (1 << k) < d if self.layout == NARROW else not lane >> k & 1)

    cdef void describe(self, intp column, double origin, double extra, double weight) noexcept:
        """Set every lane that will hold this column, or else be idle."""
        cdef intp j, lane, d = self.rows.width
        cdef Columns* part
        for j from column <= j < self.n_vectors * FLOAT_LANES by d:
            part, lane = self.columns + j // FLOAT_LANES, j % FLOAT_LANES
            (<double*>part.wide)[lane] = origin
            (<float*>&part.origin)[lane], (<float*>&part.extra)[lane] = origin, extra
            (<float*>&part.weight)[lane] = weight if j < self.group * d else 0

    cdef intp sift(self, intp start, intp n, double raw, intp* positions) noexcept nogil:
        """List those of n rows whose raw form may reach this, and count them."""
        if raw < self.far:
            return self.finer.sift(start, n, raw, positions)
        cdef double level = min(raw * self.scale, self.ceiling)
        cdef double cut = level - self.noise * sqrt(level) - self.shift
        cdef intp overrun = ABREAST * blocks_of(self.n_vectors * FLOAT_LANES, self.rows.width)
        cdef intp safe = max(0, min(n, self.rows.n - start - overrun)) if level > LEAST else 0
        cdef Span span = Span(start, start + safe, <float>(cut - fabs(cut) * 2.0 ** -23), positions)
        cdef intp t, n_hits = (_by_shape(self, True, span) if self.rows.single
                               else _by_shape(self, False, span))
        if self.finer is not None and 4 * n_hits > n:  # which would take longer to measure
            return self.finer.sift(start, n, raw, positions)
        for t in range(safe, n):
            positions[n_hits + t - safe] = start + t
        return n_hits + n - safe


cdef inline intp _by_shape(Screen screen, bint single, Span span) noexcept nogil:
    """Inline a copy of the loop for each of the commonest cases. The rest branch as they go."""
    cdef bint rough = screen.finer is not None
    if screen.shape == SQUARED_GAP:
        return _by_layout(screen, Term(SQUARED_GAP, False, single), span)
    if screen.shape == PLAIN and single:
        return _by_layout(screen, Term(PLAIN, False, True), span)
    if screen.shape == ENTROPY_OF_RATIO and rough:
        return _by_layout(screen, Term(ENTROPY_OF_RATIO, True, single), span)
    if screen.shape == BURG_OF_RATIO and rough:
        return _by_layout(screen, Term(BURG_OF_RATIO, True, single), span)
    return _sift(screen, Term(screen.shape, rough, single), screen.layout, span)


cdef inline intp _by_layout(Screen screen, Term term, Span span) noexcept nogil:
    if screen.layout == WIDE:
        return _sift(screen, term, WIDE, span)
    if screen.layout == NARROW:
        return _sift(screen, term, NARROW, span)
    return _sift(screen, term, TRIPLES, span)


cdef inline intp _sift(Screen screen, Term term, int layout, Span span) noexcept nogil:
    cdef intp t, j, g, row, n_hits = 0, group = screen.group, stride = group * screen.rows.stride
    cdef const char* data = row_of(&screen.rows, span.start).data
    cdef const Columns* columns = screen.columns
    cdef vf sums[ABREAST]
    cdef vf cut = splat_f(span.cut)
    cdef vf[3] flags = [screen.flags[0], screen.flags[1], screen.flags[2]]  # for the registers
    cdef unsigned long long hits, starts = 0
    cdef unsigned lane
    for g in range(ABREAST):
        starts |= <unsigned long long>screen.starts << (g if layout == WIDE else g * FLOAT_LANES)

    for t from span.start <= t < span.stop by ABREAST * group:
        if layout == WIDE:
            for g in range(ABREAST):
                sums[g] = _value(term, data + g * stride, 0, columns, True)
            for j in range(1, screen.n_vectors):
                for g in range(ABREAST):
                    sums[g] += _value(term, data + g * stride, j, columns, True)
            hits = bits_f(less_f(_wide_sums(sums, flags), cut))
        else:
            hits = 0
            for g in range(ABREAST):
                sums[g] = (_narrow_sums(term, data + g * stride, columns, flags) if layout == NARROW
                           else _triple_sums(term, data + g * stride, columns, flags))
                hits |= <unsigned long long>bits_f(less_f(sums[g], cut)) << g * FLOAT_LANES
        data += ABREAST * stride
        hits = starts & ~hits
        while hits:
            lane = lowest_bit(hits)
            row = t + (lane if layout == WIDE
                       else lane // FLOAT_LANES * group + screen.row_in[lane % FLOAT_LANES])
            if row < span.stop:
                span.positions[n_hits] = row
                n_hits += 1
            hits &= hits - 1
    return n_hits


cdef inline vf _wide_sums(const vf* sums, const vf* flags) noexcept nogil:
    """Lane g is the total of sums[g], for the four of them."""
    cdef vf mixed = _fold(_fold(sums[0], sums[1], 1, flags[0]),
                          _fold(sums[2], sums[3], 1, flags[0]), 2, flags[1])
    if FLOAT_LANES > 4:
        mixed += rotate_f(mixed, 4)
    return mixed + rotate_f(mixed, 8) if FLOAT_LANES > 8 else mixed


cdef inline vf _fold(vf a, vf b, int distance, vf for_a) noexcept nogil:
    """Sums of two lanes at this distance, of a and of b in turn."""
    return _choose(for_a, a, b) + rotate_f(_choose(for_a, b, a), distance)


cdef inline vf _narrow_sums(Term term, const char* group, const Columns* columns,
                            const vf* flags) noexcept nogil:
    """Each lane takes in those after it that belong to its row."""
    cdef vf sums = _value(term, group, 0, columns, False)
    sums += rotate_f(sums, 1) * flags[0]
    sums += rotate_f(sums, 2) * flags[1]
    return sums + rotate_f(sums, 4) * flags[2] if FLOAT_LANES > 8 else sums


cdef inline vf _triple_sums(Term term, const char* group, const Columns* columns,
                            const vf* flags) noexcept nogil:
    """Each lane holds each column in one of the three vectors, and the next one a lane later."""
    cdef vf values[3]
    cdef vf by_column[3]
    cdef int j
    for j in range(3):
        values[j] = _value(term, group, j, columns, False)
    for j in range(3):
        by_column[j] = _choose(flags[j], values[0],
                               _choose(flags[(j + 2 * FLOAT_LANES) % 3], values[1], values[2]))
    return by_column[0] + rotate_f(by_column[1], 1) + rotate_f(by_column[2], 2)


cdef inline vf _choose(vf flag, vf a, vf b) noexcept nogil:
    return where_f(less_f(splat_f(0), flag), a, b)


cdef inline vf _value(Term term, const char* group, intp j, const Columns* columns,
                      bint has_idle_lanes) noexcept nogil:
    """weight · φ of the j-th vector of a group's entries."""
    cdef const vd* wide = <const vd*>group + 2 * j
    cdef const Columns* at = columns + j
    cdef vf x, r
    prefetch((group + j * sizeof(vf) if term.single else <const char*>wide) + AHEAD)
    if LANES == 8 and not term.single:
        prefetch(<const char*>(wide + 1) + AHEAD)
    if term.shape == SQUARED_GAP:
        x = (((<const vf*>group)[j] - at.origin) - at.extra if term.single
             else narrow_both(wide[0] - at.wide[0], wide[1] - at.wide[1]))
        return x * at.weight * x if has_idle_lanes else x * x

    x = (<const vf*>group)[j] if term.single else narrow_both(wide[0], wide[1])
    if term.shape == PLAIN:
        return x * at.weight
    if term.shape == ENTROPY_OF_RATIO and term.rough:
        x *= at.weight
        return x * (_line(x) + at.extra)
    r = x * at.origin
    if term.shape == ENTROPY_OF_RATIO:
        return at.weight * _entropy(r, term.rough, ABOVE)
    if term.shape == JENSEN_OF_RATIO:
        return at.weight * (<float>0.5 * _entropy(r, term.rough, ABOVE)
                            - _entropy(<float>0.5 * r + <float>0.5, term.rough, BELOW))
    if term.shape == BURG_OF_RATIO:
        x = (r - splat_f(1)) - _log(r, term.rough, BELOW)
    else:
        x = (splat_f(1) - r) / r + _log(r, term.rough, ABOVE)
    return at.weight * where_f(less_f(r, at.extra), splat_f(INFINITY), x)


cdef inline vf _entropy(vf r, bint rough, float side) noexcept nogil:
    return r * _log(r, rough, side) - (r - splat_f(1))


cdef inline vf _line(vf r) noexcept nogil:
    """The bits of r = 2ᵏm as a number: (k + m − 1 + 127) ln 2, a chord of the logarithm, raised.

    log m − (m − 1) ln 2 is 0 at m = 1 and 2, and peaks at 0.05966 for m = 1/ln 2. Five roundings of
    numbers under 256, the caller's constant and sum included, move it by under 2⁻¹⁴ − 2⁻¹⁶. What is
    left of 2⁻¹⁴ pays for the other roundings of a φ that is under 10. Subnormal numbers continue
    the last chord, so `ABOVE` holds for them too.
    """
    return to_floats(<vi>r) * <float>(M_LN2 / (1 << 23))


cdef inline vf _log(vf r, bint rough, float side) noexcept nogil:
    """Rough and on this side of log r, or else fine. Finite even for 0 and subnormal numbers.

    With r = 2ᵏm and s = (m − 1)/(m + 1), log m = 2 (s + s³/3 + s⁵/5 + ...). Here |s| < 0.172, so
    the rest is under 0.3|s|⁷ <= 1.4e-6, and rounding adds under 8ε|log r|.
    """
    if rough:
        return _line(r) + side
    cdef vi k = (<vi>r - ROOT_HALF_BITS) >> 23
    cdef vf m = <vf>(<vi>r - (k << 23))
    cdef vf s = (m - splat_f(1)) / (m + splat_f(1))
    cdef vf series = splat_f(2) + s * s * (<float>(2.0 / 3) + s * s * <float>0.4)
    return to_floats(k) * <float>M_LN2 + s * series
