"""The aggregators with strata, in pipelines and under cross-validation."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.cluster import DBSCAN, Birch, KMeans
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    CountAggregator,
    PatientRecords,
    PersonTimeAggregator,
    PropensityStrata,
)
from bhpm_sk.datasets import simulate_cohort

N = 3001


def cohort(arms=2):
    episodes, events, patients = simulate_cohort(n_patients=N, random_state=0)
    rng = np.random.default_rng(0)
    patients["bmi"] = rng.normal(27, 4, N)
    patients.loc[:9, "bmi"], patients.loc[10, "bmi"] = np.nan, 400.123
    if arms == 3:
        is_male = episodes["patient"].isin(patients["patient"][patients["sex"] == "M"])
        episodes.loc[rng.random(len(episodes)) < 0.15 + 0.3 * is_male, "treatment"] = "third"
    return [
        f.assign(patient="NHS-number" + f["patient"].astype(str))
        for f in (episodes, events, patients)
    ]


RECORDS = PatientRecords(*cohort())


def model(**parameters):
    return BayesianHierarchicalPoisson(**{"baseline": "old", "random_state": 0, **parameters})


class Arrays(pickle.Pickler):
    """Collects every array that a pickle would hold."""

    def __init__(self, file):
        super().__init__(file)
        self.arrays = []

    def reducer_override(self, value):
        if isinstance(value, np.ndarray):
            self.arrays.append(value)
        return NotImplemented


@pytest.mark.parametrize(
    ("stratifier", "arms"),
    [(KMeans(4), 2), (PropensityStrata(5), 2), (PropensityStrata(5), 3), (GaussianMixture(3), 2)],
)
def test_a_fitted_pipeline_holds_nothing_of_any_patient(stratifier, arms, tmp_path):
    aggregator = PersonTimeAggregator(covariates=["age", "bmi", "sex"], stratifier=stratifier)
    pipeline = make_pipeline(aggregator, model()).fit(PatientRecords(*cohort(arms)))
    with (tmp_path / "fit").open("wb") as file:
        pickler = Arrays(file)
        pickler.dump(pipeline)
    assert b"NHS-number" not in (tmp_path / "fit").read_bytes()
    assert not [a.shape for a in pickler.arrays if any(N - 30 <= size <= N for size in a.shape)]
    centres = getattr(aggregator.stratifier_[-1], "cluster_centers_", np.zeros(1))
    assert centres.max() < 5, "the outlier has a cluster of their own"


@pytest.mark.parametrize("arms", [2, 3])
def test_propensity_strata_balance_the_covariates(arms):
    aggregator = PersonTimeAggregator(covariates=["age", "sex"], stratifier=PropensityStrata(12))
    balance = aggregator.fit(PatientRecords(*cohort(arms))).balance_
    assert balance["smd"].abs().max() > 0.7
    assert balance["smd_within_strata"].abs().max() < 0.1
    assert len(balance) == 3 * arms


def test_balance_by_hand():
    frame = pd.DataFrame({"treatment": [0, 0, 1, 0, 1, 1], "x": [0, 2, 2, 10, 12, 12]})
    frame = frame.assign(site=list("aaabbb"), exposure=1, falls=0)
    balance = CountAggregator(["falls"], ["site"], covariates=["x"]).fit(frame).balance_
    scale = np.sqrt((np.var([0, 2, 10]) + np.var([2, 12, 12])) / 2)
    assert_allclose(balance.iloc[1, 2:].astype(float), np.array([14 / 3, 1.5]) / scale)


@pytest.mark.parametrize(
    ("stratifier", "labels"),
    [
        (KMeans(2), [1, 2, "missing"]),
        (make_pipeline(StandardScaler(), KMeans(2)), [1, 2, "missing"]),
        (KBinsDiscretizer(2, strategy="kmeans"), ["1-1", "1-2", "2-1", "missing"]),
    ],
)
def test_learnt_strata_lose_nobody_and_ignore_the_order_of_rows(stratifier, labels):
    aggregator = PersonTimeAggregator(covariates=["age", "bmi"], stratifier=stratifier)
    table = aggregator.fit_transform(RECORDS)
    assert set(table["stratum"]) >= {*labels} - {"1-2"}
    unsplit = PersonTimeAggregator().fit_transform(RECORDS)
    assert_allclose(table[["count", "exposure"]].sum(), unsplit[["count", "exposure"]].sum())
    assert_frame_equal(aggregator.transform(RECORDS), table)
    assert_frame_equal(aggregator.fit_transform(RECORDS[::-1]), table)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"stratifier": KMeans()}, "needs `covariates`"),
        ({"stratifier": DBSCAN(), "covariates": ["age"]}, "assign new patients"),
        ({"stratifier": Birch(), "covariates": ["age"]}, "keeps patients' rows"),
        ({"stratifier": StandardScaler(), "covariates": ["age"]}, "must number its strata"),
        ({"covariates": ["birth_date"]}, "holds dates"),
        ({"strata": ["patient"]}, "other than the identifier"),
        ({"strata": ["bmi"]}, "like an identifier"),
        ({"age_bands": [65, 0]}, "must increase"),
        ({"age_bands": [120]}, "No patient has a covered day"),
        ({"lag_days": -1}, "lag_days must be"),
        ({"events": "last"}, "events must be one of"),
        ({"study_start": "soon"}, "study_start needs a year or a date"),
        ({"study_start": 2020, "study_end": 2019}, "before study_start"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PersonTimeAggregator(**parameters).fit(RECORDS)


@pytest.mark.parametrize(
    "parameters", [{"age_bands": [0]}, {"washout_days": 9}, {"design": "intention_to_treat"}]
)
def test_rules_say_which_date_they_lack(parameters):
    with pytest.raises(ValueError, match="in the patients table"):
        PersonTimeAggregator(**parameters).fit(PatientRecords(*cohort()[:2]))


def test_attrition():
    def day(number):
        return pd.Timestamp("2020") + pd.to_timedelta(number, unit="D")

    episodes = {"patient": [1, 2, 2, 3, 4, 5], "treatment": [1, 1, 2, 1, 1, 2]}
    episodes |= {"start": day([5, 50, 50, 50, 50, 50]), "end": day([90, 90, 90, 50, 90, 90])}
    events = {"patient": [4, 5], "outcome": ["x", "y"], "date": day([50, 60])}
    records = PatientRecords(episodes, events, {"patient": range(6), "observed_from": day(0)})
    rules = {"design": "first_treatment", "washout_days": 30, "prior_outcome_days": "ever"}
    assert PersonTimeAggregator(**rules).fit(records).attrition_.fillna("").to_numpy().tolist() == [
        ["all patients", "", 0, 6],
        ["no treatment episode", "", 1, 5],
        ["not a new user", "", 1, 4],
        ["started several treatments at once", "", 1, 3],
        ["no covered day", "", 1, 2],
        ["had the outcome before", "x", 1, 1],
        ["had the outcome before", "y", 0, 2],
    ]


@pytest.mark.parametrize(
    ("arms", "baseline"),
    [(np.array([10, 2]), 2), (pd.Categorical(["a", "z"], ["z", "a"], ordered=True), "z")],
)
def test_the_baseline_is_still_found_beside_the_combination(arms, baseline):
    episodes, events, _ = cohort()
    episodes["treatment"] = arms[(episodes["treatment"] == "old").to_numpy(int)]
    pipeline = make_pipeline(PersonTimeAggregator(lag_days=90), model(baseline=None))
    pipeline.fit(records := PatientRecords(episodes, events))
    assert pipeline[0].treatments_[-1] == "Combination"
    assert pipeline[-1].baseline_ == baseline
    assert len(pipeline.predict(records)) == len(pipeline[:-1].transform(records)) == 36


def test_what_fit_did_not_see_is_left_out_and_counted():
    episodes, events, patients = cohort(arms=3)
    seen = episodes[episodes["treatment"] != "third"], events[events["outcome"] != "outcome_02"]
    pipeline = make_pipeline(PersonTimeAggregator(["sex"], events="all"), model())
    pipeline.fit(PatientRecords(*seen, patients[patients["sex"] == "F"]))
    records = PatientRecords(episodes, events, patients)
    table, accounts = pipeline[0].transform(records), pipeline[0].account(records)
    accounts = accounts.set_index(["table", "reason"])["rows"]
    assert set(table["treatment"]) == {"new", "old"}
    assert accounts["episodes", "treatment not seen in fit"] == len(episodes) - len(seen[0])
    assert accounts["events", "counted"] == table["count"].sum()
    assert accounts["events", "outcome not seen in fit"] > 0
    assert accounts["events"].sum() == len(events)
    assert np.isfinite(pipeline.score(records))


def test_a_search_finds_that_age_matters():
    aggregator = PersonTimeAggregator(covariates=["age"], stratifier=PropensityStrata())
    grid = {"persontimeaggregator__stratifier__n_strata": [1, 3]}
    search = GridSearchCV(make_pipeline(aggregator, model()), grid, cv=2, error_score="raise")
    search.fit(PatientRecords(*simulate_cohort(n_outcomes=3, random_state=0)))
    assert search.best_index_ == 1


def test_cross_validating_the_cdisc_trial(reference_data):
    folder = reference_data / "cdisc_pilot"
    records = PatientRecords.from_adam(folder / "adsl.xpt", folder / "adae.xpt")
    pipeline = make_pipeline(PersonTimeAggregator(["RACE"]), model(baseline="Placebo"))
    folds = KFold(3, shuffle=True, random_state=0)
    assert (cross_val_score(pipeline, records, cv=folds, error_score="raise") > 0).all()


def test_counts_per_patient_give_the_same_table():
    episodes, events, patients = cohort()
    periods = episodes.merge(patients).assign(
        exposure=lambda f: (f["end"] - f["start"]).dt.days + 1
    )
    during = periods.reset_index().merge(events).query("start <= date <= end")
    counts = pd.crosstab(during["index"], during["outcome"]).reindex(periods.index, fill_value=0)
    groups = dict(zip(events["outcome"], events["outcome_group"], strict=True))
    aggregator = CountAggregator(groups, ["sex"])
    rules = {"events": "all", "start_days": 0, "time_unit": "days"}
    assert_frame_equal(
        aggregator.fit_transform(frame := periods.join(counts)),
        PersonTimeAggregator(["sex"], **rules).fit_transform(RECORDS),
    )
    other = aggregator.account(frame.replace("new", "newer"))
    assert other["rows"].tolist() == [
        sum(frame["treatment"] == "old"),
        0,
        sum(frame["treatment"] == "new"),
    ]
    assert cross_val_score(make_pipeline(aggregator, model()), frame, cv=2).shape == (2,)
    with pytest.raises(ValueError, match="'outcome_01' is missing"):
        aggregator.fit(frame.assign(outcome_01=np.nan))
    with pytest.raises(ValueError, match="List the count columns"):
        CountAggregator().fit(frame)
