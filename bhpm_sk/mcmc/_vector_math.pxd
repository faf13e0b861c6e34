"""Elementary functions without branches or tables, so that loops over them vectorise.

libm's own versions are opaque calls, which keep a loop scalar.
"""
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline uint64_t to_bits(double x) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &x, sizeof(x))
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double x
    memcpy(&x, &bits, sizeof(x))
    return x


cdef inline double clip(double x, double low, double high) noexcept nogil:
    """NaN becomes `low`, so that a Metropolis step rejects it."""
    x = x if x > low else low
    return x if x < high else high


cdef inline double exp(double x) noexcept nogil:
    """e^x to double precision. Saturates beyond |x| = 700."""
    x = clip(x, -700.0, 700.0)
    # Adding 1.5 * 2^52 rounds to an integer k and leaves it in the low bits.
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0
    cdef double k = rounded - 6755399441055744.0
    # r = x - k log 2, with log 2 in two parts so that the first product is exact.
    cdef double r = x - k * 0.693145751953125 - k * 1.4286068203094173e-06
    cdef double r2 = r * r
    cdef double r4 = r2 * r2
    # The Taylor series from r^2 on, in short chains that the CPU runs side by side.
    cdef double low = (1 / 2. + r * (1 / 6.)) + r2 * (1 / 24. + r * (1 / 120.))
    cdef double middle = (1 / 720. + r * (1 / 5040.)) + r2 * (1 / 40320. + r * (1 / 362880.))
    cdef double high = (1 / 3628800. + r * (1 / 39916800.)) + r2 * (1 / 479001600.)
    cdef double series = (1 + r) + r2 * (low + r4 * (middle + r4 * high))
    return from_bits(to_bits(series) + (to_bits(rounded) << 52))


cdef inline double split(double x, double* exponent) noexcept nogil:
    """Return m, between sqrt(1/2) and sqrt(2), such that x = m * 2^exponent."""
    cdef uint64_t sqrt_half = 0x3FE6A09E667F3BCDULL
    cdef uint64_t bits = to_bits(x) + (0x3FF0000000000000ULL - sqrt_half)
    exponent[0] = from_bits((bits >> 52) | 0x4330000000000000ULL) - 4503599627371519.0
    return from_bits((bits & 0x000FFFFFFFFFFFFFULL) + sqrt_half)


cdef inline double log(double x) noexcept nogil:
    """Natural logarithm, to double precision, of a positive normal number."""
    cdef double k
    cdef double m = split(x, &k)
    # log m = 2 artanh s
    cdef double s = (m - 1) / (m + 1)
    cdef double s2 = s * s
    cdef double s4 = s2 * s2
    cdef double even = 2 + s4 * (2 / 5. + s4 * (2 / 9. + s4 * (2 / 13. + s4 * (2 / 17.))))
    cdef double odd = 2 / 3. + s4 * (2 / 7. + s4 * (2 / 11. + s4 * (2 / 15. + s4 * (2 / 19.))))
    return k * 0.6931471805599453 + s * (even + s2 * odd)


cdef inline double log1p(double x) noexcept nogil:
    """log(1 + x), also where rounding 1 + x loses most of x."""
    cdef double rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


cdef inline double stirling_series(double z) noexcept nogil:
    """log Gamma(z) - (z - 1/2) log z + z - log(2 pi) / 2, accurate from 8 on."""
    cdef double inverse = 1 / z
    cdef double w = inverse * inverse
    return inverse * (1 / 12. - w * (1 / 360. - w * (1 / 1260. - w * (
        1 / 1680. - w * (1 / 1188. - w * (691 / 360360. - w * (1 / 156.)))))))


cdef inline double log_gamma(double x) noexcept nogil:
    """log Gamma(x) for 0 < x < 1e30. libm's writes to a global, which threads fight over."""
    # Gamma(x + 8) = rising * Gamma(x)
    cdef double outer = x * (x + 7)
    cdef double rising = outer * (outer + 6) * (outer + 10) * (outer + 12)
    cdef double z = x + 8
    return (z - 0.5) * log(z) - z + 0.9189385332046728 + stirling_series(z) - log(rising)


cdef inline void fill_log_rising(
    const double* count, double shape, Py_ssize_t size, double* out
) noexcept nogil:
    """log[Gamma(shape + count) / (Gamma(shape) shape^count)], accurate for any shape."""
    cdef Py_ssize_t i
    cdef double at_zero, log_shape = log(shape)
    if shape < 8:
        at_zero = log_gamma(shape)
        for i in range(size):
            out[i] = log_gamma(shape + count[i]) - at_zero - count[i] * log_shape
        return
    at_zero = stirling_series(shape)
    for i in range(size):
        out[i] = (
            (shape + count[i] - 0.5) * log1p(count[i] / shape) - count[i]
            + stirling_series(shape + count[i]) - at_zero
        )


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    """Add in lanes, since a compiler may not reorder one running sum."""
    cdef double lanes[16]
    cdef double total = 0
    cdef Py_ssize_t i, lane, whole = size & -16
    if whole:
        for lane in range(16):
            lanes[lane] = a[lane] * b[lane]
        for i in range(16, whole, 16):
            for lane in range(16):
                lanes[lane] += a[i + lane] * b[i + lane]
        for lane in range(4):
            total += (lanes[lane] + lanes[lane + 4]) + (lanes[lane + 8] + lanes[lane + 12])
    for i in range(whole, size):
        total += a[i] * b[i]
    return total


cdef inline void add_multiple(
    double factor, const double* values, Py_ssize_t size, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] += factor * values[i]


# Single precision fills twice the lanes. It only ever shapes proposals, where an error
# costs a little efficiency and no accuracy.

cdef inline float rough_exp(float x) noexcept nogil:
    """e^x with an error of 1e-4 that vanishes near 0. Saturates beyond |x| = 50."""
    cdef float one = 1, limit = 50, rounder = 12582912
    x = x if x > -limit else -limit
    x = x if x < limit else limit
    cdef float rounded = x * <float>1.442695 + rounder
    cdef float r = x - (rounded - rounder) * <float>0.6931472
    cdef float result = one + r * (
        one + r * (<float>0.5 + r * (<float>(1 / 6.) + r * <float>(1 / 24.))))
    cdef uint32_t bits, exponent
    memcpy(&bits, &result, sizeof(bits))
    memcpy(&exponent, &rounded, sizeof(bits))
    bits += exponent << 23
    memcpy(&result, &bits, sizeof(bits))
    return result


cdef inline float rough_log_near_one(float m) noexcept nogil:
    """log m, with an error of 1e-7, for an m from `split`."""
    cdef float one = 1, two = 2
    cdef float s = (m - one) / (m + one)
    cdef float s2 = s * s
    return s * ((two + s2 * <float>(2 / 3.)) + s2 * s2 * (<float>(2 / 5.) + s2 * <float>(2 / 7.)))


cdef inline float log_upper_bound(float x) noexcept nogil:
    """At most 0.06 above log x: a float's bits are nearly linear in its logarithm."""
    cdef int32_t bits
    memcpy(&bits, &x, sizeof(bits))
    return <float>(bits - 0x3F800000) * <float>(0.6931472 / 8388608) + <float>0.06
