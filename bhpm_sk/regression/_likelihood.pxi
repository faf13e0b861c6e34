# The likelihood of all four families, by cell. No latent variable is sampled: the gamma
# multipliers and the indicators of structural zeros are summed out.

cimport cython

from bhpm_sk.mcmc._vector_math cimport clip, dot, exp, fill_log_rising, log, log1p


cdef enum:
    TILE = 256  # cells at a time, which stay in the fastest cache


# The cells at one value of the parameters. Slopes are of the log likelihood.
cdef struct Point:
    double* log_mean
    double* log_likelihood
    double* slope  # in the log mean
    double* curvature
    double* at_risk  # the expected number of rows that are no structural zero
    double* dispersion_slope  # in the log dispersion


cdef inline double digamma_residue(double x) noexcept nogil:
    """digamma(x) - log(x + 3), to six digits: it only enters a gradient."""
    cdef double inverse = 1 / (x + 3), square = inverse * inverse
    cdef double series = inverse / 2 + square * (1 / 12. - square * (1 / 120. - square / 252))
    return -series - (3 * x * (x + 2) + 2) / (x * (x + 1) * (x + 2))


cdef Point point_in(double[:, :] rows):
    return Point(&rows[0, 0], &rows[1, 0], &rows[2, 0], &rows[3, 0], &rows[4, 0], &rows[5, 0])


