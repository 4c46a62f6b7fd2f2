from bregcore._kernels.arrays cimport intp


cdef struct Entry:
    double value
    intp index


cdef intp select_between(Entry* entries, intp n, intp least, intp most) noexcept nogil
cdef void sort_entries(Entry* entries, intp n) noexcept nogil


cdef inline void select_entries(Entry* entries, intp n, intp rank) noexcept nogil:
    """Move the `rank` least entries to the front, and the next one to its sorted place."""
    select_between(entries, n, rank, rank)


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    """The order of every result: by value, then by index."""
    return (a.value < b.value) | ((a.value <= b.value) & (a.index < b.index))
