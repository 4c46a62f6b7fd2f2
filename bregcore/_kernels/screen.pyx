"""Upper bounds on the divergences of dense rows from one centre, as quick as reading the rows.

Whole vectors are loaded, which run on into the next row, so the matrix's last rows always pass.
A wide row's terms are added in a register. Narrow rows are read as one run of entries, against the
centre repeated; lane i of the j-th load of those terms is then term i + j, so that the sum of d
loads holds a whole row's in each lane at which a row starts.
"""

import numpy as np

from libc.math cimport M_LN2, sqrt

from bregcore._kernels.arrays cimport Matrix, Row, doubles, entries, floats, intp, row_of
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport blocks_of
from bregcore._kernels.product cimport vector
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, bits, bits_f, exponent, lane_of, less, less_f, load, load_f, lowest_bit,
    mantissa, prefetch, splat, splat_f, store, store_f, total, vabs, vd, vf, widen)

from bregcore._kernels.separable import SeparableForm

cdef enum:
    SQUARE, ENTROPY, REVERSED_ENTROPY
    AHEAD = 2048  # bytes: what memory delivers while one fetch is on its way
    NARROW = 6  # up to this many doubles, adding across a register would take most of the time

# With these, u + u² (SECOND + THIRD · u) meets log(1 + u) and its slope at 0 and 1. It is above it
# in between, since the logarithm's fourth derivative is negative, and at most 0.004 above.
cdef double SECOND = 3 * M_LN2 - 2.5, THIRD = 1.5 - 2 * M_LN2
# Added to that logarithm, this covers the rounding of x (log(x/c) − 1) + c, even where it cancels.
cdef double ROUNDING = 1e-14
cdef double TINY = 1e-300  # keeps a ratio off zero, and the inverses of a centre's entries finite


cdef Screen screen_for(Form form, const Matrix* rows, object center):
    """A screen for the plain sum of the form's terms, or None."""
    arguments = form.arguments[:2] if isinstance(form, SeparableForm) else None
    cdef Screen screen = Screen.__new__(Screen)
    if arguments == ("bregman", "square"):
        screen.term = SQUARE
    elif arguments in (("bregman", "entropy"), ("reversed", "entropy")) and center.min() > TINY:
        screen.term = ENTROPY if arguments[0] == "bregman" else REVERSED_ENTROPY
    else:
        return None
    cdef intp j, d = rows.width, length = d + FLOAT_LANES
    wide, single = np.empty(2 * length), np.empty(length, np.float32)
    cdef const double* point = doubles(center)
    cdef double* repeats = doubles(wide)
    cdef float* rounded = floats(single)
    cdef double drift = 0
    for j in range(length):
        repeats[j] = point[j] if j < d else repeats[j - d]
        repeats[length + j], rounded[j] = 1 / repeats[j], <float>repeats[j]
        drift += (rounded[j] - repeats[j]) ** 2 if j < d else 0
    screen.rows, screen.arrays, screen.drift = rows[0], (wide, single), 1.001 * sqrt(drift)
    screen.center, screen.inverse, screen.rounded = repeats, repeats + length, rounded
    return screen


cdef class Screen:
    cdef intp sift(self, intp start, intp n, double cut, intp* positions) noexcept nogil:
        """List those of up to CHUNK rows whose sum may reach the cut, and count them."""
        cut = min(cut, 1e300) if cut > 1e-280 else 0  # where terms neither overflow nor vanish
        if self.term == ENTROPY:
            return _sift[vd](self, ENTROPY, start, n, splat(cut), positions)
        if self.term == REVERSED_ENTROPY:
            return _sift[vd](self, REVERSED_ENTROPY, start, n, splat(cut), positions)
        # In float32, distances are from the rounded centre, and each operation rounds.
        cdef double reach = sqrt(cut)
        cdef double near = (reach - self.drift) ** 2 * (1 - (self.rows.width + 4) * 2.0 ** -23)
        if self.rows.single and self.drift < 1e-3 * reach and 1e-25 < near < 1e38:
            return _sift[vf](self, SQUARE, start, n, splat_f(<float>near), positions)
        return _sift[vd](self, SQUARE, start, n, splat(cut), positions)


