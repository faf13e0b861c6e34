# Which effects are exactly zero, and the beta hierarchy of the probability that they are.
# Needs mcmc/_chain.pxi.

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from bhpm_sk.mcmc._random cimport draw_gamma, fill_uniform, whole_rounds
from bhpm_sk.mcmc._vector_math cimport clip, exp, log, log_gamma

import numpy as np


cdef inline double inside_unit_interval(double p) noexcept nogil:
    # Rounding must not give 0 or 1, which have no log odds.
    return clip(p, 1e-16, 1 - 1e-16)


cdef inline double barrier(double log_odds) noexcept nogil:
    """Bar walks from and to where pi is too close to 0 or 1 to hold. Gibbs steps go there."""
    return 0 if fabs(log_odds) < 25 else INFINITY


cdef inline Py_ssize_t in_eights(Py_ssize_t size) noexcept nogil:
    """Pad a short loop: a whole vector takes no longer than one scalar."""
    return (size + 7) & -8


# A value of pi for each group.
cdef struct Shares:
    double* pi
    double* log_pi
    double* log_odds
    double* log_likelihood  # with the indicators summed out


cdef Shares shares_in(double[:, ::1] rows):
    return Shares(&rows[0, 0], &rows[1, 0], &rows[2, 0], &rows[3, 0])


cdef inline double log_posterior(
    Shares shares, Py_ssize_t group, double alpha, double beta
) noexcept nogil:
    """Of the log odds, without the beta's normalising constant."""
    return (
        shares.log_likelihood[group]
        + (alpha + beta) * shares.log_pi[group] - beta * shares.log_odds[group]
    )


