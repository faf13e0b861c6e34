"""The vector kernels on whole arrays, for Python. Compiled once per instruction set."""
from libc.math cimport sqrt

from bhpm_sk.mcmc._conditional cimport (
    BLOCK,
    Block,
    Conditionals,
    find_modes,
    load,
    update_log_rates,
    whole_vectors,
)
from bhpm_sk.mcmc._random cimport STREAMS, Random, fill_uniform, seed_random
from bhpm_sk.mcmc._vector_math cimport clip, exp, fill_log_rising, log, log1p, log_gamma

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


cdef enum:
    N_NODES = 9


cdef double[::1] NODES, WEIGHTS
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(N_NODES)


cdef inline void evaluate(
    Block* block, const double* dispersion, const double* t, Py_ssize_t size, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        out[i] = block.exposure[i] * exp(clip(t[i], -700, 500))
    for i in range(size if dispersion != NULL else 0):
        out[i] = (block.count[i] + dispersion[i]) * log1p(out[i] / dispersion[i])
    for i in range(size):
        out[i] = (
            block.count[i] * t[i] - out[i] - block.precision[i] * (t[i] - block.mean[i]) ** 2 / 2)


cdef inline void integrate_block(
    Block* block, const double* dispersion, Py_ssize_t size, double* out
) noexcept nogil:
    """Gauss-Hermite quadrature about the mode."""
    cdef double scale[BLOCK]
    cdef double t[BLOCK]
    cdef double value[BLOCK]
    cdef double total[BLOCK]
    cdef double mean, share, factor
    cdef Py_ssize_t i, k, _step
    find_modes(block, block.mean, block.precision, whole_vectors(size))
    for _step in range(2 if dispersion == NULL else 12):
        for i in range(size):
            value[i], t[i] = block.exposure[i] * exp(block.mode[i]), 1
        for i in range(size if dispersion != NULL else 0):
            t[i] = dispersion[i] / (dispersion[i] + value[i])
        for i in range(size):
            mean, share = value[i], t[i]
            scale[i] = block.precision[i] + share * (mean * share + block.count[i] * (1 - share))
            block.mode[i] += clip(
                (share * (block.count[i] - mean)
                 - block.precision[i] * (block.mode[i] - block.mean[i])) / scale[i], -1.5, 1.5)
    for i in range(size):
        scale[i], total[i] = 1 / sqrt(scale[i]), 0
    evaluate(block, dispersion, block.mode, size, out)
    for k in range(N_NODES):
        for i in range(size):
            t[i] = block.mode[i] + NODES[k] * scale[i]
        evaluate(block, dispersion, t, size, value)
        factor = WEIGHTS[k] * exp(NODES[k] * NODES[k] / 2)
        for i in range(size):
            total[i] += factor * exp(value[i] - out[i])
    for i in range(size):
        out[i] += log(total[i] * scale[i] * sqrt(block.precision[i] * 0.15915494309189535))


def integrate_log_rates(
    const double[::1] mean,
    variance,
    const double[::1] exposure,
    const double[::1] count,
    const double[::1] dispersion,
):
    """Return log E[rate^count P(no events)] for a normal log rate, as a likelihood has it.

    That is exp(-m) for a Poisson mean m, or with a dispersion r, (1 + m / r)^-(count + r).
    """
    cdef const double[::1] precision = 1 / np.maximum(variance, 1e-14)
    cdef double[::1] out = np.empty(mean.shape[0])
    cdef Block block
    cdef Py_ssize_t start, size
    cdef const double* dispersions = NULL
    with nogil:
        for start in range(0, out.shape[0], 128):
            size = min(out.shape[0] - start, <Py_ssize_t>BLOCK)
            load(
                &block, Conditionals(&count[0], &exposure[0], &mean[0], &precision[0]),
                &mean[0], start, size)
            if dispersion is not None:
                dispersions = &dispersion[start]
            integrate_block(&block, dispersions, size, &out[start])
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
