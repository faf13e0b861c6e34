"""The checks fail when they should, and only then."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import bhpm_sk
from bhpm_sk import BayesianHierarchicalPoisson, GammaPoissonShrinkage, HierarchicalPoissonRegressor
from bhpm_sk.checks import (
    cross_validated_check,
    loo,
    power,
    predictive_check,
    prior_sensitivity,
    thinned_folds,
)
from bhpm_sk.datasets import simulate_cohort, simulate_hospitals, simulate_outcomes, simulate_visits

CELL = ["region", "age_group"]
HOSPITALS = simulate_hospitals(random_state=0)


def regressor(**parameters):
    return HierarchicalPoissonRegressor(**{"random_effects": CELL, "random_state": 0, **parameters})


def check(model, table, **options):
    return predictive_check(model.fit(table), table, random_state=0, **options)


def test_a_poisson_fitted_to_excess_zeros_is_exposed():
    visits = simulate_visits(dispersion=np.inf, random_state=0)
    wrong = check(regressor(), visits, by="region", statistics={"ones": lambda y: np.sum(y == 1)})
    assert {"share of zeros", "dispersion"} <= set(wrong.misfits)
    assert "share of zeros: Too many zeros: try zero inflation" in repr(wrong)
    assert (
        wrong.statistics.loc["ones", "observed"]
        == wrong.rootogram["observed"][1]
        == sum(visits["count"] == 1)
    )
    assert_allclose(wrong.totals["observed"], visits.groupby("region")["count"].sum())

    right = check(regressor(zero_inflated=True), visits)
    assert repr(right).endswith("Nothing misfits.")
    assert (np.isnan(right.residuals) == visits["count"].isna()).all()
    assert stats.kstest(right.residuals, "norm", nan_policy="omit").pvalue > 0.05
    assert stats.kstest(wrong.residuals, "norm", nan_policy="omit").pvalue < 1e-6


def test_the_exponential_model_fitted_to_hospitals_of_unequal_size_is_exposed():
    table = HOSPITALS.groupby("hospital", as_index=False)[["exposure", "count"]].sum()
    assert (
        "totals by group"
        in check(GammaPoissonShrinkage(shape=1, exposure=None, random_state=0), table).misfits
    )
    assert "dispersion" in check(GammaPoissonShrinkage(shape=1, random_state=0), table).misfits
    assert not check(GammaPoissonShrinkage(random_state=0), table).misfits


def test_the_gp_visits_need_overdispersion(reference_data):
    table = bhpm_sk.read_table(reference_data / "gp_visits" / "gp_visits.csv")
    table = table.rename(columns={"visits": "count"}).drop(columns="person")
    assert "dispersion" in check(regressor(zero_inflated=True), table).misfits
    assert (
        "dispersion"
        not in check(regressor(zero_inflated=True, family="negative_binomial"), table).misfits
    )


def test_the_right_model_seldom_raises_an_alarm():
    alarms = []
    for seed in range(10):
        visits = simulate_visits(people_per_cell=4, random_state=seed)
        alarms.append(check(regressor(zero_inflated=True, family="negative_binomial"), visits))
        alarms.append(
            check(
                BayesianHierarchicalPoisson(random_state=0),
                simulate_outcomes(random_state=seed).table,
            )
        )
    assert sum(bool(result.misfits) for result in alarms) <= 2


@pytest.mark.parametrize("split", [{}, {"groups": "hospital"}, {"time": "year", "cv": 3}])
def test_held_out_intervals_cover(split):
    hospitals = simulate_hospitals(n_hospitals=120, n_years=7, random_state=1)
    terms = {"random_effects": ["region", "hospital"], "random_walks": ["year"]}
    result = cross_validated_check(
        regressor(fixed_effects=["teaching"], **terms),
        pl.from_pandas(hospitals),
        **split,
        random_state=0,
    )
    assert not result.misfits
    assert 0.88 < result.coverage < 0.98
    assert np.mean(np.abs(result.residuals) < 1.645) == pytest.approx(0.9, abs=0.04)
    folds = result.predictions.groupby("fold")
    if "time" in split:
        assert folds["year"].unique().explode().tolist() == [2024, 2025, 2026]
    else:
        assert sorted(result.predictions.index) == list(range(840))
        assert (folds["hospital"].nunique().sum() == 120) == ("groups" in split)


def test_held_out_cells_expose_a_model_without_them_in_parallel_too():
    visits = simulate_visits(random_state=0)
    options = {"groups": CELL, "by": "age_group", "cv": 3, "random_state": 0}
    pooled = regressor(zero_inflated=True, random_effects=(), fixed_effects=[])
    result = cross_validated_check(pooled, visits[CELL], visits["count"], **options)
    assert {"coverage", "totals by group"} <= set(result.misfits)
    parallel = cross_validated_check(pooled, visits[CELL], visits["count"], **options, n_jobs=2)
    assert_frame_equal(parallel.predictions, result.predictions)


def test_a_pipeline_is_split_by_patient():
    records = bhpm_sk.PatientRecords(*simulate_cohort(n_patients=6000, random_state=0))
    last = BayesianHierarchicalPoisson(baseline="old", random_state=0)
    pipeline = make_pipeline(bhpm_sk.PersonTimeAggregator(age_bands=[0, 65]), last)
    result = cross_validated_check(pipeline, records, cv=3, random_state=0)
    assert result.predictions["observed"].sum() == pipeline[0].fit_transform(records)["count"].sum()
    assert not result.misfits


@pytest.mark.parametrize(
    ("share", "grid", "best"),
    [
        (0.0, {"point_mass": [False, True]}, True),
        (0.5, {"pooling": ["none", "outcomes"]}, "outcomes"),
    ],
)
def test_thinned_folds_pick_the_generating_variant(share, grid, best):
    table = simulate_outcomes(
        n_clusters=5, n_groups=4, share_affected=share, rate_ratio=1.5, random_state=0
    ).table
    X, cv = thinned_folds(table, 3, random_state=0)
    train, test = (X.iloc[rows][["count", "exposure"]].to_numpy() for rows in cv[1])
    assert_allclose(train + test, table[["count", "exposure"]])
    model = BayesianHierarchicalPoisson(random_state=0)
    search = GridSearchCV(model, grid, cv=cv, error_score="raise").fit(X)
    assert list(search.best_params_.values()) == [best]
    assert_frame_equal(
        search.best_estimator_.effects_, model.set_params(**search.best_params_).fit(table).effects_
    )


def test_prior_sensitivity():
    table = simulate_outcomes(
        rate_ratio=1.9, share_affected=0.2, events_per_cell=25, random_state=0
    ).table
    model = BayesianHierarchicalPoisson(random_state=0).fit(table)
    result = prior_sensitivity(model, table, threshold=0.9)
    assert result["signal"].sum() == len(model.signals(0.9))
    assert result["more zeros"].mean() < result["as fitted"].mean() < result["fewer zeros"].mean()
    assert result["changes"][0] == ""
    assert result["changes"].str.contains("more zeros").any()


@pytest.mark.parametrize("rule", [{}, {"overall": True}])
def test_power(rule):
    design = simulate_outcomes(n_groups=2, outcomes_per_group=3).table.drop(columns="count")
    ratios = design["outcome"].map({"outcome_1": 3, "outcome_4": 1.01}).fillna(1)
    design = design.assign(rate=0.05, rate_ratio=ratios.where(design["treatment"] == 2, 1))
    model = BayesianHierarchicalPoisson(pooling="outcomes")
    result = power(model, design, n_studies=6, n_jobs=1, random_state=0, **rule)
    assert result.summary[["power", "false_flags"]].tolist() == [0.5, 0]
    assert (result.effects["increase"] == (result.effects["true_rate_ratio"] == 3)).all()


def test_memory_does_not_grow_as_rows_times_draws(monkeypatch):
    monkeypatch.setattr("bhpm_sk.checks.replicates._VALUES_IN_MEMORY", 500_000)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=20_000), "count": rng.poisson(2, 20_000)})
    model = regressor(random_effects=(), n_jobs=2).fit(table)
    tracemalloc.start()
    assert loo(model, table, n_draws=1000).n_unreliable == 0
    assert not predictive_check(model, table, random_state=0).misfits
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * 1000 / 4
