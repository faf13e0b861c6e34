# One level of a normal hierarchy over Poisson counts, and the moves of all above it.
# Needs _chain.pxi and _grouping.pxi.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._conditional cimport Conditionals, update_log_rates
from bhpm_sk.mcmc._random cimport draw_gamma, draw_normal
from bhpm_sk.mcmc._vector_math cimport exp, log


@cython.final
cdef class Level:
    """Normal variables: value[i] ~ N(parent[..] + crossed[..], variance[..]).

    A new level is a root with a constant mean and variance; the `set_` methods give it
    more. Its owner updates the lowest level's values and calls two kinds of move:

    - `draw_hyperparameters` holds those values, and mixes well if data pin them down;
    - `carry_hyperparameters` holds their standardised residuals, and mixes well if not.
    """

    cdef Context context
    cdef Py_ssize_t size
    cdef double[::1] value
    cdef double[::1] included  # 0 for a member that sits on a point mass, else 1

    # Each member's prior, kept up to date by every move.
    cdef double[::1] mean, precision
    cdef double[::1] crossed_mean  # the part of `mean` that comes from `crossed`

    cdef readonly Level parent, crossed
    cdef Grouping by_parent, by_crossed

    # Variances have an inverse gamma prior.
    cdef double[::1] variance
    cdef double variance_shape, variance_scale
    cdef Grouping by_variance
    cdef RandomWalk stretches, marginal_steps
    cdef public Py_ssize_t many  # members to a variance, from which on the latter steps pay

    # What lies below each member: as a normal likelihood, and as a Poisson one.
    cdef double[::1] evidence_precision, evidence_pull
    cdef double[::1] count, expected

    cdef double[::1] score, change, scratch, more_scratch
    cdef double[::1] variance_sum, variance_count, variance_step

    def __init__(self, Chain chain, value, double mean, double variance):
        self.context = chain.context
        self.value = value
        self.size = len(value)
        (
            self.included, self.mean, self.precision, self.crossed_mean,
            self.evidence_precision, self.evidence_pull, self.count, self.expected,
            self.score, self.change, self.scratch, self.more_scratch,
        ) = workspace(12, self.size)
        self.included[:] = 1
        self.mean[:] = mean
        self.precision[:] = 1 / variance

    def set_parent(self, Level parent, index):
        self.parent = parent
        self.by_parent = Grouping(index)

    def set_crossed(self, Level crossed, index):
        self.crossed = crossed
        self.by_crossed = Grouping(index)

    def set_variance(self, variance, index, double shape, double scale):
        self.variance = variance
        self.by_variance = Grouping(index)
        self.variance_shape = shape
        self.variance_scale = scale
        self.stretches = RandomWalk(self.context, len(variance), 0.3)
        self.marginal_steps, self.many = RandomWalk(self.context, len(variance), 0.3), 30
        self.variance_sum, self.variance_count, self.variance_step = workspace(3, len(variance))

    cdef void prepare(self) noexcept nogil:
        if self.parent is not None:
            self.parent.prepare()
            if self.crossed is not None:
                self.crossed.prepare()
            self.refresh_mean()
        if self.by_variance is not None:
            self.refresh_precision()

    cdef void refresh_mean(self) noexcept nogil:
        cdef Py_ssize_t i
        self.by_parent.spread(&self.parent.value[0], &self.mean[0])
        if self.crossed is not None:
            self.by_crossed.spread(&self.crossed.value[0], &self.crossed_mean[0])
            for i in range(self.size):
                self.mean[i] += self.crossed_mean[i]

    cdef void refresh_precision(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.variance.shape[0]):
            self.variance_sum[j] = 1 / self.variance[j]
        self.by_variance.spread(&self.variance_sum[0], &self.precision[0])

    # Centred moves: Gibbs steps.

    cdef void draw_hyperparameters(self) noexcept nogil:
        """Draw the means of all higher levels as one block, and every variance."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.scratch[i] = self.included[i] * self.precision[i]
            self.more_scratch[i] = self.scratch[i] * self.value[i]
        if self.parent is not None:
            self.draw_means(&self.scratch[0], &self.more_scratch[0])
        self.draw_variances()

    cdef void draw_given_evidence(self) noexcept nogil:
        """Draw the levels above with this one integrated out, and then this one."""
        cdef Py_ssize_t i
        cdef double share, variance
        self.overrelax_scores()
        if self.by_variance is not None and self.size >= self.many * self.variance.shape[0]:
            self.move_variances_given_evidence()
        if self.parent is not None:
            for i in range(self.size):
                share = self.precision[i] / (self.precision[i] + self.evidence_precision[i])
                self.scratch[i] = share * self.evidence_precision[i]
                self.more_scratch[i] = share * self.evidence_pull[i]
            self.draw_means(&self.scratch[0], &self.more_scratch[0])
        for i in range(self.size):
            variance = 1 / (self.precision[i] + self.evidence_precision[i])
            self.value[i] = (
                variance * (self.precision[i] * self.mean[i] + self.evidence_pull[i])
                + sqrt(variance) * self.score[i]
            )
        self.draw_variances()

    cdef void overrelax_scores(self) noexcept nogil:
        """Draw where each value will lie in its conditional: rather opposite where it lies now.

        The members lag behind their mean, and overshooting makes up for it (Adler 1981).
        A score is standard normal whatever the levels above are, so they may move meanwhile.
        """
        cdef Py_ssize_t i
        cdef double precision, excess, overshoot
        for i in range(self.size):
            self.score[i] = draw_normal(&self.context.random)
        for i in range(self.size if self.context.has_started else 0):
            precision = self.precision[i] + self.evidence_precision[i]
            excess = (
                self.precision[i] * (self.value[i] - self.mean[i])
                + self.evidence_precision[i] * self.value[i] - self.evidence_pull[i]
            )
            # No further, or variances and thinned draws would suffer.
            overshoot = 0.6 * self.evidence_precision[i] / precision
            self.score[i] = (
                sqrt(1 - overshoot * overshoot) * self.score[i]
                - overshoot * excess / sqrt(precision)
            )

    cdef void move_variances_given_evidence(self) noexcept nogil:
        """Step with this level integrated out, since its many members would pin a variance."""
        cdef Py_ssize_t i, j
        cdef double old, new, excess, proposed
        for j in range(self.variance.shape[0]):
            self.variance_step[j] = self.marginal_steps.step(j)
            self.variance_sum[j] = exp(-self.variance_step[j]) / self.variance[j]
        self.by_variance.spread(&self.variance_sum[0], &self.scratch[0])
        for i in range(self.size):
            old = 1 / (self.precision[i] + self.evidence_precision[i])
            new = 1 / (self.scratch[i] + self.evidence_precision[i])
            excess = self.evidence_pull[i] - self.evidence_precision[i] * self.mean[i]
            self.more_scratch[i] = excess * excess * (new - old) + log(
                self.scratch[i] * new / (self.precision[i] * old))
        self.by_variance.sum(
            &self.more_scratch[0], &self.scratch[0], &self.variance_sum[0], &self.variance_count[0])
        for j in range(self.variance.shape[0]):
            proposed = self.variance[j] * exp(self.variance_step[j])
            if self.marginal_steps.accepts(
                j,
                self.variance_sum[j] / 2 - self.variance_shape * self.variance_step[j]
                - self.variance_scale * (1 / proposed - 1 / self.variance[j]),
            ):
                self.variance[j] = proposed
        self.refresh_precision()

    cdef void draw_means(self, const double* precision, const double* pull) noexcept nogil:
        """Draw what makes up `mean`, given its likelihood exp(pull m - precision m^2 / 2)."""
        cdef Py_ssize_t i
        if self.crossed is None:
            self.parent.draw_given_members(self.by_parent, precision, pull)
        else:
            for i in range(self.size):
                self.change[i] = pull[i] - precision[i] * self.crossed_mean[i]
            self.parent.draw_given_members(self.by_parent, precision, &self.change[0])
            self.by_parent.spread(&self.parent.value[0], &self.mean[0])
            for i in range(self.size):
                self.change[i] = pull[i] - precision[i] * self.mean[i]
            self.crossed.draw_given_members(self.by_crossed, precision, &self.change[0])
            self.slide_along_ridge()
        self.refresh_mean()

    cdef void draw_given_members(
        self, Grouping members, const double* precision, const double* pull
    ) noexcept nogil:
        members.sum(precision, pull, &self.evidence_precision[0], &self.evidence_pull[0])
        self.draw_given_evidence()

    cdef void slide_along_ridge(self) noexcept nogil:
        """Raise one term of the mean and lower the other: only their roots' priors notice."""
        cdef double precision = 0, pull = 0, distance
        self.parent.add_root_prior(1, &precision, &pull)
        self.crossed.add_root_prior(-1, &precision, &pull)
        distance = pull / precision + draw_normal(&self.context.random) / sqrt(precision)
        self.parent.translate(distance)
        self.crossed.translate(-distance)

    cdef void add_root_prior(self, double sign, double* precision, double* pull) noexcept nogil:
        cdef Py_ssize_t i
        if self.parent is not None:
            self.parent.add_root_prior(sign, precision, pull)
            return
        for i in range(self.size):
            precision[0] += self.precision[i]
            pull[0] += sign * self.precision[i] * (self.mean[i] - self.value[i])

    cdef void translate(self, double distance) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            self.value[i] += distance
        if self.parent is not None:
            self.parent.translate(distance)
            self.refresh_mean()

    cdef void draw_variances(self) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef double residual
        if self.by_variance is None:
            return
        for i in range(self.size):
            residual = self.value[i] - self.mean[i]
            self.scratch[i] = self.included[i] * residual * residual
        self.by_variance.sum(
            &self.scratch[0], &self.included[0], &self.variance_sum[0], &self.variance_count[0])
        for j in range(self.variance.shape[0]):
            self.variance[j] = (self.variance_scale + self.variance_sum[j] / 2) / draw_gamma(
                &self.context.random, self.variance_shape + self.variance_count[j] / 2)
        self.refresh_precision()

    # Non-centred moves: a hyperparameter takes all below it along. They need `count` and
    # `expected`, which are zero for members that are not included.

    cdef void carry_hyperparameters(self) noexcept nogil:
        """Move each variance and mean above this level, with their descendants."""
        if self.by_variance is not None:
            self.stretch()
        if self.parent is not None:
            self.follow(self.parent, self.by_parent)
            if self.crossed is not None:
                self.follow(self.crossed, self.by_crossed)
            self.refresh_mean()

    cdef void follow(self, Level above, Grouping members) noexcept nogil:
        cdef Py_ssize_t i
        members.sum(&self.count[0], &self.expected[0], &above.count[0], &above.expected[0])
        above.move_with_descendants()
        members.spread(&above.change[0], &self.scratch[0])
        for i in range(self.size):
            self.value[i] += self.included[i] * self.scratch[i]
            self.expected[i] *= exp(self.scratch[i])

    cdef void move_with_descendants(self) noexcept nogil:
        """Update this level and those above it, and leave the net `change` to pass down."""
        cdef Py_ssize_t i
        for i in range(self.size):
            self.change[i] = self.value[i]
        self.carry_hyperparameters()
        for i in range(self.size):
            self.scratch[i] = self.expected[i] * exp(-self.value[i])
        update_log_rates(
            &self.context.random,
            self.size,
            Conditionals(&self.count[0], &self.scratch[0], &self.mean[0], &self.precision[0]),
            &self.value[0],
        )
        for i in range(self.size):
            self.change[i] = self.value[i] - self.change[i]

    cdef void stretch(self) noexcept nogil:
        """Scale each standard deviation together with its members' residuals."""
        cdef Py_ssize_t i, j
        cdef double distance, factor, proposed, log_ratio
        for j in range(self.variance.shape[0]):
            self.variance_step[j] = self.stretches.step(j)
            self.variance_sum[j] = exp(self.variance_step[j]) - 1
        self.by_variance.spread(&self.variance_sum[0], &self.scratch[0])
        for i in range(self.size):
            distance = self.included[i] * self.scratch[i] * (self.value[i] - self.mean[i])
            self.scratch[i] = self.count[i] * distance
            self.more_scratch[i] = self.expected[i] * (exp(distance) - 1)
        self.by_variance.sum(
            &self.scratch[0], &self.more_scratch[0], &self.variance_sum[0], &self.variance_count[0])

        for j in range(self.variance.shape[0]):
            factor = exp(self.variance_step[j])
            proposed = self.variance[j] * factor * factor
            log_ratio = (
                self.variance_sum[j] - self.variance_count[j]
                - 2 * self.variance_shape * self.variance_step[j]
                - self.variance_scale * (1 / proposed - 1 / self.variance[j])
            )
            self.variance_step[j] = 0
            if self.stretches.accepts(j, log_ratio):
                self.variance[j] = proposed
                self.variance_step[j] = factor - 1

        self.by_variance.spread(&self.variance_step[0], &self.scratch[0])
        for i in range(self.size):
            self.value[i] += self.included[i] * self.scratch[i] * (self.value[i] - self.mean[i])
        for i in range(self.size):
            distance = self.more_scratch[i]
            self.expected[i] += distance if self.scratch[i] != 0 else 0
        self.refresh_precision()
