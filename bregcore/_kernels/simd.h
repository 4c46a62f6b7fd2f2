/* Whole registers as C types, on GNU vector extensions. Arithmetic operators work on them as they
 * are; this file adds only what those extensions cannot say. simd.pxd describes each function. */
#ifndef BREGCORE_SIMD_H
#define BREGCORE_SIMD_H

#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#define VECTOR_BYTES 16
#if defined(__SSE2__)
#define X86(name) _mm_##name
#endif
#endif

#ifdef X86
#include <immintrin.h>
#endif
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

/* Kernels are specialised by inlining with constant arguments, so `cdef inline` has to mean it. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline, unused))
#define INLINE static CYTHON_INLINE

enum { LANES = VECTOR_BYTES / 8, FLOAT_LANES = VECTOR_BYTES / 4 };

/* Aligned as their elements are, so any pointer into an array may be read as a vector. */
#define VECTOR(type, bytes) type __attribute__((vector_size(bytes), aligned(4), may_alias))
typedef VECTOR(double, VECTOR_BYTES) vd;
typedef VECTOR(float, VECTOR_BYTES) vf;
typedef VECTOR(float, VECTOR_BYTES / 2) vf_half;
typedef VECTOR(int64_t, VECTOR_BYTES) vd_bits;
typedef VECTOR(uint64_t, VECTOR_BYTES) vd_unsigned;
typedef VECTOR(int32_t, VECTOR_BYTES) vf_bits;

#define EACH_LANE(count) for (int lane = 0; lane < (count); lane++)
#define prefetch(address) __builtin_prefetch(address)
#define lowest_bit(bits) __builtin_ctzll(bits)
#define count_bits(bits) __builtin_popcountll(bits)
#define lane_of(vector, lane) ((vector)[lane])

INLINE vd splat(double x) { return x - (vd){0}; }
INLINE vf splat_f(float x) { return x - (vf){0}; }
INLINE vd load(const double *p) { return *(const vd *)p; }
INLINE vf load_f(const float *p) { return *(const vf *)p; }
INLINE void store(double *p, vd x) { *(vd *)p = x; }
INLINE void store_f(float *p, vf x) { *(vf *)p = x; }
INLINE vd widen(const float *p);
INLINE void narrow(float *p, vd x) { *(vf_half *)p = __builtin_convertvector(x, vf_half); }
INLINE vd vabs(vd x) { return (vd)((vd_bits)x & INT64_MAX); }
INLINE vd power_of_two(vd k) { return (vd)((vd_unsigned)(k + (0x1p52 + 1023)) << 52); }

#if VECTOR_BYTES == 64

