"""The transformer from a row of counts per patient to the table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bhpm_sk.records.accounting import UNSEEN_TREATMENT, accounts_table
from bhpm_sk.records.aggregator import Aggregator
from bhpm_sk.records.strata import Cohort, Strata, as_names, code_strata
from bhpm_sk.records.tally import (
    Tally,
    check_table_size,
    merge_groups,
    order_treatments,
    positions_among,
)
from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import ColumnMap, assign_roles, require_column
from bhpm_sk.tables.frames import Table, to_pandas
from bhpm_sk.tables.labels import encode, encode_columns, is_ordered, sum_by, sum_in_order


class CountAggregator(Aggregator):
    """Add up a frame that has a row per patient or period, and a count column per outcome.

    The frame needs the columns ``treatment`` and ``exposure``. If patients have several rows,
    give it a column ``patient``, and split it with `sklearn.model_selection.GroupKFold`.

    Parameters
    ----------
    outcomes : list of str, or dict
        The count columns, or a map from each one to its outcome group.
    strata : list of str, default=()
        The columns to stratify by. A missing value is the stratum ``"missing"``.
    covariates, stratifier
        As for `PersonTimeAggregator`.
    columns : dict, optional
        Other names for ``treatment``, ``exposure`` and ``patient``.

    Attributes
    ----------
    treatments_, outcomes_, accounting_, balance_, stratifier_
        As for `PersonTimeAggregator`.
    """

    def __init__(
        self,
        outcomes: Sequence[Hashable] | Mapping[Hashable, Hashable] = (),
        strata: Sequence[Hashable] = (),
        *,
        covariates: Sequence[Hashable] = (),
        stratifier: Any = None,
        columns: ColumnMap | None = None,
    ) -> None:
        self.outcomes = outcomes
        self.strata = strata
        self.covariates = covariates
        self.stratifier = stratifier
        self.columns = columns

    def _fit(self, X: Table) -> pd.DataFrame:
        frame, strata, balance = to_pandas(X).reset_index(drop=True), Strata.of(self), None
        if not (names := as_names("outcomes", self.outcomes)):
            raise ValueError("List the count columns in `outcomes`, so that no other is counted.")
        given = self.outcomes if isinstance(self.outcomes, Mapping) else {}
        groups = merge_groups([pd.Series({name: given.get(name, "all") for name in names})])
        column = frame[self._roles(frame)["treatment"]]
        if strata.covariates:
            treatments = encode(column)
            at_entry = pd.DataFrame({"treatment": treatments.levels[treatments.codes]})
            strata, balance = self._learn_strata(strata, Cohort(frame, at_entry))
        tally = self._tally(frame, strata, groups.index)
        if tally.cells.empty:
            raise ValueError("No row has any exposure.")

        order = column.cat.categories if is_ordered(column) else None
        self.treatments_ = order_treatments(tally.cells["treatment"], order)
        self.outcomes_, self._groups, self._strata = groups.index, groups, strata
        self.stratifier_, self.balance_ = strata.stratifier, balance
        self.accounting_ = self._accounts(frame)
        return tally.to_table(self.treatments_, groups)

    def _apply(self, X: Table) -> tuple[pd.DataFrame, pd.DataFrame]:
        frame = to_pandas(X)
        tally = self._tally(frame, self._strata, self.outcomes_)
        return tally.to_table(self.treatments_, self._groups), self._accounts(frame)

    def _roles(self, frame: pd.DataFrame) -> dict[str, Hashable]:
        roles = assign_roles(frame.columns, ["treatment", "exposure"], ["patient"], self.columns)
        return {role: names[0] for role, names in roles.items()}

    def _tally(self, frame: pd.DataFrame, strata: Strata, outcomes: pd.Index) -> Tally:
        roles = self._roles(frame)
        exposure = validation.as_exposures(frame[roles["exposure"]])
        treatments = encode_columns(frame, [roles["treatment"]], strict=True)
        patient_columns = [roles["patient"]] if "patient" in roles else []
        stratum, labels = code_strata(strata.assign(frame.drop(columns=patient_columns)))
        cell, cells = pd.factorize(treatments.codes * len(labels) + stratum)
        check_table_size(len(cells), len(outcomes))
        patient_in_cell = np.arange(len(frame))
        if patient_columns:
            patient_in_cell = encode(frame[roles["patient"]]).codes * len(cells) + cell

        totals = np.zeros((len(cells), len(outcomes), 3))
        for position, outcome in enumerate(outcomes):
            counts = validation.as_counts(frame[require_column(frame.columns, outcome)])
            validation.refuse_events_without_exposure(counts, exposure, roles["exposure"])
            rows = np.flatnonzero(counts)
            first_rows = rows[np.unique(patient_in_cell[rows], return_index=True)[1]]
            totals[:, position, 0] = sum_by(cell[rows], counts[rows], len(cells))
            totals[:, position, 1] = np.bincount(cell[first_rows], minlength=len(cells))
        treatment, stratum = np.divmod(cells, max(len(labels), 1))
        labels = labels.iloc[stratum].assign(treatment=treatments.levels[treatment].tolist())
        time = sum_in_order(cell, exposure, len(cells))
        return Tally(labels, time, outcomes, totals).take(np.flatnonzero(time))

    def _accounts(self, frame: pd.DataFrame) -> pd.DataFrame:
        roles = self._roles(frame)
        exposed = validation.as_exposures(frame[roles["exposure"]]) > 0
        treatments = encode(frame[roles["treatment"]])
        seen = positions_among(self.treatments_, treatments.levels)[treatments.codes] >= 0
        reasons = {
            "used": exposed & seen,
            "no exposure": ~exposed,
            UNSEEN_TREATMENT: exposed & ~seen,
        }
        return accounts_table(X={reason: rows.sum() for reason, rows in reasons.items()})
