"""The vector kernels against libm, NumPy and quadrature, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from bhpm_sk.mcmc.instruction_sets import load_build


@pytest.fixture
def kernels(instruction_set):
    return load_build("bhpm_sk.mcmc._kernels", instruction_set)


def test_exp_matches_libm_and_saturates(kernels):
    x = np.random.default_rng(0).uniform(-700, 700, 100_000)
    assert_allclose(kernels.elementary_functions(x)[0], np.exp(x), rtol=2e-15)
    extremes = kernels.elementary_functions(np.array([-np.inf, np.nan, 0, np.inf]))[0]
    assert_allclose(extremes, np.exp([-700, -700, 0, 700]), rtol=2e-15)


def test_log_matches_libm(kernels):
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 50_000)), rng.uniform(0.5, 2, 50_000)])
    assert_allclose(kernels.elementary_functions(x)[1], np.log(x), rtol=2e-15)


def test_log_gamma_matches_scipy(kernels):
    x = np.geomspace(1e-10, 1e25, 50_000)
    assert_allclose(kernels.elementary_functions(x)[2], special.gammaln(x), 1e-14, 3e-14)


def test_each_stream_is_numpys_sfc64(kernels):
    drawn = kernels.uniforms(np.random.SFC64(7), 50)
    for lane, words in enumerate(np.random.SFC64(7).random_raw((drawn.shape[1], 3))):
        stream = np.random.SFC64()
        stream.state = stream.state | {"state": {"state": np.append(words, np.uint64(1))}}
        assert_array_equal(drawn[:, lane], ((stream.random_raw(50) >> 12) + 0.5) / 2**52)


CONDITIONALS = [  # count, exposure, prior mean, prior precision
    (0, 0, 1.0, 0.1),
    (0, 1e3, 0.0, 0.1),
    (0, 1e-9, -3.0, 50.0),
    (1, 1.0, 0.0, 0.01),
    (3, 1e12, -20.0, 1.0),
    (40, 100.0, 5.0, 100.0),
    (2000, 1.0, -8.0, 4.0),
    (1e9, 1e3, 0.0, 1.0),
]


@pytest.mark.parametrize(("count", "exposure", "mean", "precision"), CONDITIONALS)
def test_log_rates_keep_their_conditional_and_move(kernels, count, exposure, mean, precision):
    grid = np.linspace(-60, 60, 20_001)
    for _ in range(3):  # close in on where the mass is
        log_density = count * grid - exposure * np.exp(grid) - precision * (grid - mean) ** 2 / 2
        inside = np.flatnonzero(log_density > log_density.max() - 30)
        support, density = grid, np.exp(log_density - log_density.max())
        grid = np.linspace(grid[inside[0] - 1], grid[inside[-1] + 1], 20_001)
    cdf = integrate.cumulative_simpson(density, x=support, initial=0)
    cdf /= cdf[-1]

    size = 100_003  # not a whole number of vectors
    values = np.interp(np.random.default_rng(0).random(size), cdf, support)
    arguments = [np.full(size, float(x)) for x in (count, exposure, mean, precision)]
    generator = np.random.SFC64(1)
    for _ in range(5):
        before = values.copy()
        kernels.step_log_rates(generator, *arguments, values)
    assert stats.kstest(np.interp(values, support, cdf), "uniform").pvalue > 1e-4
    assert np.mean(values != before) > 0.7


def test_a_log_rate_moves_alike_whatever_its_neighbours_are(kernels):
    """Samplers accept each cell by itself, which is exact only if its proposal is its own."""
    moved = []
    for neighbour in ((50, 50.0, 0.0, 1.0), (0, 1e3, 0.0, 0.1)):  # easy, and hard
        arguments = np.tile([(30, 20.0, 0.0, 10.0), neighbour], (40, 1)).T.copy()
        moved.append(np.zeros(80))
        kernels.step_log_rates(np.random.SFC64(1), *arguments, moved[-1])
    assert moved[0][::2].any()
    assert_array_equal(moved[0][::2], moved[1][::2])
