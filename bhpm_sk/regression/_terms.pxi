# The intercept, and what random effects and walks share: a value per level, and a sigma.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._random cimport draw_exponential, draw_gamma
from bhpm_sk.mcmc._vector_math cimport add_multiple, dot, exp, log


@cython.final
cdef class Intercept:
    """Its prior is normal or, if `rate_precision` is set, a truncated normal on the rate.

    Then `mean` and `precision` are an approximation, from which Gibbs steps propose.
    """

    cdef double[::1] value
    cdef double mean, precision, rate_mean, rate_precision

    def __init__(self, value, mean, precision, rate_mean, rate_precision):
        self.value, self.mean, self.precision = value, mean, precision
        self.rate_mean, self.rate_precision = rate_mean, rate_precision

    cdef inline double normal_gain(self, double change) noexcept nogil:
        return -self.precision * change * (self.value[0] - self.mean + change / 2)

    cdef double gain(self, double change) noexcept nogil:
        """The change in log prior."""
        if self.rate_precision == 0:
            return self.normal_gain(change)
        cdef double old = exp(self.value[0]), new = exp(self.value[0] + change)
        return change - self.rate_precision * (new - old) * ((new + old) / 2 - self.rate_mean)

    cdef double slope(self, double change) noexcept nogil:
        if self.rate_precision == 0:
            return self.precision * (self.mean - self.value[0] - change)
        cdef double rate = exp(self.value[0] + change)
        return 1 - self.rate_precision * (rate - self.rate_mean) * rate


cdef class Term(Landscape):
    """The prior is exp(-roughness / 2 sigma^2) / sigma^rank, and sigma is exponential."""

    cdef Context context
    cdef Likelihood likelihood
    cdef Py_ssize_t size, rank
    cdef double[::1] value, sigma, change
    cdef const int[::1] level  # of each cell
    cdef double sigma_rate
    cdef RandomWalk steps

    # From below each level: the slope and curvature of the log likelihood.
    cdef double[::1] slope, curvature
    cdef double prior_share  # of the precision, on average over levels and warm-up

    def __init__(self, Chain chain, Likelihood likelihood, value, sigma, level, double sigma_rate):
        self.context, self.likelihood = chain.context, likelihood
        self.value, self.sigma, self.level, self.sigma_rate = value, sigma, level, sigma_rate
        self.size = self.rank = len(value)
        self.change, self.slope, self.curvature = workspace(3, self.size)
        self.steps = RandomWalk(self.context, 2, 1 / sqrt(self.size))
        self.prior_share = 1

    cdef void update(self) noexcept nogil:
        """Move the values."""

    cdef void explain_zeros_anew(self) noexcept nogil:
        """Under zero inflation, move what could be structural zeros."""

    cdef double roughness(self) noexcept nogil:
        return dot(&self.value[0], &self.value[0], self.size)

    cdef bint draw_change(self) noexcept nogil:
        """Move by `change`, were the likelihood normal with `slope` and `curvature`."""

    cdef void add_to(self, double* log_mean) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.likelihood.size):
            log_mean[i] += self.value[self.level[i]]

    cdef void sum_slopes(self, const Point* point) noexcept nogil:
        cdef double* slope = &self.slope[0]
        cdef double* curvature = &self.curvature[0]
        cdef const int* level = &self.level[0]
        cdef Py_ssize_t i
        for i in range(self.size):
            slope[i] = curvature[i] = 0
        for i in range(self.likelihood.size):
            slope[level[i]] += point.slope[i]
            curvature[level[i]] += point.curvature[i]

    cdef void note_prior_share(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = 0, variance = self.sigma[0] * self.sigma[0]
        for i in range(self.size if self.context.tuning_rate > 0 else 0):
            total += 1 / (1 + max(self.curvature[i], 0.) * variance)
        self.prior_share += 0.3 * self.context.tuning_rate * (total / self.size - self.prior_share)

    cdef void update_sigma(self) noexcept nogil:
        """With the values held, which mixes well if the data pin them down."""
        cdef double half = self.roughness() / 2, old = self.sigma[0], new, step, log_ratio
        new = sqrt(half / draw_gamma(&self.context.random, self.rank / 2.))
        log_ratio = log(new / old) - self.sigma_rate * (new - old)
        if new > 0 and log_ratio > -draw_exponential(&self.context.random):
            old = new
        # That proposal ignores the prior; this one works however tight the prior is.
        step = self.steps.step(0)
        new = old * exp(step)
        log_ratio = (
            (1 - self.rank) * step - self.sigma_rate * (new - old)
            - half * (1 / (new * new) - 1 / (old * old))
        )
        self.sigma[0] = new if self.steps.accepts(0, log_ratio) else old

    cdef void stretch(self) noexcept nogil:
        """Scale sigma and the values together, which mixes well if the data are weak."""
        cdef Py_ssize_t i
        cdef double step = self.steps.step(1), growth = exp(step) - 1
        for i in range(self.size):
            self.change[i] = growth * self.value[i]
        cdef double gain = self.likelihood.evaluate_shift(&self.level[0], &self.change[0])
        if self.steps.accepts(1, gain + step - self.sigma_rate * growth * self.sigma[0]):
            self.likelihood.accept()
            self.sigma[0] *= 1 + growth
            add_multiple(1, &self.change[0], self.size, &self.value[0])
