"""From the user's table to validated, integer-coded cells."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import LABEL_ROLES, ColumnMap, assign_roles, find_column
from bhpm_sk.tables.labels import (
    Labels,
    encode,
    encode_columns,
    group_of_outcome,
    is_ordered,
    name_some,
    sum_by,
    sum_in_order,
)

MAX_CELLS = 5_000_000

Roles = Mapping[str, list[Hashable]]


@dataclass(frozen=True)
class Cells:
    """Counts and exposures indexed [arm, pair], with zero exposure where a cell is absent.

    Arm 0 is the baseline and arm t + 1 is ``levels["treatment"][t]``. A pair is a cluster
    and an outcome, and `pairs` holds the codes of each one's labels.
    """

    count: NDArray[np.float64]
    exposure: NDArray[np.float64]
    pairs: dict[str, NDArray[np.intp]]
    levels: dict[str, pd.Index]
    baseline: Hashable

    @property
    def arms(self) -> pd.Index:
        """The labels of all treatments, the baseline first."""
        return self.levels["treatment"].insert(0, self.baseline)

    @property
    def estimable(self) -> NDArray[np.bool_]:
        """Whether each effect has exposure on both sides, in the order of theta."""
        return ((self.exposure[1:] > 0) & (self.exposure[0] > 0)).ravel()

    @property
    def crude_rate(self) -> float:
        """Events per unit of exposure, with half an event added to keep it above zero."""
        return float((self.count.sum() + 0.5) / self.exposure.sum())

    def effect_codes(self) -> dict[str, NDArray[np.intp]]:
        """Return the codes of every non-baseline cell, in the order of theta."""
        n_treatments, n_pairs = self.count[1:].shape
        codes = {key: np.tile(codes, n_treatments) for key, codes in self.pairs.items()}
        return {"treatment": np.repeat(np.arange(n_treatments), n_pairs), **codes}

    def group_of_outcome(self) -> NDArray[np.intp]:
        """Return the code of each outcome's group."""
        groups = np.empty(len(self.levels["outcome"]), dtype=np.intp)
        groups[self.pairs["outcome"]] = self.pairs["outcome_group"]
        return groups


def find_roles(frame: pd.DataFrame, columns: ColumnMap | None, *, has_y: bool) -> Roles:
    """Find the columns of a table to be fitted."""
    required, optional = ["outcome", "treatment", "exposure"], ["cluster", "outcome_group"]
    (optional if has_y else required).append("count")
    return assign_roles(frame.columns, required, optional, columns, composite=["cluster"])


def encode_labels(frame: pd.DataFrame, roles: Roles, *, strict: bool) -> dict[str, Labels]:
    """Code the four label columns; one that is absent has the single label "all"."""
    single = Labels(np.zeros(len(frame), dtype=np.intp), pd.Index(["all"]))
    return {
        role: encode_columns(frame, roles[role], strict=strict) if role in roles else single
        for role in LABEL_ROLES
    }


def collect_cells(
    frame: pd.DataFrame,
    y: ArrayLike | None,
    roles: Roles,
    *,
    baseline: Hashable | None,
    sum_repeated: bool,
    pair_keys: tuple[str, ...],
) -> Cells:
    """Validate a table and arrange it by arm and pair, with pairs sorted by `pair_keys`."""
    if frame.empty:
        raise ValueError("The table has no rows.")
    _check_size(len(frame) if not sum_repeated else 0)
    labels = encode_labels(frame, roles, strict=True)
    exposure_column = roles["exposure"][0]
    exposure = validation.as_exposures(frame[exposure_column])
    counts = validation.as_counts(validation.counts_of(frame, y, roles.get("count", [None])[0]))
    validation.refuse_events_without_exposure(counts, exposure, exposure_column)

    outcomes = labels["outcome"]
    if "outcome_group" in roles:
        group_of_outcome(outcomes, labels["outcome_group"].codes, roles["outcome_group"][0])

    treatments = labels["treatment"]
    reference = _find_baseline(frame[roles["treatment"][0]], treatments.levels, baseline)
    code = treatments.codes
    arm = np.where(code == reference, 0, code + (code < reference))
    sizes = [len(labels[key].levels) for key in pair_keys]
    flat_pairs = np.ravel_multi_index([labels[key].codes for key in pair_keys], sizes)
    distinct_pairs, pair = np.unique(flat_pairs, return_inverse=True)
    shape = len(treatments.levels), len(distinct_pairs)
    _check_size(shape[0] * shape[1])
    cell = arm * shape[1] + pair
    if not sum_repeated:
        _refuse_repeats(frame, cell, roles)
    _warn_of_recurrent_events(frame, counts, outcomes)

    levels = {key: labels[key].levels for key in ("cluster", "outcome_group", "outcome")}
    cells = Cells(
        count=sum_by(cell, counts, shape[0] * shape[1]).reshape(shape),
        exposure=sum_in_order(cell, exposure, shape[0] * shape[1]).reshape(shape),
        pairs=dict(zip(pair_keys, np.unravel_index(distinct_pairs, sizes), strict=True)),
        levels={"treatment": treatments.levels.delete(reference), **levels},
        baseline=treatments.levels.tolist()[reference],
    )
    if not cells.estimable.any():
        raise ValueError(
            f"Nothing can be compared: in column {exposure_column!r}, no cluster and outcome has "
            f"exposure under both the baseline {cells.baseline!r} and another treatment."
        )
    return cells


