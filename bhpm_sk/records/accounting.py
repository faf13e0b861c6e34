"""What became of each input row and each patient."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.records._sweep import Fate, Status
from bhpm_sk.records.design import StudyDesign
from bhpm_sk.records.tally import positions_among

UNSEEN_TREATMENT = "treatment not seen in fit"


@dataclass(frozen=True)
class Ledger:
    """The sweep's counts of patients and rows, by outcome or treatment where `fit` matters."""

    statuses: NDArray[np.int64]
    fates: pd.DataFrame
    prior_patients: pd.Series
    used_episodes: pd.Series
    n_episodes: int
    unknown_episodes: int
    unknown_events: int

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        """Add up the ledgers of several parts of the records."""

        def add(a: Any, b: Any) -> Any:
            return a.add(b, fill_value=0) if isinstance(a, pd.Series | pd.DataFrame) else a + b

        return cls(*(reduce(add, (getattr(p, field.name) for p in parts)) for field in fields(cls)))

    def accounts(self, treatments: pd.Index, outcomes: pd.Index) -> pd.DataFrame:
        """Return the number of input rows by reason, given what `fit` saw."""
        used = self.used_episodes.sum()
        seen = self.used_episodes[positions_among(treatments, self.used_episodes.index) >= 0].sum()
        fates = self.fates.sum()
        of_seen = self.fates[positions_among(outcomes, self.fates.index) >= 0].sum()
        covered = [Fate.COUNTED, Fate.REPEAT, Fate.PRIOR_OUTCOME, Fate.UNSEEN_TREATMENT]
        return accounts_table(
            episodes={
                "used": seen,
                "unknown patient": self.unknown_episodes,
                "no covered day": self.n_episodes - self.unknown_episodes - used,
                UNSEEN_TREATMENT: used - seen,
            },
            events={
                "counted": of_seen[Fate.COUNTED],
                "unknown patient": self.unknown_events,
                "no date": fates[Fate.UNDATED],
                "no covered day": fates[Fate.UNCOVERED],
                "outcome not seen in fit": (fates - of_seen)[covered].sum(),
                "had the outcome before": of_seen[Fate.PRIOR_OUTCOME],
                "repeat": of_seen[Fate.REPEAT],
                UNSEEN_TREATMENT: of_seen[Fate.UNSEEN_TREATMENT],
            },
        )

    def attrition(self, design: StudyDesign, outcomes: pd.Index) -> pd.DataFrame:
        """Return how many patients each rule removed, in the order of applying them."""
        rules = {"no treatment episode": Status.NO_EPISODE}
        if design.rules["washout_days"] >= 0:
            rules["not a new user"] = Status.NOT_A_NEW_USER
        if design.rules["design"]:
            rules["started several treatments at once"] = Status.SEVERAL_FIRST_TREATMENTS
        rules["no covered day"] = Status.NO_COVERED_DAY
        remaining = int(self.statuses.sum())
        rows: list[tuple[str, object, int, int]] = [("all patients", None, 0, remaining)]
        for rule, status in rules.items():
            remaining -= int(self.statuses[status])
            rows.append((rule, None, int(self.statuses[status]), remaining))
        for outcome in outcomes if design.look_back >= 0 else []:
            removed = int(self.prior_patients[outcome])
            rows.append(("had the outcome before", outcome, removed, remaining - removed))
        return pd.DataFrame(rows, columns=["rule", "outcome", "removed", "remaining"])


def accounts_table(**tables: dict[str, Any]) -> pd.DataFrame:
    """Lay out each table's number of rows by reason."""
    rows = [(table, why, int(n)) for table, counts in tables.items() for why, n in counts.items()]
    return pd.DataFrame(rows, columns=["table", "reason", "rows"])
