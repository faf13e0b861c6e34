# Random effects and random walks: a value per level, with a standard deviation sigma.

cimport cython
from libc.math cimport sqrt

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
from bhpm_sk.mcmc._random cimport draw_exponential, draw_gamma, draw_normal
from bhpm_sk.mcmc._vector_math cimport add_multiple, clip, dot, exp, log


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
                self.likelihood.proposed.log_likelihood[i] - self.likelihood.current.log_likelihood[i])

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


@cython.final
cdef class Walk(Term):
    """A first-order random walk that sums to zero: a change's mean goes to the intercept.

    It moves as a whole. Its precision is tridiagonal, so that takes linear time.
    """

    cdef Intercept intercept
    cdef Hamiltonian hamiltonian
    cdef const double[::1] stiffness  # 1 / the gap after each time; 0 after the last
    cdef double[::1] typical_curvature
    cdef double[::1] diagonal, below  # of the Cholesky factor L of the precision
    cdef double mean_change

    def set_times(self, stiffness, Intercept intercept):
        self.stiffness, self.intercept = stiffness, intercept
        self.rank = self.size - 1
        self.hamiltonian = Hamiltonian(self.context, self.size)
        self.typical_curvature, self.diagonal, self.below = workspace(3, self.size)
        self.typical_curvature[:] = 1

    cdef double roughness(self) noexcept nogil:
        cdef Py_ssize_t t
        cdef double total = 0
        for t in range(self.size - 1):
            total += self.stiffness[t] * (self.value[t + 1] - self.value[t]) ** 2
        return total

    cdef void factorise(self, const double* curvature) noexcept nogil:
        """As a Kalman filter, which subtracts nothing and so stays accurate for tiny sigma."""
        cdef Py_ssize_t t
        cdef double known = 0, link, precision = 1 / (self.sigma[0] * self.sigma[0])
        for t in range(self.size):
            known, link = known + curvature[t], precision * self.stiffness[t]
            self.diagonal[t] = sqrt(known + link)
            self.below[t] = -link / self.diagonal[t]
            known *= link / (known + link)

    cdef double whiten_slope(self, double* out) noexcept nogil:
        """Add the walk's prior after `change` to `slope`, and solve by L. Return its gain."""
        cdef Py_ssize_t t
        cdef double precision = 1 / (self.sigma[0] * self.sigma[0]), gain = 0
        cdef double step, more, link, tension = 0, carried = 0, slope
        for t in range(self.size):
            slope, tension = self.slope[t] - tension, 0
            if t + 1 < self.size:
                step, more = self.value[t + 1] - self.value[t], self.change[t + 1] - self.change[t]
                link = precision * self.stiffness[t]
                tension = link * (step + more)
                gain -= link * more * (step + more / 2)
            out[t] = (slope + tension - carried) / self.diagonal[t]
            carried = self.below[t] * out[t]
        return gain

    cdef void set_change(self, const double* whitened) noexcept nogil:
        """Solve by the transpose of L."""
        cdef Py_ssize_t t
        cdef double later = 0, total = 0
        for t in reversed(range(self.size)):
            later = self.change[t] = (whitened[t] - self.below[t] * later) / self.diagonal[t]
            total += later
        self.mean_change = total / self.size

    cdef void apply_change(self) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.size):
            self.value[t] += self.change[t] - self.mean_change
        self.intercept.value[0] += self.mean_change

    cdef double whiten_force(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t t
        cdef double slope = self.intercept.slope(self.mean_change) / self.size
        for t in range(self.size):
            self.slope[t] += slope
        return self.whiten_slope(force_out) + self.intercept.gain(self.mean_change)

    cdef void update(self) noexcept nogil:
        self.hamiltonian.move(self)

    cdef void start(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t t
        cdef double least = self.intercept.precision / self.size, rate = self.context.tuning_rate
        cdef double total = 0
        # Stretching would multiply rounding errors in the sum until they showed.
        for t in range(self.size):
            total += self.value[t]
        for t in range(self.size):
            self.value[t] -= total / self.size
        self.sum_slopes(&self.likelihood.current)
        self.note_prior_share()
        for t in range(self.size if rate > 0 else 0):
            self.typical_curvature[t] += (1 if rate > 0.55 else 0.5 * rate) * (
                least + max(self.curvature[t], 0.) - self.typical_curvature[t])
        self.factorise(&self.typical_curvature[0])
        self.change[:], self.mean_change = 0, 0
        self.whiten_force(force_out)

    cdef double visit(self, const double* displacement, double* force_out) noexcept nogil:
        self.set_change(displacement)
        cdef double gain = self.likelihood.evaluate_shift(&self.level[0], &self.change[0])
        self.sum_slopes(&self.likelihood.proposed)
        return gain + self.whiten_force(force_out)

    cdef void settle(self) noexcept nogil:
        self.likelihood.accept()
        self.apply_change()

    cdef bint draw_change(self) noexcept nogil:
        cdef Py_ssize_t t
        self.factorise(&self.curvature[0])
        self.change[:] = 0
        self.whiten_slope(&self.curvature[0])
        for t in range(self.size):
            self.curvature[t] += draw_normal(&self.context.random)
        self.set_change(&self.curvature[0])
        if self.intercept.gain(self.mean_change) < -draw_exponential(&self.context.random):
            return False
        self.apply_change()
        return True
