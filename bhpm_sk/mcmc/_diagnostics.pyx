"""Convergence statistics for thousands of parameters at once (Vehtari et al. 2021)."""
cimport cython
from libc.math cimport INFINITY, fabs, log10, sqrt

import numpy as np


cdef double autocovariance(const double[:, ::1] centred, Py_ssize_t lag) noexcept nogil:
    cdef Py_ssize_t chain, i
    cdef double even = 0, odd = 0
    # Split chains come in pairs, and two running sums hide the latency of addition.
    for chain in range(0, centred.shape[0], 2):
        for i in range(centred.shape[1] - lag):
            even += centred[chain, i] * centred[chain, i + lag]
            odd += centred[chain + 1, i] * centred[chain + 1, i + lag]
    return (even + odd) / (centred.shape[0] * centred.shape[1])


cdef double centre_chains(double[:, ::1] chains) noexcept nogil:
    """Subtract each chain's mean, and return the variance of those means."""
    cdef Py_ssize_t chain, i
    cdef double mean, step, grand_mean = 0, squares = 0
    for chain in range(chains.shape[0]):
        mean = 0
        for i in range(chains.shape[1]):
            mean += chains[chain, i]
        mean /= chains.shape[1]
        for i in range(chains.shape[1]):
            chains[chain, i] -= mean
        step = mean - grand_mean
        grand_mean += step / (chain + 1)
        squares += step * (mean - grand_mean)
    return squares / (chains.shape[0] - 1)


cdef double squared_error_of_mean(double[:, ::1] chains) noexcept nogil:
    """By Geyer's initial monotone sequence, as in Stan and ArviZ. Overwrites `chains`."""
    cdef Py_ssize_t lag, length = chains.shape[1], total = chains.shape[0] * length
    cdef double between = centre_chains(chains)
    cdef double at_zero = autocovariance(chains, 0)
    cdef double variance = at_zero + between
    if not variance > 0:
        return 0
    # The correlation at a lag is (offset + its autocovariance) / variance.
    cdef double offset = variance - at_zero * length / (length - 1)
    cdef double even = 1, pair = 1 + (offset + autocovariance(chains, 1)) / variance
    cdef double smallest = INFINITY, time = -1
    for lag in range(2, length - 2, 2):
        if pair <= 0:
            break
        smallest = min(smallest, pair)
        time += 2 * smallest
        even = (offset + autocovariance(chains, lag)) / variance
        pair = even + (offset + autocovariance(chains, lag + 1)) / variance
    if even > 0 or pair >= 0:
        time += even
    return variance * max(time, 1 / log10(total)) / total


def monte_carlo_error(const cython.floating[:, :, :] series):
    """Return the standard error of the mean for series indexed [chain, step, parameter]."""
    cdef Py_ssize_t n_chains = series.shape[0], half = series.shape[1] // 2
    cdef Py_ssize_t second = series.shape[1] - half, n_parameters = series.shape[2]
    cdef double[:, :, ::1] block = np.empty((8, 2 * n_chains, half))
    cdef double[::1] error = np.empty(n_parameters)
    cdef Py_ssize_t first, size, chain, i, j
    with nogil:
        # A cache line's worth of parameters at a time.
        for first in range(0, n_parameters, 8):
            size = min(n_parameters - first, 8)
            for chain in range(n_chains):
                for i in range(half):
                    for j in range(size):
                        block[j, 2 * chain, i] = series[chain, i, first + j]
                        block[j, 2 * chain + 1, i] = series[chain, second + i, first + j]
            for j in range(size):
                error[first + j] = sqrt(squared_error_of_mean(block[j]))
    return np.asarray(error)


cdef double r_hat_of_ranks(
    const double[::1] ordered,
    const int[::1] chain_of,
    const double[::1] normal_scores,
    double[::1] sums,
) noexcept nogil:
    """R-hat of normal scores, given sorted values and the split chain that each came from."""
    cdef Py_ssize_t total = ordered.shape[0], n_chains = sums.shape[0]
    cdef Py_ssize_t length = total // n_chains, first = 0, stop, i
    cdef double score, squares = 0, grand_sum = 0, squared_sums = 0
    if ordered[0] == ordered[total - 1]:
        return 1  # the same in every chain, which is perfect agreement
    sums[:] = 0
    while first < total:
        stop = first + 1
        while stop < total and ordered[stop] == ordered[first]:
            stop += 1
        score = normal_scores[first + stop - 1]  # ties share their average rank
        squares += (stop - first) * score * score
        for i in range(first, stop):
            sums[chain_of[i]] += score
        first = stop
    for i in range(n_chains):
        grand_sum += sums[i]
        squared_sums += sums[i] * sums[i]
    cdef double within = (squares - squared_sums / length) / (total - n_chains)
    cdef double between = (squared_sums - grand_sum * grand_sum / n_chains) / (n_chains - 1)
    if within < 1e-12:
        return INFINITY
    return sqrt((length - 1.) / length + between / (length * length * within))


def rank_r_hat(
    const double[:, ::1] ordered,
    const int[:, ::1] chain_of,
    const double[::1] normal_scores,
    Py_ssize_t n_chains,
):
    """Return the larger of the bulk and tail R-hats for each row of sorted draws.

    `normal_scores[k]` belongs to the rank k / 2, counting from 0.
    """
    cdef Py_ssize_t total = ordered.shape[1], row, i, below, above
    cdef double[::1] r_hat = np.empty(ordered.shape[0]), sums = np.empty(n_chains)
    cdef double[::1] folded = np.empty(total)
    cdef int[::1] folded_chain = np.empty(total, dtype=np.intc)
    cdef double median, low, high
    cdef bint takes_low
    with nogil:
        for row in range(ordered.shape[0]):
            # Merging inwards from both ends sorts the distances from the median.
            median = (ordered[row, total // 2 - 1] + ordered[row, total // 2]) / 2
            below, above = 0, total - 1
            for i in reversed(range(total)):
                low, high = fabs(ordered[row, below] - median), fabs(ordered[row, above] - median)
                takes_low = low > high
                folded[i] = max(low, high)
                folded_chain[i] = chain_of[row, above + takes_low * (below - above)]
                below += takes_low
                above -= 1 - takes_low
            r_hat[row] = max(
                r_hat_of_ranks(ordered[row], chain_of[row], normal_scores, sums),
                r_hat_of_ranks(folded, folded_chain, normal_scores, sums),
            )
    return np.asarray(r_hat)
