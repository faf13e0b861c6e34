"""The transformer from patient records to events and person-time."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import pandas as pd

from bhpm_sk.parameters import check_choice
from bhpm_sk.records.accounting import Ledger
from bhpm_sk.records.aggregator import Aggregator
from bhpm_sk.records.design import StudyDesign
from bhpm_sk.records.partitioned import PartitionedRecords
from bhpm_sk.records.records import PatientRecords
from bhpm_sk.records.strata import Cohort, Strata
from bhpm_sk.records.sweep import Part, Sweeper
from bhpm_sk.records.tally import Tally, merge_groups, order_treatments

DAYS_PER_UNIT = {"days": 1, "weeks": 7, "months": 365.25 / 12, "years": 365.25}
_MOST_PATIENTS_TO_COLLECT = 2_000_000


class PersonTimeAggregator(Aggregator):
    """Turn `PatientRecords` into events and person-time by treatment, stratum and outcome.

    An episode runs from its start to its end plus `lag_days`, both days included. A patient's
    episodes of one treatment that touch or overlap are one spell. A spell's days are covered,
    except its first `start_days` and those outside the observation period, the study period,
    the age bands or the calendar periods.

    Parameters
    ----------
    strata : list of str, default=()
        Columns of the patients table. A missing value is the stratum ``"missing"``.
    age_bands : list of int, optional
        The age at which each band starts. Patients change band on their birthday.
    calendar_periods : list of int or date, optional
        The year or day on which each period starts.
    events : {"first", "distinct", "all"}, default="first"
        Count a patient's first covered event of an outcome, which ends their time at risk of
        it; or one event per outcome and day; or every row. Repeats are seldom Poisson.
    start_days : int, optional
        By default 1, since an event on the day of a prescription is usually its reason, or
        0 for a trial from ADaM.
    lag_days : int, optional
        By default 0, or 30 for a trial from ADaM.
    overlap : {"combination", "latest", "each"}, default="combination"
        A day on several treatments goes to the treatment ``"Combination"``; or to the spell
        that started last (a tie is a combination); or to each of them.
    design : {"as_treated", "first_treatment", "intention_to_treat"}, default="as_treated"
        Follow every spell; or the first treatment's, until another treatment's days would be
        covered; or the first treatment, whatever follows, to the end of observation.
    washout_days : int, optional
        Follow only new users: from their first episode that starts in the study period after
        this many observed days without any treatment.
    prior_outcome_days : int or "ever", optional
        Leave a patient out of an outcome's rows if they had it within this many days before
        their first covered day.
    study_start, study_end : date or year, optional
        The first and last day of the study.
    covariates : list of str, default=()
        Baseline columns of the patients table, for `stratifier` and `balance_`. If there is
        no column ``"age"``, that name means the age on the first covered day.
    stratifier : estimator, optional
        Learns the column ``stratum`` from `covariates`: `PropensityStrata`, or a scikit-learn
        clusterer or discretiser that can assign new patients.
    time_unit : {"years", "months", "weeks", "days"}, default="years"
        Of ``exposure``. A year is 365.25 days.
    n_jobs : int or None, default=-1
        Threads for the sweep, counted as in joblib.

    Attributes
    ----------
    treatments_, outcomes_ : pandas.Index
        Those that get rows.
    accounting_ : pandas.DataFrame
        `account` of the fitted records.
    attrition_ : pandas.DataFrame
        ``rule, outcome, removed, remaining``: the patients that each rule removed in turn.
    balance_ : pandas.DataFrame or None
        With `covariates`: the standardised mean difference between the patients who entered
        on each treatment and the rest, overall (``smd``) and ``smd_within_strata``.
    stratifier_ : estimator or None
        The fitted stratifier, with any encoding before it and without per-patient labels.
    """

    def __init__(
        self,
        strata: Sequence[Hashable] = (),
        *,
        age_bands: Sequence[int] | None = None,
        calendar_periods: Sequence[Any] | None = None,
        events: Literal["first", "distinct", "all"] = "first",
        start_days: int | None = None,
        lag_days: int | None = None,
        overlap: Literal["combination", "latest", "each"] = "combination",
        design: Literal["as_treated", "first_treatment", "intention_to_treat"] = "as_treated",
        washout_days: int | None = None,
        prior_outcome_days: int | Literal["ever"] | None = None,
        study_start: Any = None,
        study_end: Any = None,
        covariates: Sequence[Hashable] = (),
        stratifier: Any = None,
        time_unit: Literal["years", "months", "weeks", "days"] = "years",
        n_jobs: int | None = -1,
    ) -> None:
        self.strata = strata
        self.age_bands = age_bands
        self.calendar_periods = calendar_periods
        self.events = events
        self.start_days = start_days
        self.lag_days = lag_days
        self.overlap = overlap
        self.design = design
        self.washout_days = washout_days
        self.prior_outcome_days = prior_outcome_days
        self.study_start = study_start
        self.study_end = study_end
        self.covariates = covariates
        self.stratifier = stratifier
        self.time_unit = time_unit
        self.n_jobs = n_jobs

    def _fit(self, X: Any) -> pd.DataFrame:
        records = _check_records(X)
        check_choice("time_unit", self.time_unit, list(DAYS_PER_UNIT))
        design = StudyDesign.of(self, records)
        sweeper, balance = Sweeper(design, Strata.of(self, design.bands), self.n_jobs), None
        if sweeper.strata.covariates:
            strata, balance = self._learn_strata(sweeper.strata, _cohort(sweeper, records))
            sweeper = replace(sweeper, strata=strata)

        parts = records._map(sweeper.count)
        groups = merge_groups([part.groups for part in parts])
        tally, ledger = _add_up(parts, groups.index)
        attrition = ledger.attrition(design, groups.index)
        if tally.cells.empty:
            steps = attrition[attrition["outcome"].isna()].drop(columns="outcome")
            raise ValueError(f"No patient has a covered day:\n{steps.to_string(index=False)}")
        if groups.empty:
            raise ValueError("There are no events, and so no outcomes to count.")

        self.treatments_ = order_treatments(tally.cells["treatment"], parts[0].treatment_order)
        self.outcomes_, self._groups = groups.index, groups
        self._sweeper = replace(sweeper, treatments=self.treatments_)
        self._used_treatments = ledger.used_episodes.index[ledger.used_episodes > 0]
        self._unit = DAYS_PER_UNIT[self.time_unit]
        self.stratifier_, self.balance_ = sweeper.strata.stratifier, balance
        self.attrition_ = attrition
        table, self.accounting_ = self._report(tally, ledger)
        return table

    def _apply(self, X: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        return self._report(*_add_up(_check_records(X)._map(self._sweeper.count), self.outcomes_))

    def _report(self, tally: Tally, ledger: Ledger) -> tuple[pd.DataFrame, pd.DataFrame]:
        table = tally.to_table(self.treatments_, self._groups, self._unit)
        return table, ledger.accounts(self._used_treatments, self.outcomes_)


def _check_records(X: object) -> PatientRecords | PartitionedRecords:
    if not isinstance(X, PatientRecords | PartitionedRecords):
        raise TypeError(
            f"X must be PatientRecords, not {type(X).__name__}. For one table of episodes and "
            "events, see PatientRecords.from_joined; for counts per patient, CountAggregator."
        )
    return X


def _cohort(sweeper: Sweeper, records: PatientRecords | PartitionedRecords) -> Cohort:
    most = None
    if isinstance(records, PartitionedRecords):
        most = _MOST_PATIENTS_TO_COLLECT // len(records)
    parts = records._map(partial(sweeper.cohort, most=most))
    return Cohort(*(pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True)))


def _add_up(parts: list[Part], outcomes: pd.Index) -> tuple[Tally, Ledger]:
    tally = Tally.sum([part.tally for part in parts], outcomes)
    return tally, Ledger.sum([part.ledger for part in parts])
