from libc.stdint cimport int32_t

from bregcore._kernels.arrays cimport Matrix, Picks, intp
from bregcore._kernels.form cimport Form


cdef struct Entries:
    # One sparse row.
    const int32_t* columns
    const double* values
    intp count
    double fill


cdef int measure_sparse(Form form, Form raw, Picks x, Picks y, intp count,
                        double* out) except -1 nogil
cdef double measure_arrays(Form form, const double* a, const double* b, intp n) noexcept nogil


cdef inline Entries entries_of(const Matrix* rows, intp i) noexcept nogil:
    cdef intp start = rows.sparse.starts[i]
    return Entries(rows.sparse.columns + start, rows.sparse.values + start,
                   rows.sparse.starts[i + 1] - start, rows.sparse.fills[i])
