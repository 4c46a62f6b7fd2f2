from libc.string cimport memcpy, memmove

from bregcore._kernels.arrays cimport intp


cdef struct Entry:
    double value
    intp index


cdef intp partition_entries(Entry* entries, intp n, intp rank) noexcept nogil
cdef intp select_between(Entry* entries, intp n, intp least, intp most) noexcept nogil
cdef void sort_entries(Entry* entries, intp n) noexcept nogil


cdef inline void select_entries(Entry* entries, intp n, intp rank) noexcept nogil:
    """Move the `rank` least entries to the front, and the next one to its sorted place."""
    select_between(entries, n, rank, rank)


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    """The order of every result: by value, then by index."""
    return (a.value < b.value) | ((a.value <= b.value) & (a.index < b.index))


cdef inline void swap_entries(Entry* a, Entry* b) noexcept nogil:
    """Entries move as one block each: a load that spans two recent stores would stall."""
    cdef Entry held
    memcpy(&held, a, sizeof(Entry))
    memmove(a, b, sizeof(Entry))
    memcpy(b, &held, sizeof(Entry))
