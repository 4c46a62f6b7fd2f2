"""Upper bounds on the divergences of dense rows from one centre, about as quick as reading them.

A screen adds up weight · φ(entry) along each row, in float32, for one of a few *shapes* φ. Rows are
read where they are, a *group* at a time: as many as fit in one vector, or else one. Loads run on
into the next group, where the weights are zero, so the matrix's last rows always pass. Whatever
overflows becomes inf or NaN, and passes too.
"""

import numpy as np

from libc.math cimport INFINITY, M_LN2, fabs

from bregcore._kernels.arrays cimport address, aligned, as_matrix, doubles, row_of
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.simd cimport (
    FLOAT_LANES, bits_f, less_f, lowest_bit, mask_f, narrow_both, prefetch, rotate_f, splat_f,
    to_floats, vi, where_f)

cdef enum:
    AHEAD = 4096  # bytes: what memory delivers while one fetch is on its way
    ABREAST = 4  # groups that are worked on side by side, to hide the latency of a logarithm
    STEPS = 4  # halvings that add up the widest vector
    ROOT_HALF_BITS = 0x3f3504f3  # √½ in float32

cdef struct Term:
    int shape
    bint single  # the rows are float32
    bint rough  # the rough logarithm will do


cdef struct Span:
    intp start, stop
    float cut
    intp* positions


# The rough logarithm loosens a bound by about 0.005 of the total weight, and halves the work. It is
# used once the cut is this share of that weight.
cdef double FAR = 0.1
# Sums between these lose nothing that matters to underflow, and nothing to overflow.
cdef double LEAST = 1e-30, GREATEST = 1e30


def gap_screen(rows, center, double factor):
    """A screen for factor · ‖x − c‖².

    The two parts of c leave a float32 gap within 3 roundings, as no float32 is nearer to c than the
    first part. So each square is within 7, which `Screen` allows for.
    """
    return Screen(SQUARED_GAP, rows, center, np.ones(center.size), 1 / factor)


def ratio_screen(Shape shape, rows, center, double factor, bint weighted):
    """A screen for factor · Σ φ(x/c), each term times c if `weighted`. None if c is out of range.

    Near r = 1, φ is at least (r − 1)²/9, and the roundings of r and of φ's parts move it by at most
    8ε|r − 1| <= 2⁻¹²φ + 2⁻²⁸. The logarithm's polynomial, with the roundings elsewhere, costs under
    2.6e-4 of φ on a fine grid of every r. Small weights are raised, so that none underflows.
    """
    cdef double greatest = center.max()
    if not (LEAST < center.min() and greatest < GREATEST):
        return None
    weights = np.maximum(center / greatest, 1e-20) if weighted else np.ones(center.size)
    cdef double scale = (1 - 2.0 ** -10) / factor / (greatest if weighted else 1)
    return Screen(shape, rows, 1 / center, weights, scale, 2.0 ** -28 * weights.sum())


