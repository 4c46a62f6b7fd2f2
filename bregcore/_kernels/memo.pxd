# The simplices that a task has found, so that dense queries need one search for each.
#
# An entry is an anchor a and a matrix M: M (q − a) gives the weights of vertices 1 to width, and
# vertex 0 has the rest. Entries lie LANES to a strip, a lane each, and the oldest is overwritten.

from libc.math cimport NAN

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.face cimport carve
from bregcore._kernels.simd cimport LANES, at_most, bits, lowest_bit, splat, vd, vmin


cdef struct Memo:
    intp width
    intp capacity  # a multiple of LANES
    intp count  # of entries ever added
    intp recent  # the strip to try first
    vd* strips  # width vectors of anchors, then the matrices row by row
    intp* rows  # width + 1 vertices for each entry
    vd* weights  # in the strip last tried


cdef inline char* lay_out_memo(Memo* memo, intp width, intp capacity, char* memory) noexcept nogil:
    memo.width, memo.capacity, memo.count, memo.recent = width, capacity, 0, 0
    memo.strips = <vd*>carve(&memory, capacity * width * (width + 1))
    memo.rows = <intp*>carve(&memory, capacity * (width + 1))
    memo.weights = <vd*>carve(&memory, LANES * (width + 1))
    return memory


cdef inline intp new_entry(Memo* memo) noexcept nogil:
    """The entry to write next, through `entry_of` and `rows`."""
    cdef intp j, entry = memo.count % memo.capacity
    memo.recent = entry // LANES
    if memo.count == memo.recent * LANES:  # NaN keeps a new strip's other lanes from matching
        for j in range(memo.width * (memo.width + 1)):
            memo.strips[entry // LANES * memo.width * (memo.width + 1) + j] = splat(NAN)
    memo.count += 1
    return entry


cdef inline double* entry_of(const Memo* memo, intp entry) noexcept nogil:
    """An entry's first number. The others follow LANES apart."""
    return <double*>(memo.strips + entry // LANES * memo.width * (memo.width + 1)) + entry % LANES


cdef inline intp recall(Memo* memo, const double* query, double least, intp width) noexcept nogil:
    """An entry that gives the query no weight under `least`, or −1. Pass a constant width."""
    cdef intp n_strips = (min(memo.count, memo.capacity) + LANES - 1) // LANES
    cdef intp _, i, j, at = memo.recent
    cdef const vd* strip
    cdef vd weight, rest, lowest
    cdef unsigned holding
    for _ in range(n_strips):
        strip = memo.strips + at * width * (width + 1)
        rest, lowest = splat(1), splat(1)
        for i in range(1, width + 1):
            weight = splat(0)
            for j in range(width):
                weight += strip[i * width + j] * (query[j] - strip[j])
            memo.weights[i] = weight
            rest -= weight
            lowest = vmin(lowest, weight)
        memo.weights[0] = rest
        holding = bits(at_most(splat(least), vmin(lowest, rest)))
        if holding:
            memo.recent = at
            return at * LANES + lowest_bit(holding)
        at = (at if at else n_strips) - 1
    return -1
