"""The vector kernels on whole arrays, for Python. Compiled once per instruction set."""
from bhpm_sk.mcmc._conditional cimport Conditionals, update_log_rates
from bhpm_sk.mcmc._random cimport STREAMS, Random, fill_uniform, seed_random
from bhpm_sk.mcmc._vector_math cimport exp, fill_log_rising, log, log_gamma

import numpy as np


def elementary_functions(const double[::1] x):
    """Return exp, log and log gamma of `x` as the samplers compute them."""
    cdef double[:, ::1] out = np.empty((3, x.shape[0]))
    cdef Py_ssize_t i
    for i in range(x.shape[0]):
        out[0, i] = exp(x[i])
        out[1, i] = log(x[i])
        out[2, i] = log_gamma(x[i])
    return np.asarray(out)


def log_rising(const double[::1] counts, const double[::1] shapes):
    """Return `fill_log_rising` with a row per shape."""
    cdef double[:, ::1] out = np.empty((shapes.shape[0], counts.shape[0]))
    cdef Py_ssize_t i
    with nogil:
        for i in range(shapes.shape[0] if counts.shape[0] else 0):
            fill_log_rising(&counts[0], shapes[i], counts.shape[0], &out[i, 0])
    return np.asarray(out)


def uniforms(generator, Py_ssize_t n_rows):
    """Return uniform numbers with a column per stream that `generator` seeds."""
    cdef Random random
    cdef double[:, ::1] out = np.empty((n_rows, STREAMS))
    seed_random(&random, generator)
    fill_uniform(&random, n_rows * STREAMS, &out[0, 0])
    return np.asarray(out)


def step_log_rates(
    generator,
    const double[::1] count,
    const double[::1] exposure,
    const double[::1] mean,
    const double[::1] precision,
    double[::1] value,
):
    """Move each log rate in `value` by one step."""
    cdef Random random
    seed_random(&random, generator)
    with nogil:
        update_log_rates(
            &random,
            value.shape[0],
            Conditionals(&count[0], &exposure[0], &mean[0], &precision[0]),
            &value[0],
        )
