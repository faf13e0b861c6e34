# The block of all parameters that are not levels: the intercept and coefficients of the
# mean, then those of the zeros, then the log dispersion. Coefficients are standard normal.

cimport cython
from libc.math cimport INFINITY, fabs

from bhpm_sk.mcmc._random cimport Random, draw_exponential, draw_uniform
from bhpm_sk.mcmc._vector_math cimport add_multiple, clip, dot, exp, log


@cython.final
cdef class Follower:
    """A term that gives up `share[j]` for each unit that coefficient j gains.

    That takes from a predictor what the term could explain as well, and so frees the
    coefficient from the term. `pull` is `share` times the matrix of the term's roughness.
    """

    cdef Term term
    cdef const double[:, ::1] share, pull, overlap
    cdef double[::1] alignment  # pull times the term's values

    def __init__(self, Term term, share, pull):
        self.term, self.share, self.pull = term, share, pull
        self.overlap = share @ pull.T
        self.alignment = np.zeros(len(share))

    cdef void start(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.share.shape[0]):
            self.alignment[j] = dot(&self.pull[j, 0], &self.term.value[0], self.term.size)

    cdef double add_prior(self, const double* change, double* gradient) noexcept nogil:
        cdef Py_ssize_t j, size = self.share.shape[0]
        cdef double precision = 1 / (self.term.sigma[0] * self.term.sigma[0]), gain = 0, taken
        for j in range(size):
            taken = dot(&self.overlap[j, 0], change, size)
            gradient[j] += precision * (self.alignment[j] - taken)
            gain += precision * change[j] * (self.alignment[j] - taken / 2)
        return gain

    cdef void add_shares(self, const double* coefficients, double* log_mean) noexcept nogil:
        """Add back to the cells what the shares took from the design."""
        cdef Py_ssize_t i, j
        self.term.change[:] = 0
        for j in range(self.share.shape[0]):
            add_multiple(coefficients[j], &self.share[j, 0], self.term.size, &self.term.change[0])
        for i in range(self.term.likelihood.size):
            log_mean[i] += self.term.change[self.term.level[i]]

    cdef void follow(self, const double* change) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.share.shape[0]):
            add_multiple(-change[j], &self.share[j, 0], self.term.size, &self.term.value[0])


