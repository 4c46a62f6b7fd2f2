"""From NumPy arrays to pointers, with the type and layout checked, and transpositions.

Kernels use these in place of typed memoryviews, which cost about a microsecond each to acquire and
several seconds a module to compile.
"""

cimport numpy as cnp
from libc.stdlib cimport realloc

from bregcore._kernels.simd cimport prefetch

cnp.import_array()

cdef enum:
    PANEL = 256  # rows that a transposition reads side by side: a cache line of each stays in L1


cdef void* _data(object array, int kind) except? NULL:
    if array is None:
        return NULL
    if not (cnp.PyArray_Check(array) and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind)):
        raise TypeError(f"a kernel needs a C-ordered {cnp.PyArray_DescrFromType(kind)} array")
    return cnp.PyArray_DATA(array)


cdef double* doubles(object array) except? NULL:
    return <double*>_data(array, cnp.NPY_FLOAT64)


cdef float* floats(object array) except? NULL:
    return <float*>_data(array, cnp.NPY_FLOAT32)


cdef intp* indices(object array) except? NULL:
    return <intp*>_data(array, cnp.NPY_INT64)


cdef int32_t* int32s(object array) except? NULL:
    return <int32_t*>_data(array, cnp.NPY_INT32)


cdef void* address(object array) except? NULL:
    return NULL if array is None else _data(array, cnp.PyArray_TYPE(<cnp.ndarray?>array))


cdef class SparseStorage:
    """The kernels' view of `SparseRows`, which keeps the arrays alive."""

    cdef Sparse parts
    cdef intp n, width

    def __init__(self, starts, columns, values, fills, intp width):
        self.parts = Sparse(indices(starts), int32s(columns), doubles(values), doubles(fills))
        self.n, self.width = len(fills), width


cdef Matrix as_matrix(object array) except *:
    cdef SparseStorage storage
    if isinstance(array, SparseStorage):
        storage = array
        return Matrix(NULL, storage.n, storage.width, 0, False, &storage.parts)
    cdef cnp.ndarray rows = <cnp.ndarray?>array
    if cnp.PyArray_NDIM(rows) != 2:
        raise TypeError("a kernel needs a 2-D array")
    cdef bint single = cnp.PyArray_TYPE(rows) == cnp.NPY_FLOAT32
    cdef intp width = cnp.PyArray_DIM(rows, 1)
    return Matrix(<const char*>_data(rows, cnp.NPY_FLOAT32 if single else cnp.NPY_FLOAT64),
                  cnp.PyArray_DIM(rows, 0), width, width * (4 if single else 8), single, NULL)


cdef object aligned(intp n_bytes):
    """Uninitialised bytes that start on a cache line."""
    cdef cnp.npy_intp size = n_bytes + CACHE_LINE
    memory = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
    cdef intp skip = -<size_t>cnp.PyArray_DATA(memory) % CACHE_LINE
    return memory[skip:skip + n_bytes]


def pieces(cnp.ndarray values not None, counts):
    """Consecutive views of these lengths, made without the cost of slicing."""
    cdef const intp* lengths = indices(counts)
    cdef char* start = <char*>address(values)
    cdef cnp.npy_intp i, length
    views = []
    for i in range(len(counts)):
        length = lengths[i]
        view = cnp.PyArray_SimpleNewFromData(1, &length, cnp.PyArray_TYPE(values), start)
        cnp.set_array_base(view, values)
        views.append(view)
        start += length * cnp.PyArray_ITEMSIZE(values)
    return views


cdef void* resized(void* memory, intp n_bytes) except NULL nogil:
    """Memory for `free`, which starts as that given, if any. A MemoryError leaves that as it is."""
    memory = realloc(memory, n_bytes)
    if not memory:
        with gil:
            raise MemoryError
    return memory


cdef void transpose_into(Matrix source, Matrix out) noexcept nogil:
    """out[i, j] = source[j, i]. If `out` is wider than that, the last row of `source` repeats."""
    if source.single and out.single:
        _transpose_into(source, out, True, True)
    elif out.single:
        _transpose_into(source, out, False, True)
    else:
        _transpose_into(source, out, source.single, False)


cdef inline void _transpose_into(Matrix source, Matrix out, bint from_single,
                                 bint to_single) noexcept nogil:
    cdef Picks rows = rows_from(&source, 0)
    cdef vd square[LANES]
    cdef intp left, i, j, r, whole = min(source.n, out.width)
    source.single, out.single = from_single, to_single  # now as constants
    for left from 0 <= left < out.width by PANEL:
        for i from 0 <= i < out.n by LANES:
            for j from left <= j < min(left + PANEL, out.width) by LANES:
                if i + LANES <= out.n and j + LANES <= whole:
                    _transpose_square(rectangle(&source, j, j + LANES, i, i + LANES),
                                      rectangle(&out, i, i + LANES, j, j + LANES))
                    continue
                transposed(&rows, j, source.n, i, square)
                for r in range(LANES):
                    if i + r < out.n:
                        set_entries(row_of(&out, i + r), j, out.width, square[r])


cdef inline void _transpose_square(Matrix source, Matrix out) noexcept nogil:
    cdef vd square[LANES]
    cdef intp r
    for r in range(LANES):
        square[r] = entries(row_of(&source, r), 0, LANES)
        prefetch(row_of(&source, r).data + 2 * CACHE_LINE)  # the CPU follows only a few rows itself
    transpose(square)
    for r in range(LANES):
        set_entries(row_of(&out, r), 0, LANES, square[r])


cdef void load_strip(const Picks* rows, intp t, intp count, intp width, vd* out) noexcept nogil:
    """out[j] = column j of the picks from t on, for j < width. The last of `count` repeats."""
    if rows.matrix.single:
        _load_strip(rows, t, count, width, True, out)
    else:
        _load_strip(rows, t, count, width, False, out)


cdef inline void _load_strip(const Picks* picks, intp t, intp count, intp width, bint single,
                             vd* out) noexcept nogil:
    cdef Row rows[LANES]
    cdef vd square[LANES]
    # Consecutive rows are likely to be followed by the next strip's.
    cdef intp j, lane, ahead = LANES * picks.step * picks.matrix.stride
    for lane in range(LANES):
        rows[lane] = Row(pick(picks, min(t + lane, count - 1)).data, single)
    for j from 0 <= j <= width - LANES by LANES:
        for lane in range(LANES):
            square[lane] = entries(rows[lane], j, j + LANES)
            prefetch(rows[lane].data + j * (4 if single else 8) + ahead)
        transpose(square)
        for lane in range(LANES):
            out[j + lane] = square[lane]
    if j < width:
        for lane in range(LANES):
            square[lane] = entries(rows[lane], j, width)
        transpose(square)
        for lane in range(LANES):
            if j + lane < width:
                out[j + lane] = square[lane]
