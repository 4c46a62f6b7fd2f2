from libc.stdint cimport int32_t, int64_t

from bregcore._kernels.simd cimport (
    LANES, load_part, narrow_part, store_part, transpose, vd, widen_part)

ctypedef int64_t intp  # every count and index

cdef enum:
    CACHE_LINE = 64


cdef struct Sparse:
    # Row i is values[starts[i]:starts[i + 1]] at those ascending columns, and fills[i] elsewhere.
    const intp* starts
    const int32_t* columns
    const double* values
    const double* fills


cdef struct Matrix:
    # C-ordered rows, float64 or float32. Whoever holds this keeps the array alive.
    const char* data
    intp n
    intp width
    intp stride  # bytes from one row to the next
    bint single  # float32
    const Sparse* sparse  # for `SparseRows`, which have no `data`; otherwise NULL


cdef struct Picks:
    # A sequence of a matrix's rows: the t-th is index[t], or without an index, first + t · step.
    const Matrix* matrix
    const intp* index
    intp first
    intp step


cdef struct Row:
    const char* data
    bint single


cdef Matrix as_matrix(object array) except *

# The data of a C-ordered array of that type, or NULL for None. Anything else is a TypeError.
cdef double* doubles(object array) except? NULL
cdef float* floats(object array) except? NULL
cdef intp* indices(object array) except? NULL
cdef int32_t* int32s(object array) except? NULL
cdef void* address(object array) except? NULL

cdef object aligned(intp n_bytes)
cdef void* resized(void* memory, intp n_bytes) except NULL nogil

cdef void transpose_into(Matrix source, Matrix out) noexcept nogil
cdef void load_strip(const Picks* rows, intp t, intp count, intp width, vd* out) noexcept nogil


cdef inline char* carve_bytes(char** memory, intp n_bytes) noexcept nogil:
    """The next bytes of a scratch area, in whole registers."""
    cdef char* start = memory[0]
    memory[0] += (n_bytes + sizeof(vd) - 1) // sizeof(vd) * sizeof(vd)
    return start


cdef inline Matrix wrap(const double* data, intp n, intp width) noexcept nogil:
    return Matrix(<const char*>data, n, width, width * sizeof(double), False, NULL)


cdef inline Picks rows_from(const Matrix* matrix, intp first) noexcept nogil:
    return Picks(matrix, NULL, first, 1)


cdef inline Picks rows_at(const Matrix* matrix, const intp* index) noexcept nogil:
    return Picks(matrix, index, 0, 0)


cdef inline Picks repeated(const Matrix* matrix, intp i) noexcept nogil:
    return Picks(matrix, NULL, i, 0)


cdef inline intp picked(const Picks* picks, intp t) noexcept nogil:
    return picks.index[t] if picks.index else picks.first + t * picks.step


cdef inline Row row_of(const Matrix* matrix, intp i) noexcept nogil:
    return Row(matrix.data + i * matrix.stride, matrix.single)


cdef inline Matrix rectangle(const Matrix* matrix, intp top, intp bottom, intp left,
                             intp right) noexcept nogil:
    """A view of these rows and columns of a dense matrix."""
    return Matrix(row_of(matrix, top).data + left * (4 if matrix.single else 8), bottom - top,
                  right - left, matrix.stride, matrix.single, NULL)


cdef inline Row pick(const Picks* picks, intp t) noexcept nogil:
    return row_of(picks.matrix, picked(picks, t))


cdef inline Row as_row(const double* values) noexcept nogil:
    return Row(<const char*>values, False)


cdef inline double entry(Row row, intp j) noexcept nogil:
    return (<const float*>row.data)[j] if row.single else (<const double*>row.data)[j]


cdef inline vd entries(Row row, intp j, intp width) noexcept nogil:
    """A vector of the columns from j on, with zeros past `width`."""
    if row.single:
        return widen_part(<const float*>row.data + j, width - j)
    return load_part(<const double*>row.data + j, width - j)


cdef inline void set_entries(Row row, intp j, intp width, vd values) noexcept nogil:
    """The reverse, for a row that the kernel may write."""
    if row.single:
        narrow_part(<float*>row.data + j, values, width - j)
    else:
        store_part(<double*>row.data + j, values, width - j)


cdef inline void transposed(const Picks* rows, intp t, intp count, intp j, vd* out) noexcept nogil:
    """out[c] = column j + c of the picks from t on, for c < LANES. The last of `count` repeats."""
    cdef int lane
    for lane in range(LANES):
        out[lane] = entries(pick(rows, min(t + lane, count - 1)), j, rows.matrix.width)
    transpose(out)
