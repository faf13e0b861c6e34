"""Gamma and Poisson draws whose parameters all differ. Compiled once per instruction set.

NumPy sets each such draw up by itself, which takes several times as long.
"""
from libc.math cimport fabs, floor, sqrt
from libc.stdint cimport int64_t, uint64_t

from bhpm_sk.mcmc._random cimport Random, fill_uniform, seed_streams
from bhpm_sk.mcmc._vector_math cimport clip, exp, log

import numpy as np


cdef enum:
    BLOCK = 256


cpdef enum:
    LARGE_MEAN = 30


cdef inline void try_gammas(
    Random* random, const double* shape, Py_ssize_t size, double* out
) noexcept nogil:
    """One round of Cheng's (1977) rejection from a log-logistic. A failure is negative."""
    cdef double u[BLOCK]
    cdef double level[BLOCK]
    cdef double t[BLOCK]
    cdef double fall
    cdef Py_ssize_t i
    fill_uniform(random, size, u)
    fill_uniform(random, size, level)
    for i in range(size):
        level[i] *= 4 * u[i] * (1 - u[i])
        t[i] = log(u[i] / (1 - u[i])) / sqrt(2 * shape[i] - 1)
    for i in range(size):
        out[i] = exp(t[i])
    for i in range(size):
        # e^t - 1 - t, by its series where a huge shape would magnify the rounding.
        fall = t[i] * t[i] * (1 / 2. + t[i] * (1 / 6. + t[i] * (1 / 24.)))
        fall = fall if fabs(t[i]) < 1e-4 else out[i] - 1 - t[i]
        out[i] = -1 if exp(-shape[i] * fall) < level[i] else shape[i] * out[i]


cdef void fill_gammas(
    Random* random, const double* shape, Py_ssize_t total, double* out
) noexcept nogil:
    """Keep a block full of draws to try, in which each that succeeds makes room for another."""
    cdef double waiting[BLOCK]
    cdef double tried[BLOCK]
    cdef Py_ssize_t place[BLOCK]
    cdef Py_ssize_t i, fresh, size = 0, done = 0
    while size or done < total:
        fresh = min(BLOCK - size, total - done)
        for i in range(fresh):
            place[size + i] = done + i
            waiting[size + i] = clip(shape[done + i] + (shape[done + i] < 1), 1, 1e300)
        done += fresh
        fresh += size
        try_gammas(random, waiting, fresh, tried)
        size = 0
        for i in range(fresh):
            out[place[i]] = tried[i]
            place[size], waiting[size] = place[i], waiting[i]
            size += tried[i] < 0


cdef void shrink_small_gammas(
    Random* random, const double* shape, Py_ssize_t size, double* out
) noexcept nogil:
    """A shape below 1 was raised by 1: Gamma(a) is Gamma(a + 1) times uniform^(1 / a)."""
    cdef double u[BLOCK]
    cdef Py_ssize_t i, n_small = 0
    for i in range(size):
        n_small += shape[i] < 1
    if n_small:
        fill_uniform(random, size, u)
        for i in range(size):
            u[i] = exp(log(u[i]) / shape[i])
            out[i] *= u[i] if shape[i] < 1 else 1


def gammas(const double[:, ::1] shape, uint64_t seed, const uint64_t[::1] row_seeds):
    """Return standard gamma draws. A row's depend only on its shapes, `seed` and its own seed."""
    cdef double[:, ::1] out = np.empty((shape.shape[0], shape.shape[1]))
    cdef Py_ssize_t row, start, total = shape.shape[1]
    cdef Random random
    with nogil:
        for row in range(shape.shape[0] if total else 0):
            seed_streams(&random, seed, row_seeds[row])
            fill_gammas(&random, &shape[row, 0], total, &out[row, 0])
            for start in range(0, total, 256):
                shrink_small_gammas(
                    &random, &shape[row, start], min(total - start, 256), &out[row, start])
    return np.asarray(out)


cdef inline void search_small_means(
    const double* mean, const double* uniform, Py_ssize_t size, double* count
) noexcept nogil:
    """Add up each law's probabilities until they pass its uniform number."""
    cdef double rate[BLOCK]
    cdef double mass[BLOCK]
    cdef double left[BLOCK]
    cdef int64_t is_searching = 1
    cdef Py_ssize_t i, j, k = 0
    for i in range(size):
        rate[i] = mean[i] if mean[i] < LARGE_MEAN else 0
        mass[i] = exp(-rate[i])
        # The margin keeps a sum that is rounded down from never getting there.
        left[i], count[i] = uniform[i] * (1 - 1e-14), 0
    while is_searching and k < 200:
        is_searching = 0
        for i in range(size):
            for j in range(1, 5):  # four terms to a pass, while they are in registers
                left[i] -= mass[i]
                count[i] += 1.0 if left[i] > 0 else 0.0
                mass[i] *= rate[i] * (1. / (k + j))
            is_searching |= left[i] > 0
        k += 4


cdef inline void expand_large_means(
    const double* mean, const double* normal, Py_ssize_t size, double* count
) noexcept nogil:
    """The normal expansion of Giles (2016), with his bound on its error."""
    cdef double root, w, x, error, rounded
    cdef Py_ssize_t i
    for i in range(size):
        root, w = sqrt(clip(mean[i], LARGE_MEAN, 1e18)), normal[i]
        x = root * (root + w) + (2 + w * w) * (1 / 6.) - w * (2 + w * w) / (72 * root)
        error = (4 + w * w * (2 + w * w)) / (160 * root * root)
        rounded = floor(clip(x + error, 0, 2e18))
        rounded = -rounded if (x - rounded < error) & (root < 1e4) else rounded
        count[i] = count[i] if mean[i] < LARGE_MEAN else rounded


def poissons(const double[:, ::1] mean, const double[:, ::1] uniform, const double[:, ::1] normal):
    """Invert Poisson laws: at `uniform` if the mean is small, and else at `normal`'s quantile.

    Either may have one row for all. A result of -k is too close to call between k - 1 and k.
    """
    cdef int64_t[:, ::1] out = np.empty((mean.shape[0], mean.shape[1]), dtype=np.int64)
    cdef double count[BLOCK]
    cdef Py_ssize_t row, own, start, size, i, n_large
    with nogil:
        for row in range(mean.shape[0]):
            own = row % uniform.shape[0]
            for start in range(0, mean.shape[1], 256):
                size, n_large = min(mean.shape[1] - start, 256), 0
                for i in range(size):
                    n_large += mean[row, start + i] >= LARGE_MEAN
                search_small_means(&mean[row, start], &uniform[own, start], size, count)
                if n_large:
                    expand_large_means(&mean[row, start], &normal[own, start], size, count)
                for i in range(size):
                    out[row, start + i] = <int64_t>count[i]
    return np.asarray(out)
