"""Running the compiled sweep over one part of the records, and labelling what it counts."""

from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.records import _sweep
from bhpm_sk.records.accounting import Ledger
from bhpm_sk.records.coding import CodedRecords
from bhpm_sk.records.design import StudyDesign
from bhpm_sk.records.strata import Cohort, Strata, code_strata
from bhpm_sk.records.tally import COMBINATION, Tally, check_table_size, positions_among
from bhpm_sk.tables.columns import find_column, require_column
from bhpm_sk.tables.dates import NO_DATE
from bhpm_sk.threads import count_threads

_FEWEST_PATIENTS_PER_THREAD = 20_000


class Part(NamedTuple):
    """What one part of the records adds to the table and to the accounts."""

    tally: Tally
    ledger: Ledger
    groups: pd.Series
    treatment_order: pd.Index | None


@dataclass(frozen=True)
class Sweeper:
    """The rules and strata to sweep by. After `fit` it also has the treatments to report."""

    design: StudyDesign
    strata: Strata
    n_jobs: int | None
    treatments: pd.Index | None = None

    def count(self, records: CodedRecords) -> Part:
        """Count events and person-time."""
        patients = records.covariates
        if self.strata.is_learnt:
            patients = self._with_age(records, self._entries(records))
        stratum, strata = code_strata(self.strata.assign(patients))
        sweeps, _ = self._run(records, stratum, len(strata))

        def total(name: str, at: Any = slice(None)) -> Any:
            return np.sum([np.asarray(getattr(sweep, name))[at] for sweep in sweeps], axis=0)

        occupied = np.flatnonzero(total("days"))
        cells = self._label(records, occupied, strata)
        outcomes, treatments = records.events.levels, records.episodes.levels
        days, totals = total("days", occupied), total("totals", occupied)[:, :, :3]
        tally = Tally(cells, days.astype(float), outcomes, totals.astype(float))
        ledger = Ledger(
            statuses=total("statuses"),
            fates=pd.DataFrame(total("fates"), index=outcomes),
            prior_patients=pd.Series(total("prior_patients"), index=outcomes),
            used_episodes=pd.Series(total("used_episodes"), index=treatments),
            n_episodes=len(records.episodes.rows),
            unknown_episodes=int(records.episodes.start[0]),
            unknown_events=int(records.events.start[0]),
        )
        is_present = total("fates").any(axis=1)
        is_present[records.events.rows[: ledger.unknown_events, 0]] = True
        groups = records.groups[records.groups.index.isin(outcomes[is_present])]
        return Part(tally, ledger, groups, records.treatment_order)

    def cohort(self, records: CodedRecords, most: int | None = None) -> Cohort:
        """Describe the patients who are followed, as they enter; at `most` a fixed sample."""
        entries = self._entries(records)
        followed = np.flatnonzero(entries[:, 0] >= 0)
        if most is not None and len(followed) > most:
            hashes = pd.util.hash_pandas_object(records.identifiers.iloc[followed], index=False)
            followed = followed[np.argsort(hashes.to_numpy())[:most]]
        patients = self._with_age(records, entries).iloc[followed]
        at_entry = self._label(records, entries[followed, 0], pd.DataFrame(index=[0]))
        names = _require_covariates(patients, [*self.strata.columns, *self.strata.covariates])
        return Cohort(patients[names].reset_index(drop=True), at_entry)

    def _entries(self, records: CodedRecords) -> NDArray[np.int32]:
        """Return each patient's first cell, without strata, and first covered day."""
        no_events = replace(records.events, start=np.zeros_like(records.events.start))
        stratum = np.zeros(len(records.identifiers), dtype=np.intp)
        return self._run(replace(records, events=no_events), stratum, 1)[1]

    def _with_age(self, records: CodedRecords, entries: NDArray[np.int32]) -> pd.DataFrame:
        """Add the covariate "age" at entry, if there are births and no such column."""
        patients, birth = records.covariates, records.dates[0]
        if "birth_date" not in records.given_dates or find_column(patients.columns, "age"):
            return patients
        is_known = (entries[:, 0] >= 0) & (birth != NO_DATE)
        return patients.assign(age=np.where(is_known, (entries[:, 1] - birth) / 365.25, np.nan))

    def _shape(self, records: CodedRecords, n_strata: int) -> tuple[int, int, int, int]:
        n_treatments = len(records.episodes.levels) + 1
        return n_treatments, max(n_strata, 1), len(self.design.ages) + 1, len(self.design.periods)

    def _run(
        self, records: CodedRecords, stratum: NDArray[np.intp], n_strata: int
    ) -> tuple[list[Any], NDArray[np.int32]]:
        design, episodes, events = self.design, records.episodes, records.events
        design.check_records(records)
        n_treatments, *within = self._shape(records, n_strata)
        size = within[0] * within[1] * within[2]
        check_table_size(n_treatments * size, len(events.levels))
        is_reported = np.ones(n_treatments, dtype=np.uint8)
        if self.treatments is not None:
            is_reported[:] = positions_among(self.treatments, _treatments(records)) >= 0
        first_cell = stratum * (within[1] * within[2])
        entries = np.zeros((len(stratum), 2), dtype=np.int32)
        most_episodes, most_events = episodes.longest, events.longest

        def run(start: int, stop: int) -> Any:
            follow_up = _sweep.FollowUp(
                design.rules, n_treatments - 1, size, design.ages, design.periods, most_episodes
            )
            sweep = _sweep.Sweep(
                follow_up,
                design.counting,
                design.look_back,
                np.repeat(is_reported, size),
                len(events.levels),
                most_events,
            )
            sweep.run(
                episodes.start[start : stop + 1],
                episodes.rows,
                events.start[start : stop + 1],
                events.rows,
                records.dates[:, start:stop],
                first_cell[start:stop],
                entries[start:stop],
            )
            return sweep

        # Each thread has its own totals, so a large table gets fewer.
        n_threads = min(
            count_threads(self.n_jobs),
            len(stratum) // _FEWEST_PATIENTS_PER_THREAD + 1,
            len(events.rows) // max(n_treatments * size * len(events.levels), 1) + 1,
        )
        edges = np.linspace(0, len(stratum), n_threads + 1).astype(int)
        with ThreadPoolExecutor(n_threads) as threads:
            return list(threads.map(run, edges[:-1], edges[1:])), entries

    def _label(
        self, records: CodedRecords, cells: NDArray[Any], strata: pd.DataFrame
    ) -> pd.DataFrame:
        treatment, stratum, *codes = np.unravel_index(cells, self._shape(records, len(strata)))
        treatments = _treatments(records)
        if treatments.has_duplicates and (treatment == len(treatments) - 1).any():
            raise ValueError(
                f"A treatment is called {COMBINATION!r}, which is the name for days on several "
                "treatments. Rename it."
            )
        labels = strata.iloc[stratum].reset_index(drop=True)
        labels.insert(0, "treatment", pd.Series(treatments[treatment], dtype=object))
        for name, code in zip(("age_band", "period"), codes, strict=True):
            if bands := self.design.bands.get(name):
                labels[name] = pd.Categorical.from_codes(code, bands, ordered=True)
        return labels


def _treatments(records: CodedRecords) -> pd.Index:
    return pd.Index([*records.episodes.levels.tolist(), COMBINATION], dtype=object)


def _require_covariates(patients: pd.DataFrame, names: Sequence[Hashable]) -> list[Hashable]:
    hint = "Strata and covariates are columns of the patients table, other than the identifier."
    return list(dict.fromkeys(require_column(patients.columns, name, hint) for name in names))
