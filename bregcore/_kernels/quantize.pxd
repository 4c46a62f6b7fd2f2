# Lifted vectors rounded to int16, whose inner products take half the instructions of float32's.
#
# Rows stay row-major. Queries are strips (see product.pxd) of *pairs*: pair j holds columns 2j and
# 2j + 1, negated. Past an odd width it holds a zero, which meets the first entry of the next row.
#
# The bound. Let U and V be a query and a row, counted in steps, and Û = U + δ and V̂ = V + η their
# roundings. Rows are scaled to |V| <= N, so
#     |⟨Û, V̂⟩ − ⟨U, V⟩| = |⟨δ, V⟩ + ⟨Û, η⟩| <= N ‖δ‖₁ + ‖Û‖₁ / 2,
# which depends on the query alone. Float32 moves an entry by under 2⁻⁷ of a step and a sum by under
# 2⁻¹⁰ of itself, and 3% more covers that. Queries are scaled to N ‖U‖₁ <= REACH, so the integer
# sums are exact. A typical |δ| is ¼, which makes the bound least at N = √(2 REACH / m).

from libc.math cimport sqrt
from libc.stdint cimport int16_t, int32_t
from libc.string cimport memcpy

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, add_pair_products, largest, load_f, pairs_are_quick, prefetch,
    round_to_pairs, splat_f, splat_i, vf, vi, vmax, vmax_f, widen)

cdef enum:
    MOST_STEPS = 32000  # an int16 holds this, with room for rounding
    # A product is within REACH, give or take 2²³ for the rounding of the query. So with an offset
    # between these two, a sum lies between 0 and GREATEST_SUM. There its bits are those of a finite
    # float32, and floats are ordered as their bits are: the float32 comparisons serve for sums too.
    REACH = 3 << 28
    GREATEST_SUM = 0x7f000000
    LEAST_OFFSET = REACH + (1 << 24)
    GREATEST_OFFSET = GREATEST_SUM - LEAST_OFFSET
    # With fewer columns, the rounding costs what it saves; with more, the bound is too loose.
    FEWEST_COLUMNS = 4
    MOST_COLUMNS = 1 << 14


cdef inline intp pairs_for(intp m) noexcept nogil:
    """The pairs in a vector of m columns, or 0 if such vectors are better left as they are."""
    return (m + 1) // 2 if FEWEST_COLUMNS <= m <= MOST_COLUMNS and pairs_are_quick() else 0


cdef inline float row_steps(intp m) noexcept nogil:
    """N."""
    return <int>sqrt(2.0 * REACH / m)


cdef inline vf _size(vf x) noexcept nogil:
    return vmax_f(x, -x)


cdef inline double _greatest(vf x) noexcept nogil:
    return largest(vmax(widen(<float*>&x), widen(<float*>&x + LANES)))


cdef inline double greatest_size(const float* values, intp n) noexcept nogil:
    """The greatest |value| of at least 2 FLOAT_LANES."""
    cdef intp j
    cdef vf even = _size(load_f(values + n - 2 * FLOAT_LANES))
    cdef vf odd = _size(load_f(values + n - FLOAT_LANES))
    for j from 0 <= j < n - 2 * FLOAT_LANES by 2 * FLOAT_LANES:
        even = vmax_f(even, _size(load_f(values + j)))
        odd = vmax_f(odd, _size(load_f(values + j + FLOAT_LANES)))
    return _greatest(vmax_f(even, odd))


cdef inline void round_rows(const float* values, intp n, float scale, int16_t* out) noexcept nogil:
    cdef intp j
    for j in range(n):  # a cast rounds toward zero, so the values are first made positive
        out[j] = <int32_t>(values[j] * scale + <float>32768.5) - 32768
    out[n] = 0


cdef inline double query_step(const vf* strips, intp n_strips, intp m) noexcept nogil:
    """The finest step that keeps all these queries and their products in range."""
    cdef intp s, j
    cdef vf norms, most = splat_f(0)
    for s in range(n_strips):
        norms = splat_f(0)
        for j in range(m):
            norms += _size(strips[s * m + j])
        most = vmax_f(most, norms)
    return max(_greatest(most) * row_steps(m) / <double>REACH,
               greatest_size(<const float*>strips, n_strips * m * FLOAT_LANES) / <double>MOST_STEPS)


cdef inline vf round_strip(const vf* strip, intp m, float scale, vi* pairs) noexcept nogil:
    """Write a strip's pairs, and return the bound on each lane's error."""
    cdef vf exact[2]
    cdef vf rounded, moves = splat_f(0), sizes = splat_f(0), whole = splat_f(1.5 * 2.0 ** 23)
    cdef intp j, side
    for j from 0 <= j < m by 2:
        for side in range(2):
            exact[side] = strip[j + side] * splat_f(-scale) if j + side < m else splat_f(0)
            rounded = (exact[side] + whole) - whole  # at that size, floats are whole numbers
            moves += _size(rounded - exact[side])
            sizes += _size(rounded)
        pairs[j // 2] = round_to_pairs(exact[0], exact[1])
    return splat_f(1.03) * (splat_f(row_steps(m)) * moves + splat_f(0.5) * sizes)


cdef inline void add_products(vi* sums, const vi* strips, int n_strips, const int16_t* rows,
                              int n_rows, intp m, const float* ahead, intp pace) noexcept nogil:
    """sums[r · n_strips + s] += ⟨strip s, row r⟩. Pass the two counts as constants.

    Meanwhile it fetches `pace` floats a pair from `ahead`, so that rounding them need not wait.
    """
    cdef intp j, h = (m + 1) // 2
    cdef int r, s
    cdef int32_t pair
    for j in range(h):
        if m > FLOAT_LANES or not j:
            prefetch(ahead + pace * j)
        for r in range(n_rows):
            memcpy(&pair, rows + r * m + 2 * j, sizeof(pair))
            for s in range(n_strips):
                sums[r * n_strips + s] = add_pair_products(
                    sums[r * n_strips + s], strips[s * h + j], splat_i(pair))
