# Lifted vectors rounded to int16, whose inner products take half the instructions of float32's.
#
# A vector of m columns becomes h = ⌈m/2⌉ *pairs*: pair j holds columns j and m − h + j. If m is odd
# the middle column is there twice, and the queries zero one copy. Strips are as in product.pxd.
#
# The bound. Given a >= ‖u‖, u is rounded to whole steps of a/N, so û = u + δ with ‖δ‖ <= ρa and
# ρ = √m / 2N. Likewise v̂ = v + η for b >= ‖v‖. By Cauchy-Schwarz,
#     |⟨û, v̂⟩ − ⟨u, v⟩| = |⟨δ, v⟩ + ⟨û, η⟩| <= ρ (2 + ρ) ab,
# and no sum of products, counted in steps, exceeds N² (1 + ρ)² < 2³¹: the integer part is exact.
# Float32 adds under 2⁻¹² of a norm, 2⁻⁸ of a step and 2⁻²¹ ab to a product; 2% more ρ covers those.

from libc.math cimport sqrt
from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport (
    FLOAT_LANES, LANES, add_pair_products, load_f, pairs_are_quick, prefetch, round_to_pairs,
    splat_f, splat_i, store_i, total, vf, vi, widen)

cdef enum:
    STEPS = 32000  # N: an int16 holds it, with room for a norm that was rounded down
    # With fewer columns, the rounding costs what it saves; with more, the bound is too loose.
    FEWEST_COLUMNS = 32
    MOST_COLUMNS = 1 << 14


cdef inline intp pairs_for(intp m) noexcept nogil:
    """h, or 0 if vectors of this width are better left as they are."""
    return (m + 1) // 2 if FEWEST_COLUMNS <= m <= MOST_COLUMNS and pairs_are_quick() else 0


cdef inline double relative_error(intp m) noexcept nogil:
    """The most that rounding moves an inner product, as a share of ab."""
    cdef double rho = 1.02 * sqrt(m) / (2 * STEPS)
    return rho * (2 + rho)


cdef inline float norm_bound(const float* vectors, intp n, intp m) noexcept nogil:
    """At least the norm of each of n vectors, and inf if one holds a pole."""
    cdef vf x, squares
    cdef double most = 0
    cdef intp i, j
    for i in range(n):
        x = load_f(vectors + (i + 1) * m - FLOAT_LANES)  # may count a few columns twice
        squares = x * x
        for j from 0 <= j < m - FLOAT_LANES by FLOAT_LANES:
            x = load_f(vectors + i * m + j)
            squares += x * x
        most = max(most, total(widen(<float*>&squares) + widen(<float*>&squares + LANES)))
    return <float>(sqrt(most) + 1e-12)  # the addend keeps a product of two steps from underflow


cdef inline void quantize(const float* vectors, intp n, intp m, float norm,
                          int32_t* pairs) noexcept nogil:
    """Round n vectors to steps of norm / STEPS."""
    cdef vf scale = splat_f(<float>STEPS / norm)
    cdef intp i, j, at, h = (m + 1) // 2
    for i in range(n):
        for j from 0 <= j < h by FLOAT_LANES:
            at = min(j, h - FLOAT_LANES)
            store_i(pairs + i * h + at,
                    round_to_pairs(load_f(vectors + i * m + at) * scale,
                                   load_f(vectors + i * m + m - h + at) * scale))


cdef inline void pair_products(vi* sums, const vi* strips, int n_strips, const int32_t* rows,
                               int n_rows, intp h, const float* ahead) noexcept nogil:
    """sums[r · n_strips + s] = ⟨strip s, row r⟩. Pass the two counts as constants.

    Meanwhile it fetches n_rows float32 vectors from `ahead`, so that rounding them need not wait.
    """
    cdef intp j
    cdef int r, s
    for r in range(n_rows):
        for s in range(n_strips):
            sums[r * n_strips + s] = splat_i(0)
    for j in range(h):
        prefetch(ahead + 2 * n_rows * j)
        for r in range(n_rows):
            for s in range(n_strips):
                sums[r * n_strips + s] = add_pair_products(
                    sums[r * n_strips + s], strips[s * h + j], splat_i(rows[r * h + j]))
