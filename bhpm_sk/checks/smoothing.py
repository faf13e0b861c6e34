"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many rows at once.

ArviZ's takes one row at a time, and all rows in memory.
"""

import numpy as np
from scipy.special import exprel, softmax

from bhpm_sk.checks.fitted import Array


def smoothed_loo(log_likelihood: Array) -> tuple[Array, Array]:
    """Return each row's leave-one-out log probability and Pareto k, from [row, sample]."""
    n_samples = log_likelihood.shape[1]
    n_tail = int(np.ceil(min(n_samples / 5, 3 * np.sqrt(n_samples))))
    ordered = np.sort(log_likelihood)
    least = ordered[:, 0]
    weights = np.exp(least[:, None] - ordered)
    cutoff, raw = weights[:, n_tail, None], weights[:, n_tail - 1 :: -1]
    k, smooth = np.zeros(len(least)), raw.copy()
    # Weights that hardly vary, as for a row without exposure, have no tail to fit.
    varies = (raw - cutoff)[:, n_tail // 4 - 1] > 1e-12 * cutoff[:, 0] + 1e-300
    k[~varies & (cutoff[:, 0] < 1e-200)] = np.inf
    k[varies], scale = _fit_pareto((raw - cutoff)[varies])
    depth = -np.log1p(-(np.arange(n_tail) + 0.5) / n_tail)
    quantiles = scale[:, None] * depth * exprel((k[varies, None] * depth).clip(max=600))
    smooth[varies] = np.minimum(cutoff[varies] + quantiles, 1)

    # Outside the tail, each weight times its likelihood is the same.
    products = n_samples - n_tail + (smooth / raw.clip(1e-300)).sum(axis=1)
    return least + np.log(products / (weights[:, n_tail:].sum(axis=1) + smooth.sum(axis=1))), k


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Return the shape and scale of sorted rows, by Zhang and Stephens (2009)."""
    n = excess.shape[1]
    n_grid = 30 + int(np.sqrt(n))
    spacing = 1 - np.sqrt(n_grid / (np.arange(n_grid) + 0.5))
    grid = spacing / (3 * excess[:, int(n / 4 + 0.5) - 1, None]) + 1 / excess[:, -1:]
    shapes = np.column_stack([np.log1p(-b[:, None] * excess).mean(axis=1) for b in grid.T])
    best = (softmax(n * (np.log(-grid / shapes) - shapes), axis=1) * grid).sum(axis=1)
    shape = np.log1p(-best[:, None] * excess).mean(axis=1)
    return (n * shape + 5) / (n + 10), -shape / best
