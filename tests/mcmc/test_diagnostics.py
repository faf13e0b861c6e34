"""The batched diagnostics against ArviZ's, and the record of the chains against plain NumPy."""

import arviz
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from bhpm_sk import BayesianHierarchicalPoisson
from bhpm_sk.datasets import simulate_outcomes
from bhpm_sk.mcmc import draw_statistics
from bhpm_sk.mcmc._diagnostics import monte_carlo_error
from bhpm_sk.mcmc.trace import Trace


def series(n_draws):
    """Return draws by [parameter, chain, draw]: sticky, antithetic, apart, tied, uneven."""
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((7, 4, n_draws))
    draws = np.array(
        [
            lfilter([1], [1, -r], x)
            for r, x in zip([0, 0.5, 0.95, -0.4, 0, 0, 0], noise, strict=True)
        ]
    )
    draws[4] += np.arange(4)[:, None] / 3
    draws[5] *= rng.random((4, n_draws)) < 0.2
    draws[6] *= np.arange(1, 5)[:, None]
    return draws


@pytest.mark.parametrize("n_draws", [200, 1001])
def test_rank_r_hat_is_arvizs(n_draws):
    # On a binary grid, rounding cannot break the tie of the two draws beside the median.
    draws = np.round(series(n_draws) * 2**30) / 2**30
    assert_allclose(draw_statistics.rank_r_hat(draws), [arviz.rhat(x) for x in draws], rtol=1e-9)


@pytest.mark.parametrize("n_draws", [200, 1000])
def test_effective_sample_size_is_arvizs(n_draws):
    draws = series(n_draws)
    halves = draws.reshape(len(draws), 8, -1)
    variance = halves.var(axis=2).mean(axis=1) + halves.mean(axis=2).var(axis=1, ddof=1)
    ess = variance / monte_carlo_error(draws.transpose(1, 2, 0)) ** 2
    assert_allclose(ess, [arviz.ess(x, method="mean") for x in draws], rtol=1e-9)


def test_constant_draws_agree_only_if_the_chains_do():
    draws = np.zeros((2, 4, 100))
    draws[1, 0] = 1
    assert_array_equal(draw_statistics.rank_r_hat(draws), [1, np.inf])


def test_highest_density_interval_of_a_falling_density_starts_at_its_edge():
    ordered = np.sort(np.random.default_rng(0).exponential(size=(1, 200_000)))
    interval = draw_statistics.highest_density_interval(ordered, 0.9)
    assert_allclose(interval, [[0, np.log(10)]], atol=0.02)


def test_quantiles_are_numpys():
    ordered = np.sort(series(101)[:, 0])
    levels = [0, 0.025, 0.5, 1]
    expected = np.quantile(ordered, levels, axis=1).T
    assert_allclose(draw_statistics.quantiles(ordered, levels), expected)


def test_a_trace_that_gets_coarser_loses_no_sweep():
    draws = series(5000).transpose(1, 2, 0)
    trace = Trace(draws[0, 0], n_chains=4, n_stored=7, capacity=100, thin=1)
    for stop in (90, 512, 1300, 5000):
        trace.make_room(stop)
        for chain in range(4):
            first, _, batch, thin, origin, sums, squares, kept = trace.arguments(chain, stop)
            for sweep in range(first, stop):
                sums[sweep // batch] += draws[chain, sweep] - origin
                squares += (draws[chain, sweep] - origin) ** 2
                if (sweep + 1) % thin == 0:
                    kept[sweep // thin] = draws[chain, sweep]
        trace.n_sweeps = stop
    estimates = trace.estimates()
    assert_array_equal(trace.draws, draws[:, trace.thin - 1 :: trace.thin])
    assert_allclose(estimates.mean, draws.mean(axis=(0, 1)))
    assert_allclose(estimates.sd, draws.std(axis=(0, 1), ddof=1))
    by_parameter = draws.transpose(2, 0, 1)
    r_hat = [arviz.rhat(x, method="split") for x in by_parameter]
    assert_allclose(estimates.r_hat, r_hat, atol=2e-3)
    ess = [arviz.ess(x, method="mean") for x in by_parameter[:4]]
    assert_allclose(estimates.ess[:4], ess, rtol=0.25)
    assert estimates.ess[4] < 400


def test_reported_errors_match_the_spread_between_seeds():
    table = simulate_outcomes(n_groups=3, events_per_cell=3, random_state=0).table
    fits = [BayesianHierarchicalPoisson(random_state=seed).fit(table) for seed in range(20)]
    means, errors = np.array([fit.summary()[["mean", "mcse"]] for fit in fits]).T
    ratio = means.std(axis=1, ddof=1) / np.sqrt((errors**2).mean(axis=1))
    assert 0.9 < np.sqrt(np.mean(ratio**2)) < 1.1