def _check_size(n_cells: int) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(
            f"The table has {n_cells:,} cells, absent arms included; the limit is {MAX_CELLS:,}. "
            "Use fewer clusters, or fit the outcome groups in several parts."
        )


def _find_baseline(column: pd.Series, treatments: pd.Index, baseline: Hashable | None) -> int:
    choices = name_some(treatments, limit=20)
    if len(treatments) < 2:
        raise ValueError(
            f"Column {column.name!r} needs two treatments or more, not only {choices}."
        )
    if baseline is None:
        if is_ordered(column):
            baseline = column.cat.categories.tolist()[0]
        elif treatments.dtype.kind in "biuf":
            return 0
        else:
            raise ValueError(
                f"Column {column.name!r} has text labels, so say which is the comparator: "
                f"set `baseline` to one of {choices}."
            )
    position = int(encode(pd.Series([baseline], name="baseline")).codes_among(treatments)[0])
    if position < 0:  # beside "Combination", a file's numbers are text, and 0 may be "0.0"
        numbers = pd.to_numeric(pd.Series([baseline, *treatments], dtype=object), errors="coerce")
        equal = np.flatnonzero(numbers[1:] == numbers[0])
        position = int(equal[0]) if len(equal) == 1 else -1
    if position < 0:
        raise ValueError(
            f"The baseline {baseline!r} is not in column {column.name!r}, which has {choices}."
        )
    return position


def _refuse_repeats(frame: pd.DataFrame, cell: NDArray[np.intp], roles: Roles) -> None:
    rows_in_cell = np.bincount(cell)[cell]
    if rows_in_cell.max() == 1:
        return
    repeats = np.flatnonzero(rows_in_cell > 1)[:10_000]
    first = np.flatnonzero(cell == cell[repeats[0]])
    by_cell = frame.iloc[repeats].astype(str).groupby(cell[repeats])
    differing = by_cell.nunique(dropna=False).gt(1).any()
    used = [column for columns in roles.values() for column in columns]
    # The likeliest forgotten stratum is the unused column with fewest values.
    candidates = sorted(
        differing.index[differing],
        key=lambda column: (column in used, frame[column].iloc[repeats].astype(str).nunique()),
    )
    if not candidates:
        cause = "They are identical: drop the copies"
    elif candidates[0] in used:
        cause = f"They differ in column {candidates[0]!r}: check for a missing stratum column"
    else:
        strata = [*roles.get("cluster", []), candidates[0]]
        cause = (
            f"They differ in column {candidates[0]!r}: if that is a stratum, "
            f"pass columns={{'cluster': {strata}}}"
        )
    labels = [column for role in LABEL_ROLES for column in roles.get(role, [])]
    raise ValueError(
        f"One cell is repeated: the columns {labels} are the same in "
        f"{validation.name_rows(first)}. {cause}. To add such rows up, pass repeated='sum'."
    )


def _warn_of_recurrent_events(
    frame: pd.DataFrame, counts: NDArray[np.float64], outcomes: Labels
) -> None:
    column = find_column(frame.columns, "patients_with_event")
    if column is None:
        return
    patients = validation.as_counts(frame[column], allow_missing=True)
    patients = sum_by(outcomes.codes, np.where(np.isnan(patients), counts, patients))
    repeats = sum_by(outcomes.codes, counts) - patients
    if repeats.sum() > max(0.2 * patients.sum(), 10) or (repeats > np.maximum(patients, 20)).any():
        warnings.warn(
            f"The counts far exceed {column!r}, most of all for "
            f"{name_some(outcomes.levels[[repeats.argmax()]])}. Repeated events in one patient "
            "are not Poisson and give false signals: count each patient's first event.",
            stacklevel=4,
        )
