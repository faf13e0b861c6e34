"""The conditional that does nearly all the work: a log rate with a normal prior.

    f(t) = exp(count * t - exposure * e^t) * Normal(t; mean, 1 / precision)

Each update is an independence Metropolis-Hastings step from a logistic fitted at the
mode. Proposals never depend on the current value, so the approximations in them leave
the posterior exact. Work goes in blocks that stay in the fastest cache.
"""
from libc.math cimport fabs, sqrtf

from bhpm_sk.mcmc._random cimport Random, fill_uniform
from bhpm_sk.mcmc._vector_math cimport (
    clip,
    exp,
    log,
    log_upper_bound,
    rough_exp,
    rough_log_near_one,
    split,
)


cdef enum:
    LANES = 16  # floats in the widest vector
    BLOCK = 128


cdef struct Conditionals:
    const double* count
    const double* exposure
    const double* mean
    const double* precision


cdef struct Block:
    double count[BLOCK]
    double exposure[BLOCK]
    double mean[BLOCK]
    double precision[BLOCK]
    double value[BLOCK]
    double mode[BLOCK]
    float information[BLOCK]  # the likelihood's curvature at the mode


# Logistic proposals. At the new and the old value, scale * density = factor * e^-distance.
cdef struct Proposals:
    double centre[BLOCK]
    float curvature[BLOCK]
    float inverse_scale[BLOCK]
    double value[BLOCK]
    double new_factor[BLOCK]  # the new point's distance is 0
    double old_inverse_factor[BLOCK]
    double old_distance[BLOCK]
    double threshold[BLOCK]  # accept if exp(gain in log f - old_distance) exceeds it


cdef inline Py_ssize_t whole_vectors(Py_ssize_t size) noexcept nogil:
    return (size + LANES - 1) & -LANES


