"""Labelled totals, which add up over parts of the records and unfold into the table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.tables.labels import combine, encode, name_some, sum_by

COMBINATION = "Combination"
MAX_TABLE_ROWS = 50_000_000


def check_table_size(n_cells: int, n_outcomes: int) -> None:
    """Refuse to count into a table that would exhaust the memory."""
    if n_cells * max(n_outcomes, 1) > MAX_TABLE_ROWS:
        raise ValueError(
            f"{n_cells:,} combinations of treatment and strata and {n_outcomes:,} outcomes make "
            f"more than the limit of {MAX_TABLE_ROWS:,} rows. Use fewer strata or outcomes."
        )


@dataclass(frozen=True)
class Tally:
    """Totals by cell (a treatment and its strata) and outcome."""

    cells: pd.DataFrame
    time: NDArray[np.float64]  # by cell: the exposure of an outcome that nobody had
    outcomes: pd.Index
    totals: NDArray[np.float64]  # indexed [cell, outcome, (events, patients, time lost)]

    @classmethod
    def sum(cls, parts: Sequence[Self], outcomes: pd.Index) -> Self:
        """Add up tallies for the given outcomes."""
        cells = pd.concat([part.cells for part in parts], ignore_index=True)
        cell = cells.groupby(list(cells), sort=False).ngroup().to_numpy()
        distinct = cells.drop_duplicates().reset_index(drop=True)
        check_table_size(len(distinct), len(outcomes))
        totals = np.zeros((len(distinct), len(outcomes), 3))
        ends = np.cumsum([len(part.cells) for part in parts])
        for part, rows in zip(parts, np.split(cell, ends[:-1]), strict=True):
            columns = positions_among(outcomes, part.outcomes)
            totals[rows[:, None], columns[columns >= 0]] += part.totals[:, columns >= 0]
        time = sum_by(cell, np.concatenate([part.time for part in parts]), len(distinct))
        return cls(distinct, time, outcomes, totals)

    def take(self, cells: NDArray[np.intp]) -> Self:
        """Select cells."""
        return replace(
            self, cells=self.cells.iloc[cells], time=self.time[cells], totals=self.totals[cells]
        )

    def to_table(self, treatments: pd.Index, groups: pd.Series, unit: float = 1) -> pd.DataFrame:
        """Return a row for each outcome in each cell of the given treatments."""
        arm = positions_among(treatments, pd.Index(self.cells["treatment"]))
        strata: dict[Hashable, pd.Series] = dict(self.cells.drop(columns="treatment").items())
        coded = [encode(column) for column in strata.values()]
        order = np.lexsort([arm, *(labels.codes for labels in reversed(coded))])
        order = order[arm[order] >= 0]

        cell = np.repeat(order, len(self.outcomes))
        outcome = np.tile(np.arange(len(self.outcomes)), len(order))
        events, patients, lost = self.totals[cell, outcome].T
        clusters = combine(coded) if coded else None
        return pd.DataFrame(
            {
                "cluster": clusters.levels.astype(str)[clusters.codes[cell]] if clusters else "all",
                "outcome_group": groups.array[outcome],
                "outcome": self.outcomes[outcome],
                "treatment": treatments[arm[cell]],
                "count": events.astype(np.int64),
                "exposure": (self.time[cell] - lost) / unit,
                **{name: column.infer_objects().array[cell] for name, column in strata.items()},
                "patients_with_event": patients.astype(np.int64),
            }
        )


def positions_among(known: pd.Index, labels: pd.Index) -> NDArray[np.intp]:
    """Return each label's position in `known`, or -1."""
    plain = pd.Index(known.tolist()) if isinstance(known, pd.CategoricalIndex) else known
    return encode(pd.Series(labels.tolist())).codes_among(plain).clip(min=-1)


def order_treatments(present: pd.Series, order: pd.Index | None) -> pd.Index:
    """Sort treatments, in a type from which `baseline=None` finds what it would have before."""
    labels = present.drop_duplicates().tolist()
    is_added = COMBINATION in labels and (order is None or COMBINATION not in order)
    extra = [COMBINATION] if is_added else []
    single = encode(pd.Series([label for label in labels if label not in extra])).levels
    if order is None and not (extra and single.dtype.kind in "biuf"):
        return pd.Index([*single, *extra])
    categories = [*(single if order is None else order), *extra]
    return pd.CategoricalIndex(labels, categories, ordered=True).sort_values()


def merge_groups(parts: Sequence[pd.Series]) -> pd.Series:
    """Join the parts' maps from outcome to group, sorted by group and outcome."""
    groups = pd.concat([part for part in parts if len(part)] or parts[:1])
    pairs = pd.DataFrame({"group": groups.array, "outcome": groups.index}).drop_duplicates()
    if (twice := pairs["outcome"].duplicated()).any():
        raise ValueError(
            f"The events table puts {name_some(pairs['outcome'][twice].tolist())} in more than "
            "one outcome group. Each outcome belongs to one group."
        )
    pairs = pairs.iloc[np.lexsort([encode(pairs[name]).codes for name in ("outcome", "group")])]
    return pd.Series(pairs["group"].array, index=pd.Index(pairs["outcome"].array))
