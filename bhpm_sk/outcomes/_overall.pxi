# Pooling each outcome across clusters: gamma is about a + s, and theta = phi + delta.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._conditional cimport Conditionals, update_log_rates
from bhpm_sk.mcmc._random cimport draw_exponential, draw_normal, draw_uniform
from bhpm_sk.mcmc._vector_math cimport exp, log


@cython.final
cdef class OverallChain(Chain):
    """Two comparisons in turn: of the cells given phi, and of the outcomes given the rest.

    `cells` moves gamma and delta. `overall` moves a and phi, on each outcome's totals over
    its clusters, while gamma - a and delta are held. An outcome's pairs lie side by side.
    """

    cdef readonly Comparison cells, overall
    cdef Grouping by_outcome, outcomes_by_group, s_by_group
    cdef const double[:, ::1] exposure
    cdef double[:, ::1] cell_exposure, outcome_exposure
    cdef double[::1] theta, first, second, third, fourth, total_first, total_second, new_phi
    cdef double[::1] group_precision, group_pull

    def set_model(self, Comparison cells, Comparison overall, theta, group_of_s):
        """The last is the outcome group of each s, or None without cluster effects."""
        self.cells, self.overall, self.theta = cells, overall, theta
        self.by_outcome, self.outcomes_by_group = cells.gamma.by_parent, overall.gamma.by_parent
        self.s_by_group = None if group_of_s is None else Grouping(group_of_s)
        self.first, self.second, self.third, self.fourth = workspace(4, cells.n_pairs)
        self.total_first, self.total_second, self.new_phi, self.group_precision, self.group_pull = (
            workspace(5, overall.n_pairs))

    def set_data(self, count, exposure):
        totals = np.add.reduceat(count, self.by_outcome.start[:self.overall.n_pairs], axis=1)
        self.exposure = exposure
        self.cell_exposure, self.outcome_exposure = exposure.copy(), np.zeros(totals.shape)
        self.cells.set_data(count, self.cell_exposure)
        self.overall.set_data(totals, self.outcome_exposure)

    cdef void prepare(self) noexcept nogil:
        self.cells.prepare()
        self.overall.prepare()

    cdef void sweep(self) noexcept nogil:
        cdef Py_ssize_t t, i, n_pairs = self.cells.n_pairs
        self.move_outcomes()
        for t in range(self.cells.n_treatments):
            if self.cells.scalar is None:
                self.trade_phi_for_delta(t)
            for i in range(self.n_sweeps % 2, self.overall.n_pairs, 2):
                if self.cells.point_mass is not None:
                    self.jump(t, i)
            self.by_outcome.spread(
                &self.overall.theta.value[t * self.overall.n_pairs],
                &self.cells.offset[t * n_pairs],
            )
            for i in range(n_pairs):
                self.cell_exposure[t + 1, i] = (
                    self.exposure[t + 1, i] * exp(self.cells.offset[t * n_pairs + i]))
        self.cells.sweep()
        if self.s_by_group is not None:
            self.trade_a_for_s(
                self.overall.gamma, self.overall.gamma.parent, self.cells.gamma.crossed)
        for i in range(self.theta.shape[0]):
            self.theta[i] = self.cells.offset[i] + self.cells.theta.value[i]

    cdef void move_outcomes(self) noexcept nogil:
        cdef Py_ssize_t arm, i, n_pairs = self.cells.n_pairs
        cdef double* gamma = &self.cells.gamma.value[0]
        self.by_outcome.spread(&self.overall.gamma.value[0], &self.third[0])
        for i in range(n_pairs):
            self.third[i] = gamma[i] - self.third[i]
            self.first[i] = self.exposure[0, i] * exp(self.third[i])
        for arm in range(self.cells.n_treatments + 1):
            for i in range(n_pairs if arm else 0):
                self.first[i] = self.exposure[arm, i] * exp(
                    self.third[i] + self.cells.theta.value[(arm - 1) * n_pairs + i])
            self.by_outcome.sum(
                &self.first[0], &self.first[0], &self.outcome_exposure[arm, 0], &self.new_phi[0])
        self.overall.sweep()
        self.by_outcome.spread(&self.overall.gamma.value[0], gamma)
        for i in range(n_pairs):
            gamma[i] += self.third[i]
        self.cells.gamma.refresh_mean()

    cdef void trade_a_for_s(self, Level a, Level mu, Level s) noexcept nogil:
        """Raise a group's mean and its outcomes, and lower its cluster effects."""
        cdef Py_ssize_t i
        cdef double precision
        for i in range(s.size):
            s.scratch[i] = s.precision[i] * (s.value[i] - s.mean[i])
        self.s_by_group.sum(
            &s.precision[0], &s.scratch[0], &self.group_precision[0], &self.group_pull[0])
        for i in range(mu.size):
            precision = self.group_precision[i] + mu.precision[i]
            mu.change[i] = (
                (self.group_pull[i] - mu.precision[i] * (mu.value[i] - mu.mean[i])) / precision
                + draw_normal(&self.context.random) / sqrt(precision)
            )
            mu.value[i] += mu.change[i]
        self.outcomes_by_group.spread(&mu.change[0], &a.change[0])
        self.s_by_group.spread(&mu.change[0], &s.change[0])
        for i in range(a.size):
            a.value[i] += a.change[i]
        for i in range(s.size):
            s.value[i] -= s.change[i]
        a.refresh_mean()
        self.cells.gamma.refresh_mean()

    cdef void trade_phi_for_delta(self, Py_ssize_t t) noexcept nogil:
        """Update each phi that is off zero, with theta held wherever delta is off zero."""
        cdef Py_ssize_t i, n_pairs = self.cells.n_pairs, n = self.overall.n_pairs
        cdef double* phi = &self.overall.theta.value[t * n]
        cdef double* delta = &self.cells.theta.value[t * n_pairs]
        cdef const double* departs = &self.cells.theta.included[t * n_pairs]
        cdef double* mean = &self.overall.pooled_mean[0]
        cdef double* precision = &self.overall.pooled_precision[0]
        cdef double own
        for i in range(n_pairs):
            self.first[i] = departs[i] * self.cells.theta.precision[t * n_pairs + i]
            self.second[i] = self.first[i] * delta[i]
        self.by_outcome.sum(&self.first[0], &self.second[0], precision, mean)
        for i in range(n_pairs):
            self.first[i] = (1 - departs[i]) * self.cells.count[t + 1, i]
            self.second[i] = (
                (1 - departs[i]) * self.exposure[t + 1, i] * exp(self.cells.gamma.value[i]))
        self.by_outcome.sum(
            &self.first[0], &self.second[0], &self.total_first[0], &self.total_second[0])
        for i in range(n):
            own = self.overall.theta.precision[t * n + i]
            mean[i] += precision[i] * phi[i] + own * self.overall.theta.mean[t * n + i]
            precision[i] += own
            mean[i] /= precision[i]
            self.new_phi[i] = phi[i]
        update_log_rates(
            &self.context.random,
            n,
            Conditionals(&self.total_first[0], &self.total_second[0], mean, precision),
            &self.new_phi[0],
        )
        for i in range(n):
            self.new_phi[i] = self.overall.theta.included[t * n + i] * (self.new_phi[i] - phi[i])
            phi[i] += self.new_phi[i]
        self.by_outcome.spread(&self.new_phi[0], &self.first[0])
        for i in range(n_pairs):
            delta[i] -= departs[i] * self.first[i]

    cdef void jump(self, Py_ssize_t t, Py_ssize_t outcome) noexcept nogil:
        """Propose a whole new phi and its deltas, regardless of the present ones.

        With many events, no small step leads from "these clusters share the effect and those
        depart" to the reverse. The proposal takes each cell's likelihood to be normal.
        """
        cdef Py_ssize_t start = self.by_outcome.start[outcome], i
        cdef Py_ssize_t stop = self.by_outcome.start[outcome + 1]
        cdef Py_ssize_t overall = t * self.overall.n_pairs + outcome, first = t * self.cells.n_pairs
        cdef double* delta = &self.cells.theta.value[first]
        cdef double* expected = &self.first[0]
        cdef double* crude = &self.second[0]
        cdef double* new_delta = &self.third[0]
        cdef double* precision = &self.fourth[0]
        cdef double phi = 0, u = 4 * draw_uniform(&self.context.random)
        cdef Cell wide = Cell(
            0, 0, self.overall.theta.mean[overall], self.overall.theta.precision[overall])
        cdef double weight, variance = 1 / self.cells.theta.precision[first]
        wide.mean *= wide.precision
        for i in range(start, stop):
            expected[i] = self.exposure[t + 1, i] * exp(self.cells.gamma.value[i])
            crude[i] = log((self.cells.count[t + 1, i] + 1) / (expected[i] + 1))
            precision[i] = self.cells.count[t + 1, i] + 1
            weight = 1 / (variance + 1 / precision[i])
            wide.precision += weight
            wide.mean += weight * crude[i]
        wide.mean /= wide.precision

        # Zero, or a value that all the clusters depart from, or one cluster's own.
        if u >= 2:
            i = start + min(<Py_ssize_t>((u / 2 - 1) * (stop - start)), stop - start - 1)
            phi = crude[i] + draw_normal(&self.context.random) / sqrt(precision[i])
        elif u >= 1:
            phi = wide.mean + draw_normal(&self.context.random) / sqrt(wide.precision)
        cdef double log_ratio = (
            self.weigh(t, outcome, wide, phi, new_delta, True)
            - self.weigh(t, outcome, wide, self.overall.theta.value[overall], delta, False)
        )
        if log_ratio > -draw_exponential(&self.context.random):
            self.overall.theta.value[overall], self.overall.theta.included[overall] = phi, phi != 0
            for i in range(start, stop):
                delta[i], self.cells.theta.included[first + i] = new_delta[i], new_delta[i] != 0

    cdef double weigh(
        self, Py_ssize_t t, Py_ssize_t outcome, Cell wide, double phi, double* delta, bint draws
    ) noexcept nogil:
        """Return the log of the posterior over the proposal of `jump`; if `draws`, draw deltas."""
        cdef Py_ssize_t start = self.by_outcome.start[outcome], i
        cdef Py_ssize_t stop = self.by_outcome.start[outcome + 1]
        cdef Py_ssize_t overall = t * self.overall.n_pairs + outcome
        cdef double pi = self.overall.point_mass.pi_of(t, outcome)
        cdef double rho = self.cells.point_mass.pi[t, 0]
        cdef double prior = self.cells.theta.precision[t * self.cells.n_pairs]
        cdef double total = 0, near = 0, count, crude, curvature, precision, mean, odds, z
        for i in range(start, stop):
            count, crude = self.cells.count[t + 1, i], self.second[i]
            curvature = self.first[i] * (count + 1) / (self.first[i] + 1)
            precision = prior + curvature
            mean = (curvature * (crude - phi) + count - curvature) / precision
            odds = (1 - rho) / rho * sqrt(prior / precision) * exp(
                min(precision * mean * mean / 2, 50.))
            if draws:
                delta[i] = 0
                if draw_uniform(&self.context.random) * (1 + odds) >= 1:
                    delta[i] = mean + draw_normal(&self.context.random) / sqrt(precision)
            total += count * (phi + delta[i]) - self.first[i] * exp(phi + delta[i])
            if delta[i] == 0:
                total += log(rho * (1 + odds))
            else:
                z = precision * (delta[i] - mean) ** 2 - prior * delta[i] ** 2
                total += log((1 - rho) * (1 + 1 / odds) * sqrt(prior / precision)) + z / 2
            near += sqrt(self.fourth[i]) * exp(-self.fourth[i] * (phi - crude) ** 2 / 2)
        if phi == 0:
            return total + log(4 * pi)
        near *= 0.3989422804014327 / (stop - start)
        return (
            total + log((1 - pi) / (near / 2 + exp(log_normal(phi, wide.mean, wide.precision)) / 4))
            + log_normal(
                phi, self.overall.theta.mean[overall], self.overall.theta.precision[overall])
        )
