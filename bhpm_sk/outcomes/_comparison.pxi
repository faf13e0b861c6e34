# The moves of a table of arms by pairs, with a baseline log rate per pair.

cimport cython

from bhpm_sk.mcmc._conditional cimport Conditionals, update_log_rates
from bhpm_sk.mcmc._contrast cimport Contrasts, propose_contrasts
from bhpm_sk.mcmc._vector_math cimport exp


@cython.final
cdef class Comparison:
    """count[arm, pair] ~ Poisson(exposure[arm, pair] * exp(gamma[pair] + theta[arm - 1, pair])).

    A pair is a cluster and an outcome. Arm 0 is the baseline, which has no theta.
    """

    cdef Context context
    cdef Py_ssize_t n_treatments, n_pairs
    cdef const double[:, ::1] count, exposure
    cdef double[::1] total_count
    cdef readonly Level gamma, theta
    cdef PointMass point_mass

    # Whether to add the non-centred moves, which only pay when events are rare.
    cdef public bint carries
    cdef public ScalarUpdates scalar  # if set, these replace the vector updates

    # The reported effect is offset + theta.
    cdef double[:, ::1] probabilities
    cdef double[::1] offset

    # How many of the one-cell updates since warm-up were accepted.
    cdef readonly double[::1] gamma_accepted, theta_accepted
    cdef readonly int64_t n_updates

    # Row t sums exposure * exp(theta) over treatments t and later.
    cdef double[:, ::1] later_exposure
    cdef double[::1] earlier_exposure, slab, slope
    cdef double[::1] pooled_count, pooled_exposure, pooled_mean, pooled_precision

    def __init__(self, Level gamma, Level theta, PointMass point_mass, probabilities):
        """The point mass may be None."""
        self.context = gamma.context
        self.gamma, self.theta, self.point_mass = gamma, theta, point_mass
        self.probabilities = probabilities
        self.n_pairs = gamma.size
        self.n_treatments = theta.size // gamma.size
        self.later_exposure = np.zeros((self.n_treatments + 1, self.n_pairs))
        self.offset, self.theta_accepted = workspace(2, theta.size)
        (
            self.earlier_exposure, self.slab, self.slope, self.gamma_accepted,
            self.pooled_count, self.pooled_exposure, self.pooled_mean, self.pooled_precision,
        ) = workspace(8, self.n_pairs)

    def set_data(self, count, exposure):
        self.count, self.exposure = count, exposure
        self.total_count = count.sum(axis=0)

    cdef void prepare(self) noexcept nogil:
        cdef Py_ssize_t i
        self.gamma.prepare()
        self.theta.prepare()
        if self.point_mass is not None:
            for i in range(self.theta.size):
                self.theta.included[i] = self.theta.value[i] != 0

    cdef void sweep(self) noexcept nogil:
        if self.context.tuning_rate > 0:
            self.n_updates, self.gamma_accepted[:], self.theta_accepted[:] = 0, 0, 0
        self.n_updates += 1
        self.gamma.draw_hyperparameters()
        self.theta.draw_hyperparameters()
        if self.carries:
            self.carry_theta()
        self.sum_exposures()
        self.update_gamma()
        self.update_theta()
        if self.n_treatments > 1 and self.scalar is None:
            self.update_baseline_alone()

    cdef void carry_theta(self) noexcept nogil:
        cdef Py_ssize_t t, i, cell
        for t in range(self.n_treatments):
            for i in range(self.n_pairs):
                cell = t * self.n_pairs + i
                self.theta.count[cell] = self.theta.included[cell] * self.count[t + 1, i]
                self.theta.expected[cell] = (
                    self.theta.included[cell] * self.exposure[t + 1, i]
                    * exp(self.gamma.value[i] + self.theta.value[cell])
                )
        self.theta.carry_hyperparameters()

    cdef void sum_exposures(self) noexcept nogil:
        cdef Py_ssize_t t, i
        for t in reversed(range(self.n_treatments)):
            for i in range(self.n_pairs):
                self.later_exposure[t, i] = (
                    self.later_exposure[t + 1, i]
                    + self.exposure[t + 1, i] * exp(self.theta.value[t * self.n_pairs + i])
                )

    cdef void update_gamma(self) noexcept nogil:
        """With theta held, so that all of a pair's arms move together."""
        cdef Py_ssize_t i
        for i in range(self.n_pairs):
            self.pooled_exposure[i] = self.exposure[0, i] + self.later_exposure[0, i]
        if self.carries:
            for i in range(self.n_pairs):
                self.gamma.count[i] = self.total_count[i]
                self.gamma.expected[i] = self.pooled_exposure[i] * exp(self.gamma.value[i])
            self.gamma.carry_hyperparameters()
        cdef Conditionals conditionals = Conditionals(
            &self.total_count[0], &self.pooled_exposure[0],
            &self.gamma.mean[0], &self.gamma.precision[0],
        )
        for i in range(self.n_pairs):
            self.slab[i] = self.gamma.value[i]
        if self.scalar is None:
            update_log_rates(&self.context.random, self.n_pairs, conditionals, &self.gamma.value[0])
        else:
            self.scalar.update_gamma(conditionals, &self.gamma.value[0])
        for i in range(self.n_pairs):
            self.gamma_accepted[i] += 1.0 if self.gamma.value[i] != self.slab[i] else 0.0

    cdef void update_theta(self) noexcept nogil:
        """Each treatment in turn, against all the other arms."""
        cdef Py_ssize_t t, i
        for i in range(self.n_pairs):
            self.earlier_exposure[i] = self.exposure[0, i]
        for t in range(self.n_treatments):
            for i in range(self.n_pairs):
                self.pooled_count[i] = self.total_count[i] - self.count[t + 1, i]
                self.pooled_exposure[i] = self.earlier_exposure[i] + self.later_exposure[t + 1, i]
            if self.scalar is None:
                self.update_treatment(t)
            else:
                self.update_treatment_plainly(t)
            self.report_probabilities(t * self.n_pairs)
            if t + 1 < self.n_treatments:
                for i in range(self.n_pairs):
                    self.earlier_exposure[i] += (
                        self.exposure[t + 1, i] * exp(self.theta.value[t * self.n_pairs + i]))

    cdef void update_treatment(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t i, first = t * self.n_pairs
        cdef double* theta = &self.theta.value[first]
        cdef double* included = &self.theta.included[first]
        cdef double* accepted = &self.theta_accepted[first]
        cdef double* bayes_factor = NULL
        cdef double new
        if self.point_mass is not None:
            bayes_factor = &self.point_mass.bayes_factor[0]
        propose_contrasts(
            &self.context.random,
            self.n_pairs,
            Conditionals(
                &self.pooled_count[0], &self.pooled_exposure[0],
                &self.gamma.mean[0], &self.gamma.precision[0],
            ),
            Conditionals(
                &self.count[t + 1, 0], &self.exposure[t + 1, 0],
                &self.theta.mean[first], &self.theta.precision[first],
            ),
            &self.gamma.value[0],
            theta,
            Contrasts(&self.slab[0], &self.slope[0], bayes_factor),
        )
        if self.point_mass is not None:
            self.point_mass.update(t, included)
        for i in range(self.n_pairs):
            new = self.slab[i]
            new = new if included[i] != 0 else 0
            self.gamma.value[i] -= self.slope[i] * (new - theta[i])
            accepted[i] += 1.0 if (new != theta[i]) | (new == 0) else 0.0
            theta[i] = new

    cdef void update_treatment_plainly(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t i, first = t * self.n_pairs
        cdef double pi = 0, exposure
        for i in range(self.n_pairs):
            if self.point_mass is not None:
                pi = self.point_mass.pi_of(t, i)
            exposure = self.exposure[t + 1, i] * exp(self.gamma.value[i])
            self.theta_accepted[first + i] += self.scalar.update_theta(
                first + i,
                Cell(
                    self.count[t + 1, i], exposure,
                    self.theta.mean[first + i], self.theta.precision[first + i],
                ),
                pi,
                &self.theta.value[first + i],
            )
            self.slab[i] = self.theta.value[first + i]
            if self.point_mass is not None:
                self.point_mass.p_slab[i] = self.theta.included[first + i] = self.slab[i] != 0
        if self.point_mass is not None:
            self.point_mass.update_given_indicators(t, &self.theta.included[first])

    cdef void update_baseline_alone(self) noexcept nogil:
        """Update gamma with gamma + theta held wherever theta is off zero."""
        cdef Py_ssize_t t, i, cell
        cdef double precision, at_zero
        for i in range(self.n_pairs):
            self.pooled_count[i] = self.count[0, i]
            self.pooled_exposure[i] = self.exposure[0, i]
        for i in range(self.n_pairs):
            self.pooled_precision[i] = self.gamma.precision[i]
            self.pooled_mean[i] = self.gamma.precision[i] * self.gamma.mean[i]
        for t in range(self.n_treatments):
            for i in range(self.n_pairs):
                at_zero = 1 - self.theta.included[t * self.n_pairs + i]
                self.pooled_count[i] += at_zero * self.count[t + 1, i]
                self.pooled_exposure[i] += at_zero * self.exposure[t + 1, i]
            for i in range(self.n_pairs):
                cell = t * self.n_pairs + i
                precision = self.theta.included[cell] * self.theta.precision[cell]
                self.pooled_precision[i] += precision
                self.pooled_mean[i] += precision * (
                    self.gamma.value[i] + self.theta.value[cell] - self.theta.mean[cell])
        for i in range(self.n_pairs):
            self.pooled_mean[i] /= self.pooled_precision[i]
            self.gamma.change[i] = self.gamma.value[i]
        update_log_rates(
            &self.context.random,
            self.n_pairs,
            Conditionals(
                &self.pooled_count[0], &self.pooled_exposure[0],
                &self.pooled_mean[0], &self.pooled_precision[0],
            ),
            &self.gamma.value[0],
        )
        for t in range(self.n_treatments):
            for i in range(self.n_pairs):
                cell = t * self.n_pairs + i
                self.theta.value[cell] -= self.theta.included[cell] * (
                    self.gamma.value[i] - self.gamma.change[i])

    cdef void report_probabilities(self, Py_ssize_t first) noexcept nogil:
        """P(increase), and with a point mass P(null), P(decrease) and P(theta is off zero).

        They are given the slab values, so their average has less Monte Carlo error than a count.
        """
        cdef Py_ssize_t i
        cdef const double* offset = &self.offset[first]
        cdef double p_slab, p_increase, p_null
        if self.point_mass is None:
            for i in range(self.n_pairs):
                self.probabilities[0, first + i] = 1.0 if offset[i] + self.slab[i] > 0 else 0.0
            return
        for i in range(self.n_pairs):
            p_slab = self.point_mass.p_slab[i]
            p_increase = p_slab if offset[i] + self.slab[i] > 0 else 0
            p_increase += 1 - p_slab if offset[i] > 0 else 0
            p_null = 1 - p_slab if offset[i] == 0 else 0
            self.probabilities[0, first + i] = p_increase
            self.probabilities[1, first + i] = p_null
            self.probabilities[2, first + i] = (1 - p_null) - p_increase
        for i in range(self.n_pairs if self.probabilities.shape[0] > 3 else 0):
            self.probabilities[3, first + i] = self.point_mass.p_slab[i]
