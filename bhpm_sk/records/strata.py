"""Strata of patients: from their columns, and learnt from their covariates."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.parameters import listed
from bhpm_sk.records.stratifiers import assign_stratum, fit_stratifier
from bhpm_sk.tables.columns import LABEL_ROLES, NUMBER_ROLES, require_column, standard_name
from bhpm_sk.tables.labels import encode, refuse_identifiers, refuse_near_duplicates

MISSING = "missing"
LEARNT = "stratum"


class Cohort(NamedTuple):
    """A row per patient: their covariates, and their treatment and bands on entry."""

    covariates: pd.DataFrame
    at_entry: pd.DataFrame


def as_names(name: str, value: Any) -> list[Hashable]:
    """Take one column's name, or several."""
    names = listed(value)
    if not all(isinstance(item, str | int) for item in names):
        raise ValueError(f"{name} must be a list of column names; got {value!r}.")
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Strata:
    """The columns to stratify by, and a stratifier with its covariates."""

    columns: list[Hashable]
    covariates: list[Hashable]
    stratifier: Any = None

    @classmethod
    def of(cls, aggregator: Any, bands: Iterable[str] = ()) -> Self:
        """Collect an aggregator's parameters, and leave the stratifier to `learn`."""
        columns = as_names("strata", () if aggregator.strata is None else aggregator.strata)
        covariates = as_names("covariates", aggregator.covariates)
        taken = {*LABEL_ROLES, *NUMBER_ROLES, *bands}
        if aggregator.stratifier is not None:
            taken.add(LEARNT)
            if not covariates:
                raise ValueError(
                    "A stratifier needs `covariates`. List only what was known before treatment."
                )
        if clashes := [name for name in columns if standard_name(name) in taken]:
            raise ValueError(f"The table has its own column {clashes[0]!r}. Rename that stratum.")
        return cls(columns, covariates)

    @property
    def is_learnt(self) -> bool:
        """Whether there is a fitted stratifier."""
        return self.stratifier is not None

    def learn(self, stratifier: Any, cohort: Cohort) -> Self:
        """Fit a copy of the stratifier, if any, to the patients with all covariates."""
        covariates = self.covariates_of(cohort.covariates)
        for _, column in covariates.select_dtypes(exclude=["number", "bool"]).items():
            refuse_identifiers(column.name, column.nunique(), len(column), "a covariate")
        if stratifier is None:
            return self
        complete = covariates.notna().all(axis="columns").to_numpy()
        treatment = cohort.at_entry["treatment"][complete].astype(str)
        return replace(self, stratifier=fit_stratifier(stratifier, covariates[complete], treatment))

    def covariates_of(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Return the covariates as floats or text."""
        columns = {}
        for name in self.covariates:
            column = patients[require_column(patients.columns, name)]
            if column.dtype.kind in "mM":
                raise ValueError(f"The covariate {name!r} holds dates. Turn them into numbers.")
            if column.dtype.kind in "biuf":
                columns[str(name)] = column.astype(float).replace([np.inf, -np.inf], np.nan)
            else:
                columns[str(name)] = column.astype(str).str.strip().replace("", None)
        return pd.DataFrame(columns, index=patients.index)

    def assign(self, patients: pd.DataFrame) -> pd.DataFrame:
        """Return each patient's strata."""
        hint = "Strata are columns that describe a patient, other than the identifier."
        strata = patients[[require_column(patients.columns, name, hint) for name in self.columns]]
        strata = strata.set_axis(self.columns, axis="columns")
        if self.is_learnt:
            strata[LEARNT] = assign_stratum(self.stratifier, self.covariates_of(patients))
        return strata


def code_strata(strata: pd.DataFrame) -> tuple[NDArray[np.intp], pd.DataFrame]:
    """Return each patient's combination of strata, and the labels of each combination."""
    codes, labels = np.zeros(len(strata), dtype=np.intp), pd.DataFrame(index=[0])
    for name, column in strata.items():
        # One missing value makes floats of a column of integers, and 1.0 is not the label 1.
        if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
            column = column.astype("Int64")
        own = encode(column, missing_label=MISSING)
        refuse_near_duplicates(column, own)
        refuse_identifiers(name, len(own.levels), len(column), "a stratum")
        codes, pairs = pd.factorize(codes * len(own.levels) + own.codes)
        earlier, level = np.divmod(pairs, max(len(own.levels), 1))
        labels = labels.iloc[earlier].reset_index(drop=True)
        labels[name] = pd.Series(own.levels[level].tolist(), dtype=object)
    return codes, labels
