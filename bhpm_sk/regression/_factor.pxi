# Random effects.

cimport cython
from libc.math cimport fabs, sqrt

from bhpm_sk.mcmc._conditional cimport (
    BLOCK,
    Block,
    Conditionals,
    Proposals,
    fit_proposals,
    load,
    locate,
    propose,
    update_log_rates,
    whole_vectors,
)
from bhpm_sk.mcmc._random cimport draw_exponential, draw_gamma, draw_normal, draw_uniform
from bhpm_sk.mcmc._vector_math cimport add_multiple, clip, exp, log


cdef inline double log_add(double a, double b) noexcept nogil:
    return max(a, b) + log(1 + exp(-fabs(a - b)))


cdef inline double log_logistic(double x, double scale) noexcept nogil:
    return -log(scale) - 2 * log_add(x / (2 * scale), -x / (2 * scale))


@cython.final
cdef class Factor(Term):
    """Independent normal effects, each with its own Metropolis-Hastings step.

    A level's proposal is that of the Poisson counts which have the same slope and curvature.
    """

    cdef double[::1] count, mean, precision, nothing, threshold, gain

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.count, self.mean, self.precision, self.nothing, self.threshold, self.gain = (
            workspace(6, self.size))

    cdef void match_poisson(self, const Point* point, const double* change) noexcept nogil:
        """Describe the conditional of a further change, at `point`."""
        cdef Py_ssize_t i
        cdef double precision = 1 / (self.sigma[0] * self.sigma[0]), exposure
        self.sum_slopes(point)
        for i in range(self.size):
            exposure = clip(self.curvature[i], clip(-self.slope[i], 1e-30, 1e30), 1e30)
            self.curvature[i] = exposure
            self.count[i] = clip(exposure + self.slope[i], 0, 1e30)
        for i in range(self.size):
            self.mean[i], self.precision[i] = -self.value[i] - change[i], precision

    cdef Conditionals conditionals(self) noexcept nogil:
        return Conditionals(&self.count[0], &self.curvature[0], &self.mean[0], &self.precision[0])

    cdef void update_as_poisson(self) noexcept nogil:
        """The match is exact, so the cells need no visit until the changes are settled."""
        self.change[:] = 0
        update_log_rates(&self.context.random, self.size, self.conditionals(), &self.change[0])
        self.likelihood.evaluate_shift(&self.level[0], &self.change[0])
        self.likelihood.accept()
        add_multiple(1, &self.change[0], self.size, &self.value[0])

    cdef Py_ssize_t fit(
        self, Block* block, Proposals* proposals, const double* value, Py_ssize_t start
    ) noexcept nogil:
        cdef Py_ssize_t used = min(self.size - start, <Py_ssize_t>BLOCK)
        load(block, self.conditionals(), value, start, used)
        fit_proposals(block, proposals, whole_vectors(used))
        return used

    cdef void update(self) noexcept nogil:
        cdef Block block
        cdef Proposals proposals
        cdef Py_ssize_t i, start, used
        cdef const int* level = &self.level[0]
        cdef double* gain = &self.gain[0]
        cdef double* change = &self.change[0]
        cdef double precision = 1 / (self.sigma[0] * self.sigma[0])

        self.match_poisson(&self.likelihood.current, &self.nothing[0])
        self.note_prior_share()
        if not (self.likelihood.is_overdispersed or self.likelihood.is_inflated):
            self.update_as_poisson()
            return
        for start in range(0, self.size, 128):
            used = self.fit(&block, &proposals, &self.nothing[0], start)
            propose(&self.context.random, &proposals, block.value, whole_vectors(used))
            for i in range(used):
                change[start + i] = proposals.value[i]
                self.threshold[start + i] = (
                    proposals.threshold[i] / proposals.old_inverse_factor[i]
                    * proposals.inverse_scale[i]
                )

        self.likelihood.evaluate_shift(level, change)
        for i in range(self.size):
            gain[i] = -precision * change[i] * (self.value[i] + change[i] / 2)
        for i in range(self.likelihood.size):
            gain[level[i]] += (
                self.likelihood.proposed.log_likelihood[i]
                - self.likelihood.current.log_likelihood[i]
            )

        # The proposal that would lead back.
        self.match_poisson(&self.likelihood.proposed, change)
        for start in range(0, self.size, 128):
            used = self.fit(&block, &proposals, change, start)
            for i in range(whole_vectors(used)):
                block.value[i] = -block.value[i]
            locate(&proposals, block.value, whole_vectors(used))
            for i in range(used):
                block.value[i] = gain[start + i] - proposals.old_distance[i]
            for i in range(whole_vectors(used)):
                block.value[i] = (
                    exp(block.value[i]) * proposals.inverse_scale[i]
                    / proposals.old_inverse_factor[i]
                )
            for i in range(used):
                gain[start + i] = 1.0 if block.value[i] > self.threshold[start + i] else 0.0
        for i in range(self.size):
            self.value[i] += change[i] if gain[i] != 0 else 0
        self.likelihood.accept_levels(level, gain)

    cdef void explain_zeros_anew(self) noexcept nogil:
        """Move the levels without events between their two modes, and sigma with them.

        Either their rate is about zero and sigma is large, or their zeros are structural.
        """
        cdef Py_ssize_t i, n_empty = 0
        cdef double* events = &self.count[0]
        cdef double* low = &self.mean[0]
        self.count[:], self.mean[:] = 0, 0
        for i in range(self.likelihood.size):
            events[self.level[i]] += self.likelihood.events[i]
        cdef double of_others = 0
        for i in range(self.size):
            n_empty += events[i] == 0
            of_others += self.value[i] ** 2 if events[i] else 0
        if not 0 < n_empty <= 30 or n_empty == self.size:  # many have no such modes
            return
        for i in range(self.likelihood.size):
            if events[self.level[i]] == 0:
                low[self.level[i]] += self.likelihood.rows[i] * exp(
                    self.likelihood.current.log_mean[i] - self.value[self.level[i]])

        cdef double scale = 0.6 * sqrt(of_others / (self.size - n_empty)), new, u
        cdef double old_half = of_others / 2, new_half = old_half
        cdef double old_usual = 0, old_low = 0, new_usual = 0, new_low = 0
        cdef bint goes_low = draw_uniform(&self.context.random) < 0.5
        for i in range(self.size):
            self.change[i] = 0
            if events[i] == 0:
                low[i], u = -1 - log(low[i] + 1), draw_uniform(&self.context.random)
                new = low[i] + 0.8 * log(u / (1 - u)) if goes_low else scale * log(u / (1 - u))
                self.change[i] = new - self.value[i]
                old_half, new_half = old_half + self.value[i] ** 2 / 2, new_half + new * new / 2
                old_usual += log_logistic(self.value[i], scale)
                old_low += log_logistic(self.value[i] - low[i], 0.8)
                new_usual += log_logistic(new, scale)
                new_low += log_logistic(new - low[i], 0.8)
        new = sqrt(new_half / draw_gamma(&self.context.random, self.size / 2.))
        cdef double log_ratio = (
            self.likelihood.evaluate_shift(&self.level[0], &self.change[0])
            + log_add(old_usual, old_low) - log_add(new_usual, new_low)
            - self.size / 2. * log(new_half / old_half)
            + log(new / self.sigma[0]) - self.sigma_rate * (new - self.sigma[0])
        )
        if log_ratio > -draw_exponential(&self.context.random):
            self.likelihood.accept()
            self.sigma[0] = new
            add_multiple(1, &self.change[0], self.size, &self.value[0])

    cdef bint draw_change(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double precision = 1 / (self.sigma[0] * self.sigma[0]), variance
        for i in range(self.size):
            variance = 1 / (precision + self.curvature[i])
            self.change[i] = (
                variance * (self.slope[i] - precision * self.value[i])
                + sqrt(variance) * draw_normal(&self.context.random)
            )
            self.value[i] += self.change[i]
        return True
