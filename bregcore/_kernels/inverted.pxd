from libc.stdint cimport int32_t, uint64_t

from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form
from bregcore._kernels.merge cimport Entries
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.sparse_lift cimport LiftedRow, Recipe


cdef struct Side:
    Matrix rows
    intp longest  # the most entries in a row
    double* offsets  # NaN past the last row
    double* slacks
    bint has_pole  # its fill is infinitely far from any entry of the other side


cdef struct Numbering:
    # Numbers from 1 for the columns that one side stores, and 0 for the rest.
    int32_t* numbers  # by column or, if `columns` is set, a hash table with linear probing
    int32_t* columns  # by number
    uint64_t size


cdef struct Column:
    intp start, stop  # its postings
    double* full  # if it has none, but a value for every row


cdef class InvertedIndex(Job):
    cdef Form form
    cdef list arrays
    cdef Recipe recipe
    cdef Side left, right
    cdef Numbering numbering
    cdef Column* columns  # by number
    cdef int32_t* rows  # of the postings
    cdef double* postings  # their values, `n_postings` for each part
    cdef double* smoothing  # its full columns. All of those hold `height` values for each part
    cdef intp* cursors  # while building: each task's next posting in each column
    cdef double* sizes  # and each smoothed right row's Σ|v|, then its |g|
    cdef double largest_size, largest_fill
    cdef intp n_columns, n_postings, height, longest
    cdef intp stride  # the right rows, padded
    cdef intp row_bytes, sums_bytes  # of scratch, to lift a row and for `sums`
    cdef int parts
    cdef bint midpoints
    cdef double scale, guard_per_slack, pair_nanoseconds

    cdef void* _zeros(self, intp n_bytes) except NULL
    cdef int _read_form(self, double pivot, double tolerance) except -1
    cdef int _number_columns(self, const Matrix* rows, intp n_lookups) except -1
    cdef int _lay_out(self, double uses_per_posting) except -1
    cdef void _post(self, intp t, intp* cursors, double* values) noexcept nogil
    cdef LiftedRow _lift(self, Entries row, bint second, double* out) noexcept nogil
    cdef double* sums(self, intp i, intp first, void* scratch) noexcept nogil
