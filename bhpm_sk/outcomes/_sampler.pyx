"""The sweep of the grouped-outcome model. Compiled once per instruction set."""
from bhpm_sk.mcmc._conditional cimport Conditionals, update_log_rates
from bhpm_sk.mcmc._contrast cimport Contrasts, propose_contrasts
from bhpm_sk.mcmc._vector_math cimport exp

include "../mcmc/_chain.pxi"
include "../mcmc/_grouping.pxi"
include "../mcmc/_level.pxi"
include "_point_mass.pxi"


@cython.final
cdef class OutcomeChain(Chain):
    """count[arm, pair] ~ Poisson(exposure[arm, pair] * exp(gamma[pair] + theta[arm - 1, pair])).

    A pair is a cluster and an outcome. Arm 0 is the baseline, which has no theta.
    """

    cdef Py_ssize_t n_treatments, n_pairs
    cdef const double[:, ::1] count, exposure
    cdef double[::1] total_count
    cdef Level gamma, theta
    cdef PointMass point_mass

    # Whether to add the non-centred moves, which only pay when events are rare.
    cdef public bint carries

    # Reported beside the variables that are sampled.
    cdef double[:, ::1] probabilities
    cdef double[::1] cluster_effect

    # Row t sums exposure * exp(theta) over treatments t and later.
    cdef double[:, ::1] later_exposure
    cdef double[::1] earlier_exposure, slab, slope
    cdef double[::1] pooled_count, pooled_exposure, pooled_mean, pooled_precision

    def set_model(
        self, Level gamma, Level theta, PointMass point_mass, probabilities, cluster_effect
    ):
        """Connect the parts, all views of `state`. The last and the point mass may be None."""
        self.gamma, self.theta, self.point_mass = gamma, theta, point_mass
        self.probabilities = probabilities
        self.cluster_effect = cluster_effect
        self.n_pairs = gamma.size
        self.n_treatments = theta.size // gamma.size
        self.later_exposure = np.zeros((self.n_treatments + 1, self.n_pairs))
        (
            self.earlier_exposure, self.slab, self.slope,
            self.pooled_count, self.pooled_exposure, self.pooled_mean, self.pooled_precision,
        ) = workspace(7, self.n_pairs)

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
        self.gamma.draw_hyperparameters()
        self.theta.draw_hyperparameters()
        if self.carries:
            self.carry_theta()
        self.sum_exposures()
        self.update_gamma()
        self.update_theta()
        if self.n_treatments > 1:
            self.update_baseline_alone()
        if self.cluster_effect is not None:
            self.report_cluster_effects()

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
        update_log_rates(
            &self.context.random,
            self.n_pairs,
            Conditionals(
                &self.total_count[0], &self.pooled_exposure[0],
                &self.gamma.mean[0], &self.gamma.precision[0],
            ),
            &self.gamma.value[0],
        )

    cdef void update_theta(self) noexcept nogil:
        """Each treatment in turn, against all the other arms."""
        cdef Py_ssize_t t, i
        for i in range(self.n_pairs):
            self.earlier_exposure[i] = self.exposure[0, i]
        for t in range(self.n_treatments):
            for i in range(self.n_pairs):
                self.pooled_count[i] = self.total_count[i] - self.count[t + 1, i]
                self.pooled_exposure[i] = self.earlier_exposure[i] + self.later_exposure[t + 1, i]
            self.update_treatment(t)
            if t + 1 < self.n_treatments:
                for i in range(self.n_pairs):
                    self.earlier_exposure[i] += (
                        self.exposure[t + 1, i] * exp(self.theta.value[t * self.n_pairs + i]))

    cdef void update_treatment(self, Py_ssize_t t) noexcept nogil:
        cdef Py_ssize_t i, first = t * self.n_pairs
        cdef double* theta = &self.theta.value[first]
        cdef double* included = &self.theta.included[first]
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
            theta[i] = new
        self.report_probabilities(first)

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
        """P(increase), and with a point mass P(null) and P(decrease), given the slab values.

        Averaging these has less Monte Carlo error than counting the signs of theta.
        """
        cdef Py_ssize_t i
        cdef double p_slab, p_increase
        if self.point_mass is None:
            for i in range(self.n_pairs):
                self.probabilities[0, first + i] = 1.0 if self.slab[i] > 0 else 0.0
            return
        for i in range(self.n_pairs):
            p_slab = self.point_mass.p_slab[i]
            p_increase = p_slab if self.slab[i] > 0 else 0
            self.probabilities[0, first + i] = p_increase
            self.probabilities[1, first + i] = 1 - p_slab
            self.probabilities[2, first + i] = p_slab - p_increase

    cdef void report_cluster_effects(self) noexcept nogil:
        """The chain moves mu_gamma + s, which the data determine, in place of s."""
        cdef Py_ssize_t i
        for i in range(self.cluster_effect.shape[0]):
            self.cluster_effect[i] = (
                self.gamma.parent.value[i] - self.gamma.parent.mean[i]
                + self.gamma.parent.crossed_mean[i]
            )