# The old and a new value of both alpha and beta, at [0] and [1].
cdef struct Shapes:
    double alpha[2]
    double beta[2]
    double normaliser[2][2]  # log B(alpha[i], beta[j])
    double log_prior_ratio[2]  # of the new alpha, and of the new beta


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
    cdef Shares current, proposed
    cdef object memory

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
        self.memory = workspace(8, in_eights(self.n_groups + 8))
        self.current, self.proposed = shares_in(self.memory[:4]), shares_in(self.memory[4:])

    cdef void update(self, Py_ssize_t treatment, double* included) noexcept nogil:
        """Given `bayes_factor`, update one treatment's hierarchy and draw its indicators."""
        cdef Py_ssize_t family
        self.move_pi(treatment)
        if self.learns_shapes:
            for family in range(self.n_families):
                self.move_shapes_with_pi(treatment, family)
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
            self.take_logs_of_pi(treatment)
            for family in range(self.n_families):
                self.move_shapes(treatment, family)

    cdef void evaluate_proposed(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Fill in what follows from the log odds of some groups. Later groups' may be spoilt."""
        cdef Shares shares = self.proposed
        cdef Py_ssize_t group, padded = first + in_eights(stop - first)
        for group in range(first, padded):
            shares.pi[group] = inside_unit_interval(1 / (1 + exp(-shares.log_odds[group])))
        for group in range(first, padded):
            shares.log_pi[group] = log(shares.pi[group])
        for group in range(first, stop):
            shares.log_likelihood[group] = (
                self.marginal_log_likelihood(group, shares.pi[group])
                - barrier(shares.log_odds[group])
            )

    cdef inline double marginal_log_likelihood(self, Py_ssize_t group, double pi) noexcept nogil:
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

    cdef inline void accept(self, Py_ssize_t treatment, Py_ssize_t group) noexcept nogil:
        self.pi[treatment, group] = self.proposed.pi[group]
        self.current.log_pi[group] = self.proposed.log_pi[group]
        self.current.log_odds[group] = self.proposed.log_odds[group]
        self.current.log_likelihood[group] = self.proposed.log_likelihood[group]

    cdef void take_logs_of_pi(self, Py_ssize_t treatment) noexcept nogil:
        cdef Py_ssize_t group
        cdef Shares now = self.current
        for group in range(self.n_groups):
            now.pi[group] = self.pi[treatment, group]
        for group in range(in_eights(self.n_groups)):
            now.log_pi[group] = log(now.pi[group])
            now.log_odds[group] = now.log_pi[group] - log(1 - now.pi[group])

    cdef void move_pi(self, Py_ssize_t treatment) noexcept nogil:
        """A random walk on the log odds, with the indicators summed out."""
        cdef Py_ssize_t family, group, walks = treatment * self.n_groups
        cdef double alpha, beta
        self.take_logs_of_pi(treatment)
        for group in range(self.n_groups):
            self.current.log_likelihood[group] = (
                self.marginal_log_likelihood(group, self.pi[treatment, group])
                + barrier(self.current.log_odds[group])
            )
            self.proposed.log_odds[group] = (
                self.current.log_odds[group] + self.pi_walk.step(walks + group))
        self.evaluate_proposed(0, self.n_groups)
        for family in range(self.n_families):
            alpha, beta = self.alpha[treatment, family], self.beta[treatment, family]
            for group in range(self.first_group[family], self.first_group[family + 1]):
                if self.pi_walk.accepts(
                    walks + group,
                    log_posterior(self.proposed, group, alpha, beta)
                    - log_posterior(self.current, group, alpha, beta),
                ):
                    self.accept(treatment, group)

    cdef Shapes propose_shapes(
        self, Py_ssize_t treatment, Py_ssize_t family, RandomWalk walk
    ) noexcept nogil:
        """Step on log(shape - 1). The log gammas of all four outcomes fill one vector."""
        cdef Py_ssize_t i, j, walks = 2 * (treatment * self.n_families + family)
        cdef double alpha = self.alpha[treatment, family], beta = self.beta[treatment, family]
        cdef double alpha_step = walk.step(walks), beta_step = walk.step(walks + 1)
        cdef double terms[8]
        cdef Shapes shapes
        shapes.alpha[0], shapes.alpha[1] = alpha, 1 + max((alpha - 1) * exp(alpha_step), 1e-15)
        shapes.beta[0], shapes.beta[1] = beta, 1 + max((beta - 1) * exp(beta_step), 1e-15)
        shapes.log_prior_ratio[0] = alpha_step - self.alpha_rate * (shapes.alpha[1] - alpha)
        shapes.log_prior_ratio[1] = beta_step - self.beta_rate * (shapes.beta[1] - beta)
        for i in range(2):
            terms[i], terms[2 + i] = shapes.alpha[i], shapes.beta[i]
            for j in range(2):
                terms[4 + 2 * i + j] = shapes.alpha[i] + shapes.beta[j]
        for i in range(8):
            terms[i] = log_gamma(terms[i])
        for i in range(2):
            for j in range(2):
                shapes.normaliser[i][j] = terms[i] + terms[2 + j] - terms[4 + 2 * i + j]
        return shapes

    cdef void move_shapes_with_pi(self, Py_ssize_t treatment, Py_ssize_t family) noexcept nogil:
        """Move alpha and then beta, while every pi keeps about its quantile in the beta."""
        cdef Py_ssize_t walks = 2 * (treatment * self.n_families + family)
        cdef Shapes shapes = self.propose_shapes(treatment, family, self.joint_walk)
        cdef int i = self.carry_pi(treatment, family, &shapes, 0, 0, walks)
        cdef int j = self.carry_pi(treatment, family, &shapes, i, 1, walks + 1)
        self.alpha[treatment, family] = shapes.alpha[i]
        self.beta[treatment, family] = shapes.beta[j]

    cdef bint carry_pi(
        self, Py_ssize_t treatment, Py_ssize_t family, Shapes* shapes, int i, int j, Py_ssize_t walk
    ) noexcept nogil:
        """From alpha[i] and the old beta, try the new beta if `j`, and else the new alpha."""
        cdef Py_ssize_t group, first = self.first_group[family], stop = self.first_group[family + 1]
        cdef int new_i = i if j else 1
        cdef double alpha = shapes.alpha[i], beta = shapes.beta[0]
        cdef double new_alpha = shapes.alpha[new_i], new_beta = shapes.beta[j]

        # The log odds have mean about log(a / b) and variance 1 / a + 1 / b, for shapes less 0.4.
        cdef double a = alpha - 0.4, b = beta - 0.4, new_a = new_alpha - 0.4, new_b = new_beta - 0.4
        cdef double centre = log(a / b), new_centre = log(new_a / new_b)
        cdef double stretch = sqrt((1 / new_a + 1 / new_b) / (1 / a + 1 / b))
        cdef double log_ratio = shapes.log_prior_ratio[j] + (stop - first) * (
            log(stretch) + shapes.normaliser[i][0] - shapes.normaliser[new_i][j])
        for group in range(first, stop):
            self.proposed.log_odds[group] = (
                new_centre + stretch * (self.current.log_odds[group] - centre))
        self.evaluate_proposed(first, stop)
        for group in range(first, stop):
            log_ratio += (
                log_posterior(self.proposed, group, new_alpha, new_beta)
                - log_posterior(self.current, group, alpha, beta)
            )
        if not self.joint_walk.accepts(walk, log_ratio):
            return False
        for group in range(first, stop):
            self.accept(treatment, group)
        return True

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
        cdef Py_ssize_t _, walks = 2 * (treatment * self.n_families + family)
        cdef double log_pi = 0, log_rest = 0
        cdef Shapes shapes
        cdef int i, j
        for group in range(first, stop):
            log_pi += self.current.log_pi[group]
            log_rest += self.current.log_pi[group] - self.current.log_odds[group]
        for _ in range(2):
            shapes = self.propose_shapes(treatment, family, self.shape_walk)
            i = self.shape_walk.accepts(
                walks,
                shapes.log_prior_ratio[0] + (shapes.alpha[1] - shapes.alpha[0]) * log_pi
                + (stop - first) * (shapes.normaliser[0][0] - shapes.normaliser[1][0]),
            )
            j = self.shape_walk.accepts(
                walks + 1,
                shapes.log_prior_ratio[1] + (shapes.beta[1] - shapes.beta[0]) * log_rest
                + (stop - first) * (shapes.normaliser[i][0] - shapes.normaliser[i][1]),
            )
            self.alpha[treatment, family] = shapes.alpha[i]
            self.beta[treatment, family] = shapes.beta[j]
