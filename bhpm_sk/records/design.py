"""A study's rules, validated and in the form that the sweep takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.parameters import check_choice, check_integer
from bhpm_sk.records import _sweep
from bhpm_sk.records.coding import CodedRecords
from bhpm_sk.records.strata import MISSING
from bhpm_sk.tables.dates import NO_DATE, as_day

_MOST_DAYS = 100_000


@dataclass(frozen=True)
class StudyDesign:
    """Which days are covered, by which treatment, and which events count."""

    rules: dict[str, int]
    counting: int
    look_back: int
    ages: NDArray[np.int32]
    periods: NDArray[np.int32]
    #: The labels of the age bands and calendar periods, where there are any.
    bands: dict[str, list[str]]

    @classmethod
    def of(cls, aggregator: Any, records: Any) -> Self:
        """Collect the rules from an aggregator's parameters and the records' conventions."""

        def days(name: str, default: int) -> int:
            if (value := getattr(aggregator, name)) is None:
                return default
            check_integer(name, value, 0, _MOST_DAYS)
            return int(value)

        def choice(name: str, options: Any) -> int:
            check_choice(name, getattr(aggregator, name), [o.name.lower() for o in options])
            return int(options[getattr(aggregator, name).upper()])

        start, end = aggregator.study_start, aggregator.study_end
        rules = {
            "design": choice("design", _sweep.Design),
            "overlap": choice("overlap", _sweep.Overlap),
            "start_days": days("start_days", records.start_days),
            "lag_days": days("lag_days", records.lag_days),
            "washout_days": days("washout_days", -1),
            "study_start": -NO_DATE if start is None else as_day("study_start", start),
            "study_end": NO_DATE if end is None else as_day("study_end", end, end_of_year=True),
        }
        if rules["study_end"] < rules["study_start"]:
            raise ValueError(f"study_end, {end!r}, is before study_start, {start!r}.")
        ever = isinstance(aggregator.prior_outcome_days, str)
        if ever:
            check_choice("prior_outcome_days", aggregator.prior_outcome_days, ["ever"])

        ages = _edges("age_bands", aggregator.age_bands, _as_age)
        periods = _edges("calendar_periods", aggregator.calendar_periods, as_day)
        bands = {"age_band": [*_year_labels(ages), MISSING]} if ages else {}
        if periods:
            bands["period"] = _period_labels(periods)
        return cls(
            rules=rules,
            counting=choice("events", _sweep.Counting),
            look_back=NO_DATE if ever else days("prior_outcome_days", -1),
            ages=np.array(ages, dtype=np.int32),
            periods=np.array(periods or [-NO_DATE], dtype=np.int32),
            bands=bands,
        )

    def check_records(self, records: CodedRecords) -> None:
        """Refuse records that lack a date which the rules need."""
        for role, is_needed, reason in (
            ("birth_date", len(self.ages), "age_bands"),
            ("observed_from", self.rules["washout_days"] >= 0, "washout_days"),
        ):
            if is_needed and role not in records.given_dates:
                raise ValueError(f"{reason} needs the column {role!r} in the patients table.")
        is_endless = self.rules["design"] == _sweep.Design.INTENTION_TO_TREAT
        if is_endless and self.rules["study_end"] == NO_DATE and NO_DATE in records.dates[2]:
            raise ValueError(
                "design='intention_to_treat' follows patients beyond their treatment, so it needs "
                "study_end, or 'observed_to' for everyone in the patients table."
            )


def _as_age(name: str, age: Any) -> int:
    check_integer(f"Each of {name}", age, 0, 150)
    return int(age)


def _edges(name: str, values: object, convert: Any) -> list[int]:
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ValueError(f"{name} must be a list of where each one starts; got {values!r}.")
    edges = [convert(name, value) for value in values]
    if any(later <= earlier for earlier, later in pairwise(edges)):
        raise ValueError(f"{name} must increase; got {values!r}.")
    return edges


def _year_labels(starts: list[int]) -> list[str]:
    closed = [f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in pairwise(starts)]
    return [*closed, f"{starts[-1]}+"]


def _period_labels(days: list[int]) -> list[str]:
    starts, day = np.array(days, dtype="M8[D]"), np.timedelta64(1, "D")
    if pd.DatetimeIndex(starts).is_year_start.all():
        return _year_labels(pd.DatetimeIndex(starts).year.tolist())
    return [*(f"{a} to {b - day}" for a, b in pairwise(starts)), f"{starts[-1]}+"]
