"""From NumPy arrays to pointers, with the type and layout checked.

Kernels use these in place of typed memoryviews, which cost about a microsecond each to acquire and
several seconds a module to compile.
"""

cimport numpy as cnp

cnp.import_array()

cdef enum:
    CACHE_LINE = 64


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
