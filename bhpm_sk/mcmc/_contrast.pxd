"""The update of a log rate ratio, theta, together with the log rate it multiplies, gamma.

One arm has the log rate gamma + theta; the rest inform gamma alone. With gamma held, a
well-observed theta can hardly move, and least of all on or off zero. So theta moves along
the line on which `gamma + slope * theta` is constant, the slope being chosen to make that
sum about independent of theta.
"""
from libc.math cimport sqrt

from bhpm_sk.mcmc._conditional cimport (
    BLOCK,
    Block,
    Conditionals,
    Proposals,
    find_modes,
    load,
    log_density,
    log_likelihood,
    log_prior,
    propose,
    whole_vectors,
)
from bhpm_sk.mcmc._random cimport Random
from bhpm_sk.mcmc._vector_math cimport clip, exp


cdef struct Contrasts:
    double* slab  # theta's next value, unless it goes to zero
    double* slope  # gamma must fall by this much for each unit that theta rises
    double* bayes_factor  # of that slab value against zero; NULL without a point mass


cdef inline void fit_lines(
    Block* rest, Block* arm, Proposals* proposals, double* slope, Py_ssize_t size
) noexcept nogil:
    """Approximate theta's posterior with gamma integrated out."""
    cdef double mean[BLOCK]
    cdef double precision[BLOCK]
    cdef float theta_share[BLOCK]
    cdef float gamma_precision, theta_precision, arm_share
    cdef Py_ssize_t i
    # The rest give gamma a roughly normal law, and so give the arm's log rate a prior.
    find_modes(rest, rest.mean, rest.precision, size)
    for i in range(size):
        gamma_precision = rest.information[i] + <float>rest.precision[i]
        theta_share[i] = gamma_precision / (gamma_precision + <float>arm.precision[i])
        mean[i] = rest.mode[i] + arm.mean[i]
        precision[i] = theta_share[i] * arm.precision[i]
    find_modes(arm, mean, precision, size)
    for i in range(size):
        gamma_precision = rest.information[i] + <float>rest.precision[i]
        theta_precision = <float>arm.precision[i]
        arm_share = arm.information[i] / (arm.information[i] + gamma_precision)
        slope[i] = arm_share
        proposals.centre[i] = arm.mean[i] + theta_share[i] * (arm.mode[i] - mean[i])
        proposals.curvature[i] = theta_precision + arm_share * gamma_precision


cdef inline void log_density_on_lines(
    Block* rest, Block* arm, const double* slope, const double* theta, Py_ssize_t size,
    double* out,
) noexcept nogil:
    cdef double gamma[BLOCK]
    cdef Py_ssize_t i
    for i in range(size):
        gamma[i] = rest.value[i] - slope[i] * (theta[i] - arm.value[i])
        out[i] = log_density(rest, i, gamma[i])
    for i in range(size):
        out[i] += log_likelihood(arm, i, gamma[i] + theta[i]) + log_prior(arm, i, theta[i])


cdef inline void propose_contrasts(
    Random* random,
    Py_ssize_t total,
    Conditionals of_rest,
    Conditionals of_arm,
    const double* gamma,
    const double* theta,
    Contrasts out,
) noexcept nogil:
    """Give every theta a new slab value, and weigh that value against zero.

    `of_rest` has gamma's prior and `of_arm` has theta's. A theta off zero takes a
    Metropolis-Hastings step. A theta at zero takes the proposal itself, which is thereby
    its pseudo-prior in the sense of Carlin and Chib (1995): given the slab values, theta
    is off zero with exactly its prior odds times `bayes_factor`.
    """
    cdef Block rest, arm
    cdef Proposals proposals
    cdef double slope[BLOCK]
    cdef double slab[BLOCK]
    cdef double old_weight[BLOCK]
    cdef double new_weight[BLOCK]
    cdef double weight[BLOCK]
    cdef double factor[BLOCK]
    cdef double old, new, at_zero, threshold, old_factor, new_factor
    cdef Py_ssize_t i, number, start, used, size
    for number in range((total + BLOCK - 1) // BLOCK):
        start = number * BLOCK
        used = min(total - start, <Py_ssize_t>BLOCK)
        size = whole_vectors(used)
        load(&rest, of_rest, gamma, start, used)
        load(&arm, of_arm, theta, start, used)
        fit_lines(&rest, &arm, &proposals, slope, size)
        propose(random, &proposals, arm.value, size)
        log_density_on_lines(&rest, &arm, slope, arm.value, size, old_weight)
        log_density_on_lines(&rest, &arm, slope, proposals.value, size, new_weight)
        for i in range(size):
            old_weight[i] += proposals.old_distance[i]
            threshold = proposals.threshold[i]
            threshold = threshold if arm.value[i] != 0 else 0
            proposals.threshold[i] = exp(new_weight[i] - old_weight[i]) - threshold
        for i in range(size):
            old, new = arm.value[i], proposals.value[i]
            slab[i] = new if proposals.threshold[i] > 0 else old
        for i in range(used):
            out.slab[start + i] = slab[i]
            out.slope[start + i] = slope[i]
        if out.bayes_factor == NULL:
            continue

        for i in range(size):
            old, new = old_weight[i], new_weight[i]
            weight[i] = new if proposals.threshold[i] > 0 else old
            old_factor, new_factor = proposals.old_inverse_factor[i], 1 / proposals.new_factor[i]
            factor[i] = new_factor if proposals.threshold[i] > 0 else old_factor
            # The slab's normalising constant, over the proposal's.
            factor[i] *= sqrt(arm.precision[i] * 0.15915494309189535) / proposals.inverse_scale[i]
        for i in range(size):
            at_zero = rest.value[i] + slope[i] * arm.value[i]
            weight[i] -= log_density(&rest, i, at_zero) + log_likelihood(&arm, i, at_zero)
        for i in range(size):
            factor[i] = clip(factor[i] * exp(weight[i]), 1e-40, 1e40)
        for i in range(used):
            out.bayes_factor[start + i] = factor[i]
