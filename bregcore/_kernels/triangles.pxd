# Row operations on triangular matrices, in either precision of doubled.pxd: that of `like`.
#
# A `Square` of depth 1 is one matrix, with LANES columns to a vector and zeros after each row. One
# of depth LANES is that many matrices, one in each lane, which suits small ones. Operations take
# whole vectors, so they may leave anything in the places just below an upper triangle.

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.doubled cimport Doubled, less_product, number, quotient, square_root
from bregcore._kernels.simd cimport LANES, load, splat, store_part, vd

cdef enum:
    CHAINS = 4  # vectors of a row that are summed side by side, to hide the latency of adding


cdef struct Square:
    double* high
    double* low
    intp side, depth
    intp stride  # doubles from one row to the next


cdef inline number piece(number like, Square M, intp i, intp k) noexcept nogil:
    """The vector that starts k doubles into row i."""
    if number is vd:
        return load(M.high + i * M.stride + k)
    else:
        return Doubled(load(M.high + i * M.stride + k), load(M.low + i * M.stride + k))


cdef inline void set_piece(Square M, intp i, intp k, number value, intp count) noexcept nogil:
    if number is vd:
        store_part(M.high + i * M.stride + k, value, count)
    else:
        store_part(M.high + i * M.stride + k, value.high, count)
        store_part(M.low + i * M.stride + k, value.low, count)


cdef inline number at(number like, Square M, intp i, intp j) noexcept nogil:
    """Entry (i, j), of each lane's matrix or in every lane."""
    if M.depth > 1:
        return piece(like, M, i, j * LANES)
    if number is vd:
        return splat(M.high[i * M.stride + j])
    else:
        return Doubled(splat(M.high[i * M.stride + j]), splat(M.low[i * M.stride + j]))


cdef inline void set_at(Square M, intp i, intp j, number value) noexcept nogil:
    set_piece(M, i, j * M.depth, value, M.depth)


cdef inline intp piece_of(Square M, intp j) noexcept nogil:
    """Where the vector that holds column j starts."""
    return j * M.depth & -LANES


cdef inline void subtract_rows(number like, Square out, intp i, Square C, Square M, intp top,
                               intp bottom, bint lower) noexcept nogil:
    """Row i of `out` −= Σ C[k, i] · row k of M, for k from top to bottom.

    `out` and M are both lower triangles or both upper ones.
    """
    cdef intp k = 0 if lower else piece_of(M, i), stop = (i + 1 if lower else M.side) * M.depth
    while k < stop:
        if lower:  # higher rows have only zeros here
            top = max(top, k if M.depth == 1 else k // LANES)
        if k + (CHAINS - 1) * LANES < stop:
            _subtract_pieces(like, out, i, C, M, top, bottom, k, CHAINS)
            k += CHAINS * LANES
        else:
            _subtract_pieces(like, out, i, C, M, top, bottom, k, 1)
            k += LANES


cdef inline void _subtract_pieces(number like, Square out, intp i, Square C, Square M, intp top,
                                  intp bottom, intp k, int count) noexcept nogil:
    cdef number rests[CHAINS]
    cdef number factor
    cdef intp row, v
    for v in range(count):
        rests[v] = piece(like, out, i, k + v * LANES)
    for row in range(top, bottom):
        factor = at(like, C, row, i)
        for v in range(count):
            rests[v] = less_product(rests[v], factor, piece(like, M, row, k + v * LANES))
    for v in range(count):
        set_piece(out, i, k + v * LANES, rests[v], LANES)


cdef inline void divide_row(Square M, intp i, intp left, intp right, number pivot) noexcept nogil:
    cdef intp k
    for k from piece_of(M, left) <= k < right * M.depth by LANES:
        set_piece(M, i, k, quotient(piece(pivot, M, i, k), pivot), LANES)


cdef inline void factor_row(number like, Square U, intp i) noexcept nogil:
    """Cholesky's step: row i of a symmetric W becomes that of the upper triangle with UᵀU = W."""
    subtract_rows(like, U, i, U, U, 0, i, False)
    cdef number pivot = square_root(at(like, U, i, i))
    divide_row(U, i, i + 1, U.side, pivot)
    set_at(U, i, i, pivot)
