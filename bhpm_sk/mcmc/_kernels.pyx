"""The vector kernels on whole arrays, for Python. Compiled once per instruction set."""
from bhpm_sk.mcmc cimport _conditional, _random, _vector_math

import numpy as np


def elementary_functions(const double[::1] x):
    """Return exp, log and log gamma of `x` as the samplers compute them."""
    cdef double[:, ::1] out = np.empty((3, x.shape[0]))
    cdef Py_ssize_t i
    for i in range(x.shape[0]):
        out[0, i] = _vector_math.exp(x[i])
        out[1, i] = _vector_math.log(x[i])
        out[2, i] = _vector_math.log_gamma(x[i])
    return np.asarray(out)


def uniforms(generator, Py_ssize_t n_rows):
    """Return uniform numbers with a column per stream that `generator` spawns."""
    cdef _random.Random random
    cdef double[:, ::1] out = np.empty((n_rows, _random.STREAMS))
    _random.seed_random(&random, generator)
    _random.fill_uniform(&random, n_rows * _random.STREAMS, &out[0, 0])
    return np.asarray(out)


def update_log_rates(
    generator,
    const double[::1] count,
    const double[::1] exposure,
    const double[::1] mean,
    const double[::1] precision,
    double[::1] value,
):
    """Move each log rate in `value` by one step."""
    cdef _random.Random random
    _random.seed_random(&random, generator)
    with nogil:
        _conditional.update_log_rates(
            &random,
            value.shape[0],
            _conditional.Conditionals(&count[0], &exposure[0], &mean[0], &precision[0]),
            &value[0],
        )
