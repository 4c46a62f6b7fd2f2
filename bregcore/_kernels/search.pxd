from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.collect cimport Bundle, Collector, Slot
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.sieve cimport Probes, Sieve
from bregcore._kernels.simd cimport vd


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
    Probes probes  # with a lift


cdef class Search(Job):
    cdef Collector collector
    cdef Form form
    cdef Sieve sieve  # None without a lift
    cdef Matrix queries, rows
    cdef object order_array
    cdef const intp* order
    cdef intp group_size, n_lanes, n_groups, block
    cdef bint needs_packets

    cdef int _start(self, Collector collector, object lift, object order, intp group_size,
                    double nanoseconds) except -1
    cdef char* _lay_out(self, Group* group, char* memory) noexcept nogil
    cdef void _open_bundle(self, Group* group, intp first, char* memory) noexcept nogil
    cdef int explore(self, Group* group) except -1 nogil
    cdef int sweep(self, Group* group, intp start, intp stop) except -1 nogil
    cdef int _measure(self, Group* group, intp lane, intp start, intp stop) except -1 nogil
    cdef int _tile(self, Group* group, intp lane, intp start, intp stop) except -1 nogil
