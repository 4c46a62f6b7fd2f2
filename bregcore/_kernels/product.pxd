# The register-blocked inner products behind every lifted tile, in either precision.
#
# One side comes as *strips*: a strip is one vector's worth of rows, transposed, so that its j-th
# vector holds their column j. The other side is row-major, and is broadcast an entry at a time.

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.simd cimport vd, vf

cdef extern from "simd.h":
    enum:
        # TILE_STRIPS × TILE_ROWS sums fill three quarters of the registers, leaving room for loads.
        TILE_STRIPS "(REGISTERS / 8)"
        TILE_ROWS "6"
        TILE_SIZE "(REGISTERS / 8 * 6)"

ctypedef fused vector:
    vf
    vd

ctypedef fused real:
    float
    double


cdef inline void subtract_products(vector* sums, const vector* strips, int n_strips,
                                   const real* rows, int n_rows, intp width) noexcept nogil:
    """sums[r · n_strips + s] −= ⟨strip s, row r⟩. Pass the two counts as constants."""
    cdef intp j
    cdef int r, s
    if (vector is vf and real is float) or (vector is vd and real is double):
        for j in range(width):
            for r in range(n_rows):
                for s in range(n_strips):
                    sums[r * n_strips + s] -= strips[s * width + j] * rows[r * width + j]
