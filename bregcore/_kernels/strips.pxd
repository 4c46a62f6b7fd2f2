from bregcore._kernels.arrays cimport Matrix, intp
from bregcore._kernels.form cimport Form
from bregcore._kernels.lift cimport Frame
from bregcore._kernels.parallel cimport Job
from bregcore._kernels.product cimport TILE_STRIPS, subtract_products
from bregcore._kernels.simd cimport FLOAT_LANES, splat_f, vf

cdef extern from "simd.h":
    enum:
        TILE_LANES "(REGISTERS / 8 * FLOAT_LANES)"  # the rows in TILE_STRIPS strips


cdef class Strips(Job):
    cdef readonly Form form
    cdef readonly Frame frame
    cdef readonly object data
    cdef Matrix rows
    cdef intp n_lanes  # rows, padded to whole tiles
    cdef intp m  # the lifted width
    cdef intp task_rows
    cdef object storage
    cdef float* vectors
    cdef float* offsets
    cdef float* slacks
    cdef float* norms


cdef class Centers(Job):
    cdef Frame frame
    cdef object data, storage
    cdef Matrix rows
    cdef float* vectors
    cdef float* offsets
    cdef float* slacks
    cdef float* lowers
    cdef float widest_slack
    cdef bint any_blind


cdef inline void score_tile(vf* sums, const float* strips, Centers centers, intp first, int count,
                            intp m) noexcept nogil:
    """sums[r · TILE_STRIPS + s] = b − slack − ⟨u, v⟩ for centre first + r. `count` is constant."""
    cdef int r, s
    for r in range(count):
        for s in range(TILE_STRIPS):
            sums[r * TILE_STRIPS + s] = splat_f(centers.lowers[first + r])
    subtract_products(sums, <const vf*>strips, TILE_STRIPS, centers.vectors + first * m, count, m)


cdef inline float* lane_in(float* strips, intp lane, intp m) noexcept nogil:
    """A row's first entry. The others follow at steps of FLOAT_LANES."""
    return strips + (lane - lane % FLOAT_LANES) * m + lane % FLOAT_LANES
