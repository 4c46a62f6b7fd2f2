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
    intp recent  # the entry that answered last
    intp* followers  # the entry that came after each one; a grid's next line mostly repeats that
    vd* strips  # width vectors of anchors, then the matrices row by row
    intp* rows  # width + 1 vertices for each entry
    vd* weights  # in the strip last tried


cdef inline char* lay_out_memo(Memo* memo, intp width, intp capacity, char* memory) noexcept nogil:
    memo.width, memo.capacity, memo.count, memo.recent = width, capacity, 0, 0
    memo.strips = <vd*>carve(&memory, capacity * width * (width + 1))
    memo.rows = <intp*>carve(&memory, capacity * (width + 1))
    memo.followers = <intp*>carve(&memory, capacity)
    memo.weights = <vd*>carve(&memory, LANES * (width + 1))
    return memory


cdef inline intp new_entry(Memo* memo) noexcept nogil:
    """The entry to write next, through `entry_of` and `rows`."""
    cdef intp j, entry = memo.count % memo.capacity
    memo.followers[memo.recent] = memo.followers[entry] = entry
    memo.recent = entry
    if memo.count == entry // LANES * LANES:  # NaN keeps a new strip's other lanes from matching
        for j in range(memo.width * (memo.width + 1)):
            memo.strips[entry // LANES * memo.width * (memo.width + 1) + j] = splat(NAN)
    memo.count += 1
    return entry


cdef inline double* entry_of(const Memo* memo, intp entry) noexcept nogil:
    """An entry's first number. The others follow LANES apart."""
    return <double*>(memo.strips + entry // LANES * memo.width * (memo.width + 1)) + entry % LANES


cdef inline intp recall(Memo* memo, const double* query, double least, intp width) noexcept nogil:
    """An entry that gives the query no weight under `least`, or −1. Pass a constant width."""
    if not memo.count:
        return -1
    cdef intp n_strips = (min(memo.count, memo.capacity) + LANES - 1) // LANES
    cdef intp _, at = memo.recent // LANES
    cdef unsigned holding = _holding(memo, at, query, least, width)
    if not holding:
        at = memo.followers[memo.recent] // LANES
        for _ in range(n_strips):
            holding = _holding(memo, at, query, least, width)
            if holding:
                break
            at = (at if at else n_strips) - 1
        else:
            return -1
    cdef intp entry = at * LANES + lowest_bit(holding)
    if entry != memo.recent:
        memo.followers[memo.recent], memo.recent = entry, entry
    return entry


cdef inline unsigned _holding(Memo* memo, intp at, const double* query, double least,
                              intp width) noexcept nogil:
    """A bit for each entry of one strip that holds the query."""
    cdef const vd* strip = memo.strips + at * width * (width + 1)
    cdef vd weight, rest = splat(1), lowest = splat(1)
    cdef intp i, j
    for i in range(1, width + 1):
        weight = splat(0)
        for j in range(width):
            weight += strip[i * width + j] * (query[j] - strip[j])
        memo.weights[i] = weight
        rest -= weight
        lowest = vmin(lowest, weight)
    memo.weights[0] = rest
    return bits(at_most(splat(least), vmin(lowest, rest)))