cdef inline void load(
    Block* block, Conditionals source, const double* value, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    """Copy into a block, padded to whole vectors so that no loop has a scalar tail."""
    cdef Py_ssize_t i, last = whole_vectors(size) - LANES
    for i in range(LANES):  # with cells whose mode is quickly found
        block.count[last + i] = block.exposure[last + i] = block.precision[last + i] = 100
        block.mean[last + i] = block.value[last + i] = 0
    for i in range(size):
        block.count[i] = source.count[start + i]
        block.exposure[i] = source.exposure[start + i]
        block.mean[i] = source.mean[start + i]
        block.precision[i] = source.precision[start + i]
        block.value[i] = value[start + i]


cdef inline void find_modes(
    Block* block, const double* prior_mean, const double* prior_precision, Py_ssize_t size
) noexcept nogil:
    """One or two Newton steps, from a start that is never far above the mode."""
    cdef double crude[BLOCK]
    cdef float offset[BLOCK]
    cdef float mean[BLOCK]
    cdef float precision[BLOCK]
    cdef float events[BLOCK]
    cdef float half = 0.5, one = 1, zero = 0, pull, ratio, gradient, bound, t
    cdef double exponent
    cdef float information, old_information
    cdef int is_far[BLOCK]
    cdef int goes_on, any_goes_on
    cdef Py_ssize_t i, _step

    # Measured from the crude log rate, single precision is enough for any count.
    for i in range(size):
        offset[i] = <float>split(
            (block.count[i] + 0.5) / clip(block.exposure[i], 1e-100, 1e100), &exponent)
        crude[i] = exponent * 0.6931471805599453
    for i in range(size):
        crude[i] += rough_log_near_one(offset[i])
        mean[i] = <float>(prior_mean[i] - crude[i])
        precision[i] = <float>prior_precision[i]
        events[i] = <float>block.count[i] + half
    for i in range(size):
        pull = precision[i] * mean[i]
        t = pull / (precision[i] + events[i])
        bound = mean[i] + (events[i] - half) / precision[i]
        t = t if t < bound else bound
        bound = log_upper_bound(one + (pull if pull > zero else zero) / events[i])
        offset[i] = t if t < bound else bound
        is_far[i], block.information[i] = 1, 0
    for _step in range(2):
        any_goes_on = 0
        for i in range(size):
            ratio = rough_exp(offset[i])
            gradient = events[i] * (one - ratio) - half - precision[i] * (offset[i] - mean[i])
            information = events[i] * ratio
            t = gradient / (information + precision[i])
            # Each cell decides for itself, since no proposal may depend on another's state.
            goes_on, old_information = is_far[i], block.information[i]
            block.information[i] = information if goes_on else old_information
            offset[i] += t if goes_on else zero
            # How far the curvature is off, and in standard deviations, the next step.
            is_far[i] = t * t * (one + gradient * t) > <float>0.05
            any_goes_on |= is_far[i]
        if not any_goes_on:
            break
    for i in range(size):
        block.mode[i] = crude[i] + offset[i]


cdef inline void fit_proposals(Block* block, Proposals* proposals, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    find_modes(block, block.mean, block.precision, size)
    for i in range(size):
        proposals.centre[i] = block.mode[i]
        proposals.curvature[i] = block.information[i] + <float>block.precision[i]


cdef inline void locate(Proposals* proposals, const double* old, Py_ssize_t size) noexcept nogil:
    """Scale logistics to about the given curvatures, and find the old values in them."""
    cdef Py_ssize_t i
    cdef double tail
    for i in range(size):
        proposals.inverse_scale[i] = sqrtf(proposals.curvature[i]) * <float>(1 / 0.57)
    for i in range(size):
        proposals.old_distance[i] = fabs(old[i] - proposals.centre[i]) * proposals.inverse_scale[i]
        tail = 1 + exp(-proposals.old_distance[i])
        proposals.old_inverse_factor[i] = tail * tail


cdef inline void propose(
    Random* random, Proposals* proposals, const double* current, Py_ssize_t size
) noexcept nogil:
    """Draw from logistics with the given centres and curvatures."""
    cdef Py_ssize_t i
    cdef double u
    fill_uniform(random, size, proposals.value)
    fill_uniform(random, size, proposals.threshold)
    locate(proposals, current, size)
    for i in range(size):
        u = proposals.value[i]
        proposals.new_factor[i] = u * (1 - u)
        proposals.value[i] = proposals.centre[i] + log(u / (1 - u)) / proposals.inverse_scale[i]
        proposals.threshold[i] *= u * (1 - u) * proposals.old_inverse_factor[i]


cdef inline double log_prior(Block* block, Py_ssize_t i, double t) noexcept nogil:
    return -0.5 * block.precision[i] * (t - block.mean[i]) * (t - block.mean[i])


cdef inline double log_likelihood(Block* block, Py_ssize_t i, double t) noexcept nogil:
    return block.count[i] * t - block.exposure[i] * exp(t)


cdef inline double log_density(Block* block, Py_ssize_t i, double t) noexcept nogil:
    return log_likelihood(block, i, t) + log_prior(block, i, t)


cdef inline void update_log_rates(
    Random* random, Py_ssize_t total, Conditionals conditionals, double* value
) noexcept nogil:
    """Move each of `total` independent log rates by one exact step."""
    cdef Block block
    cdef Proposals proposals
    cdef double gain[BLOCK]
    cdef Py_ssize_t i, number, start, used, size
    cdef double old, new
    for number in range((total + BLOCK - 1) // BLOCK):
        start = number * BLOCK
        used = min(total - start, <Py_ssize_t>BLOCK)
        size = whole_vectors(used)
        load(&block, conditionals, value, start, used)
        fit_proposals(&block, &proposals, size)
        propose(random, &proposals, block.value, size)
        for i in range(size):
            gain[i] = log_density(&block, i, proposals.value[i]) - proposals.old_distance[i]
        for i in range(size):
            gain[i] -= log_density(&block, i, block.value[i])
        for i in range(size):
            old, new = block.value[i], proposals.value[i]
            block.value[i] = new if exp(gain[i]) > proposals.threshold[i] else old
        for i in range(used):
            value[start + i] = block.value[i]
