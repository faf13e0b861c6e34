"""One chain's random numbers: NumPy's for single draws, a vector of streams for bulk."""
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint64_t
from numpy.random cimport bitgen_t

from bhpm_sk.mcmc._vector_math cimport from_bits


cdef extern from "numpy/random/distributions.h" nogil:
    double random_standard_exponential(bitgen_t* source)
    double random_standard_gamma(bitgen_t* source, double shape)
    double random_standard_normal(bitgen_t* source)


cdef enum:
    STREAMS = 32  # compilers unroll a loop over fewer, and then leave it scalar


cdef struct Random:
    bitgen_t* source
    # The states of NumPy's SFC64 generator, one stream to a vector lane.
    uint64_t a[STREAMS]
    uint64_t b[STREAMS]
    uint64_t c[STREAMS]
    uint64_t counter


cdef inline int seed_random(Random* random, object generator) except -1:
    """Seed from a `numpy.random.SFC64`, which the caller keeps alive."""
    random.source = <bitgen_t*>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
    for lane, state in enumerate(generator.random_raw((STREAMS, 3)).tolist()):
        random.a[lane], random.b[lane], random.c[lane] = state
    random.counter = 1
    return 0


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline void seed_streams(Random* random, uint64_t seed, uint64_t own) noexcept nogil:
    """Seed the bulk streams alone, quickly enough to do so for every row of a table."""
    cdef uint64_t lane, step = 0x9E3779B97F4A7C15ULL
    seed = scramble(scramble(seed) ^ own)
    for lane in range(STREAMS):
        random.a[lane] = scramble(seed + (3 * lane + 1) * step)
        random.b[lane] = scramble(seed + (3 * lane + 2) * step)
        random.c[lane] = scramble(seed + (3 * lane + 3) * step)
    random.counter = 1


cdef inline Py_ssize_t whole_rounds(Py_ssize_t size) noexcept nogil:
    return (size + STREAMS - 1) // STREAMS * STREAMS


cdef inline void fill_uniform(Random* random, Py_ssize_t size, double* out) noexcept nogil:
    """Draw `whole_rounds(size)` numbers strictly between 0 and 1."""
    cdef Py_ssize_t _round, lane
    cdef uint64_t a, b, c, counter, bits
    for _round in range(whole_rounds(size) // STREAMS):
        counter = random.counter
        random.counter += 1
        for lane in range(STREAMS):
            a, b, c = random.a[lane], random.b[lane], random.c[lane]
            bits = a + b + counter
            random.a[lane] = b ^ (b >> 11)
            random.b[lane] = c + (c << 3)
            random.c[lane] = ((c << 24) | (c >> 40)) + bits
            # 52 bits make a number in [1, 2); subtract 1 - 2^-53.
            out[lane] = from_bits((bits >> 12) | 0x3FF0000000000000ULL) - 0.9999999999999999
        out += STREAMS


cdef inline double draw_uniform(Random* random) noexcept nogil:
    return random.source.next_double(random.source.state)


cdef inline double draw_normal(Random* random) noexcept nogil:
    return random_standard_normal(random.source)


cdef inline double draw_exponential(Random* random) noexcept nogil:
    return random_standard_exponential(random.source)


cdef inline double draw_gamma(Random* random, double shape) noexcept nogil:
    return random_standard_gamma(random.source, shape)
