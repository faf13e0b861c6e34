"""Our gamma and Poisson draws against SciPy's distributions, on every instruction set."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

from bhpm_sk.mcmc import variates
from bhpm_sk.mcmc.instruction_sets import load_build


@pytest.fixture(autouse=True)
def build(instruction_set, monkeypatch):
    monkeypatch.setattr(variates, "load_build", lambda name: load_build(name, instruction_set))


def test_gammas_of_mixed_shapes_follow_their_laws_independently():
    shapes = np.array([0.02, 0.5, 1, 1.3, 4, 300, 1e9, 1e14])
    mixed = np.tile(shapes, (200, 501))[:, :-3]  # not a whole number of vectors
    quantiles = stats.gamma.cdf(variates.draw_gammas(mixed, seed=0), mixed)
    for shape in shapes:
        assert stats.kstest(quantiles[mixed == shape], "uniform").pvalue > 1e-4, shape
    for one, other in ((quantiles[1:], quantiles[:-1]), (quantiles[:, 32:], quantiles[:, :-32])):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(one.size)


def test_a_row_of_gammas_depends_on_its_own_seed_alone():
    shapes = np.random.default_rng(0).gamma(2, size=(3, 1000))
    together = variates.draw_gammas(shapes, 5, [7, 8, 9])
    assert_array_equal(variates.draw_gammas(shapes[2:], 5, [9]), together[2:])
    assert (variates.draw_gammas(shapes, 6, [7, 8, 9]) != together).all()


@pytest.mark.parametrize("rows_alike", [False, True])
def test_poissons_are_the_exact_quantiles_of_their_random_numbers(rows_alike):
    mean = np.exp(np.random.default_rng(0).uniform(-4, 11, (100, 3001)))
    mean[:50] = np.random.default_rng(1).uniform(25, 60, (50, 3001))  # where the methods meet
    mean[0, :5] = 0
    counts = variates.draw_poissons(mean, np.random.default_rng(2), rows_alike=rows_alike)
    rng, shape = np.random.default_rng(2), (1 if rows_alike else 100, 3001)
    wanted = np.where(mean < 30, rng.random(shape), special.ndtr(rng.standard_normal(shape)))
    assert (wanted <= stats.poisson.cdf(counts, mean)).all()
    assert (wanted > stats.poisson.cdf(counts - 1, mean)).all()


def test_huge_means_give_the_normal_law_and_saturate():
    mean = np.array([[1e9], [1e17], [1e300], [np.inf]]).repeat(20_000, axis=1)
    counts = variates.draw_poissons(mean, np.random.default_rng(0))
    for own, centre in zip(counts, [1e9, 1e17, 1e18, 1e18], strict=True):
        assert stats.kstest((own - centre) / np.sqrt(centre), "norm").pvalue > 1e-4


def test_a_mean_that_is_no_number_is_refused():
    with pytest.raises(ValueError, match="not a number"):
        variates.draw_poissons(np.array([[100, np.nan]]), np.random.default_rng(0))
