# The loops that add up one term per column: over pairs of rows, over a tile, and to a box.
#
# Callers pass `loop`, `family` and `kind` as constants, so each gets a copy without the branches.

from bregcore._kernels.arrays cimport Picks, Row, entries, entry, intp, pick
from bregcore._kernels.simd cimport (
    LANES, bits, first_lanes, largest, less, mask, splat, store, total, transpose, vd, vmax, vmin,
    where)
from bregcore._kernels.terms cimport BREGMAN, BURG, CHEBYSHEV, JENSEN, ROOT, SQUARE, log1p, term


cdef enum:
    MEASURE, TILE, BOUND  # loop: the method of `Form` that it serves


cdef struct Sum:
    # Terms added up in each lane. Under log_am_gm, ½ log(1 + excess) has yet to join the value.
    vd value, excess


cdef struct Call:
    # The arguments of `measure`, `tile` or `bound`.
    double p
    intp width, count
    Picks x, y
    const vd* packet
    int n_vectors
    const double* lower
    const double* upper
    void* out


cdef inline Sum _no_terms() noexcept nogil:
    return Sum(splat(0), splat(0))


cdef inline vd _combine(int family, vd first, vd second) noexcept nogil:
    return vmax(first, second) if family == CHEBYSHEV else first + second


cdef inline void _add(Sum* running, int family, int kind, vd x, vd y, double p) noexcept nogil:
    if not (family == JENSEN and kind == BURG):
        running.value = _combine(family, running.value, term(family, kind, x, y, p))
        return
    # These terms are ½ log(1 + gap²/4xy), so a sum needs one logarithm, of a product. That is kept
    # as its excess over 1, which has positive parts only, for as long as all is in range.
    cdef vd product = 4 * (x * y)
    cdef vd factor = (x - y) * (x - y) / product
    cdef vd excess = running.excess * (1 + factor) + factor
    cdef mask in_range = less(splat(1e-250), product) & less(vmax(product, excess), splat(1e300))
    if bits(in_range) == (1 << LANES) - 1:
        running.excess = excess
    else:
        running[0] = Sum(_settled(running[0], JENSEN, BURG) + term(JENSEN, BURG, x, y, p), splat(0))


cdef inline vd _settled(Sum running, int family, int kind) noexcept nogil:
    if family == JENSEN and kind == BURG:
        return running.value + 0.5 * log1p(running.excess)
    return running.value


cdef inline double _pair(int family, int kind, Row x, Row y, intp width, double p) noexcept nogil:
    cdef Sum running = _no_terms()
    cdef vd a, b
    cdef intp j
    for j from 0 <= j < width by LANES:
        a, b = entries(x, j, width), entries(y, j, width)
        if kind == BURG or kind == ROOT:  # the zeros past the last column would give NaN
            a = where(first_lanes(width - j), a, splat(1))
            b = where(first_lanes(width - j), b, splat(1))
        _add(&running, family, kind, a, b, p)
    a = _settled(running, family, kind)
    return largest(a) if family == CHEBYSHEV else total(a)


cdef inline void _runs(int family, bint single, const Call* call) noexcept nogil:
    """One row against consecutive ones, LANES at a time, for terms that cost less than a loop.

    Each pair is added up in the order of `_pair`. The last group overlaps the one before.
    """
    cdef Row x = pick(&call.x, 0)
    cdef const char* rows = pick(&call.y, 0).data
    cdef intp start, t, j, r, width = call.width, stride = call.y.matrix.stride
    cdef vd sums[LANES]
    for start from 0 <= start < call.count by LANES:
        t = min(start, call.count - LANES)
        for r in range(LANES):
            sums[r] = splat(0)
        for j from 0 <= j < width - LANES by LANES:  # without masks, which cost more than the terms
            _add_columns(family, sums, x, Row(rows + t * stride, single), stride, j, j + LANES)
        _add_columns(family, sums, x, Row(rows + t * stride, single), stride, j, width)
        store(<double*>call.out + t, _across(family, sums))


cdef inline void _add_columns(int family, vd* sums, Row x, Row y, intp stride, intp j,
                              intp stop) noexcept nogil:
    """sums[r] takes in the terms of one vector of columns, between x and the r-th row from y."""
    cdef vd b, a = entries(x, j, stop)
    cdef intp r
    for r in range(LANES):
        b = entries(Row(y.data + r * stride, y.single), j, stop)
        sums[r] = _combine(family, sums[r], term(family, SQUARE, a, b, 2))


cdef inline vd _across(int family, vd* sums) noexcept nogil:
    """Lane r is the total or maximum of sums[r], with halves joined as `total` joins them."""
    cdef int r, half
    transpose(sums)
    for r in range(LANES - 1, 0, -1):
        half = 4 if r >= 4 else 2 if r >= 2 else 1
        sums[r - half] = _combine(family, sums[r - half], sums[r])
    return sums[0]


cdef inline void run_loop(int loop, int family, int kind, const Call* arguments) noexcept nogil:
    cdef Call c = arguments[0]
    cdef vd* out = <vd*>c.out
    cdef intp t, j, v
    cdef Row y
    cdef Sum first, second
    cdef vd value, query, nearest

    if loop == MEASURE:
        if (family == CHEBYSHEV or family == BREGMAN and kind == SQUARE) and (
                c.count >= LANES and c.y.step == 1 and not (c.x.step or c.x.index or c.y.index)):
            if c.y.matrix.single:
                _runs(family, True, &c)
            else:
                _runs(family, False, &c)
            return
        for t in range(c.count):
            (<double*>out)[t] = _pair(family, kind, pick(&c.x, t), pick(&c.y, t), c.width, c.p)

    elif loop == TILE:
        for t in range(c.count):
            y, first, second = pick(&c.y, t), _no_terms(), _no_terms()
            for j in range(c.width):
                value = splat(entry(y, j))
                _add(&first, family, kind, c.packet[2 * j], value, c.p)
                if kind == SQUARE or c.n_vectors == 2:
                    _add(&second, family, kind, c.packet[2 * j + 1], value, c.p)
            out[2 * t] = _settled(first, family, kind)
            out[2 * t + 1] = _settled(second, family, kind)

    else:
        # Every term grows as y moves away from x, so it is least at x clamped to the box.
        out[1] = splat(0)
        for v in range(c.n_vectors):
            first = _no_terms()
            for j in range(c.width):
                query = c.packet[2 * j + v]
                nearest = vmin(vmax(query, splat(c.lower[j])), splat(c.upper[j]))
                if kind == SQUARE or bits(less(query, nearest) | less(nearest, query)):
                    _add(&first, family, kind, query, nearest, c.p)
            out[v] = _settled(first, family, kind)