@cython.final
cdef class Coefficients(Landscape):
    cdef Likelihood likelihood
    cdef Intercept intercept
    cdef readonly Hamiltonian hamiltonian
    cdef Py_ssize_t size, n_mean, n_zero
    cdef double[::1] value, change, gradient
    cdef double zero_alpha, zero_beta, dispersion_rate

    cdef const double[:, ::1] design, zero_design  # a row per coefficient, less any shares
    cdef const double[:, ::1] root  # times its transpose, about the posterior covariance
    cdef const double[:, ::1] leaps  # along which the posterior has a long tail
    cdef Objects followers

    # The log likelihood that the cells do not hold, and the gradient of all of it: of the
    # current state, as of `version`, and of the last place visited.
    cdef int64_t version
    cdef double rest, new_rest, counts_slope, new_counts_slope
    cdef double[::1] data_gradient, new_data_gradient, new_odds

    def __init__(self, Chain chain, Likelihood likelihood, Intercept intercept, value, priors):
        self.likelihood, self.intercept, self.value = likelihood, intercept, value
        self.zero_alpha, self.zero_beta = priors.zero_alpha, priors.zero_beta
        self.dispersion_rate = priors.dispersion_rate
        self.size = len(value)
        self.hamiltonian = Hamiltonian(chain.context, self.size)
        self.change, self.gradient, self.data_gradient, self.new_data_gradient = (
            workspace(4, self.size))
        self.new_odds = workspace(1, likelihood.size)[0]

    def set_geometry(self, design, zero_design, root, leaps, followers):
        self.leaps = leaps
        self.design, self.zero_design, self.root = design, zero_design, root
        self.n_mean, self.n_zero = len(design), len(zero_design)
        self.followers = Objects(followers)

    def probe(self, const double[::1] change):
        """Return the gain in log posterior from a change, and the gradient there."""
        self.change[:] = change
        self.start_followers()
        return self.visit_change(), np.array(self.gradient)

    def accept_probe(self):
        self.settle()

    cdef void move(self, int64_t turn) noexcept nogil:
        """Make a Hamiltonian move, and a few random-walk leaps, which cross tails faster."""
        cdef Random* random = &self.hamiltonian.context.random
        cdef Py_ssize_t k, n_leaps = self.leaps.shape[0]
        self.hamiltonian.move(self)
        for k in range(min(n_leaps, 4)):
            self.change[:] = 0
            add_multiple(
                2 * draw_uniform(random) - 1,
                &self.leaps[(4 * turn + k) % n_leaps, 0], self.size, &self.change[0])
            self.start_followers()
            if self.visit_change() > -draw_exponential(random):
                self.settle()

    cdef void start_followers(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.followers.size):
            (<Follower>self.followers.at(k)).start()

    cdef void prepare(self) noexcept nogil:
        """Add the coefficients to the log means that the terms have left, and evaluate."""
        cdef Py_ssize_t j, k
        cdef double* log_mean = self.likelihood.current.log_mean
        for j in range(self.n_mean):
            add_multiple(self.value[j], &self.design[j, 0], self.likelihood.size, log_mean)
        for k in range(self.followers.size):
            (<Follower>self.followers.at(k)).add_shares(&self.value[0], log_mean)
        self.change[:] = 0
        self.start_followers()
        self.visit_change()
        self.settle()

    cdef void start(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t start
        if self.version != self.likelihood.version:
            self.version, self.data_gradient[:] = self.likelihood.version, 0
            for start in range(0, self.likelihood.size, 256):
                self.add_gradient(
                    &self.likelihood.current, &self.likelihood.zero_odds[start], start,
                    &self.data_gradient[0])
            self.data_gradient[self.size - 1] += self.counts_slope
        self.start_followers()
        self.change[:] = 0
        self.add_priors(&self.data_gradient[0])
        self.whiten(force_out)

    cdef double visit(self, const double* displacement, double* force_out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            self.change[j] = dot(&self.root[j, 0], displacement, self.size)
        cdef double gain = self.visit_change()
        self.whiten(force_out)
        return gain

    cdef void whiten(self, double* force_out) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.size):
            force_out[j] = 0
        for j in range(self.size):
            add_multiple(self.gradient[j], &self.root[j, 0], self.size, force_out)

    cdef double visit_change(self) noexcept nogil:
        cdef double* gradient = &self.new_data_gradient[0]
        cdef double gain = 0, dispersion = self.new_dispersion()
        cdef Py_ssize_t start, size, i, j
        self.new_rest, self.new_data_gradient[:] = 0, 0
        for start in range(0, self.likelihood.size, 256):
            size = min(self.likelihood.size - start, <Py_ssize_t>TILE)
            for i in range(start, start + size):
                self.likelihood.proposed.log_mean[i] = (
                    self.likelihood.current.log_mean[i] + self.change[0])
            for j in range(1, self.n_mean):
                add_multiple(
                    self.change[j], &self.design[j, start], size,
                    &self.likelihood.proposed.log_mean[start])
            if self.n_zero:
                self.new_rest += self.set_odds(start, size)
            gain += self.likelihood.evaluate_tile(start, size, &self.new_odds[start], dispersion)
            self.add_gradient(&self.likelihood.proposed, &self.new_odds[start], start, gradient)
        if self.likelihood.is_overdispersed:
            self.new_rest += self.likelihood.of_counts_alone(dispersion)
            self.new_counts_slope = self.likelihood.slope_of_counts_alone(dispersion)
            gradient[self.size - 1] += self.new_counts_slope
        return gain + (self.new_rest - self.rest) + self.add_priors(gradient)

    cdef inline double new_dispersion(self) noexcept nogil:
        return exp(clip(self.value[self.size - 1] + self.change[self.size - 1], -100, 100))

    cdef double set_odds(self, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
        """Return the sum over rows of the log probability of being at risk."""
        cdef double work[TILE]
        cdef double* odds = &self.new_odds[start]
        cdef Py_ssize_t i, j
        for i in range(size):
            work[i] = 0
        for j in range(self.n_zero):
            add_multiple(
                self.value[self.n_mean + j] + self.change[self.n_mean + j],
                &self.zero_design[j, start], size, work)
        for i in range(size):
            odds[i] = exp(work[i])
            work[i] = log(1 + odds[i])
        return -dot(work, &self.likelihood.rows[start], size)

    cdef void add_gradient(
        self, const Point* point, const double* odds, Py_ssize_t start, double* gradient
    ) noexcept nogil:
        cdef double zero_slope[TILE]
        cdef Py_ssize_t i, j, size = min(self.likelihood.size - start, <Py_ssize_t>TILE)
        cdef const double* rows = &self.likelihood.rows[start]
        for j in range(self.n_mean):
            gradient[j] += dot(&self.design[j, start], &point.slope[start], size)
        for i in range(size if self.n_zero else 0):
            zero_slope[i] = rows[i] / (1 + odds[i]) - point.at_risk[start + i]
        for j in range(self.n_zero):
            gradient[self.n_mean + j] += dot(&self.zero_design[j, start], zero_slope, size)
        if self.likelihood.is_overdispersed:
            gradient[self.size - 1] += dot(
                &self.design[0, start], &point.dispersion_slope[start], size)

    cdef double add_priors(self, const double* data_gradient) noexcept nogil:
        """Set `gradient` to that of the posterior, and return the gain in log prior."""
        cdef Py_ssize_t j
        cdef double gain = 0, old, new, change, total = self.zero_alpha + self.zero_beta
        for j in range(self.size):
            old, change = self.value[j], self.change[j]
            new, self.gradient[j] = old + change, data_gradient[j]
            if j == 0:
                gain += self.intercept.gain(change)
                self.gradient[j] += self.intercept.slope(change)
            elif j == self.n_mean + self.n_zero:  # 1 / sqrt(dispersion) is exponential
                gain -= change / 2 + self.dispersion_rate * (exp(-new / 2) - exp(-old / 2))
                gain -= 0 if fabs(new) < 100 else INFINITY
                self.gradient[j] += (self.dispersion_rate * exp(-new / 2) - 1) / 2
            elif j == self.n_mean:  # the logit of a beta
                gain += self.zero_alpha * change - total * log((1 + exp(new)) / (1 + exp(old)))
                gain -= 0 if fabs(new) < 300 else INFINITY
                self.gradient[j] += self.zero_alpha - total / (1 + exp(-new))
            else:
                gain -= change * (old + change / 2)
                self.gradient[j] -= new
        for j in range(self.followers.size):
            gain += (<Follower>self.followers.at(j)).add_prior(
                &self.change[0], &self.gradient[0])
        return gain

    cdef void settle(self) noexcept nogil:
        cdef Py_ssize_t i
        self.likelihood.dispersion = self.new_dispersion()
        for i in range(self.likelihood.size if self.n_zero else 0):
            self.likelihood.zero_odds[i] = self.new_odds[i]
        self.likelihood.accept()
        self.version = self.likelihood.version
        self.rest, self.counts_slope = self.new_rest, self.new_counts_slope
        for i in range(self.size):
            self.value[i] += self.change[i]
            self.data_gradient[i] = self.new_data_gradient[i]
        for i in range(self.followers.size):
            (<Follower>self.followers.at(i)).follow(&self.change[0])
