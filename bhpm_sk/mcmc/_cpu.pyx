"""What the processor and operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define BHPM_HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define BHPM_HAS(feature) 0
    #endif
    #define BHPM_AVX2 (BHPM_HAS("avx2") && BHPM_HAS("fma"))
    #define BHPM_AVX512 (BHPM_AVX2 && BHPM_HAS("avx512f") && BHPM_HAS("avx512dq") \
                         && BHPM_HAS("avx512vl") && BHPM_HAS("avx512bw"))
    """
    bint BHPM_AVX2
    bint BHPM_AVX512


SUPPORTED = {"avx512": BHPM_AVX512, "avx2": BHPM_AVX2, "portable": True}