cdef class Screen:
    """The origins and weights are float64, one for each column."""

    def __init__(self, Shape shape, rows, origins, weights, double scale, double shift=0,
                 double ceiling=GREATEST):
        self.shape, self.rows = shape, as_matrix(rows)
        cdef intp j, lane, column, step, d = self.rows.width
        self.group = max(1, FLOAT_LANES // d)
        self.length = blocks_of(d, FLOAT_LANES) * FLOAT_LANES
        # One rounding for each addition along a lane and across the lanes, and a term's own.
        self.scale = scale * (1 - (self.length // FLOAT_LANES + STEPS + 10) * 2.0 ** -23)
        self.shift, self.ceiling = shift, min(ceiling, GREATEST)

        memory = aligned(self.length // FLOAT_LANES * sizeof(Columns) + STEPS * sizeof(vf))
        self.arrays, self.joins = (rows, memory), <vf*>address(memory)
        self.columns = <Columns*>(self.joins + STEPS)
        cdef const double* origin = doubles(origins)
        cdef const double* weight = doubles(weights)
        cdef Columns* part
        for j in range(self.length):
            part, lane = self.columns + j // FLOAT_LANES, j % FLOAT_LANES
            column = j if j < d else j % d
            (<double*>part.wide)[lane] = origin[column]
            (<float*>&part.high)[lane] = <float>origin[column]
            (<float*>&part.low)[lane] = <float>(origin[column] - <float>origin[column])
            (<float*>&part.weight)[lane] = <float>weight[column] if j < self.group * d else 0
            self.total_weight += weight[column] if j < d else 0
        for lane in range(FLOAT_LANES):
            self.starts |= (lane % d == 0 and lane < self.group * d) << lane
            for step in range(STEPS):
                (<float*>&self.joins[step])[lane] = lane % d + (1 << step) < min(d, FLOAT_LANES)

    cdef intp sift(self, intp start, intp n, double raw, intp* positions) noexcept nogil:
        """List those of n rows whose raw form may reach this, and count them."""
        cdef double level = min(raw * self.scale, self.ceiling)
        cdef double cut = level - self.shift
        cdef intp t, n_hits, overrun = ABREAST * blocks_of(self.length, self.rows.width)
        cdef intp safe = max(0, min(n, self.rows.n - start - overrun)) if level > LEAST else 0
        cdef Span span = Span(start, start + safe, <float>(cut - fabs(cut) * 2.0 ** -23), positions)
        cdef bint rough = level > FAR * self.total_weight
        n_hits = (_by_shape(self, True, rough, span) if self.rows.single
                  else _by_shape(self, False, rough, span))
        for t in range(safe, n):
            positions[n_hits + t - safe] = start + t
        return n_hits + n - safe


cdef inline intp _by_shape(Screen screen, bint single, bint rough, Span span) noexcept nogil:
    """Inline a copy of the loop for each of the commonest cases. The rest branch as they go."""
    if screen.shape == SQUARED_GAP:
        return _by_width(screen, Term(SQUARED_GAP, single, False), span)
    if screen.shape == PLAIN and single:
        return _by_width(screen, Term(PLAIN, True, False), span)
    if screen.shape == ENTROPY_OF_RATIO and rough:
        return _by_width(screen, Term(ENTROPY_OF_RATIO, single, True), span)
    if screen.shape == BURG_OF_RATIO and rough:
        return _by_width(screen, Term(BURG_OF_RATIO, single, True), span)
    return _sift(screen, Term(screen.shape, single, rough), screen.length, FLOAT_LANES, span)


cdef inline intp _by_width(Screen screen, Term term, Span span) noexcept nogil:
    if screen.rows.width <= 4 <= FLOAT_LANES:
        return _sift(screen, term, FLOAT_LANES, 4, span)
    if screen.length == FLOAT_LANES:
        return _sift(screen, term, FLOAT_LANES, FLOAT_LANES, span)
    return _sift(screen, term, screen.length, FLOAT_LANES, span)


cdef inline intp _sift(Screen screen, Term term, intp length, int lanes_per_row,
                       Span span) noexcept nogil:
    cdef intp t, j, g, row, n_hits = 0, group = screen.group, stride = group * screen.rows.stride
    cdef const char* data = row_of(&screen.rows, span.start).data
    cdef const Columns* columns = screen.columns
    cdef Columns first = columns[0]
    cdef vf sums[ABREAST]
    cdef vf cut = splat_f(span.cut)
    cdef mask_f inside
    cdef unsigned hits
    cdef const vf* joins = screen.joins
    for t from span.start <= t < span.stop by ABREAST * group:
        for g in range(ABREAST):
            sums[g] = _value(term, data + g * stride, 0, &first)
            if term.shape != SQUARED_GAP:  # whose weights are 1 in all lanes that join a row here
                sums[g] *= first.weight
        for j in range(1, length // FLOAT_LANES):
            for g in range(ABREAST):
                sums[g] += _value(term, data + g * stride, j, columns + j) * columns[j].weight
        data += ABREAST * stride
        _join(sums, 1, joins[0])
        _join(sums, 2, joins[1])
        if lanes_per_row > 4:
            _join(sums, 4, joins[2])
        if lanes_per_row > 8:
            _join(sums, 8, joins[3])
        inside = less_f(sums[0], cut)
        for g in range(1, ABREAST):
            inside &= less_f(sums[g], cut)
        if not screen.starts & ~bits_f(inside):
            continue
        for g in range(ABREAST):
            hits = screen.starts & ~bits_f(less_f(sums[g], cut))
            while hits:
                row = t + g * group + <unsigned>lowest_bit(hits) // <unsigned>screen.rows.width
                if row < span.stop:
                    span.positions[n_hits] = row
                    n_hits += 1
                hits &= hits - 1
    return n_hits


cdef inline void _join(vf* sums, int distance, vf same_row) noexcept nogil:
    cdef intp g
    for g in range(ABREAST):
        sums[g] += rotate_f(sums[g], distance) * same_row


cdef inline vf _value(Term term, const char* group, intp j, const Columns* origin) noexcept nogil:
    """φ of the j-th vector of a group's entries."""
    cdef const vd* wide = <const vd*>group + 2 * j
    cdef vf x
    if term.single:
        prefetch(group + j * sizeof(vf) + AHEAD)
        x = (<const vf*>group)[j]
        if term.shape == PLAIN:
            return x
        x = (x - origin.high) - origin.low if term.shape == SQUARED_GAP else x * origin.high
    else:
        prefetch(<const char*>wide + AHEAD)
        prefetch(<const char*>(wide + 1) + AHEAD)
        if term.shape == SQUARED_GAP:
            x = narrow_both(wide[0] - origin.wide[0], wide[1] - origin.wide[1])
        else:
            x = narrow_both(wide[0] * origin.wide[0], wide[1] * origin.wide[1])

    if term.shape == SQUARED_GAP:
        return x * x
    if term.shape == ENTROPY_OF_RATIO:
        return _entropy(x, term.rough, 1)
    if term.shape == JENSEN_OF_RATIO:
        return (<float>0.5 * _entropy(x, term.rough, 1)
                - _entropy(<float>0.5 * x + <float>0.5, term.rough, -1))
    if term.shape == BURG_OF_INVERSE:
        x = splat_f(1) / x
    return where_f(less_f(x, splat_f(1e-37)), splat_f(INFINITY),
                   x - _rough_log(x, 1, -1) if term.rough else (x - splat_f(1)) - _log(x))


cdef inline vf _entropy(vf r, bint rough, int side) noexcept nogil:
    return r * _rough_log(r, -1, side) + splat_f(1) if rough else r * _log(r) - (r - splat_f(1))


cdef inline vf _rough_log(vf r, double plus, int side) noexcept nogil:
    """log r + plus, erring upward (side 1) or downward (−1), by under 0.012.

    The bits of r, read as a number, are its logarithm with a straight line in each octave. Adding
    0.24 (m − 1)(2 − m), for the mantissa m, leaves an error within ±0.0057, rounding included.
    """
    cdef vf m = <vf>(<vi>r & 0x007fffff | 0x3f800000)
    cdef float constant = plus + 0.0057 * side - 127 * M_LN2 - 0.48
    cdef vf line = to_floats(<vi>r) * <float>(M_LN2 / (1 << 23)) + constant
    return line + m * (<float>0.72 - <float>0.24 * m)


cdef inline vf _log(vf r) noexcept nogil:
    """Within 7e-6, and exact to second order at 1. Finite even for 0 and subnormal numbers."""
    cdef vi power = (<vi>r - ROOT_HALF_BITS) >> 23
    cdef vf u = <vf>(<vi>r - (power << 23)) - splat_f(1)
    # A least-squares fit to (log(1 + u) − u + u²/2)/u³, for 1 + u from √½ to √2.
    cdef vf tail = <float>0.33271 + u * (<float>-0.2519 + u * (<float>0.2198 - u * <float>0.15234))
    return (u + to_floats(power) * <float>M_LN2) + u * u * (u * tail - <float>0.5)