typedef __mmask8 mask;
typedef __mmask16 mask_f;
INLINE mask first_lanes(ptrdiff_t n) { return n >= LANES ? 0xff : (1u << n) - 1; }
INLINE mask less(vd a, vd b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
INLINE mask at_most(vd a, vd b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
INLINE mask equal(vd a, vd b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
INLINE mask_f less_f(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE mask_f at_most_f(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE vd where(mask m, vd a, vd b) { return _mm512_mask_blend_pd(m, b, a); }
INLINE vf where_f(mask_f m, vf a, vf b) { return _mm512_mask_blend_ps(m, b, a); }
INLINE unsigned bits(mask m) { return m; }
INLINE unsigned bits_f(mask_f m) { return m; }
INLINE vd widen(const float *p) { return _mm512_cvtps_pd(_mm256_loadu_ps(p)); }
INLINE vd load_part(const double *p, ptrdiff_t n) { return _mm512_maskz_loadu_pd(first_lanes(n), p); }
INLINE vd widen_part(const float *p, ptrdiff_t n) {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(first_lanes(n), p));
}
INLINE void store_part(double *p, vd x, ptrdiff_t n) { _mm512_mask_storeu_pd(p, first_lanes(n), x); }
INLINE void narrow_part(float *p, vd x, ptrdiff_t n) {
    _mm256_mask_storeu_ps(p, first_lanes(n), _mm512_cvtpd_ps(x));
}
INLINE vd exponent(vd x) { return _mm512_getexp_pd(x); }
INLINE vd mantissa(vd x) { return _mm512_getmant_pd(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero); }
INLINE double total(vd x) { return _mm512_reduce_add_pd(x); }

#else

typedef vd_bits mask;
typedef vf_bits mask_f;
INLINE mask less(vd a, vd b) { return (mask)(a < b); }
INLINE mask at_most(vd a, vd b) { return (mask)(a <= b); }
INLINE mask equal(vd a, vd b) { return (mask)(a == b); }
INLINE mask_f less_f(vf a, vf b) { return a < b; }
INLINE mask_f at_most_f(vf a, vf b) { return a <= b; }
INLINE mask first_lanes(ptrdiff_t n) {
    static const int64_t window[] = {-1, -1, -1, -1, 0, 0, 0, 0};
    return *(const mask *)(window + 4 - (n < LANES ? n : LANES));
}
INLINE void store_part(double *p, vd x, ptrdiff_t n) {
    if (n >= LANES) store(p, x); else EACH_LANE(LANES - 1) if (lane < n) p[lane] = x[lane];
}
INLINE void narrow_part(float *p, vd x, ptrdiff_t n) {
    if (n >= LANES) narrow(p, x); else EACH_LANE(LANES - 1) if (lane < n) p[lane] = x[lane];
}

#if VECTOR_BYTES == 32
INLINE vd where(mask m, vd a, vd b) { return _mm256_blendv_pd(b, a, (vd)m); }
INLINE vf where_f(mask_f m, vf a, vf b) { return _mm256_blendv_ps(b, a, (vf)m); }
INLINE vd widen(const float *p) { return _mm256_cvtps_pd(_mm_loadu_ps(p)); }
INLINE vd load_part(const double *p, ptrdiff_t n) {
    if (n >= LANES) return load(p);
    return _mm256_maskload_pd(p, (__m256i)first_lanes(n));
}
INLINE vd widen_part(const float *p, ptrdiff_t n) {
    if (n >= LANES) return widen(p);
    __m128i keep = _mm_cmpgt_epi32(_mm_set1_epi32(n), _mm_setr_epi32(0, 1, 2, 3));
    return _mm256_cvtps_pd(_mm_maskload_ps(p, keep));
}
INLINE double total(vd x) { return (x[0] + x[2]) + (x[1] + x[3]); }
#else
INLINE vd where(mask m, vd a, vd b) { return (vd)(((mask)a & m) | ((mask)b & ~m)); }
INLINE vf where_f(mask_f m, vf a, vf b) { return (vf)(((mask_f)a & m) | ((mask_f)b & ~m)); }
INLINE vd widen(const float *p) { return (vd){p[0], p[1]}; }
INLINE vd load_part(const double *p, ptrdiff_t n) { return n > 1 ? load(p) : (vd){p[0], 0}; }
INLINE vd widen_part(const float *p, ptrdiff_t n) { return n > 1 ? widen(p) : (vd){p[0], 0}; }
INLINE double total(vd x) { return x[0] + x[1]; }
#endif

#ifdef X86
INLINE unsigned bits(mask m) { return X86(movemask_pd)((vd)m); }
INLINE unsigned bits_f(mask_f m) { return X86(movemask_ps)((vf)m); }
#else
INLINE unsigned bits(mask m) { return (m[0] & 1) | (m[1] & 2); }
INLINE unsigned bits_f(mask_f m) { return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8); }
#endif

/* Subnormal numbers are first scaled into the normal range, where the bit fields can be read. */
INLINE mask subnormal(vd x) { return less(x, splat(0x1p-1022)); }
INLINE vd_unsigned normal_bits(vd x) { return (vd_unsigned)where(subnormal(x), x * 0x1p54, x); }
INLINE vd exponent(vd x) {
    vd biased = (vd)(normal_bits(x) >> 52 | (vd_unsigned)splat(0x1p52));
    return biased - where(subnormal(x), splat(0x1p52 + 1023 + 54), splat(0x1p52 + 1023));
}
INLINE vd mantissa(vd x) {
    return (vd)((normal_bits(x) & 0xfffffffffffffULL) | (vd_unsigned)splat(1.0));
}

#endif

#ifdef X86
INLINE vd vmin(vd a, vd b) { return X86(min_pd)(a, b); }
INLINE vd vmax(vd a, vd b) { return X86(max_pd)(a, b); }
INLINE vf vmin_f(vf a, vf b) { return X86(min_ps)(a, b); }
INLINE vf vmax_f(vf a, vf b) { return X86(max_ps)(a, b); }
INLINE vd vsqrt(vd x) { return X86(sqrt_pd)(x); }
#else
INLINE vd vmin(vd a, vd b) { return where(less(a, b), a, b); }
INLINE vd vmax(vd a, vd b) { return where(less(b, a), a, b); }
INLINE vf vmin_f(vf a, vf b) { return where_f(less_f(a, b), a, b); }
INLINE vf vmax_f(vf a, vf b) { return where_f(less_f(b, a), a, b); }
INLINE vd vsqrt(vd x) { return (vd){__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
#endif

INLINE double largest(vd x) {
    double most = x[0];
    EACH_LANE(LANES) most = x[lane] > most ? x[lane] : most;
    return most;
}
INLINE double smallest(vd x) { return -largest(-x); }

#if VECTOR_BYTES > 16
INLINE vd vfma(vd a, vd b, vd c) { return X86(fmadd_pd)(a, b, c); }
#else
INLINE vd vfma(vd a, vd b, vd c) {
    return (vd){__builtin_fma(a[0], b[0], c[0]), __builtin_fma(a[1], b[1], c[1])};
}
#endif

/* Lanes of a, then of b, picked by an order that is a constant once it has been inlined. */
#ifdef __clang__
#define SHUFFLE(a, b, order) ({ \
    __typeof__(a) picked; \
    enum { N = sizeof(a) / sizeof(a[0]) }; \
    EACH_LANE(N) picked[lane] = ((order)[lane] < N ? a : b)[(order)[lane] % N]; \
    picked; })
#else
#define SHUFFLE __builtin_shuffle
#endif

INLINE void swap_corners(vd *rows, int size) {
    vd_bits order = {0};
    EACH_LANE(LANES) order[lane] = lane & size ? lane - size + LANES : lane;
    EACH_LANE(LANES) if (size < LANES && !(lane & size)) {
        vd a = rows[lane], b = rows[lane + size], upper = SHUFFLE(a, b, order);
        vd lower = SHUFFLE(a, b, order + size);
        rows[lane] = upper, rows[lane + size] = lower;
    }
}
INLINE void transpose(vd *rows) { swap_corners(rows, 1), swap_corners(rows, 2), swap_corners(rows, 4); }
INLINE vf rotate_f(vf x, int count) {
    vf_bits order = {0};
    EACH_LANE(FLOAT_LANES) order[lane] = (lane + count) % FLOAT_LANES;
    return SHUFFLE(x, x, order);
}
INLINE vf narrow_both(vd low, vd high) {
#if VECTOR_BYTES == 64
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif VECTOR_BYTES == 32
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
    return (vf){low[0], low[1], high[0], high[1]};
#endif
}

/* Each lane of a vi is one int32, or a pair of int16. */
typedef vf_bits vi;
typedef VECTOR(uint32_t, VECTOR_BYTES) vi_unsigned;
INLINE vi splat_i(int32_t x) { return x + (vi){0}; }
INLINE vf to_floats(vi x) { return __builtin_convertvector(x, vf); }
INLINE vi round_to_pairs(vf low, vf high) {
    return (vi)(((vi_unsigned)(low + 0x1.8p23f) & 0xffff) | (vi_unsigned)(high + 0x1.8p23f) << 16);
}
#if VECTOR_BYTES == 64
/* VNNI is not part of this build's instruction set, so the compiler must not know of it. */
#define pairs_are_quick() __builtin_cpu_supports("avx512vnni")
INLINE vi add_pair_products(vi sum, vi a, vi b) {
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#elif defined(X86)
#define pairs_are_quick() 1
INLINE vi add_pair_products(vi sum, vi a, vi b) {
    typedef long long whole __attribute__((vector_size(VECTOR_BYTES)));
    sum += (vi)X86(madd_epi16)((whole)a, (whole)b);
    __asm__ volatile("" : "+x"(sum)); /* or GCC puts off the additions, and spills the products */
    return sum;
}
#else
#define pairs_are_quick() 0
INLINE vi add_pair_products(vi sum, vi a, vi b) {
    EACH_LANE(FLOAT_LANES) sum[lane] += (int16_t)a[lane] * (int16_t)b[lane];
    return sum + (a >> 16) * (b >> 16);
}
#endif

#endif
