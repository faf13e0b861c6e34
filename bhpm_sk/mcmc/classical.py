"""The diagnostics of Gelman and Rubin (1992) and Geweke (1992)."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import fdtri

from bhpm_sk.mcmc._diagnostics import monte_carlo_error
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.threads import chunks

Array = NDArray[np.float64]


def gelman_rubin(draws: Array) -> tuple[Array, Array]:
    """Return the statistic and its upper limit, corrected as by Brooks and Gelman (1998).

    Draws are indexed [parameter, chain, draw]. A constant has converged, and gets 1.
    """
    _, m, n = draws.shape
    if m < 2:
        return np.full(len(draws), np.nan), np.full(len(draws), np.nan)
    means, variances = draws.mean(axis=2), draws.var(axis=2, ddof=1)
    squares = (means - means.mean(axis=1, keepdims=True)) ** 2
    within, between = variances.mean(axis=1), n * means.var(axis=1, ddof=1)
    doubt = variances.var(axis=1, ddof=1) / m
    covariance = n / m * ((variances - within[:, None]) * squares).sum(axis=1) / (m - 1)
    more = 1 + 1 / m
    pooled = (n - 1) / n * within + more * between / n
    error = (
        (n - 1) ** 2 * doubt + 2 * (more * between) ** 2 / (m - 1) + 2 * (n - 1) * more * covariance
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        correction = 1 + 2 / (2 * (n * pooled) ** 2 / error + 1)
        factors = 1, fdtri(m - 1, 2 * within**2 / doubt, 0.975)
        point, upper = (
            np.sqrt(correction * ((n - 1) / n + factor * more * between / (n * within)))
            for factor in factors
        )
    return np.where(pooled == 0, 1, point), np.where(pooled == 0, 1, upper)


def geweke(draws: Array) -> Array:
    """Return z scores by parameter and chain, of the first tenth against the last half."""
    series = draws.reshape(-1, draws.shape[2]).T[None]
    early, late = series[:, : max(draws.shape[2] // 10, 8)], series[:, draws.shape[2] // 2 :]
    error = np.hypot(monte_carlo_error(early), monte_carlo_error(late))
    difference = early.mean(axis=(0, 1)) - late.mean(axis=(0, 1))
    return (difference / error.clip(1e-12)).reshape(draws.shape[:2])


def diagnose(posterior: Posterior) -> pd.DataFrame:
    """Return a row per reported parameter."""
    labels, positions = posterior.layout.label(posterior.layout.reported())
    figures = np.empty((3, len(positions)))
    for rows in chunks(len(positions), posterior.n_samples):
        draws = posterior.by_chain(positions[rows])
        scores = geweke(draws)
        worst = scores[np.arange(len(scores)), np.abs(scores).argmax(axis=1)]
        figures[:, rows] = *gelman_rubin(draws), worst
    names = ["gelman_rubin", "gelman_rubin_upper", "geweke"]
    return pd.DataFrame(labels | dict(zip(names, figures, strict=True)))
