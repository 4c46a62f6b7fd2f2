"""Sorting and selecting (value, index) entries, with no branch that depends on a comparison.

Values are not NaN. Indices are distinct and below 2⁴⁷.
"""

from libc.math cimport sqrt
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from bregcore._kernels.simd cimport LANES, first_lanes, less, load, splat, store, total, vd, where

cdef enum:
    FEW = 32  # up to this many entries, counting who precedes each beats partitioning
    ABREAST = 4  # vectors of counts that are taken side by side. Their lanes must divide FEW


cdef inline void _swap(Entry* a, Entry* b) noexcept nogil:
    """Entries move as one block each: a load that spans two recent stores would stall."""
    cdef Entry held
    memcpy(&held, a, sizeof(Entry))
    memmove(a, b, sizeof(Entry))
    memcpy(b, &held, sizeof(Entry))


cdef intp _partition(Entry* entries, intp n, intp rank) noexcept nogil:
    """Split entries around one whose rank is near this, and return where it ends up."""
    # Floyd and Rivest's pivot: the like rank in a sample, moved a little toward the middle so that
    # the wanted rank falls in the smaller part. The sample is scattered, so no order is bad for it.
    cdef intp t, count = <intp>sqrt(n)
    cdef uint64_t hashed
    cdef double share = (rank + 0.5) / n
    for t in range(count):
        hashed = <uint32_t>(entries[t].index * 2654435761ULL)
        _swap(entries + t, entries + t * count + (hashed * count >> 32))
    cdef intp at = <intp>(share * count + (0.5 - share) * (sqrt(count) - 1))
    select_entries(entries, count, at)

    cdef Entry pivot = entries[at]
    cdef bint before
    _swap(entries + at, entries + n - 1)
    at = 0
    for t in range(n - 1):
        before = precedes(entries[t], pivot)
        _swap(entries + t, entries + at)
        at += before
    _swap(entries + at, entries + n - 1)
    return at


cdef intp select_between(Entry* entries, intp n, intp least, intp most) noexcept nogil:
    """`select_entries` for whichever rank from `least` to `most` comes first. Returns that rank."""
    cdef intp at, start = 0
    while n - start > FEW:
        at = start + _partition(entries + start, n - start, (least + min(most, n - 1)) // 2 - start)
        if at < least:
            start = at + 1
        elif at > most:
            n = at
        else:
            return at
    _sort_few(entries + start, n - start)
    return least


cdef void sort_entries(Entry* entries, intp n) noexcept nogil:
    cdef intp at
    while n > FEW:
        at = _partition(entries, n, n // 2)
        sort_entries(entries, at)
        entries, n = entries + at + 1, n - at - 1
    _sort_few(entries, n)


cdef void _sort_few(Entry* entries, intp n) noexcept nogil:
    cdef Entry copies[FEW]
    cdef double keys[FEW]
    cdef double ranks[FEW]
    cdef intp t
    if n < 2:
        return
    for t in range(n):
        memcpy(copies + t, entries + t, sizeof(Entry))
        keys[t] = entries[t].value
    if _rank(keys, n, ranks) != n * (n - 1) // 2:  # some values are equal
        for t in range(n):
            keys[t] = ranks[t] * 2.0 ** 47 + entries[t].index
        _rank(keys, n, ranks)
    for t in range(n):
        memcpy(entries + <intp>ranks[t], copies + t, sizeof(Entry))


cdef inline double _rank(const double* keys, intp n, double* ranks) noexcept nogil:
    """Count the keys that are less than each one, and return the sum of the counts."""
    cdef vd counts[ABREAST]
    cdef vd sums = splat(0)
    cdef intp first, t, v
    for first from 0 <= first < n by ABREAST * LANES:
        for v in range(ABREAST):
            counts[v] = splat(0)
        for t in range(n):
            for v in range(ABREAST):
                counts[v] += where(less(splat(keys[t]), load(keys + first + v * LANES)),
                                   splat(1), splat(0))
        for v in range(ABREAST):
            store(ranks + first + v * LANES, counts[v])
            sums += where(first_lanes(max(n - first - v * LANES, 0)), counts[v], splat(0))
    return total(sums)