@cython.final
cdef class Likelihood:
    """Cells of `rows` alike, of which `zeros` have no events and all together have `events`.

    A move writes `proposed.log_mean`, calls `evaluate`, and perhaps then `accept`.
    """

    cdef Py_ssize_t size
    cdef const double[::1] rows, zeros, events, log_exposure
    cdef const double[::1] distinct_counts, frequencies
    cdef bint is_overdispersed, is_inflated
    cdef object memory
    cdef Point current, proposed
    cdef int64_t version  # counts the changes of `current`

    cdef double dispersion
    cdef double[::1] zero_odds, rising

    def __init__(self, cells, bint is_overdispersed, bint is_inflated):
        self.is_overdispersed, self.is_inflated = is_overdispersed, is_inflated
        self.size = len(cells.rows)
        self.memory = workspace(13, self.size)
        self.current, self.proposed = point_in(self.memory[:6]), point_in(self.memory[6:])
        self.zero_odds = self.memory[12]
        self.set_data(cells)

    def set_data(self, cells):
        self.rows, self.zeros, self.events = cells.rows, cells.zeros, cells.events
        self.log_exposure = cells.log_exposure
        self.distinct_counts, self.frequencies = cells.histogram
        self.rising = np.empty(len(self.frequencies))

    def proposed_slopes(self):
        """Return each cell's slope and number at risk, at the last point that was evaluated."""
        return np.array([
            <double[:self.size]>self.proposed.slope, <double[:self.size]>self.proposed.at_risk])

    def zero_variance(self):
        """Return the prior variance of each cell's number of structural zeros."""
        odds = np.asarray(self.zero_odds)
        return self.rows * (odds / (1 + odds)) / (1 + odds)

    cdef double evaluate_tile(
        self, Py_ssize_t start, Py_ssize_t size, const double* zero_odds, double dispersion
    ) noexcept nogil:
        """Fill in some proposed cells, and return their gain in log likelihood."""
        cdef double damped[TILE]  # the mean times `share`
        cdef double share[TILE]  # the Poisson share of the variance
        cdef double surprise[TILE]  # -log P(0) for a row at risk
        cdef double value[TILE]
        cdef double at_risk[TILE]
        cdef double doubt[TILE]  # the variance of the number at risk
        cdef double ones[TILE]
        cdef const double* rows = &self.rows[start]
        cdef const double* zeros = &self.zeros[start]
        cdef const double* events = &self.events[start]
        cdef const double* log_mean = &self.proposed.log_mean[start]
        cdef double ratio, log_ratio, p_zero, is_sampled, inverse = 1 / dispersion
        cdef Py_ssize_t i

        for i in range(size):
            value[i] = clip(log_mean[i], -1e30, 300)
            damped[i] = surprise[i] = exp(value[i])
            value[i] *= events[i]
            share[i] = ones[i] = 1
        if self.is_overdispersed:
            for i in range(size):
                ratio = damped[i] * inverse
                log_ratio, share[i] = log1p(ratio), 1 / (1 + ratio)
                damped[i] *= share[i]
                surprise[i] = dispersion * log_ratio
                value[i] -= events[i] * log_ratio
        if self.is_inflated:
            for i in range(size):
                doubt[i] = exp(-surprise[i])
            for i in range(size):
                p_zero = zero_odds[i] + doubt[i]  # over the probability of being at risk
                is_sampled = doubt[i] / p_zero
                value[i] += zeros[i] * log(p_zero) - (rows[i] - zeros[i]) * surprise[i]
                at_risk[i] = (rows[i] - zeros[i]) + zeros[i] * is_sampled
                doubt[i] = zeros[i] * is_sampled * (1 - is_sampled)
        else:
            for i in range(size):
                value[i] -= rows[i] * surprise[i]
                at_risk[i], doubt[i] = rows[i], 0

        cdef double* slope = &self.proposed.slope[start]
        cdef double* curvature = &self.proposed.curvature[start]
        for i in range(size):
            slope[i] = events[i] * share[i] - at_risk[i] * damped[i]
            curvature[i] = (at_risk[i] - doubt[i] * damped[i]) * damped[i]
        cdef double* out = &self.proposed.at_risk[start]
        for i in range(size if self.is_inflated else 0):
            out[i] = at_risk[i]
        out = &self.proposed.dispersion_slope[start]
        for i in range(size if self.is_overdispersed else 0):
            out[i] = at_risk[i] * (damped[i] - surprise[i]) + events[i] * (1 - share[i])
        # Differences first, since a sum of large counts' likelihoods would round them away.
        cdef const double* old = &self.current.log_likelihood[start]
        out = &self.proposed.log_likelihood[start]
        for i in range(size):
            out[i] = value[i]
            value[i] -= old[i]
        return dot(value, ones, size)

    cdef double evaluate_shift(self, const int* level, const double* shift) noexcept nogil:
        """Propose a change of each level's log mean, and return the gain in log likelihood."""
        cdef const double* old = &self.current.log_mean[0]
        cdef double* new = &self.proposed.log_mean[0]
        cdef Py_ssize_t start, size, i
        cdef double gain = 0
        for start in range(0, self.size, 256):
            size = min(self.size - start, <Py_ssize_t>TILE)
            for i in range(start, start + size):
                new[i] = old[i] + shift[level[i]]
            gain += self.evaluate_tile(start, size, &self.zero_odds[start], self.dispersion)
        return gain

    cdef double of_counts_alone(self, double dispersion) noexcept nogil:
        """The part of the negative binomial's log likelihood that has no mean in it."""
        cdef Py_ssize_t size = self.rising.shape[0]
        fill_log_rising(&self.distinct_counts[0], dispersion, size, &self.rising[0])
        return dot(&self.rising[0], &self.frequencies[0], size)

    cdef double slope_of_counts_alone(self, double dispersion) noexcept nogil:
        """Its derivative in the log dispersion."""
        cdef Py_ssize_t i, size = self.rising.shape[0]
        cdef double count, at_zero = digamma_residue(dispersion)
        for i in range(size):
            count = self.distinct_counts[i]
            self.rising[i] = dispersion * (
                log1p(count / (dispersion + 3)) + digamma_residue(dispersion + count) - at_zero
            ) - count
        return dot(&self.rising[0], &self.frequencies[0], size)

    cdef void accept(self) noexcept nogil:
        self.current, self.proposed = self.proposed, self.current
        self.version += 1

    cdef void accept_levels(self, const int* level, const double* is_accepted) noexcept nogil:
        """Accept the proposal for the cells of some levels."""
        cdef int rejected[TILE]
        cdef Py_ssize_t start, i, cell, n_rejected
        cdef Point old = self.current, new = self.proposed
        for start in range(0, self.size, 256):
            n_rejected = 0
            for i in range(start, min(start + TILE, self.size)):
                rejected[n_rejected] = i
                n_rejected += is_accepted[level[i]] == 0
            for i in range(n_rejected):
                cell = rejected[i]
                new.log_mean[cell] = old.log_mean[cell]
                new.log_likelihood[cell] = old.log_likelihood[cell]
                new.slope[cell], new.curvature[cell] = old.slope[cell], old.curvature[cell]
                if self.is_inflated or self.is_overdispersed:
                    new.at_risk[cell] = old.at_risk[cell]
                    new.dispersion_slope[cell] = old.dispersion_slope[cell]
        self.accept()
