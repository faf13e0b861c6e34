"""The regressor's interface, its predictions, and hard or bad tables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse, stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bhpm_sk import HierarchicalPoissonRegressor, PatientRecords, PersonTimeAggregator
from bhpm_sk.datasets import simulate_cohort, simulate_visits
from bhpm_sk.predictive import CountLaw


def regressor(**parameters):
    return HierarchicalPoissonRegressor(**{"random_state": 0, **parameters})


def make_table(n=600, scale=1.0):
    rng = np.random.default_rng(0)
    site, year, x = (
        rng.integers(0, 12, n),
        rng.choice([2010, 2011, 2012, 2014, 2015], n),
        rng.normal(size=n),
    )
    table = pd.DataFrame({"x": x, "sex": rng.choice(["F", "M"], n), "site": site, "year": year})
    table["exposure"] = scale * rng.uniform(0.5, 2, n)
    log_rate = 1 + 0.3 * x + rng.normal(0, 0.4, 12)[site] + 0.1 * (year - 2012)
    return table.assign(count=rng.poisson(table["exposure"] * np.exp(log_rate)))


TABLE = make_table()
TERMS = {"random_effects": ["site"], "random_walks": ["year"]}
EVERYTHING = {"family": "negative_binomial", "zero_inflated": True, **TERMS}


@pytest.fixture(scope="module")
def model():
    return regressor(**TERMS).fit(TABLE)


@parametrize_with_checks([HierarchicalPoissonRegressor()])
@pytest.mark.filterwarnings("ignore:Some counts are fractions")
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_arrays_and_sparse_matrices_are_a_poisson_regression():
    X = TABLE[["x", "year"]].to_numpy()
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(X, TABLE["count"])
    fit = regressor().fit(sparse.csr_array(X), TABLE["count"])
    assert_allclose([fit.intercept_, *fit.coef_], [expected.intercept_, *expected.coef_], rtol=0.02)
    assert_allclose(fit.predict(X), expected.predict(X), rtol=0.01)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_after_a_column_transformer(model, output):
    columns = make_column_transformer(
        (StandardScaler(), ["x"]), (OrdinalEncoder(), ["sex"]), remainder="passthrough"
    ).set_output(transform=output)
    roles = (
        TERMS
        if output == "pandas"
        else {"random_effects": [2], "random_walks": [3], "exposure": -1}
    )
    X = TABLE.drop(columns="count").astype({"site": str})
    pipeline = make_pipeline(columns, regressor(**roles)).fit(X, TABLE["count"])
    assert len(pipeline[-1].coef_) == 2
    assert_allclose(pipeline.predict(X), model.predict(TABLE), rtol=0.02)


def test_after_the_person_time_aggregator():
    records = PatientRecords(*simulate_cohort(n_outcomes=4, random_state=0))
    aggregator = PersonTimeAggregator(age_bands=[0, 60, 75], calendar_periods=range(2015, 2020))
    terms = {"random_effects": ["outcome", ("outcome", "age_band"), ("outcome", "treatment")]}
    last = regressor(fixed_effects=["treatment"], random_walks=["period"], **terms)
    assert make_pipeline(aggregator, last).fit(records[::2]).score(records[1::2]) > 0.03
    assert make_pipeline(aggregator, regressor()).fit(records)[-1].converged_


def test_summary_export_and_pickle(tmp_path):
    fit = regressor(**EVERYTHING).set_params(random_effects=["site", "year"]).fit(TABLE)
    summary = fit.summary()
    assert summary["variable"].unique().tolist() == [
        *["intercept", "coef", "zero_prob", "dispersion", "sigma_site", "sigma_year"],
        *["sigma_walk_year", "effect_site", "effect_year", "walk_year"],
    ]
    assert summary.loc[1:2, ["term", "level"]].fillna("").to_numpy().tolist() == [
        ["x", ""],
        ["sex", "M"],
    ]
    assert np.isfinite(summary.loc[:, "mean":]).all(axis=None)
    assert fit.coef_names_.tolist() == ["x", "sex=M"]
    (exported := fit.to_arviz(TABLE[:5])).to_netcdf(tmp_path / "fit.nc")
    assert_allclose(exported["posterior"]["walk_year"].sum("year_time"), 0, atol=1e-9)
    assert_allclose(exported["posterior"]["dispersion"].median(), summary["median"][4])
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).summary(), summary)


def test_nothing_depends_on_order_threads_frames_or_units(model):
    shuffled = pl.from_pandas(TABLE.sample(frac=1, random_state=0))
    assert_allclose(regressor(**TERMS, n_jobs=1).fit(shuffled).coef_, model.coef_, rtol=1e-6)
    rescaled = TABLE.assign(x=1e9 + 1e3 * TABLE["x"], exposure=1e-7 * TABLE["exposure"])
    assert_allclose(
        regressor(**TERMS).fit(rescaled).predict(rescaled), model.predict(TABLE), rtol=0.02
    )


def test_a_walk_still_sums_to_zero_after_many_sweeps():
    table = TABLE[:100].assign(trend=TABLE["year"])
    posterior = regressor(**TERMS, n_draws=100, thin=500).fit(table).to_arviz()["posterior"]
    assert_allclose(posterior["walk_year"].sum("year_time"), 0, atol=1e-12)


def test_doubling_exposure_doubles_the_prediction(model):
    rows = pd.concat([TABLE[:5], TABLE[:5].assign(site=99, year=2020)])
    assert_allclose(
        model.predict(rows.assign(exposure=2 * rows["exposure"])), 2 * model.predict(rows)
    )
    assert_array_equal(model.predict_interval(rows.assign(exposure=0)), 0)
    assert len(model.predict(rows[:0])) == 0


def test_new_levels_and_times_are_drawn_from_their_population(model):
    posterior = xr.Dataset(model.to_arviz()["posterior"].data_vars).stack(sample=["chain", "draw"])
    rows = TABLE[:1].loc[[0] * 6].assign(x=0, sex="F", exposure=1e9, site=[3, 3, 3, 3, 99, 99])
    rows["year"] = [2012, 2013, 2017, 2020, 2012, 2012]
    n = posterior.sizes["sample"]
    known, gap, soon, late, new, same = np.log(
        model.sample_predictive(rows, n_draws=n, random_state=0).T / 1e9
    )
    walk, step = posterior["walk_year"], float((posterior["sigma_year"] ** 2).mean())
    bridge = float((walk.sel(year_time=2014) - walk.sel(year_time=2012)).var()) / 4 + step / 2
    assert np.var(gap - known) == pytest.approx(bridge, rel=0.15)
    assert np.var(late - soon) == pytest.approx(3 * step, rel=0.15)
    spread = (posterior["sigma_site"] ** 2).mean() + posterior["effect_site"].sel(
        site_level=3
    ).var()
    assert np.var(new - known) == pytest.approx(float(spread), rel=0.15)
    assert_allclose(new, same, atol=0.01)

    base = posterior["intercept"] + walk.sel(year_time=2015)
    average = np.exp(base + posterior["sigma_site"] ** 2 / 2 + 5 * posterior["sigma_year"] ** 2 / 2)
    assert_allclose(model.predict(rows[-1:].assign(year=2020)), 1e9 * average.median())


@pytest.mark.parametrize(
    "convert",
    [
        lambda year: pd.Timestamp("2000") + pd.to_timedelta(year - 2000, unit="W"),
        lambda year: (pd.Timestamp("2000") + pd.to_timedelta(year - 2000, unit="D")).dt.strftime(
            "%d %b %Y"
        ),
        lambda year: pd.Categorical(
            year.map("{}/".format), [f"{y}/" for y in range(2010, 2016)], True
        ),
    ],
)
def test_kinds_of_time(model, convert):
    table = TABLE.assign(year=convert(TABLE["year"]))
    assert_allclose(regressor(**TERMS).fit(table).predict(table), model.predict(TABLE))


@pytest.mark.parametrize("dispersion", [1e-3, 2.5, 50.0, 1e15])
def test_the_law_of_counts(dispersion):
    counts, size = np.array([0.0, 3, 40]), 40_000
    law = CountLaw(
        np.log(np.full((3, size), 2.0)),
        np.full((3, 1), 2.5),
        np.full((1, size), dispersion),
        np.full((1, size), 0.3),
    )
    plain = (
        stats.nbinom(dispersion, dispersion / (dispersion + 5))
        if dispersion < 1e9
        else stats.poisson(5)
    )
    assert_allclose(
        np.exp(law.log_pmf(counts)[:, 0]), 0.7 * plain.pmf(counts) + 0.3 * (counts == 0)
    )
    draws = law.sample(np.random.default_rng(0))
    assert_allclose((draws == 3).mean(), 0.7 * plain.pmf(3), atol=0.003)


@pytest.mark.parametrize(("n_zeros", "is_structural"), [(12, True), (45, False)])
def test_a_site_with_only_zeros_finds_the_likelier_explanation(n_zeros, is_structural):
    rng, site = np.random.default_rng(0), np.arange(14).repeat(12)
    counts = rng.poisson(100 * rng.lognormal(0, 0.3, 14)[site]) * (rng.random(168) > 0.2)
    table = pd.DataFrame({"site": [*site, *[99] * n_zeros], "count": [*counts, *[0] * n_zeros]})
    summary = regressor(zero_inflated=True, random_effects=["site"]).fit(table).summary()
    assert (summary.set_index("variable")["median"]["sigma_site"] < 0.5) == is_structural


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_the_probability_of_a_large_count_in_a_new_level(family):
    table = pd.DataFrame({"site": np.arange(60) // 3})
    rng = np.random.default_rng(0)
    table["count"] = rng.poisson(
        1e6 * rng.lognormal(0, 0.5, 20).repeat(3) * rng.gamma(400, 1 / 400, 60)
    )
    fit = regressor(family=family, random_effects=["site"]).fit(table)
    posterior, count = fit.to_arviz()["posterior"], 4_000_000
    spread = np.sqrt(posterior["sigma_site"] ** 2 + 1 / posterior.get("dispersion", np.inf))
    expected = np.log(stats.lognorm.pdf(count, spread, scale=np.exp(posterior["intercept"])).mean())
    assert fit.log_predictive({"site": [99], "count": [count]})[0] == pytest.approx(
        expected, abs=0.02
    )


def test_where_no_data_bound_a_rate_its_prediction_is_steady():
    table = pd.DataFrame({"kind": [*"ab" * 50, "c"], "count": [*[9, 11] * 50, np.nan]})
    assert regressor().fit(table).predict(table[-1:])[0] == pytest.approx(10, rel=0.3)
    table = pd.DataFrame({"count": [0, 3, 40]})
    assert 10 < regressor(family="negative_binomial").fit(table).predict(table)[0] < 25


def test_imputation():
    visits = simulate_visits(random_state=0)
    visits.loc[visits["region"] == "region_3", "count"] = np.nan
    fit = regressor(**EVERYTHING).set_params(
        random_effects=["region", "age_group"], random_walks=()
    )
    completed = fit.fit(visits).impute(visits, n_draws=2000, random_state=0)
    missing = visits["count"].isna().to_numpy()
    assert (completed[:, ~missing] == visits["count"][~missing].to_numpy()).all()
    assert completed[:, missing].mean() == pytest.approx(
        fit.predict(visits[missing]).mean(), rel=0.03
    )
    # The missing region's rows share its unknown effect, so their total is far from certain.
    region = completed[:, visits["region"] == "region_3"]
    assert region.sum(axis=1).var() > 2 * region.var(axis=0).sum()
    shifted = fit.impute(visits, shift=np.log(2), n_draws=2000, random_state=0)
    assert shifted[:, missing].mean() == pytest.approx(2 * completed[:, missing].mean(), rel=0.02)
    assert_frame_equal(fit.summary(), fit.fit(visits.dropna()).summary())


SEPARATED = TABLE.assign(count=TABLE["count"] * (TABLE["site"] > 0) * (TABLE["sex"] == "F"))
HUGE = make_table(scale=1e8)
SEASONS = pd.DataFrame({"a": np.arange(300) % 5, "t": np.arange(300) // 5}).assign(
    month=lambda f: f["t"] % 12,
    year=lambda f: f["t"] // 12,
    count=lambda f: np.random.default_rng(0).poisson(
        1e5 * np.exp(np.sin(f["t"] / 9) + np.cos(f["a"] * f["month"]) / 5)
    ),
)
HARD = {
    "no overdispersion or excess zeros": (TABLE, EVERYTHING),
    "no events in a level and a category": (SEPARATED, EVERYTHING),
    "the same, Poisson": (SEPARATED, TERMS),
    "no events at all": (TABLE.assign(count=0), EVERYTHING),
    "two levels and one": (TABLE.assign(one=1), {"random_effects": ["sex", "one"]}),
    "collinear and constant": (TABLE.assign(x2=2 * TABLE["x"], c=7, t=TABLE["year"]), EVERYTHING),
    "badly scaled": (TABLE.assign(x=1e-30 * TABLE["x"], z=np.exp(9 * TABLE["x"])), EVERYTHING),
    "zero exposure": (pd.concat([TABLE, TABLE[:9].assign(exposure=0, count=0, site=77)]), TERMS),
    "huge counts": (HUGE, TERMS),
    "huge counts, everything": (HUGE, EVERYTHING),
    "an effect per row": (TABLE.assign(row=range(600)), {"random_effects": ["site", "row"]}),
    "rare events": (make_table(scale=0.03), EVERYTHING),
    "predicted zeros that are not there": (TABLE, {"zero_inflated": ["x", "sex"], **TERMS}),
    "seasons": (SEASONS, {"random_effects": ["a", ("a", "month")], "random_walks": ["t", "year"]}),
    "one row": (TABLE[:1], {"family": "negative_binomial", "zero_inflated": True}),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_tables_converge(case):
    table, parameters = HARD[case]
    fit = regressor(**parameters, max_sweeps=20_000).fit(table)
    assert fit.converged_
    assert np.isfinite(fit.summary().loc[:, "mean":]).all(axis=None)
    assert np.isfinite([*fit.predict_interval(table).ravel(), fit.score(table)]).all()
    if table["count"].sum() > 100:
        assert fit.predict(table).sum() == pytest.approx(table["count"].sum(), rel=0.1)


def with_value(column, value):
    table = TABLE.astype({column: object})
    table.loc[4, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "parameters", "message"),
    [
        (with_value("count", -1), {}, "'count' is negative in row 4"),
        (with_value("exposure", 0), {}, "'exposure' is zero although there are events in row 4"),
        (with_value("x", np.nan), {}, "'x' is missing .* row 4"),
        (with_value("sex", None), {}, "'sex' has no label in row 4"),
        (with_value("site", None), TERMS, "'site' has no label in row 4"),
        (TABLE.assign(id=[f"p{i}" for i in range(600)]), {}, "'id' has 600 different values"),
        (TABLE, {"random_effects": ["ward"]}, "no column 'ward'"),
        (TABLE, {"fixed_effects": ["count"]}, "'count' is an outcome"),
        (TABLE, {"random_walks": ["sex"]}, "'sex' is not a date.*ordered categorical"),
        (TABLE.assign(year=1), TERMS, "at least two times"),
        (TABLE.assign(count=np.nan), {}, "No row has both"),
        (TABLE, {"family": "gamma"}, "family must be"),
        (TABLE, {"exposure": np.ones(600)}, "name or position"),
        (TABLE, {"priors__rate_mean": 2}, "Give both"),
    ],
)
def test_bad_input(table, parameters, message):
    with pytest.raises(ValueError, match=message):
        regressor().set_params(**parameters).fit(table)


def test_fractions_warn_and_unseen_categories_are_named(model):
    with pytest.warns(UserWarning, match="`exposure`"):
        regressor().fit(TABLE, TABLE["count"] / 3)
    with pytest.raises(ValueError, match="'sex' has categories that fit did not see, 'X'"):
        model.predict(with_value("sex", "X"))
