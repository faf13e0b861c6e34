"""From the user's tables to validated arrays, in order of patient."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.records._arrange import sort_by_patient
from bhpm_sk.records.sources import POSITION, ROLES, Source
from bhpm_sk.tables.dates import NO_DATE, Days
from bhpm_sk.tables.labels import Labels, encode_columns, group_of_outcome, is_ordered
from bhpm_sk.tables.lookup import Lookup
from bhpm_sk.tables.validation import refuse


@dataclass(frozen=True)
class ByPatient:
    """Rows of a label's code and one or two dates. Patient i has `start[i]` to `start[i + 1]`.

    The rows before `start[0]` are those of unknown patients.
    """

    levels: pd.Index
    start: NDArray[np.int32]
    rows: NDArray[np.int32]

    @property
    def longest(self) -> int:
        """The most rows that any patient has."""
        return int(np.diff(self.start).max(initial=0))

    def take(self, patients: NDArray[np.intp]) -> Self:
        """Select patients."""
        sizes = np.diff(self.start)[patients]
        start = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        rows = np.repeat(self.start[patients] - start[:-1], sizes) + np.arange(start[-1])
        return replace(self, start=start, rows=self.rows.take(rows, axis=0))


@dataclass(frozen=True)
class CodedRecords:
    """What the sweep reads."""

    identifiers: pd.Series
    covariates: pd.DataFrame
    dates: Days  # indexed [birth_date, observed_from or observed_to; patient]
    given_dates: frozenset[str]
    episodes: ByPatient
    events: ByPatient
    treatment_order: pd.Index | None  # where the user has given one
    groups: pd.Series  # of the outcomes that may get rows

    def take(self, patients: NDArray[np.intp]) -> Self:
        """Select patients."""
        return replace(
            self,
            identifiers=self.identifiers.iloc[patients],
            covariates=self.covariates.iloc[patients],
            dates=self.dates[:, patients],
            episodes=self.episodes.take(patients),
            events=self.events.take(patients),
        )


def code_records(
    episodes: Source, events: Source, patients: Source | None, day_first: bool | None
) -> CodedRecords:
    """Validate and link the tables."""
    given: dict[str, Days]
    with ThreadPoolExecutor(1) as beside:
        labelling = beside.submit(_code_outcomes, events)
        if patients is None:
            cohort = Lookup(episodes.identifiers.drop_duplicates().sort_values())
            covariates, given = pd.DataFrame(index=range(len(cohort.known))), {}
        else:
            cohort, covariates, given = _code_patients(patients, day_first)
        identifiers = cohort.known
        no_dates = np.full(len(identifiers), NO_DATE, dtype=np.int32)
        dates = np.array([given.get(role, no_dates) for role in ROLES["patients"][1]])
        patient, day = events.find_patients(cohort), events.dates(day_first)["date"]
        outcomes, groups = labelling.result()
        sorting = beside.submit(sort_by_patient, patient, len(identifiers), outcomes.codes, day)
        by_patient = _code_episodes(episodes, cohort, dates, day_first)

    if len(patient) >= 10 and patient.max() < 0 and POSITION not in events.frame:
        warnings.warn("No event belongs to a known patient. Check the identifiers.", stacklevel=3)
    treatments = episodes["treatment"]
    return CodedRecords(
        identifiers=identifiers.reset_index(drop=True),
        covariates=covariates.reset_index(drop=True),
        dates=dates,
        given_dates=frozenset(given),
        episodes=by_patient,
        events=ByPatient(outcomes.levels, *sorting.result()),
        treatment_order=treatments.cat.categories if is_ordered(treatments) else None,
        groups=groups,
    )


def _code_patients(
    patients: Source, day_first: bool | None
) -> tuple[Lookup, pd.DataFrame, dict[str, Days]]:
    dates = patients.dates(day_first)
    if {"observed_from", "observed_to"} <= set(dates):
        start, end = dates["observed_from"], dates["observed_to"]
        backwards = (end < start) & (start != NO_DATE)
        patients.refuse(backwards, "observed_to", "is before the start of observation")
    covariates = patients.frame.drop(columns=[patients.roles["patient"], POSITION], errors="ignore")
    cohort = Lookup(patients.identifiers)
    first = cohort.find(patients.identifiers)
    is_first = first == np.arange(len(first))
    if is_first.all():
        return cohort, covariates, dates

    for name in covariates:
        codes = pd.factorize(covariates[name])[0]
        with patients.blamed():
            refuse(
                np.isin(first, first[codes != codes[first]]),
                name,
                "has different values for one patient",
                "Give each patient one row, with baseline covariates and one observation period.",
            )
    dates = {role: days[is_first] for role, days in dates.items()}
    return Lookup(patients.identifiers[is_first]), covariates[is_first], dates


def _code_episodes(
    episodes: Source, cohort: Lookup, patient_dates: Days, day_first: bool | None
) -> ByPatient:
    with episodes.blamed():
        treatments = encode_columns(episodes.frame, [episodes.roles["treatment"]], strict=True)
    dates = episodes.dates(day_first)
    start, end = dates["start"], dates["end"]
    episodes.refuse(start == NO_DATE, "start", "is missing")
    episodes.refuse(end < start, "end", "is before the start")

    patient, n_patients = episodes.find_patients(cohort), len(cohort.known)
    if n_patients:
        birth, _, observed_to = patient_dates
        known, born = patient >= 0, birth.take(patient)
        is_unborn = known & (start < born) & (born != NO_DATE)
        episodes.refuse(is_unborn, "start", "is before the patient's birth_date")
        if (is_open := known & (end == NO_DATE)).any():
            advice = "An open episode needs the patient's observed_to, in the patients table."
            is_endless = is_open & (observed_to[patient] == NO_DATE)
            episodes.refuse(is_endless, "end", "is missing", advice)
    arranged = sort_by_patient(patient, n_patients, treatments.codes, start, end)
    return ByPatient(treatments.levels, *arranged)


def _code_outcomes(events: Source) -> tuple[Labels, pd.Series]:
    """Return the outcomes, and each one's group."""
    with events.blamed():
        outcomes = encode_columns(events.frame, [events.roles["outcome"]], strict=True)
        if "outcome_group" not in events.roles:
            return outcomes, pd.Series("all", index=outcomes.levels)
        groups = encode_columns(events.frame, [events.roles["outcome_group"]], strict=True)
        group = group_of_outcome(outcomes, groups.codes, events.roles["outcome_group"])
    return outcomes, pd.Series(groups.levels[group], index=outcomes.levels)
