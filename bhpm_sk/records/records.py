"""Patient records that scikit-learn can split."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.parameters import check_choice
from bhpm_sk.records import extracts
from bhpm_sk.records.coding import CodedRecords, code_records
from bhpm_sk.records.sources import Source, load, match_identifier_types
from bhpm_sk.tables.columns import ColumnMap
from bhpm_sk.tables.frames import Table

Result = TypeVar("Result")


def positions(key: Any, size: int) -> NDArray[np.intp]:
    """Resolve an index, which scikit-learn passes as ``(indices, Ellipsis)``."""
    return np.atleast_1d(np.arange(size)[key])


class PatientRecords:
    """Treatment episodes, events and patients, validated and linked.

    The records are indexed by patient, so that every scikit-learn splitter splits by patient.
    Patients are in the order of the `patients` table or, without it, of their identifiers.

    Each table is a pandas or Polars frame, an Arrow table, or a file for `read_table`.

    Parameters
    ----------
    episodes : table or path
        ``patient, treatment, start, end``. An episode without an end runs to ``observed_to``.
    events : table or path
        ``patient, outcome, date`` and optionally ``outcome_group``.
    patients : table or path, optional
        ``patient`` and optionally ``birth_date, observed_from, observed_to`` and any
        covariates. If given, it defines the cohort; by default everyone with an episode is in.
    columns : dict, optional
        Other names for those columns, as in ``{"treatment": "drug"}``. If the tables call the
        identifier differently, give ``"patient"`` a list of its names.
    day_first : bool, optional
        Whether 01/02/2020 is in February. Needed only if no date in a table settles it.

    Attributes
    ----------
    start_days, lag_days : int
        The source's conventions, which `PersonTimeAggregator` follows by default: 0 and 30
        for a trial from ADaM, and otherwise 1 and 0.
    """

    def __init__(
        self,
        episodes: Table,
        events: Table,
        patients: Table | None = None,
        columns: ColumnMap | None = None,
        *,
        day_first: bool | None = None,
    ) -> None:
        check_choice("day_first", day_first, [None, True, False])
        sources = [Source("episodes", episodes, columns), Source("events", events, columns)]
        cohort = None if patients is None else Source("patients", patients, columns)
        match_identifier_types([*sources, cohort] if cohort else sources)
        self._coded = code_records(sources[0], sources[1], cohort, day_first)
        self.start_days, self.lag_days = 1, 0

    @classmethod
    def from_adam(
        cls,
        adsl: Table,
        adae: Table,
        columns: ColumnMap | None = None,
        *,
        day_first: bool | None = None,
    ) -> Self:
        """Read a trial's safety population from CDISC ADaM.

        The patients are the subjects with ``SAFFL="Y"``, with ADSL's columns as covariates.
        The outcomes are the terms that have an event with ``TRTEMFL="Y"``.

        Parameters
        ----------
        adsl, adae : table or path
            With ``USUBJID, TRT01A, TRTSDT, TRTEDT`` and ``USUBJID, AEDECOD, AEBODSYS, ASTDT``.
        columns : dict, optional
            Other or further columns, as in ``{"observed_to": "EOSDT"}``.
        day_first : bool, optional
            As for `PatientRecords`.

        Returns
        -------
        PatientRecords
        """
        columns = {**extracts.ADAM_COLUMNS, **(columns or {})}
        tables, emergent = extracts.split_adam(load(adsl, "adsl"), load(adae, "adae"), columns)
        records = cls(*tables, columns, day_first=day_first)
        groups = records._coded.groups
        records._coded = replace(records._coded, groups=groups[groups.index.isin(emergent)])
        records.start_days, records.lag_days = 0, 30
        return records

    @classmethod
    def from_joined(
        cls,
        extract: Table,
        covariates: Sequence[Hashable] = (),
        columns: ColumnMap | None = None,
        *,
        day_first: bool | None = None,
    ) -> Self:
        """Read one table in which an episode is repeated on the row of each event.

        Parameters
        ----------
        extract : table or path
            With the columns of all three tables. An episode without events needs a row
            whose outcome and date are empty.
        covariates : list of str, default=()
            The further columns that describe the patient.
        columns, day_first
            As for `PatientRecords`.

        Returns
        -------
        PatientRecords
        """
        tables = extracts.split_joined(load(extract, "extract"), covariates, columns)
        return cls(*tables, columns, day_first=day_first)

    @property
    def patients(self) -> pd.DataFrame:
        """The covariates in the records' order, indexed by identifier: for ``groups=``."""
        return self._coded.covariates.set_axis(pd.Index(self._coded.identifiers))

    @property
    def shape(self) -> tuple[int]:
        """The number of patients."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self._coded.identifiers)

    def __getitem__(self, key: Any) -> Self:
        subset = copy(self)
        subset._coded = self._coded.take(positions(key, len(self)))
        return subset

    def __repr__(self) -> str:
        episodes, events = len(self._coded.episodes.rows), len(self._coded.events.rows)
        return f"<PatientRecords: {len(self):,} patients, {episodes:,} episodes, {events:,} events>"

    def _map(self, function: Callable[[CodedRecords], Result]) -> list[Result]:
        """Apply a function to each part of the records; these have one."""
        return [function(self._coded)]
