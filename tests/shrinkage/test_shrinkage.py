"""Shrunken rates against closed forms, brute force, published values and simulation."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.utils.estimator_checks import check_estimator

from bhpm_sk import GammaPoissonShrinkage
from bhpm_sk.datasets import simulate_hospitals

COUNTS = np.array([0, 2, 1, 7, 3, 0, 12, 4])
UNITS = pd.DataFrame({"count": COUNTS, "exposure": [0.5, 1, 3, 2, 1, 4, 2.5, 6]})
HOSPITALS = simulate_hospitals(random_state=0)


def fit(table, **parameters):
    return GammaPoissonShrinkage(random_state=0, **parameters).fit(table)


def draws(model, name):
    values = model.to_arviz()["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


@pytest.mark.parametrize("counts", [COUNTS, [0, 1], [10**9, 3 * 10**8, 0]])
def test_the_exponential_model_in_closed_form(counts):
    weight = np.mean(counts) / (1 + np.mean(counts))
    rates = fit({"count": counts}, shape=1).rates_
    assert_allclose(rates["mean"], weight * np.array(counts) + (1 - weight) * np.mean(counts), 1e-7)
    assert_allclose(rates["mean"], weight * (np.array(counts) + 1), rtol=1e-12)


@pytest.mark.parametrize(("prior", "a", "b"), [(None, 0, 0), (stats.betaprime(2, b=5), 2, 5)])
def test_its_draws_follow_their_laws(prior, a, b):
    model = fit({"count": COUNTS}, shape=1, rate_prior=prior, n_draws=40_000)
    rate, rates = draws(model, "rate"), draws(model, "lambda")
    assert stats.kstest(rate / (1 + rate), stats.beta(a + 8, b + COUNTS.sum()).cdf).pvalue > 0.01
    uniforms = stats.gamma.cdf(rates * (rate[:, None] + 1), 1 + COUNTS)
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 0.01
    assert_allclose(model.rates_["sd"], rates.std(axis=0), rtol=0.03)


@pytest.mark.parametrize("shape", [0.01, 1, 300])
@pytest.mark.parametrize("counts", [COUNTS, [0, 1], 10**9 + 10**4 * COUNTS])
def test_integration_agrees_with_the_closed_form(shape, counts):
    exposure = np.append(np.ones(len(counts) - 1), 1 + 1e-13)
    exact, numerical = (
        fit({"count": counts}, shape=shape),
        fit({"count": counts, "exposure": exposure}, shape=shape),
    )
    assert_frame_equal(
        numerical.rates_.iloc[:, :-2], exact.rates_.iloc[:, :-2], rtol=5e-3, atol=1e-3
    )


def brute_force(table, shape_prior, rate_prior):
    """Return a very fine grid of the shape and the rate, and its weights."""
    y, exposure = table["count"].to_numpy(), table["exposure"].to_numpy()
    log_shape, log_mean = np.meshgrid(np.linspace(-6, 13, 700), np.linspace(-6, 24, 1200))
    shape, rate = np.exp(log_shape.ravel()), np.exp((log_shape - log_mean).ravel())
    z = exposure.min() * y.sum() / exposure.sum()
    weight = shape * (shape_prior.pdf(shape) if shape_prior else z / (shape + z) ** 2)
    weight *= rate * rate_prior.pdf(rate) if rate_prior else 1
    for count, time in zip(y, exposure, strict=True):
        weight *= stats.nbinom.pmf(count, shape, rate / (rate + time))
    kept = weight > 1e-9 * weight.max()
    return shape[kept], rate[kept], weight[kept] / weight[kept].sum()


@pytest.mark.parametrize(
    ("table", "shape_prior", "rate_prior"),
    [
        (UNITS, None, None),
        (UNITS[[False, True, True, True, False, False, False, False]], None, None),
        (UNITS.assign(count=[1, 2, 6, 4, 2, 8, 5, 12]), None, None),
        (UNITS, stats.uniform(0.5, 20), stats.lognorm(1)),
        (UNITS, stats.halfcauchy(), stats.uniform(0, 1)),
        (UNITS.assign(count=0), stats.gamma(5), stats.expon()),
    ],
)
def test_against_brute_force(table, shape_prior, rate_prior):
    shape, rate, weight = brute_force(table, shape_prior, rate_prior)
    model = fit(table, shape_prior=shape_prior, rate_prior=rate_prior, n_draws=100_000)
    for row in model.rates_.itertuples():
        a, b = shape + row.count, rate + row.exposure
        assert row.mean == pytest.approx(weight @ (a / b), rel=0.004)
        assert row.sd**2 + row.mean**2 == pytest.approx(weight @ (a * (a + 1) / b**2), rel=0.008)
        assert row.shrinkage == pytest.approx(weight @ (rate / b), abs=0.003)
        below = [weight @ special.gammainc(a, b * x) for x in (row.low, row.high, shape / rate)]
        assert_allclose(below, [0.025, 0.975, 1 - row.p_above_average], atol=0.002)
    for name, grid in (("shape", shape), ("rate", rate)):
        assert np.log(draws(model, name)).mean() == pytest.approx(weight @ np.log(grid), abs=0.02)
    new = model.log_predictive({"count": [3], "exposure": [2]})
    assert np.exp(new[0]) == pytest.approx(
        weight @ stats.nbinom.pmf(3, shape, rate / (rate + 2)), 0.02
    )


def test_the_pumps(reference_data):
    folder = reference_data / "pumps"
    pumps = pd.read_csv(folder / "pumps.csv").rename(columns={"failures": "count"})
    model = fit(
        pumps,
        unit="pump",
        exposure="khours",
        shape_prior=stats.expon(),
        rate_prior=stats.gamma(0.1),
    )
    grid, summary = pd.read_csv(folder / "posterior_grid.csv"), model.summary()
    assert_allclose(model.rates_[list(grid)], grid, rtol=5e-4)
    hyper = pd.read_csv(folder / "posterior_grid_hyper.csv")[["mean", "sd"]]
    assert_allclose(summary[["mean", "sd"]][:2], hyper, rtol=2e-3)
    published = pd.read_csv(folder / "published_openbugs.csv")
    assert (np.abs(summary["mean"] - published["mean"]) < 3 * published["mc_error"]).all()


def test_simulation_based_calibration():
    rng, priors = np.random.default_rng(0), (stats.lognorm(1, scale=3), stats.gamma(2))
    exposure, ranks, covered = rng.lognormal(0, 1.5, 12), [], []
    for _ in range(250):
        shape, rate = (prior.rvs(random_state=rng) for prior in priors)
        rates = rng.gamma(shape, 1 / rate, len(exposure))
        model = GammaPoissonShrinkage(
            shape_prior=priors[0], rate_prior=priors[1], n_draws=400, random_state=rng
        )
        table = model.fit({"exposure": exposure}, rng.poisson(rates * exposure)).rates_
        posterior = model._posterior
        sampled = [posterior.shape, posterior.rate, posterior.shape / posterior.rate]
        sampled.append(posterior.samples("lambda", [0])[0])
        ranks.append(np.mean([shape, rate, shape / rate, rates[0]] > np.array(sampled).T, axis=0))
        rank = stats.rankdata(rates)
        covered.append(
            [
                (table["low"] < rates) & (rates < table["high"]),
                (table["rank_low"] <= rank) & (rank <= table["rank_high"]),
            ]
        )
    assert stats.kstest(ranks, "uniform").pvalue.min() > 0.005
    of_rates, of_ranks = np.mean(covered, axis=(0, 2))
    assert of_rates == pytest.approx(0.95, abs=0.012)
    assert 0.95 < of_ranks < 0.995


@pytest.mark.parametrize(("n", "size"), [(30_000, 3.0), (30_000, 1e9), (300, 1e9)])
@pytest.mark.parametrize("shape", [0.3, 50.0, np.inf])
def test_many_units_and_large_counts(n, size, shape):
    rng = np.random.default_rng(0)
    exposure = size * rng.uniform(0.2, 1, n)
    truth = rng.gamma(shape, 1 / shape, n) if shape < np.inf else np.ones(n)
    model = fit({"count": rng.poisson(truth * exposure), "exposure": exposure})
    rates = model.rates_
    assert np.isfinite(rates).all(axis=None)
    if shape == np.inf:
        assert rates["shrinkage"].min() > 0.9
        return
    log_shape, slack = np.log(model._posterior.shape), 3 * np.sqrt(0.05 * 0.95 / n)
    assert abs(log_shape.mean() - np.log(shape)) < 3.5 * log_shape.std()
    assert pd.Series(truth).between(rates["low"], rates["high"]).mean() == pytest.approx(
        0.95, abs=slack + 0.02 * (size < 9)
    )
    assert (
        pd.Series(truth).rank().between(rates["rank_low"], rates["rank_high"]).mean() > 0.93 - slack
    )


def test_both_ways_of_ranking_agree(monkeypatch):
    hospitals = simulate_hospitals(n_hospitals=1500, random_state=0)
    by_draws = fit(hospitals, unit="hospital").rates_.iloc[:, -2:]
    monkeypatch.setattr("bhpm_sk.shrinkage.rates._MOST_UNITS_TO_RANK_BY_DRAWS", 0)
    difference = fit(hospitals, unit="hospital").rates_.iloc[:, -2:] - by_draws
    assert difference.abs().mean().max() < 12
    assert difference.mean().abs().max() < 4


def test_a_small_hospital_with_two_deaths_does_not_top_the_table():
    table = {"count": [2, *[80, 110, 150, 95, 70] * 4], "exposure": [0.4, *[100] * 20]}
    rates = fit(table).rates_
    assert (rates["crude_rate"].idxmax(), rates["mean"].idxmax()) == (0, 3)
    assert rates.loc[0, "rank_high"] - rates.loc[0, "rank_low"] >= 15


def test_known_new_and_unexposed_units():
    idle = HOSPITALS[:1].assign(hospital="idle", exposure=0, count=0)
    model = fit(pd.concat([HOSPITALS, idle]), unit="hospital")
    rows = pd.DataFrame({"hospital": ["hospital_01", "idle", "new", "new"], "exposure": 1e6})
    assert_allclose(model.predict(rows) / 1e6, [model.rates_["mean"][0], *[model.average_] * 3])
    limits = model.rates_[["low", "high"]].to_numpy()[[0, -1, -1, -1]]
    assert_allclose(model.predict_interval(rows, kind="mean") / 1e6, limits, rtol=0.06)
    sampled = np.corrcoef(model.sample_predictive(rows, random_state=0).T)
    assert sampled[2, 3] > 0.99 > 0.2 > sampled[1, 2]
    assert_frame_equal(pickle.loads(pickle.dumps(model)).summary(), model.summary())


def test_nothing_depends_on_order_frames_or_units():
    expected = fit(HOSPITALS, unit="hospital").rates_
    shuffled = pl.from_pandas(
        HOSPITALS.sample(frac=1, random_state=0).rename(columns={"hospital": "Unit"})
    )
    assert_frame_equal(fit(shuffled, n_jobs=1).rates_, expected)
    rescaled = fit(HOSPITALS.assign(exposure=HOSPITALS["exposure"] * 1e9), unit="hospital").rates_
    assert_allclose(rescaled[["mean", "low"]] * 1e9, expected[["mean", "low"]], rtol=1e-4)


def test_a_search_prefers_the_estimated_shape():
    model, folds = GammaPoissonShrinkage(unit="hospital", random_state=0), KFold(3)
    search = GridSearchCV(model, {"shape": [1, None]}, cv=folds, error_score="raise").fit(HOSPITALS)
    assert search.best_params_ == {"shape": None}
    assert clone(GammaPoissonShrinkage(rate_prior=stats.gamma(2))).rate_prior.args == (2,)


def test_a_check_of_scikit_learn_fails_only_on_counts_that_are_none():
    results = check_estimator(GammaPoissonShrinkage(), on_fail=None, on_skip=None)
    for result in (r for r in results if r["status"] == "failed"):
        assert "not a whole number" in f"{result['exception']} {result['exception'].__cause__}", (
            result
        )


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (UNITS.assign(count=0), {}, "improper.*rate_prior"),
        (UNITS.assign(count=0.5), {}, "'count' is not a whole number"),
        (UNITS.assign(exposure=0), {}, "'exposure' is zero although"),
        (UNITS[:0], {}, "No row"),
        (UNITS, {"unit": "ward"}, "no column 'ward'"),
        (UNITS, {"shape": 0}, "shape must be"),
        (UNITS, {"shape": 1, "shape_prior": stats.expon()}, "not both"),
        (UNITS, {"rate_prior": stats.norm()}, "rate_prior must be a frozen"),
        (UNITS, {"rate_prior": stats.gamma}, "rate_prior must be a frozen"),
    ],
)
def test_bad_input(table, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(table, **parameters)
