"""Leave-one-out against refits, brute force and ArviZ."""

import warnings

import arviz
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import bhpm_sk
from bhpm_sk import BayesianHierarchicalPoisson, GammaPoissonShrinkage, HierarchicalPoissonRegressor
from bhpm_sk.checks import compare, loo
from bhpm_sk.checks.smoothing import smoothed_loo
from bhpm_sk.datasets import simulate_cohort, simulate_hospitals, simulate_outcomes
from bhpm_sk.outcomes.marginal import OwnPriors
from bhpm_sk.predictive import CountLaw

CELLS = simulate_outcomes(
    n_treatments=3,
    n_clusters=2,
    n_groups=2,
    outcomes_per_group=3,
    events_per_cell=15,
    random_state=0,
).table
UNITS = simulate_hospitals(n_hospitals=14, n_years=1, random_state=0)[
    ["hospital", "teaching", "exposure", "count"]
]
YEARS = simulate_hospitals(n_hospitals=1, n_years=14, random_state=1).assign(
    exposure=30, count=lambda t: 30 + (t["year"] - 2024) ** 2
)
LONG = {"n_draws": 4000, "thin": 3, "random_state": 0}
CASES = {
    "groups": (BayesianHierarchicalPoisson(**LONG), CELLS),
    "outcomes": (BayesianHierarchicalPoisson(pooling="outcomes", **LONG), CELLS),
    "no point mass": (BayesianHierarchicalPoisson(point_mass=False, **LONG), CELLS),
    "an effect per row": (HierarchicalPoissonRegressor(random_effects=["hospital"], **LONG), UNITS),
    "and more": (
        HierarchicalPoissonRegressor(
            random_effects=["hospital"], family="negative_binomial", zero_inflated=True, **LONG
        ),
        UNITS,
    ),
    "a walk": (
        HierarchicalPoissonRegressor(fixed_effects=[], random_walks=["year"], **LONG),
        YEARS,
    ),
    "units": (
        GammaPoissonShrinkage(shape_prior=stats.expon(0, 9), n_draws=100_000, random_state=0),
        UNITS,
    ),
    "rows of units": (
        GammaPoissonShrinkage(shape=2, unit="teaching", n_draws=100_000, random_state=0),
        UNITS,
    ),
    "an outlier": (
        GammaPoissonShrinkage(shape=30, n_draws=100_000, random_state=0),
        UNITS.assign(count=[25, *UNITS["count"][1:]]),
    ),
}


