"""Random draws for arrays of parameters, indexed [row, posterior sample]."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, pdtr

from bhpm_sk.mcmc.instruction_sets import load_build


def draw_gammas(
    shape: NDArray[np.float64], seed: int, row_seeds: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Draw standard gammas. Given `row_seeds`, no row depends on which others are drawn."""
    own = np.arange(len(shape)) if row_seeds is None else np.asarray(row_seeds)
    kernels = load_build("bhpm_sk.mcmc._variates")
    return kernels.gammas(np.ascontiguousarray(shape), seed, own.astype(np.uint64))


def draw_poissons(
    mean: NDArray[np.float64], rng: np.random.Generator, *, rows_alike: bool = False
) -> NDArray[np.int64]:
    """Draw counts by inversion; if `rows_alike`, with the same random numbers for every row."""
    kernels, shape = load_build("bhpm_sk.mcmc._variates"), mean[: 1 if rows_alike else None].shape
    uniform = rng.random(shape)
    if np.isnan(largest := mean.max(initial=0)):
        raise ValueError("A Poisson mean is not a number.")
    normal = rng.standard_normal(shape) if largest >= kernels.LARGE_MEAN else uniform
    counts = kernels.poissons(np.ascontiguousarray(mean), uniform, normal)
    if counts.min(initial=0) < 0:
        close = np.flatnonzero(counts < 0)
        upper, probability = -counts.take(close), ndtr(normal.take(close % normal.size))
        counts.put(close, upper - (probability <= pdtr(upper - 1, mean.take(close))))
    return counts
