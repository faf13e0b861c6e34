# Which effects are exactly zero, and the beta hierarchy of the probability that they are.
# Needs mcmc/_chain.pxi.

cimport cython
from libc.math cimport sqrt

from bhpm_sk.mcmc._random cimport draw_gamma, fill_uniform, whole_rounds
from bhpm_sk.mcmc._vector_math cimport clip, exp, log, log_gamma

import numpy as np


cdef inline double log_beta(double a, double b) noexcept nogil:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


cdef inline double inside_unit_interval(double p) noexcept nogil:
    # Rounding must not give 0 or 1, which have no log odds.
    return clip(p, 1e-16, 1 - 1e-16)


@cython.final
cdef class PointMass:
    """An effect is zero with probability pi[group], and pi ~ Beta(alpha[family], beta[family]).

    Every array has a row per treatment. Cells are sorted by group, and groups by family.
    """

    cdef Context context
    cdef double[:, ::1] pi, alpha, beta
    cdef const Py_ssize_t[::1] first_cell, first_group, group_of_cell
    cdef Py_ssize_t n_groups, n_families

    # alpha - 1 and beta - 1 are exponential, unless both are constants.
    cdef bint learns_shapes
    cdef double alpha_rate, beta_rate

    cdef RandomWalk pi_walk, shape_walk, joint_walk
    cdef double[::1] bayes_factor, p_slab, uniform
    cdef double[::1] log_likelihood, log_odds, new_log_odds, new_pi, new_log_likelihood

    def __init__(self, Chain chain, pi, alpha, beta, group_of_cell, family_of_group, rates=None):
        self.context = chain.context
        self.pi, self.alpha, self.beta, self.group_of_cell = pi, alpha, beta, group_of_cell
        self.n_groups, self.n_families = pi.shape[1], alpha.shape[1]
        self.first_cell = np.searchsorted(group_of_cell, np.arange(self.n_groups + 1))
        self.first_group = np.searchsorted(family_of_group, np.arange(self.n_families + 1))
        self.learns_shapes = rates is not None
        if self.learns_shapes:
            self.alpha_rate, self.beta_rate = rates
        self.pi_walk = RandomWalk(self.context, pi.size, 1.5)
        self.shape_walk = RandomWalk(self.context, 2 * alpha.size, 1.5)
        self.joint_walk = RandomWalk(self.context, 2 * alpha.size, 1.5)
        self.bayes_factor, self.p_slab, self.uniform = workspace(
            3, whole_rounds(len(group_of_cell)))
        (
            self.log_likelihood, self.log_odds,
            self.new_log_odds, self.new_pi, self.new_log_likelihood,
        ) = workspace(5, self.n_groups)

    cdef void update(self, Py_ssize_t treatment, double* included) noexcept nogil:
        """Given `bayes_factor`, update one treatment's hierarchy and draw its indicators."""
        cdef Py_ssize_t family
        self.move_pi(treatment)
        if self.learns_shapes:
            for family in range(self.n_families):
                self.move_shape_with_pi(treatment, family, 0)
                self.move_shape_with_pi(treatment, family, 1)
        self.draw_indicators(treatment, included)
        self.update_given_indicators(treatment, included)

    cdef inline double pi_of(self, Py_ssize_t treatment, Py_ssize_t cell) noexcept nogil:
        return self.pi[treatment, self.group_of_cell[cell]]

    cdef void update_given_indicators(
        self, Py_ssize_t treatment, const double* included
    ) noexcept nogil:
        cdef Py_ssize_t family
        self.draw_pi(treatment, included)
        if self.learns_shapes:
            for family in range(self.n_families):
                self.move_shapes(treatment, family)

    cdef double marginal_log_likelihood(self, Py_ssize_t group, double pi) noexcept nogil:
        """Of a group's `pi`, with its indicators summed out."""
        cdef Py_ssize_t size = self.first_cell[group + 1] - self.first_cell[group], _, i
        cdef const double* factor = &self.bayes_factor[self.first_cell[group]]
        cdef double total = 0, product = 1, slab = 1 - pi
        # Four terms at a time, which cannot overflow, and a logarithm only when needed.
        for _ in range(size // 4):
            product *= (
                ((pi + slab * factor[0]) * (pi + slab * factor[1]))
                * ((pi + slab * factor[2]) * (pi + slab * factor[3]))
            )
            factor += 4
            if not 1e-100 < product < 1e100:
                total += log(product)
                product = 1
        for i in range(size % 4):
            product *= pi + slab * factor[i]
        return total + log(product)

    cdef double weigh_new_log_odds(
        self, Py_ssize_t group, double alpha, double beta
    ) noexcept nogil:
        """Evaluate `new_log_odds[group]`: its unnormalised log posterior."""
        cdef double pi = 1 / (1 + exp(-self.new_log_odds[group]))
        self.new_pi[group] = inside_unit_interval(pi)
        self.new_log_likelihood[group] = self.marginal_log_likelihood(group, self.new_pi[group])
        return (
            self.new_log_likelihood[group]
            + (alpha + beta) * log(pi) - beta * self.new_log_odds[group]
        )

    cdef double weigh_current(
        self, Py_ssize_t treatment, Py_ssize_t group, double alpha, double beta
    ) noexcept nogil:
        return (
            self.log_likelihood[group]
            + (alpha + beta) * log(self.pi[treatment, group]) - beta * self.log_odds[group]
        )

    cdef void keep_new(self, Py_ssize_t treatment, Py_ssize_t group) noexcept nogil:
        self.pi[treatment, group] = self.new_pi[group]
        self.log_odds[group] = self.new_log_odds[group]
        self.log_likelihood[group] = self.new_log_likelihood[group]

    cdef void move_pi(self, Py_ssize_t treatment) noexcept nogil:
        """A random walk on the log odds, with the indicators summed out."""
        cdef Py_ssize_t family, group, walk
        cdef double alpha, beta, pi, log_ratio
        for family in range(self.n_families):
            alpha, beta = self.alpha[treatment, family], self.beta[treatment, family]
            for group in range(self.first_group[family], self.first_group[family + 1]):
                pi = self.pi[treatment, group]
                self.log_odds[group] = log(pi / (1 - pi))
                self.log_likelihood[group] = self.marginal_log_likelihood(group, pi)
                walk = treatment * self.n_groups + group
                self.new_log_odds[group] = self.log_odds[group] + self.pi_walk.step(walk)
                log_ratio = (
                    self.weigh_new_log_odds(group, alpha, beta)
                    - self.weigh_current(treatment, group, alpha, beta)
                )
                if self.pi_walk.accepts(walk, log_ratio):
                    self.keep_new(treatment, group)

    cdef double propose_shape(self, double* shapes, int which, double step) noexcept nogil:
        """Step on log(shape - 1), and return the log ratio of the priors on that scale."""
        cdef double old = shapes[which]
        shapes[which] = 1 + max((old - 1) * exp(step), 1e-15)
        return step - (self.beta_rate if which else self.alpha_rate) * (shapes[which] - old)

    cdef void move_shape_with_pi(
        self, Py_ssize_t treatment, Py_ssize_t family, int which
    ) noexcept nogil:
        """Move alpha (0) or beta (1), while every pi keeps about its quantile in the beta."""
        cdef Py_ssize_t group, first = self.first_group[family], stop = self.first_group[family + 1]
        cdef Py_ssize_t walk = 2 * (treatment * self.n_families + family) + which
        cdef double old[2]
        cdef double new[2]
        old[0] = new[0] = self.alpha[treatment, family]
        old[1] = new[1] = self.beta[treatment, family]
        cdef double log_ratio = self.propose_shape(new, which, self.joint_walk.step(walk))

        # The log odds have mean about log(a / b) and variance 1 / a + 1 / b, for shapes less 0.4.
        cdef double a = old[0] - 0.4, b = old[1] - 0.4, new_a = new[0] - 0.4, new_b = new[1] - 0.4
        cdef double centre = log(a / b), new_centre = log(new_a / new_b)
        cdef double stretch = sqrt((1 / new_a + 1 / new_b) / (1 / a + 1 / b))
        log_ratio += (stop - first) * (
            log(stretch) + log_beta(old[0], old[1]) - log_beta(new[0], new[1]))
        for group in range(first, stop):
            self.new_log_odds[group] = new_centre + stretch * (self.log_odds[group] - centre)
            log_ratio += (
                self.weigh_new_log_odds(group, new[0], new[1])
                - self.weigh_current(treatment, group, old[0], old[1])
            )
        if self.joint_walk.accepts(walk, log_ratio):
            self.alpha[treatment, family], self.beta[treatment, family] = new[0], new[1]
            for group in range(first, stop):
                self.keep_new(treatment, group)

    cdef void draw_indicators(self, Py_ssize_t treatment, double* included) noexcept nogil:
        cdef Py_ssize_t group, i, n_cells = self.first_cell[self.n_groups]
        cdef double weight
        for group in range(self.n_groups):
            weight = 1 / self.pi[treatment, group] - 1
            for i in range(self.first_cell[group], self.first_cell[group + 1]):
                self.p_slab[i] = weight
        fill_uniform(&self.context.random, self.uniform.shape[0], &self.uniform[0])
        for i in range(n_cells):
            weight = self.p_slab[i] * self.bayes_factor[i]
            self.p_slab[i] = weight / (1 + weight)
            included[i] = 1.0 if self.uniform[i] < self.p_slab[i] else 0.0

    cdef void draw_pi(self, Py_ssize_t treatment, const double* included) noexcept nogil:
        cdef Py_ssize_t family, group, i, first, stop
        cdef double n_slab, for_zero, for_slab
        for family in range(self.n_families):
            for group in range(self.first_group[family], self.first_group[family + 1]):
                first, stop = self.first_cell[group], self.first_cell[group + 1]
                n_slab = 0
                for i in range(first, stop):
                    n_slab += included[i]
                for_zero = draw_gamma(
                    &self.context.random, self.alpha[treatment, family] + (stop - first - n_slab))
                for_slab = draw_gamma(&self.context.random, self.beta[treatment, family] + n_slab)
                self.pi[treatment, group] = inside_unit_interval(for_zero / (for_zero + for_slab))

    cdef void move_shapes(self, Py_ssize_t treatment, Py_ssize_t family) noexcept nogil:
        """Random walks on alpha and beta given pi, which are cheap enough to repeat."""
        cdef Py_ssize_t group, first = self.first_group[family], stop = self.first_group[family + 1]
        cdef Py_ssize_t walk
        cdef int turn, which
        cdef double shapes[2]
        cdef double log_sums[2]
        cdef double old, log_ratio, normaliser, new_normaliser
        shapes[0], shapes[1] = self.alpha[treatment, family], self.beta[treatment, family]
        log_sums[0] = log_sums[1] = 0
        for group in range(first, stop):
            log_sums[0] += log(self.pi[treatment, group])
            log_sums[1] += log(1 - self.pi[treatment, group])
        normaliser = log_beta(shapes[0], shapes[1])
        for turn in range(4):
            which = turn % 2
            walk = 2 * (treatment * self.n_families + family) + which
            old = shapes[which]
            log_ratio = self.propose_shape(shapes, which, self.shape_walk.step(walk))
            new_normaliser = log_beta(shapes[0], shapes[1])
            log_ratio += (
                (shapes[which] - old) * log_sums[which]
                - (stop - first) * (new_normaliser - normaliser)
            )
            if self.shape_walk.accepts(walk, log_ratio):
                normaliser = new_normaliser
            else:
                shapes[which] = old
        self.alpha[treatment, family], self.beta[treatment, family] = shapes[0], shapes[1]
