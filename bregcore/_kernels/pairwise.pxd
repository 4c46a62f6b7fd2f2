from libc.stdint cimport uint64_t

from bregcore._kernels.arrays cimport Matrix, Row, intp, set_entries
from bregcore._kernels.form cimport Form
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.simd cimport LANES, load_part, vd


cdef extern from "simd.h":
    enum:
        # A tile's sums fill three quarters of the registers. Its rows are whole strips.
        TILE_ROWS "(REGISTERS / 4)"
        TILE_STRIPS "3"
        TILE_SIZE "(REGISTERS / 4 * 3)"
        TILE_COLUMNS "(3 * LANES)"

cdef enum:
    RUN = 256  # pairs per call of the direct form


cdef struct Output:
    # A matrix with any strides, or SciPy's condensed form of the pairs i < j.
    char* data
    intp n_columns
    intp row_stride, column_stride  # in bytes
    bint single, condensed
    bint packed  # a row's entries are side by side


cdef class Grid(Job):
    cdef Form form
    cdef Matrix X, Y
    cdef Output out
    cdef intp n_pairs, height, block, n_row_blocks

    cdef int take(self, Form form, X, Y, out) except -1
    cdef int divide(self, intp height, intp block, double nanoseconds, intp scratch_bytes) except -1
    cdef int fill(self, intp top, intp bottom, intp left, intp right, int thread) except -1 nogil
    cdef int measure_lanes(self, intp i, intp left, uint64_t lanes) except -1 nogil


cdef intp part_size(intp n, intp unit, intp most, double nanoseconds) noexcept
cdef Output as_output(object out, intp n_columns) except *
cpdef tuple quickest_way(Form form, double n, double m, double d, double n_pairs)


cdef inline double measuring_time(Form form, double d, double n_pairs) noexcept nogil:
    # Sums over columns save a load per term here, since they take one row against many.
    return n_pairs * (1 + form.cost * (d + 7) - 0.05 * d * form.columnwise)


cdef inline intp first_column(const Output* out, intp i, intp left) noexcept nogil:
    return max(left, i + 1) if out.condensed else left


cdef inline char* place(const Output* out, intp i, intp j) noexcept nogil:
    if out.condensed:
        j -= (i + 1) * (i + 2) // 2
    return out.data + i * out.row_stride + j * out.column_stride


cdef inline void write(const Output* out, intp i, intp j, const double* values,
                       intp count) noexcept nogil:
    """Store `count` values in row i, from column j on."""
    cdef char* start = place(out, i, j)
    cdef intp t
    if out.packed:
        for t from 0 <= t < count by LANES:
            set_entries(Row(start, out.single), t, count, load_part(values + t, count - t))
    elif out.single:
        for t in range(count):
            (<float*>(start + t * out.column_stride))[0] = <float>values[t]
    else:
        for t in range(count):
            (<double*>(start + t * out.column_stride))[0] = values[t]


cdef inline uint64_t write_lanes(const Output* out, intp i, intp left, const vd* values,
                                 int n_vectors) noexcept nogil:
    """Store the lanes that have a place in row i, from column `left` on, and return their bits."""
    cdef intp v, skip = first_column(out, i, left) - left, whole = n_vectors * LANES
    cdef intp count = min(out.n_columns - left, whole)
    cdef Row row = Row(place(out, i, left), out.single)
    if count - skip == whole and out.packed:
        for v in range(n_vectors):
            set_entries(row, v * LANES, (v + 1) * LANES, values[v])
    elif skip < count:
        write(out, i, left + skip, <const double*>values + skip, count - skip)
    else:
        return 0
    return (1ULL << count) - (1ULL << skip)
