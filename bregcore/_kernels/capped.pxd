from bregcore._kernels.arrays cimport intp
from bregcore._kernels.parallel cimport Job


cdef class ActiveSet(Job):
    # The programme, which the caller sets and `task` solves in place.
    cdef intp m
    cdef double cap, tolerance
    cdef double* M
    cdef double* slopes  # g − Mδ
    cdef double* weights

    cdef intp n_free
    cdef intp* free
    cdef intp* is_free
    cdef double* start  # the weights at δ = 0
    cdef double* moves  # the part of δ that `slopes` does not yet show
    cdef double* pulls  # the free rows' slopes, up to a constant, after all of δ
    cdef double* factor
    cdef double* ones  # factor⁻¹ · 1
    cdef double* step

    cdef double* reserve(self, intp m, intp n_spare) except NULL
