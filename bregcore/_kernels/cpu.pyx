"""Which builds of the kernels this CPU can run. The one module that is compiled only once."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define RUNS_V3 (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
    #define RUNS_V4 (RUNS_V3 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") \
                     && HAS("avx512dq") && HAS("avx512vl"))
    """
    bint RUNS_V3, RUNS_V4


def supported_instruction_sets():
    """Their names, slowest first."""
    return ["baseline"] + ["avx2"] * RUNS_V3 + ["avx512"] * RUNS_V4
