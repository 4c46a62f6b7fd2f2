from bregcore._kernels.arrays cimport Matrix, intp


cdef struct Source:
    # A caller's own matrix. In Fortran order, `matrix` is its transpose.
    Matrix matrix
    intp n, width
    bint by_columns


cdef struct Rule:
    # A divergence's domain, and how it scales rows.
    double least, greatest, smoothing
    int norm


cdef bint as_source(object array, Source* source) except -1
cdef bint take(const Source* source, const Rule* rule, intp start, intp stop, double* scratch,
               Matrix* rows) noexcept nogil
