# Whole registers, for Cython. It takes `vd` for a double and `vf` for a float, so + - * / work on
# them, also with a scalar on one side. Never assign a scalar to one, compare two with an operator,
# or leave the type of one to inference: use `splat`, `less` and `cdef vd`.

from libc.stdint cimport int32_t


cdef extern from "simd.h" nogil:
    ctypedef double vd
    ctypedef float vf
    ctypedef int vi  # FLOAT_LANES int32, or as many pairs of int16
    ctypedef int mask  # one flag per lane of a vd; combine with & and |
    ctypedef int mask_f

    enum:
        LANES  # doubles in a vd: 2, 4 or 8
        FLOAT_LANES  # floats in a vf: twice that
        REGISTERS  # 16 or 32

    vd splat(double x)
    vd load(const double* p)
    vd widen(const float* p)
    void store(double* p, vd x)
    void narrow(float* p, vd x)

    # The same for the first min(n, LANES) lanes, n >= 1. The other lanes read as zero.
    vd load_part(const double* p, Py_ssize_t n)
    vd widen_part(const float* p, Py_ssize_t n)
    void store_part(double* p, vd x, Py_ssize_t n)
    void narrow_part(float* p, vd x, Py_ssize_t n)
    mask first_lanes(Py_ssize_t n)

    # Comparisons are false for NaN; vmin and vmax then return b.
    mask less(vd a, vd b)
    mask at_most(vd a, vd b)
    mask equal(vd a, vd b)
    vd where(mask m, vd a, vd b)
    unsigned bits(mask m)  # bit i is lane i
    vd vmin(vd a, vd b)
    vd vmax(vd a, vd b)
    vd vabs(vd x)
    vd vsqrt(vd x)
    vd vfma(vd a, vd b, vd c)  # a · b + c, rounded once on every machine, however slowly
    void transpose(vd* rows)  # LANES of them, in place

    # x = mantissa · 2^exponent, with the mantissa in [1, 2), for any positive finite x.
    vd exponent(vd x)
    vd mantissa(vd x)
    vd power_of_two(vd k)  # for whole k from -1022 to 1023

    double total(vd x)
    double largest(vd x)
    double smallest(vd x)
    double lane_of(vd x, int lane)

    vf splat_f(float x)
    vf load_f(const float* p)
    void store_f(float* p, vf x)
    mask_f less_f(vf a, vf b)
    mask_f at_most_f(vf a, vf b)
    vf where_f(mask_f m, vf a, vf b)
    unsigned bits_f(mask_f m)
    vf vmin_f(vf a, vf b)
    vf vmax_f(vf a, vf b)
    vf rotate_f(vf x, int count)  # lane i takes lane i + count, cyclically; pass a constant
    vf narrow_both(vd low, vd high)

    vi splat_i(int32_t x)
    vf to_floats(vi x)
    vi round_to_pairs(vf low, vf high)  # to the nearest int16, which must be in range
    vi add_pair_products(vi sum, vi a, vi b)  # sum + a.low · b.low + a.high · b.high
    bint pairs_are_quick()  # whether this CPU has instructions for that; if not, do not call it

    int lowest_bit(unsigned long long bits)
    int count_bits(unsigned long long bits)
    void prefetch(const void* address)
