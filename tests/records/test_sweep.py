"""The sweep against other people's tables, a day-by-day enumeration, and its own identities."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from day_by_day import enumerate_days, random_tables
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from bhpm_sk import PatientRecords, PersonTimeAggregator
from bhpm_sk.datasets import simulate_cohort

BANDS = {"age_bands": [3, 4, 5], "calendar_periods": [2000, 2001], "time_unit": "days"}
CELL = ["treatment", "cluster", "outcome"]
TOTALS = ["count", "exposure", "patients_with_event"]


def random_rules(seed):
    options = {
        "events": ["first", "distinct", "all"],
        "start_days": [0, 1, 9],
        "lag_days": [0, 1, 30],
        "overlap": ["combination", "latest", "each"],
        "design": ["as_treated", "as_treated", "first_treatment", "intention_to_treat"],
        "washout_days": [None, None, 10, 40],
        "prior_outcome_days": [None, None, 10, "ever"],
        "study_start": [None, date(2000, 2, 29)],
        "study_end": [None, date(2001, 3, 1)],
    }
    rng = np.random.default_rng(seed)
    return {name: values[rng.integers(len(values))] for name, values in options.items()}


def rows(accounts):
    return accounts.set_index(["table", "reason"])["rows"]


@pytest.mark.parametrize("seed", range(60))
def test_against_a_day_by_day_enumeration(seed):
    tables, rules = random_tables(seed), random_rules(seed)
    aggregator = PersonTimeAggregator(["sex"], **BANDS, **rules)
    records = PatientRecords(*tables)
    table = aggregator.fit_transform(records)
    expected, n_counted = enumerate_days(*tables, rules)
    assert {row[:3]: row[3:] for row in table[CELL + TOTALS].itertuples(index=False)} == expected

    accounts = rows(aggregator.accounting_)
    assert accounts["events", "counted"] == n_counted
    assert (accounts["episodes"].sum(), accounts["events"].sum()) == tuple(map(len, tables[:2]))
    assert accounts.min() >= 0
    assert_frame_equal(aggregator.account(records), aggregator.accounting_)
    assert_frame_equal(aggregator.transform(records), table)


@pytest.mark.parametrize("seed", range(8))
def test_bands_add_up_and_so_do_partitions_and_order_is_irrelevant(seed):
    tables, rules = random_tables(seed), random_rules(seed) | {"time_unit": "days"}
    records = PatientRecords(*tables)
    bands = {"age_bands": [0, 4, 5], "calendar_periods": [1990, "2000-04-06"]}
    aggregator = PersonTimeAggregator(["sex"], **bands, **rules)
    table = aggregator.fit_transform(records)

    def totals(table, by):
        return table.groupby(by)[TOTALS[:2]].sum()

    unsplit, by = PersonTimeAggregator(**rules).fit_transform(records), ["treatment", "outcome"]
    assert_frame_equal(totals(table, by), totals(unsplit, by))

    parts = [records[i::3] for i in range(3)]
    assert_frame_equal(
        totals(pd.concat(map(aggregator.transform, parts)), CELL), totals(table, CELL)
    )

    shuffled = PatientRecords(*(frame.sample(frac=1, random_state=seed) for frame in tables))
    assert_frame_equal(aggregator.fit_transform(shuffled), table)


def test_threads_change_nothing():
    records = PatientRecords(*simulate_cohort(n_patients=50_000, random_state=0))
    one, three = (PersonTimeAggregator(["sex"], n_jobs=n) for n in (1, 3))
    assert_frame_equal(one.fit_transform(records), three.fit_transform(records))
    assert_frame_equal(one.accounting_, three.accounting_)


def test_birthdays_in_every_century():
    births = pd.date_range("1896-01-01", "2104-12-31", freq="5D").union(
        ["1896-02-29", "2096-02-29"]
    )
    births = pd.DatetimeIndex(births)
    patients = pd.DataFrame({"patient": range(len(births)), "birth_date": births})
    episodes = patients.assign(treatment=1, start=births, end=births + pd.Timedelta(days=2000))
    events = patients[:1].assign(outcome="x", date=births[0])
    aggregator = PersonTimeAggregator(age_bands=[0, 1, 4], start_days=0, time_unit="days")
    table = aggregator.fit_transform(PatientRecords(episodes, events[:1], patients))

    def days_to(age):
        first = pd.to_datetime({"year": births.year + age, "month": births.month, "day": 1})
        return ((pd.DatetimeIndex(first) - births).days + births.day - 1).to_numpy().sum()

    lost_to_event = [(date(1897, 1, 1) - date(1896, 1, 2)).days, 1095]
    assert (table["exposure"][:2] + lost_to_event).tolist() == [days_to(1), days_to(4) - days_to(1)]


@pytest.mark.parametrize(
    ("events", "count", "days"),
    [
        ("all", "events_all", "days_all"),
        ("distinct", "events_distinct_days", "days_all"),
        ("first", "events_first", "days_first"),
    ],
)
def test_the_cdisc_trial(reference_data, events, count, days):
    folder = reference_data / "cdisc_pilot"
    records = PatientRecords.from_adam(folder / "adsl.xpt", folder / "adae.xpt")
    aggregator = PersonTimeAggregator(["SEX"], lag_days=0, events=events, time_unit="days")
    table = aggregator.fit_transform(records)
    expected = pd.read_csv(folder / "expected_lag0.csv")
    expected = expected.sort_values(["SEX", "TRT01A", "AEBODSYS", "AEDECOD"])
    assert_array_equal(
        table[["treatment", "SEX", "outcome_group", "outcome", "count", "exposure"]],
        expected[["TRT01A", "SEX", "AEBODSYS", "AEDECOD", count, days]],
    )
    accounts = rows(aggregator.accounting_)["events"]
    assert accounts[["no date", "no covered day"]].tolist() == [11, 54 + 35]
    assert accounts["counted"] + accounts["repeat"] == 1091


def test_adam_frames_straight_from_pandas_and_the_conventions_of_trials(reference_data):
    paths = [reference_data / "cdisc_pilot" / name for name in ("adsl.xpt", "adae.xpt")]
    from_files = PatientRecords.from_adam(*paths)
    from_frames = PatientRecords.from_adam(*(pd.read_sas(path, encoding=None) for path in paths))
    assert_frame_equal(
        PersonTimeAggregator(["SEX", "AGEGR1"]).fit_transform(from_frames),
        PersonTimeAggregator(["SEX", "AGEGR1"], start_days=0, lag_days=30).fit_transform(
            from_files
        ),
    )
    assert (from_files.patients["TRT01AN"] == 0).sum() == 86


@pytest.mark.parametrize("events", ["all", "first"])
@pytest.mark.parametrize(("name", "lag"), [("", 0), ("_lag90_clipped", 90)])
def test_eunomia(reference_data, name, lag, events):
    folder = reference_data / "eunomia"
    columns = {"patient": "person_id", "treatment": "drug"}
    if lag:
        columns |= {"observed_from": "obs_start", "observed_to": "obs_end"}
    files = [folder / f"{table}.csv" for table in ("drug_era", "condition_era", "person")]
    table = PersonTimeAggregator(
        ["sex"],
        age_bands=[0, 5, 18, 45, 65],
        start_days=0,
        lag_days=lag,
        overlap="each",
        events=events,
        time_unit="days",
    ).fit_transform(PatientRecords(*files, columns))
    expected = pd.read_csv(folder / f"expected_each_drug_birthday{name}.csv")
    keys = ["sex", "age_band", "outcome_group", "outcome"]
    assert sorted(table[["treatment", *keys, "count", "exposure"]].to_numpy().tolist()) == sorted(
        expected[["drug", *keys, f"events_{events}", f"days_{events}"]].to_numpy().tolist()
    )