@pytest.mark.filterwarnings("ignore:ELPD")
@pytest.mark.parametrize("case", CASES)
def test_against_refits(case):
    estimator, table = CASES[case]
    result = loo(clone(estimator).fit(table), table, n_draws=16_000)
    assert result.n_unreliable < len(table) / 5
    rows = np.flatnonzero(result.pareto_k < 0.7)[:: len(table) // 7]
    exact = [
        clone(estimator).fit(table.drop(index=i)).log_predictive(table.loc[[i]])[0] for i in rows
    ]
    assert_allclose(
        result.pointwise[rows], exact, atol=0.01 if result.pareto_k.max() == 0 else 0.08, rtol=0.003
    )


@pytest.mark.parametrize("dispersion", [None, 0.5, 40.0])
@pytest.mark.parametrize("variance", [1e-4, 0.3, 4.0])
@pytest.mark.parametrize(("count", "mean"), [(0, -3), (0, 4), (2, 0), (30, 0), (5000, 9)])
def test_integrating_a_normal_log_rate(count, mean, variance, dispersion):
    t = mean + np.sqrt(variance) * np.linspace(-45, 45, 200_001)
    shape = None if dispersion is None else np.full((1, 1), dispersion)
    terms = CountLaw(t[None], np.ones((1, 1)), shape).log_pmf(np.array([count * 1.0]))[0]
    terms += stats.norm.logpdf(t, mean, np.sqrt(variance))
    expected = terms.max() + np.log(integrate.trapezoid(np.exp(terms - terms.max()), t))
    law = CountLaw(np.full((1, 1), mean * 1.0), np.ones((1, 1)), shape)
    assert law.log_pmf(np.array([count * 1.0]), np.full((1, 1), variance)).item() == pytest.approx(
        expected, abs=0.01
    )


@pytest.mark.parametrize("counts", [[0, 0, 1], [3, 20, 5], [900, 1000, 2500]])
def test_integrating_a_pair(counts):
    counts, centre = np.array(counts, float), np.log(np.mean(counts))
    columns = [centre + 0.3, 0.4, 0, 0.7, 0.2, 0.5]
    priors = OwnPriors(*(np.full((3, 1), value, float) for value in columns))
    grid = centre + np.linspace(-7, 5, 2401)
    on = stats.poisson.pmf(counts[:, None], np.exp(grid))
    off = on @ stats.norm.pdf(grid[:, None], grid + 0.2, np.sqrt(0.5)) * 0.005
    arms = np.vstack([on[:1], 0.7 * on[1:] + 0.3 * off[1:]])
    prior = stats.norm.pdf(grid, centre + 0.3, np.sqrt(0.4))
    expected = [prior @ arms.prod(0) / (prior @ np.delete(arms, i, 0).prod(0)) for i in range(3)]
    assert_allclose(priors.given_other_arms(counts, np.ones(3))[:, 0], np.log(expected), atol=0.01)


def test_smoothing_agrees_with_arviz():
    """With 2,500 draws, all versions of ArviZ round the length of the tail alike."""
    rng = np.random.default_rng(0)
    log_likelihood = -0.5 * (np.linspace(0.2, 1.2, 12) * rng.normal(0.5, 1, (2, 1250, 12))) ** 2
    table = pd.DataFrame({"count": np.arange(12)})
    data = GammaPoissonShrinkage(n_draws=2500, random_state=0).fit(table).to_arviz(table)
    data["log_likelihood"]["count"].values = log_likelihood.reshape(4, 625, 12)
    with warnings.catch_warnings(action="ignore"):
        expected = arviz.loo(data, pointwise=True, reff=1.0)
    pointwise, k = smoothed_loo(log_likelihood.reshape(-1, 12).T)
    assert_allclose(k, expected.pareto_k, atol=0.01)
    assert_allclose(
        pointwise, getattr(expected, "loo_i" if hasattr(expected, "loo_i") else "elpd_i"), atol=0.01
    )


def test_the_demo_table_has_no_high_k(reference_data):
    table = bhpm_sk.read_table(reference_data / "bhpm" / "demo.cluster.data.txt")
    assert loo(BayesianHierarchicalPoisson(random_state=0).fit(table), table).pareto_k.max() < 0.7


def test_comparing_models_of_the_gp_visits(reference_data):
    table = bhpm_sk.read_table(reference_data / "gp_visits" / "gp_visits.csv")
    pooled = HierarchicalPoissonRegressor(zero_inflated=True, fixed_effects=[], random_state=0)
    crossed = clone(pooled).set_params(random_effects=["region", "age_group"])
    models = {
        "pooled": pooled.fit(table, table["visits"]),
        "crossed": crossed.fit(table, table["visits"]),
    }
    result = compare(models, table, table["visits"])
    assert result.index.tolist() == ["crossed", "pooled"]
    assert_allclose(result[["elpd", "se"]], [[-6131, 113], [-10_967, 334]], atol=3)
    assert result["weight"].tolist() == pytest.approx([0.88, 0.12], abs=0.01)


def test_other_rows_are_refused():
    whole, part = (GammaPoissonShrinkage().fit(table) for table in (UNITS, UNITS[1:]))
    with pytest.raises(ValueError, match="not the rows"):
        loo(part, UNITS)
    with pytest.raises(ValueError, match="same rows, but 'part'"):
        compare({"whole": whole, "part": part}, UNITS)

    records = bhpm_sk.PatientRecords(
        *simulate_cohort(n_patients=2000, n_outcomes=4, random_state=0)
    )
    last = BayesianHierarchicalPoisson(baseline="old", random_state=0)
    models = {
        str(strata): make_pipeline(bhpm_sk.PersonTimeAggregator(strata), clone(last)).fit(records)
        for strata in ([], ["sex"])
    }
    assert len(loo(models["['sex']"], records).pointwise) == 16
    with pytest.raises(ValueError, match="same rows"):
        compare(models, records)
