from libc.stdint cimport int16_t, int32_t

from bregcore._kernels.arrays cimport intp
from bregcore._kernels.collect cimport Bundle, Collector
from bregcore._kernels.lift cimport Frame
from bregcore._kernels.simd cimport vd, vf, vi


cdef struct Respite:
    intp left  # rows in float32 until int16 is tried again
    intp length  # of the last such wait


cdef struct Probes:
    # A group's queries, lifted, a lane each. Lanes past `count` never match.
    intp count
    Bundle* bundles
    float* vectors  # row-major
    vf* strips  # the same, as strips (see product.pxd)
    double* least_offsets  # their offsets less their slacks
    double* greatest_offsets  # and plus
    float* thresholds  # their limits in the lift's terms; NaN in lanes that sit a visit out
    vd* buffer
    # The rows being visited, which are counted from the position `start`.
    intp start, n_rows
    float* rows
    float* row_shares
    # The rest is for int16 (see quantize.pxd).
    vi* pair_strips
    float* errors  # per lane, in steps
    float scale  # steps per unit of the queries; 0 until they are rounded, and NaN if they can't be
    Respite* respites  # one per wide tile
    int16_t* row_values
    int32_t* row_offsets  # their offsets less their slacks, counted from `base`
    double base
    double product_scale  # steps per unit of a product; 0 until this visit's rows are rounded


cdef class Sieve:
    cdef Collector collector
    cdef Frame frame
    cdef object owner  # of the stored rows' vectors and shares, if they come lifted
    cdef float* vectors
    cdef float* shares
    cdef intp m, n_lanes, block
    cdef intp n_pairs  # per vector in int16, or 0 if that is not used
    cdef double lower_scale, upper_scale  # from the lift to bounds on the raw form

    cdef char* lay_out(self, Probes* probes, char* memory) noexcept nogil
    cdef void lift(self, Probes* probes, Bundle* bundles, intp count) noexcept nogil
    cdef int visit(self, Probes* probes, intp start, intp stop) except -1 nogil
    cdef int _run_strip(self, Probes* probes, intp lane) except -1 nogil
    cdef int _run_wide(self, Probes* probes, intp lane, intp row) except -1 nogil
    cdef intp _run_int16(self, Probes* probes, intp lane) except -1 nogil
