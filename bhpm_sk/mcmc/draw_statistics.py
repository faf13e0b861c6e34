"""Statistics of stored draws, for many parameters at once: a row per parameter."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from bhpm_sk.mcmc import _diagnostics


def check_prob(prob: float) -> None:
    """Refuse an interval's probability unless it is strictly between 0 and 1."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.95; got {prob!r}.")


def quantiles(ordered: NDArray[np.float64], levels: ArrayLike) -> NDArray[np.float64]:
    """Return interpolated quantiles of sorted rows, with a column per level."""
    position = np.asarray(levels) * (ordered.shape[1] - 1)
    below = ordered[:, np.floor(position).astype(int)]
    above = ordered[:, np.ceil(position).astype(int)]
    return np.asarray(below + (position % 1) * (above - below))


def highest_density_interval(ordered: NDArray[np.float64], prob: float) -> NDArray[np.float64]:
    """Return the shortest interval that holds `prob` of each sorted row."""
    n_inside = int(prob * ordered.shape[1])
    widths = ordered[:, n_inside:] - ordered[:, : ordered.shape[1] - n_inside]
    low = widths.argmin(axis=1)[:, None]
    return np.take_along_axis(ordered, low + np.array([0, n_inside]), axis=1)


def rank_r_hat(draws: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return rank-normalised split R-hat for draws indexed [parameter, chain, draw]."""
    n_parameters, n_chains, n_draws = draws.shape
    half = n_draws // 2
    if n_draws % 2:
        draws = np.delete(draws, half, axis=2)
    flat = draws.reshape(n_parameters, -1)
    total = flat.shape[1]
    # Sorting values is several times faster than sorting indices, so each draw's split chain
    # rides in the last bits of its mantissa. That only merges draws which agree to 14 digits.
    mask = np.int64(2 ** (2 * n_chains - 1).bit_length() - 1)
    tagged = (flat.view(np.int64) & ~mask) | (np.arange(total) // half)
    tagged.view(np.float64).sort(axis=1)
    ranks = 1 + np.arange(2 * total - 1) / 2
    return np.asarray(
        _diagnostics.rank_r_hat(
            (tagged & ~mask).view(np.float64),
            (tagged & mask).astype(np.intc),
            ndtri((ranks - 3 / 8) / (total + 1 / 4)),
            2 * n_chains,
        )
    )
