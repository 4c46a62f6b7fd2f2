from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form
from bregcore._kernels.simd cimport vd


cdef struct Entry:
    double value
    intp index


cdef struct Slot:
    # One query's state during a search.
    intp query
    intp output  # its row of the results
    intp label  # rows with this label are passed over
    intp seen_start, n_seen  # and so is this range of rows, which it has met already
    double limit  # no row whose raw form exceeds this can matter; it only ever falls
    Entry worst  # the value and id that a row must beat, or equal, to be kept
    Entry* pending  # lower bounds and positions of rows that have not been measured yet
    intp n_pending
    Entry* found
    intp n_found
    double* uppers
    intp n_uppers


cdef class Collector:
    cdef Form form
    cdef Matrix queries, rows
    cdef object arrays
    cdef const intp* ids
    cdef const intp* query_labels
    cdef const intp* row_labels
    cdef double margin
    cdef intp capacity  # of a slot's `pending`
    cdef intp slot_bytes
    cdef intp wanted  # the rows that it takes to lower a limit, or 0 if limits never fall
    cdef readonly intp n_parts

    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil
    cdef int offer(self, Slot* slot, intp row, double lower, double upper) except -1 nogil
    cdef int sift(self, Slot* slots, double* limits, unsigned lanes, vd* values, intp start,
                  intp count) except -1 nogil
    cdef int settle(self, Slot* slot) except -1 nogil
    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil
    cdef int close(self, Slot* slot) except -1 nogil
    cdef double limit_for(self, double value) noexcept nogil


cdef class Nearest(Collector):
    cdef intp k
    cdef readonly object distances, indices
    cdef readonly bint fell_short  # some place holds −1
    cdef double* out_distances
    cdef intp* out_indices
    cdef const double* reach


cdef void replace_top(Entry* heap, intp n, Entry entry) noexcept nogil
cdef intp partition_entries(Entry* entries, intp n, intp at) noexcept nogil
cdef void sort_entries(Entry* entries, intp n) noexcept nogil


cdef inline bint precedes(Entry a, Entry b) noexcept nogil:
    """The order of every result: by value, then by index."""
    return (a.value < b.value) | ((a.value == b.value) & (a.index < b.index))


cdef inline intp id_of(Collector collector, intp row) noexcept nogil:
    return collector.ids[row] if collector.ids else row


cdef inline bint passed_over(Collector collector, const Slot* slot, intp row) noexcept nogil:
    if <size_t>(row - slot.seen_start) < <size_t>slot.n_seen:
        return True
    if not collector.query_labels:
        return False
    if collector.row_labels:
        return collector.row_labels[row] == slot.label
    return id_of(collector, row) == slot.label
