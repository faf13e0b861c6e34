"""Each unit's posterior: a mixture of gammas over the population's shape and rate."""

import numpy as np
from scipy import special

from bhpm_sk.mcmc.variates import draw_gammas
from bhpm_sk.shrinkage.hyperposterior import Conjugate, Hyperposterior, Nodes
from bhpm_sk.shrinkage.quadrature import Array
from bhpm_sk.tables.labels import alike
from bhpm_sk.threads import map_chunks

TAILS = (0.025, 0.975)
_COLUMNS = ["mean", "sd", "low", "high", "shrinkage", "p_above_average"]
_MOST_UNITS_TO_RANK_BY_DRAWS = 2000


def tabulate_rates(
    count: Array, exposure: Array, posterior: Hyperposterior, n_threads: int
) -> dict[str, Array]:
    """Summarise every unit's rate by quadrature."""
    # The more units, the tighter the population's posterior and the fewer nodes it needs.
    nodes = posterior.rule(int(np.clip(45 / np.cbrt(np.count_nonzero(exposure)), 4, 40)))
    kind, example = alike([count, exposure], len(count))

    def summarise(rows: slice) -> Array:
        return _summarise(count[example[rows]], exposure[example[rows]], nodes)

    parts = map_chunks(summarise, len(example), 4 * len(nodes.weight), n_threads)
    table = dict(zip(_COLUMNS, np.vstack(parts).T[:, kind], strict=True))
    if isinstance(posterior, Conjugate):
        total, shape = posterior.alpha + posterior.beta, posterior.shape + count
        kept = posterior.beta / total
        doubt = kept * (posterior.alpha / total) / (total + 1)
        variance = shape * kept**2 + shape * (shape + 1) * doubt
        table["mean"] = shape * kept / posterior.exposure
        table["sd"] = np.sqrt(variance) / posterior.exposure
        table["shrinkage"] = np.where(exposure > 0, posterior.alpha / total, 1)
    return table


def _summarise(count: Array, exposure: Array, nodes: Nodes) -> Array:
    shape, rate = nodes.shape + count[:, None], nodes.rate + exposure[:, None]
    means = shape / rate
    mean = means @ nodes.weight
    # Relative to the mean, since the square of a rate without exposure can overflow.
    relative = means / mean[:, None]
    spread = (relative**2 / shape + (relative - 1) ** 2) @ nodes.weight
    limits = []
    for tail in TAILS:
        start = mean * spread * special.gammaincinv(1 / spread, tail)
        limits.append(_quantile(shape, rate, nodes.weight, tail, start))
    above = special.gammaincc(shape, rate * (nodes.shape / nodes.rate)) @ nodes.weight
    shrinkage = (nodes.rate / rate) @ nodes.weight
    return np.column_stack([mean, mean * np.sqrt(spread), *limits, shrinkage, above.clip(0, 1)])


def _quantile(shape: Array, rate: Array, weight: Array, tail: float, start: Array) -> Array:
    """Solve for a mixture's quantile by Newton's method on the log scale, within a bracket."""
    position = np.log(start.clip(1e-150, 1e150))
    low, high = np.full((2, len(position)), [[-500.0], [400.0]])
    constant = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape + 1 / shape**0.5)
    rows = np.arange(len(position))
    for _ in range(80):
        here, own = position[rows], shape[rows]
        scaled = rate[rows] * np.exp(here)[:, None]
        excess = special.gammainc(own, scaled) @ weight - tail
        # Stirling's approximation to the density is enough to steer by.
        ratio = (scaled / own).clip(1e-300, 1e100)
        slope = np.exp(constant[rows] + own * (np.log(ratio) - (ratio - 1))) @ weight
        low[rows], high[rows] = np.where(excess < 0, [here, high[rows]], [low[rows], here])
        new = here - excess / slope.clip(1e-30)
        is_inside = (new >= low[rows]) & (new <= high[rows])
        position[rows] = np.where(is_inside, new, (low[rows] + high[rows]) / 2)
        rows = rows[((np.abs(excess) > 2e-4) | ~is_inside) & (high[rows] - low[rows] > 1e-12)]
        if not len(rows):
            break
    return np.exp(position)


def rank_intervals(
    count: Array, exposure: Array, rates: dict[str, Array], draws: Array, rng: np.random.Generator
) -> Array:
    """Return each unit's 95% interval of ranks, the lowest rate being 1, given hyperdraws."""
    is_small = len(count) <= _MOST_UNITS_TO_RANK_BY_DRAWS
    shape, rate = draws[:, : 2000 if is_small else max(4_000_000 // len(count), 20), None]
    # Rates too small to hold still have an order.
    log_rates = np.log(draw_gammas(shape + count + 1, int(rng.integers(2**63))) / (rate + exposure))
    log_rates -= rng.standard_exponential(log_rates.shape) / (shape + count)
    if is_small:
        ranks = np.empty(log_rates.shape, dtype=np.int16)
        np.put_along_axis(ranks, log_rates.argsort(), np.arange(1, len(count) + 1), axis=1)
        return np.sort(ranks.T)[:, (np.array(TAILS) * len(ranks)).astype(int)].astype(np.int64)

    # Among many units, the number below a given rate is close to normal, and varies little.
    limits, copies = np.unique(np.log([rates["low"], rates["high"]]).T, return_inverse=True)
    below = np.array([np.searchsorted(row, limits) for row in np.sort(log_rates)], dtype=np.int32)
    ends, noise = below.mean(axis=0)[copies], below.var(axis=0, ddof=1)[copies].mean(axis=1)
    half_width = np.sqrt(np.diff(ends)[:, 0] ** 2 / 4 + special.ndtri(TAILS[1]) ** 2 * noise)
    ranks = 0.5 + ends.mean(axis=1)[:, None] + np.outer(half_width, [-1, 1])
    return ranks.round().clip(1, len(count)).astype(np.int64)