cdef inline intp _sift(Screen screen, int term, intp start, intp n, vector cut,
                       intp* positions) noexcept nogil:
    cdef intp t, n_hits, d = screen.rows.width
    cdef intp safe = max(0, min(n, screen.rows.n - start - blocks_of(FLOAT_LANES, d)))
    cdef intp narrow = 2 * NARROW if vector is vf else NARROW
    if d <= narrow:
        n_hits = _sift_narrow[vector](screen, term, start, safe, cut, positions)
    else:
        n_hits = _sift_wide[vector](screen, term, start, safe, cut, positions)
    for t in range(safe, n):
        positions[n_hits + t - safe] = start + t
    return n_hits + n - safe


cdef inline intp _sift_narrow(Screen screen, int term, intp start, intp n, vector cut,
                              intp* positions) noexcept nogil:
    cdef double terms[CHUNK * NARROW + 2 * FLOAT_LANES]
    cdef intp j, t, d = screen.rows.width, column = 0, n_hits = 0
    cdef intp lanes = FLOAT_LANES if vector is vf else LANES
    cdef intp together = blocks_of(lanes, d), turn = lanes % d
    cdef Row run = row_of(&screen.rows, start)
    cdef unsigned hits, starts = 0
    cdef vector sums
    for j from 0 <= j < n * d by lanes:
        _terms[vector](screen, term, run, j, column, &sums)
        if vector is vf:
            store_f(<float*>terms + j, sums)
        else:
            store(terms + j, sums)
        column = column + turn if column + turn < d else column + turn - d
    for j in range(together):
        starts |= 1u << (j * d)
    for t from 0 <= t < n by together:
        if vector is vf:
            sums = load_f(<float*>terms + t * d)
            for j in range(1, d):
                sums += load_f(<float*>terms + t * d + j)
            hits = starts & ~bits_f(less_f(sums, cut))
        else:
            sums = load(terms + t * d)
            for j in range(1, d):
                sums += load(terms + t * d + j)
            hits = starts & ~bits(less(sums, cut))
        while hits:
            positions[n_hits] = start + t + lowest_bit(hits) // d
            n_hits += positions[n_hits] < start + n
            hits &= hits - 1
    return n_hits


cdef inline intp _sift_wide(Screen screen, int term, intp start, intp n, vector cut,
                            intp* positions) noexcept nogil:
    cdef intp j, t, d = screen.rows.width, n_hits = 0
    cdef intp lanes = FLOAT_LANES if vector is vf else LANES, last = (d - 1) // lanes * lanes
    cdef float flags[FLOAT_LANES]
    cdef vector sums, terms, in_row
    cdef Row row
    cdef double least
    for j in range(FLOAT_LANES):
        flags[j] = last + j < d
    if vector is vf:
        in_row = load_f(flags)
        store_f(flags, cut)
        least = flags[0]
    else:
        in_row, least = widen(flags), lane_of(cut, 0)
    for t in range(start, start + n):
        row = row_of(&screen.rows, t)
        _terms[vector](screen, term, row, last, last, &sums)
        sums *= in_row  # an infinite term of the next row makes NaN, which passes
        for j from 0 <= j < last by lanes:
            _terms[vector](screen, term, row, j, j, &terms)
            sums += terms
        positions[n_hits] = t
        if vector is vf:
            store_f(flags, sums)
            n_hits += not total(widen(flags) + widen(flags + LANES)) < least
        else:
            n_hits += not total(sums) < least
    return n_hits


cdef inline void _terms(Screen screen, int term, Row row, intp j, intp column,
                        vector* out) noexcept nogil:
    """Of a vector of entries from the j-th on, the first of which is in this column."""
    cdef vector x, c, u
    if vector is vf:
        prefetch(row.data + 4 * j + AHEAD)
        u = load_f(<const float*>row.data + j) - load_f(screen.rounded + column)
        out[0] = u * u
    else:
        prefetch(row.data + (4 if row.single else 8) * j + AHEAD)
        x, c = entries(row, j, j + LANES), load(screen.center + column)
        if term == SQUARE:
            out[0] = (x - c) * (x - c)
        elif term == ENTROPY:
            out[0] = x * _log_less_one(x * load(screen.inverse + column)) + c
        else:
            out[0] = c * _log_less_one(c / vabs(x)) + x


cdef inline vd _log_less_one(vd ratio) noexcept nogil:
    """At least log(ratio) − 1. The last term makes that infinite if the ratio is."""
    ratio += TINY
    cdef vd u = mantissa(ratio) - 1.0
    cdef vd whole = exponent(ratio) * M_LN2 + (ratio * 1e-100 + (ROUNDING - 1))
    return u + u * u * (SECOND + THIRD * u) + whole
