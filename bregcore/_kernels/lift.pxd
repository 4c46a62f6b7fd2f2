from bregcore._kernels.arrays cimport Picks, Row, intp
from bregcore._kernels.form cimport Form

cdef enum:
    LARGEST_BATCH = 16


cdef struct Estimate:
    # A row's share of a lifted value, in the frame's units. For a pair, with the two shares added,
    #     |offset − ⟨u, v⟩ − lift/unit| <= slack + gamma · lift/unit.
    # A row that cannot be lifted has a zero vector and an infinite slack.
    double offset
    double slack


cdef class Frame:
    cdef readonly Form form
    cdef readonly bint single  # vectors are float32
    cdef readonly intp width  # of a prepared row
    cdef readonly intp lifted_width
    cdef readonly intp buffer_size  # the doubles that `encode` needs
    cdef readonly intp batch  # the rows that `encode_rows` takes; each needs such a buffer
    cdef readonly double unit, gamma
    cdef readonly double ceiling  # a lifted value this large is exactly inf
    cdef double floor, pole, limit, overlap, amplification
    cdef object arrays
    cdef const double* mass
    cdef const double* pivot
    cdef double* scales

    cdef void _balance(self, object sample, double* buffer) except *
    cdef Estimate encode(self, Row row, bint second, double* buffer) noexcept nogil
    cdef void encode_rows(self, Picks rows, intp count, bint second, double* buffer, char* vectors,
                          Estimate* shares) noexcept nogil


cdef class Lifted:
    cdef readonly Frame frame
    cdef readonly object vectors, shares
    cdef readonly bint second
