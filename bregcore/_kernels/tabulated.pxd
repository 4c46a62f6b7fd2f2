from bregcore._kernels.form cimport Form


cdef class TabulatedForm(Form):
    cdef bint forward, backward
