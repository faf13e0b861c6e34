"""The user's three tables, and errors that say which one is at fault."""

import os
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.records.identifiers import as_identifiers, plain_spelling
from bhpm_sk.tables.columns import ColumnMap, assign_roles, find_column
from bhpm_sk.tables.dates import Days, as_days
from bhpm_sk.tables.frames import Table, to_pandas
from bhpm_sk.tables.lookup import Lookup
from bhpm_sk.tables.reading import read_table
from bhpm_sk.tables.validation import RowError, refuse

#: Each table's required and optional columns.
ROLES = {
    "episodes": (["patient", "treatment", "start", "end"], []),
    "events": (["patient", "outcome", "date"], ["outcome_group"]),
    "patients": (["patient"], ["birth_date", "observed_from", "observed_to"]),
}
#: In a part of a larger table, this column holds each row's position in the whole.
POSITION = "__position__"
MAX_ROWS = 2**31 - 3

_DATES = {"start", "end", "date", "birth_date", "observed_from", "observed_to"}


def is_path(table: object) -> bool:
    """Tell a file's name from a table."""
    return isinstance(table, str | os.PathLike)


def load(table: Table, name: str) -> pd.DataFrame:
    """Return a frame, given one or its file."""
    return read_table(table) if is_path(table) else to_pandas(table, name)


def find_roles(
    name: str, headers: Iterable[Hashable], columns: ColumnMap | None
) -> dict[str, Hashable]:
    """Find the columns of one of the three tables."""
    known = sorted({role for roles in ROLES.values() for role in (*roles[0], *roles[1])})
    if unknown := [role for role in columns or {} if role not in known]:
        raise ValueError(f"The keys of `columns` must be among {known}; got {unknown}.")
    headers, (required, optional) = list(headers), ROLES[name]
    mapping = {role: to for role, to in (columns or {}).items() if role in required + optional}
    if isinstance(aliases := mapping.get("patient"), list | tuple):
        present = [alias for alias in aliases if find_column(headers, alias) is not None]
        mapping["patient"] = (present or aliases)[0]
    try:
        roles = assign_roles(headers, required, optional, mapping)
    except ValueError as error:
        # In a file without a header, the names of the columns are a patient's values.
        if not any(find_column(headers, mapping.get(role, role)) for role in required):
            raise ValueError(
                f"The {name} table has none of the columns "
                f"{[mapping.get(role, role) for role in required]}. It needs a header, and "
                "`columns` to give any other names."
            ) from None
        raise ValueError(f"In the {name} table: {error}") from None
    return {role: names[0] for role, names in roles.items()}


class Source:
    """One of the three tables, whose errors name it."""

    def __init__(self, name: str, table: Table, columns: ColumnMap | None) -> None:
        self.name = name
        self.frame = load(table, name)
        if len(self.frame) > MAX_ROWS:
            raise ValueError(
                f"The {name} table has over {MAX_ROWS:,} rows. Use PartitionedRecords."
            )
        self.roles = find_roles(name, self.frame.columns, columns)
        self.is_from_file = is_path(table)
        with self.blamed():
            self.identifiers = as_identifiers(self["patient"])

    def __getitem__(self, role: str) -> pd.Series:
        return self.frame[self.roles[role]]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Make errors about rows name this table."""
        try:
            yield
        except RowError as error:
            rows = error.rows
            if POSITION in self.frame:
                rows = np.sort(self.frame[POSITION].to_numpy()[rows])
            raise RowError(rows, error.column, error.problem, error.advice, self.name) from None

    def refuse(
        self, at_fault: NDArray[np.bool_], role: str, problem: str, advice: str = ""
    ) -> None:
        """Raise if any row is at fault."""
        with self.blamed():
            refuse(at_fault, self.roles[role], problem, advice)

    def dates(self, day_first: bool | None) -> dict[str, Days]:
        """Return the table's columns of dates."""
        with self.blamed():
            columns = {role: self[role] for role in self.roles if role in _DATES}
            return as_days(columns, day_first, open_ended=["end", "observed_to"])

    def find_patients(self, cohort: Lookup) -> NDArray[np.int32]:
        """Return each row's position among the known patients, or -1."""
        found = cohort.find(self.identifiers)
        if self.identifiers.dtype.kind != "i" and (unknown := found < 0).any():
            plain = Lookup(plain_spelling(cohort.known))
            unknown[unknown] = plain.find(plain_spelling(self.identifiers[unknown])) >= 0
            problem = "matches a patient only if letter case and leading zeros are ignored"
            self.refuse(unknown, "patient", problem, "Spell identifiers alike in all tables.")
        return found


def match_identifier_types(sources: list[Source]) -> None:
    """Refuse numbers beside text, unless the numbers are only how a file was read."""
    sources = [source for source in sources if len(source.frame)]
    texts = [source for source in sources if source.identifiers.dtype.kind != "i"]
    for source in sources:
        if texts and source not in texts:
            if not source.is_from_file:
                source.refuse(
                    np.ones(len(source.frame), dtype=bool),
                    "patient",
                    f"has numbers, which cannot match the text in the {texts[0].name} table,",
                    "Give the identifiers one type.",
                )
            source.identifiers = source.identifiers.astype(str)
