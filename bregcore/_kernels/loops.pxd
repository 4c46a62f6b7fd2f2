# The loops that add up one term per column: over pairs of rows, over a tile, and to a box.
#
# Callers pass `loop`, `family` and `kind` as constants, so each gets a copy without the branches.

from bregcore._kernels.arrays cimport Picks, Row, entries, entry, intp, pick
from bregcore._kernels.simd cimport (
    LANES, bits, first_lanes, largest, less, mask, splat, store_part, total, transpose, vd, vmax,
    vmin, where)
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


cdef inline void _runs(int family, bint lone, bint single, const Call* call) noexcept nogil:
    """LANES pairs at a time, for terms that cost less than waiting for each addition.

    Each pair is added up in the order of `_pair`. A `lone` x is the same row in every pair.
    """
    cdef Row xs[LANES]
    cdef Row ys[LANES]
    cdef vd sums[LANES]
    cdef intp t, j, r, width = call.width, last = call.count - 1
    for t from 0 <= t <= last by LANES:
        for r in range(LANES):
            xs[r] = pick(&call.x, 0) if lone else Row(pick(&call.x, min(t + r, last)).data, single)
            ys[r], sums[r] = Row(pick(&call.y, min(t + r, last)).data, single), splat(0)
        for j from 0 <= j < width - LANES by LANES:  # without masks, which cost more than the terms
            _add_columns(family, sums, xs, ys, j, j + LANES)
        _add_columns(family, sums, xs, ys, j, width)
        store_part(<double*>call.out + t, _across(family, sums), call.count - t)


cdef inline void _add_columns(int family, vd* sums, const Row* xs, const Row* ys, intp j,
                              intp stop) noexcept nogil:
    cdef intp r
    for r in range(LANES):
        sums[r] = _combine(family, sums[r], term(family, SQUARE, entries(xs[r], j, stop),
                                                 entries(ys[r], j, stop), 2))


cdef inline bint _in_runs(int family, const Call* call) noexcept nogil:
    """Measure by `_runs`, and say so, unless there are too few pairs or the precisions differ."""
    cdef bint lone = not (call.x.step or call.x.index), single = call.y.matrix.single
    if 2 * call.count < LANES or not (lone or call.x.matrix.single == single):
        return False
    if lone and single:
        _runs(family, True, True, call)
    elif lone:
        _runs(family, True, False, call)
    elif single:
        _runs(family, False, True, call)
    else:
        _runs(family, False, False, call)
    return True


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
        if (family == CHEBYSHEV or family == BREGMAN and kind == SQUARE) and _in_runs(family, &c):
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
