from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.collect cimport Bundle, Collector, Slot
from bregcore._kernels.form cimport Form
from bregcore._kernels.lift cimport Frame, Lifted
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport vd, vf


cdef struct Group:
    # One task's queries, a lane each. Lanes past `count` repeat the last query and never match.
    intp count
    intp part
    int thread
    intp work  # values visited since the last look for Ctrl-C
    Slot* slots
    Bundle* bundles  # one per packet
    vd* packets  # their prepared rows, as packets (see form.pyx)
    double* limits  # the bundles' limits, end to end
    vf* strips  # with a lift: their vectors, as strips (see product.pxd)
    double* least_offsets  # their offsets less their slacks
    double* greatest_offsets  # and plus
    float* thresholds  # their limits in its terms; NaN in lanes that sit a visit out
    double* buffer
    int32_t* pair_strips  # with a wide lift: their vectors again, in int16 (see quantize.pxd)
    float* norms  # of those vectors
    int32_t* row_pairs  # the rows of the current visit, in int16
    float row_norm  # a bound on theirs
    int respite  # visits to go until int16 is tried again


cdef class Search(Job):
    cdef Collector collector
    cdef Form form
    cdef Lifted lifted
    cdef Frame frame
    cdef Matrix queries, rows
    cdef object order_array
    cdef const intp* order
    cdef const float* vectors
    cdef const float* shares
    cdef intp group_size, n_lanes, n_groups, block
    cdef intp n_pairs  # per vector in int16, or 0 if that is not used
    cdef bint needs_packets
    cdef bint slow  # a pair takes so long to measure that Ctrl-C needs extra looks
    cdef double lower_scale, upper_scale, pair_error

    cdef int _start(self, Collector collector, Lifted lifted, object order, intp group_size,
                    double nanoseconds) except -1
    cdef char* _lay_out(self, Group* group, char* memory) noexcept nogil
    cdef void _load(self, Group* group, intp lane, intp query) noexcept nogil
    cdef void _open_bundle(self, Group* group, intp lane, char* memory) noexcept nogil
    cdef int explore(self, Group* group) except -1 nogil
    cdef int sweep(self, Group* group, intp start, intp stop) except -1 nogil
    cdef int visit(self, Group* group, intp start, intp stop) except -1 nogil
    cdef int measure(self, Group* group, intp lane, intp start, intp stop) except -1 nogil
    cdef int _tile(self, Group* group, intp lane, intp start, intp stop) except -1 nogil
