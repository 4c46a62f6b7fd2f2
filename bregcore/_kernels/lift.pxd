from bregcore._kernels.arrays cimport Matrix, Picks, intp
from bregcore._kernels.form cimport Form, Offsets
from bregcore._kernels.simd cimport vd


cdef struct Estimates:
    # Each row's share of a lifted value, in the frame's units. For a pair, with both shares added,
    #     |offset − ⟨u, v⟩ − lift/unit| <= slack + gamma · lift/unit.
    # A row that cannot be lifted has a zero vector and an infinite slack.
    vd offset, slack


cdef class Frame:
    cdef readonly Form form
    cdef readonly bint single  # vectors are float32
    cdef readonly intp width  # of a prepared row
    cdef readonly intp lifted_width
    cdef readonly intp buffer_size  # the doubles that encoding needs
    cdef readonly double unit, gamma
    cdef readonly double ceiling  # a lifted value this large is exactly inf
    cdef double floor, pole, limit, overlap, amplification
    cdef object memory
    cdef vd* mass
    cdef vd* pivot
    cdef double* scales

    cdef Offsets _lift(self, const Picks* rows, intp t, intp count, bint second,
                       vd* buffer) noexcept nogil
    cdef void _balance(self, Matrix sample, vd* buffer) noexcept nogil
    cdef Estimates encode_strip(self, const Picks* rows, intp t, intp count, bint second,
                                vd* buffer) noexcept nogil
    cdef void encode_rows(self, Picks rows, intp count, bint second, vd* buffer, Matrix vectors,
                          Matrix shares) noexcept nogil


cdef class Lifted:
    cdef readonly Frame frame
    cdef readonly object vectors, shares
    cdef readonly bint second
