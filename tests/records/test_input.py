"""Records as they really come give the clean result, or an error that names no patient."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from bhpm_sk import PatientRecords, PersonTimeAggregator
from bhpm_sk.datasets import simulate_cohort

COHORT = simulate_cohort(n_patients=300, n_outcomes=5, random_state=0)
NAMED = [frame.assign(patient="NHS" + frame["patient"].astype(str)) for frame in COHORT]


def aggregate(records):
    return PersonTimeAggregator(["sex"], age_bands=[0, 65]).fit_transform(records)


CLEAN = aggregate(PatientRecords(*COHORT))


def spelt(frame, spelling):
    dates = frame.select_dtypes("datetime")
    return frame.assign(**{name: dates[name].dt.strftime(spelling) for name in dates})


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda f: pl.from_pandas(f.astype({"patient": str})).with_columns(
            pl.col(pl.Datetime).cast(pl.Date), pl.col(pl.String).cast(pl.Categorical)
        ),
        lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
        lambda f: f.astype(object),
        lambda f: f.astype({"patient": float}).rename(columns=str.upper),
        lambda f: f.assign(patient=f["patient"] * 987_654_321_987 - 5),
        lambda f: f.set_axis([0] * len(f)),
        lambda f: f.apply(
            lambda c: (
                (c + pd.Timedelta("23h")).dt.tz_localize("-05:00") if c.dtype.kind == "M" else c
            )
        ),
    ],
)
def test_frames(convert):
    assert_frame_equal(aggregate(PatientRecords(*map(convert, COHORT))), CLEAN)


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT23:30:00-05:00", "%d/%m/%Y", "%m/%d/%Y"],
        *["%d.%m.%Y 08:15", "%m/%d/%Y 1:05 PM", "%d%b%Y", "%d%b%Y:00:00:00", "%d-%b-%Y"],
        *["%B %d, %Y", "%a %d %B %Y"],
    ],
)
def test_dates_in_files(spelling, tmp_path):
    paths = [tmp_path / f"{i}.csv" for i in range(3)]
    for frame, path in zip(COHORT, paths, strict=True):
        spelt(frame, spelling).to_csv(path, sep=";", index=False)
    assert_frame_equal(aggregate(PatientRecords(*paths)), CLEAN)


@pytest.mark.parametrize(("suffix", "write"), [("parquet", "to_parquet"), ("xlsx", "to_excel")])
def test_other_files(suffix, write, tmp_path):
    paths = [tmp_path / f"{i}.{suffix}" for i in range(3)]
    for frame, path in zip(NAMED, paths, strict=True):
        getattr(frame, write)(path, index=False)
    assert_frame_equal(aggregate(PatientRecords(*paths)), CLEAN)


def tiny(start="2020-01-02", end="2020-03-04", date="2020-02-03"):
    episodes = {"patient": [1], "treatment": [1], "start": [start], "end": [end]}
    return episodes, {"patient": [1], "outcome": ["x"], "date": [date]}


def days(records):
    aggregator = PersonTimeAggregator(events="all", start_days=0, time_unit="days")
    return aggregator.fit_transform(records)["exposure"].item()


def test_day_and_month_are_never_guessed():
    tables = tiny("02/01/2020", "04/03/2020")
    with pytest.raises(ValueError, match=r"'start' of the episodes.*day or the month.*day_first="):
        PatientRecords(*tables)
    assert days(PatientRecords(*tables, day_first=True)) == 63
    assert days(PatientRecords(*tables, day_first=False)) == 63 - 30 + 30
    assert days(PatientRecords(*tiny("02/01/2020", "13/01/2020"))) == 12
    with pytest.raises(ValueError, match="does not have the day first"):
        PatientRecords(*tiny("01/13/2020", "14/01/2020"))


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("13/01/20", "two digits"),
        ("13-Jan-20", "two digits"),
        ("2020-01", "part of a date"),
        (43831, "a number"),
        ("2019-02-29", "not a date"),
        ("1753-01-01", "outside the years"),
        (None, "missing"),
    ],
)
def test_what_is_no_date(start, message):
    with pytest.raises(ValueError, match=f"'start' of the episodes table.*{message}"):
        PatientRecords(*tiny(start))


@pytest.mark.parametrize("end", [None, "", "NA", "9999-12-31"])
def test_an_open_end_runs_to_the_end_of_observation(end):
    assert (
        days(PatientRecords(*tiny(end=end), {"patient": [1], "observed_to": ["2020-01-31"]})) == 30
    )
    with pytest.raises(ValueError, match=r"'end' of the episodes table is missing.*observed_to"):
        PatientRecords(*tiny(end=end))


def changed(table, column, value, row=7):
    tables = [frame.copy() for frame in NAMED]
    tables[table].loc[row, column] = value
    return tables


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (changed(0, "end", pd.Timestamp("2001")), "'end' of the episodes table is before.* row 7 "),
        (changed(2, "birth_date", pd.Timestamp("2030")), "'start' of the episodes.*birth_date.* 7"),
        (changed(2, "patient", "NHS1"), "of the patients table has different values.*rows 0, 7 "),
        (changed(2, "observed_to", pd.Timestamp("1990")), "'observed_to' of the patients.*row 7 "),
        (changed(1, "patient", None), "'patient' of the events table is missing in row 7 "),
        (changed(1, "patient", "nhs1"), "'patient' of the events table.*letter case.*row 7 "),
        (changed(1, "outcome", " "), "'outcome' of the events table has no label in row 7 "),
        (changed(1, "outcome_group", "other"), "'outcome_group' of the events table.*another"),
        (changed(0, "treatment", "New"), "'treatment' of the episodes table.*only in case"),
        ([NAMED[0], COHORT[1], NAMED[2]], "'patient' of the events table has numbers.*rows 0, 1"),
        ([NAMED[0].drop(columns="end"), *NAMED[1:]], "episodes table: There is no column 'end'"),
        ([NAMED[0].set_axis(NAMED[0].iloc[0], axis=1), *NAMED[1:]], "needs a header"),
    ],
)
def test_bad_records(tables, message):
    with pytest.raises(ValueError, match=message) as error:
        PatientRecords(*tables)
    assert "nhs" not in str(error.value).lower()
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


def test_identical_rows_of_a_patient_are_one_and_tables_may_name_the_identifier_differently():
    episodes, events, patients = COHORT
    records = PatientRecords(
        episodes.rename(columns={"patient": "id"}),
        events,
        pd.concat([patients, patients[:9]]),
        {"patient": ["id", "patient"]},
    )
    assert_frame_equal(aggregate(records), CLEAN)
    assert records.patients.index.tolist() == patients["patient"].tolist()
    assert repr(records[:2]).startswith("<PatientRecords: 2 patients")


def test_a_file_whose_identifiers_happen_to_be_numbers_matches_text(tmp_path):
    episodes, events, patients = COHORT
    events.to_csv(tmp_path / "events.csv", index=False)
    as_text = [frame.astype({"patient": str}) for frame in (episodes, patients)]
    assert_frame_equal(
        aggregate(PatientRecords(as_text[0], tmp_path / "events.csv", as_text[1])), CLEAN
    )
    padded = [frame.assign(patient=frame["patient"].str.zfill(3)) for frame in as_text]
    with pytest.raises(ValueError, match="leading zeros"):
        PatientRecords(padded[0], tmp_path / "events.csv", padded[1])


def test_a_joined_extract():
    episodes, events, patients = COHORT
    events = pd.concat([events, events[:20]])  # true repeats on one day
    extract = (
        episodes.merge(events, how="left").merge(patients).assign(note=lambda f: range(len(f)))
    )
    aggregator = PersonTimeAggregator(["sex"], age_bands=[0, 65], events="all")
    assert_frame_equal(
        aggregator.fit_transform(PatientRecords.from_joined(extract, ["sex"])),
        aggregator.fit_transform(PatientRecords(episodes, events, patients)),
    )
    with pytest.warns(UserWarning, match="inner join"):
        PatientRecords.from_joined(extract.dropna())


def test_indexing():
    records = PatientRecords(*COHORT)
    aggregator = PersonTimeAggregator(time_unit="days").fit(records)
    is_female = (records.patients["sex"] == "F").to_numpy()
    once = aggregator.transform(records[is_female])
    twice = aggregator.transform(records[np.flatnonzero(is_female).repeat(2), ...])
    assert (twice[["count", "exposure"]] == 2 * once[["count", "exposure"]]).all(axis=None)
    assert aggregator.transform(records[:0]).shape == (0, 7)
    assert aggregator.transform(PatientRecords(COHORT[0], COHORT[1][:0]))["count"].sum() == 0
