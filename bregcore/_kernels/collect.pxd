from libc.stdint cimport uint64_t

from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.entries cimport Entry
from bregcore._kernels.form cimport Form
from bregcore._kernels.simd cimport LANES, at_most, bits, load, vd


cdef struct Shortlist:
    # Entries in no order, among which are the k least so far. It is cut back to those when due.
    Entry* entries
    intp n, due


cdef struct Slot:
    # One query's state during a search.
    intp query
    intp output  # its row of the results
    intp label  # rows with this label are passed over
    double limit  # no row whose raw form exceeds this can matter; it only ever falls
    double inside  # if the collector `only_counts`, a raw form below this is counted unmeasured
    Entry worst  # the value and id that a row must beat, or equal, to be kept
    Entry* pending  # lower bounds and positions of rows that have not been measured yet
    intp n_pending
    Shortlist found  # measured values and ids
    Shortlist uppers  # upper bounds and positions


cdef struct Bundle:
    # The state of one packet of queries, a lane each.
    Slot* slots
    double* limits  # copies of the slots' limits, to load as vectors; NaN in unused lanes
    unsigned lanes  # those that take part in the current visit
    vd* memory  # the collector's `bundle_bytes`
    intp n_waiting  # rows that `sift` has left in that memory for `drain`


cdef struct Hits:
    # Bounds on the raw form from a packet to a few rows, two vectors a row as in `Form.tile`.
    # A lower bound of NaN rules the pair out. An upper bound of NaN says nothing.
    const vd* lowers
    const vd* uppers
    intp start
    uint64_t rows  # bit t is set if row start + t matters to some lane; the others are not read


cdef class Collector:
    cdef Form form
    cdef Matrix queries, rows
    cdef object arrays
    cdef const intp* ids
    cdef const intp* query_labels
    cdef const intp* row_labels
    cdef double margin
    cdef intp capacity  # of a slot's `pending`
    cdef intp batch  # rows measured between two looks at the limit
    cdef intp slot_bytes, bundle_bytes
    cdef readonly intp wanted  # the rows that it takes to lower a limit, or 0 if limits never fall
    cdef readonly intp n_parts
    cdef readonly bint takes_infinite  # it wants the rows at infinity, which any filter drops
    cdef bint only_counts  # in `found.n`, and passes over no row

    cdef int _bind(self, Form form, queries, rows, ids, query_labels, row_labels) except -1
    cdef int open(self, Slot* slot, intp query, intp part, char* memory) except -1 nogil
    cdef int offer(self, Slot* slot, intp row, double lower, double upper) except -1 nogil
    cdef void open_bundle(self, Bundle* bundle, intp count) noexcept nogil
    cdef int sift(self, Bundle* bundle, const Hits* hits) except -1 nogil
    cdef int drain(self, Bundle* bundle) except -1 nogil
    cdef int settle(self, Slot* slot) except -1 nogil
    cdef int accept(self, Slot* slot, intp row, double value) except -1 nogil
    cdef void tighten(self, Slot* slot) noexcept nogil
    cdef int close(self, Slot* slot) except -1 nogil
    cdef double limit_for(self, double value) noexcept nogil


cdef class Nearest(Collector):
    cdef intp k
    cdef readonly object distances, indices
    cdef readonly bint fell_short  # some place holds −1
    cdef double* out_distances
    cdef intp* out_indices
    cdef const double* reach
    cdef const intp* places


cdef inline unsigned lanes_within(const Bundle* bundle, const vd* lowers) noexcept nogil:
    """The lanes whose limit is at least their lower bound."""
    return (bits(at_most(lowers[0], load(bundle.limits)))
            | bits(at_most(lowers[1], load(bundle.limits + LANES))) << LANES)


cdef inline unsigned lanes_reached(const Bundle* bundle, const vd* lowers) noexcept nogil:
    """Those of them that take part."""
    return bundle.lanes & lanes_within(bundle, lowers)


cdef inline intp id_of(Collector collector, intp row) noexcept nogil:
    return collector.ids[row] if collector.ids else row


cdef inline bint passed_over(Collector collector, const Slot* slot, intp row) noexcept nogil:
    if not collector.query_labels:
        return False
    if collector.row_labels:
        return collector.row_labels[row] == slot.label
    return id_of(collector, row) == slot.label
