"""A unit's likelihood with its rate integrated out. Compiled once per instruction set.

It is negative binomial, here in Loader's saddle-point form: the usual one subtracts log
factorials, which for a million counts of a billion leaves no correct digit.
"""
from libc.math cimport fabs

from bhpm_sk.mcmc._vector_math cimport clip, dot, log, log_gamma, stirling_series

import numpy as np


cdef enum:
    TILE = 256


cdef inline double log_of(double ratio, double excess) noexcept nogil:
    """Of a ratio whose excess over 1 is known more accurately."""
    cdef bint is_near = fabs(excess) < 0.5
    ratio = 1 + excess if is_near else ratio
    return log(ratio) + ((excess - (ratio - 1)) * (2 - ratio) if is_near else 0)


cdef inline double misfit(double count, double shape, double mean) noexcept nogil:
    """Half the deviance."""
    cdef double share = 1 / (shape + count), inverse = 1 / mean
    cdef double ratio = (shape + mean) * share, excess = (mean - count) * share
    return shape * log_of(ratio, excess) + count * log_of(
        clip(count * inverse * ratio, 1e-300, 1e300), -shape * inverse * excess)


cdef inline double stirling_error(double z) noexcept nogil:
    cdef double small = clip(z, 1e-300, 8)
    cdef double exact = log_gamma(small) - (small - 0.5) * log(small) + small - 0.9189385332046728
    return exact if z < 8 else stirling_series(z)


cdef inline double best_fit(double count, double shape) noexcept nogil:
    """The log probability when the mean is the count, less the same under a Poisson."""
    cdef double both = shape + count
    return 0.5 * log(shape / both) + stirling_error(both) - stirling_error(shape)


def log_pmf(const double[::1] count, const double[:, ::1] shape, const double[:, ::1] mean):
    """Return the log probability of each row's count, under each column's parameters."""
    cdef double[:, ::1] out = np.empty((mean.shape[0], mean.shape[1]))
    cdef Py_ssize_t i, j
    cdef double y, poisson
    with nogil:
        for i in range(out.shape[0]):
            y = count[i]
            poisson = -0.5 * log(6.283185307179586 * y) - stirling_error(y) if y > 0 else 0
            for j in range(out.shape[1]):
                out[i, j] = poisson + best_fit(y, shape[i, j])
            for j in range(out.shape[1]):
                out[i, j] -= misfit(y, shape[i, j], clip(mean[i, j], 1e-200, 1e200))
    return np.asarray(out)


def total_best_fit(const double[::1] count, const double[::1] repeats, const double[::1] shape):
    """Return the part of the log likelihood that depends on the shape alone."""
    cdef double[::1] out = np.empty(shape.shape[0]), terms = np.empty(count.shape[0])
    cdef Py_ssize_t i, k
    with nogil:
        for k in range(out.shape[0]):
            for i in range(count.shape[0]):
                terms[i] = best_fit(count[i], shape[k])
            out[k] = dot(&terms[0], &repeats[0], count.shape[0])
    return np.asarray(out)


def total_misfit(
    const double[::1] count,
    const double[::1] exposure,
    const double[::1] repeats,
    const double[::1] shape,
    const double[::1] average,
):
    """Return what the log likelihood falls short of that, at each shape and average rate."""
    cdef double[::1] out = np.zeros(shape.shape[0])
    cdef double terms[TILE]
    cdef Py_ssize_t start, size, i, k
    with nogil:
        for start in range(0, count.shape[0], 256):
            size = min(count.shape[0] - start, <Py_ssize_t>TILE)
            for k in range(out.shape[0]):
                for i in range(size):
                    terms[i] = misfit(count[start + i], shape[k], average[k] * exposure[start + i])
                out[k] += dot(terms, &repeats[start], size)
    return np.asarray(out)
