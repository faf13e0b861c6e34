"""Other layouts of patient records, taken apart into the three tables."""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from bhpm_sk.records.sources import POSITION, ROLES, find_roles
from bhpm_sk.tables.columns import ColumnMap, require_column
from bhpm_sk.tables.sas import from_sas_days, restore_zeros

ADAM_COLUMNS = {
    "patient": "USUBJID",
    "treatment": "TRT01A",
    "start": "TRTSDT",
    "end": "TRTEDT",
    "outcome": "AEDECOD",
    "outcome_group": "AEBODSYS",
    "date": "ASTDT",
}
_NOT_CODED = "(not coded)"


class Tables(NamedTuple):
    """The arguments of `PatientRecords`."""

    episodes: pd.DataFrame
    events: pd.DataFrame
    patients: pd.DataFrame


def split_adam(
    adsl: pd.DataFrame, adae: pd.DataFrame, columns: ColumnMap
) -> tuple[Tables, pd.Series]:
    """Return the safety population's tables, and the terms that were treatment-emergent."""
    adsl, adae = _decoded(adsl), _decoded(adae)
    adsl = adsl.assign(**{POSITION: range(len(adsl))})[_flag(adsl, "SAFFL")]
    for frame, names in ((adsl, ["episodes", "patients"]), (adae, ["events"])):
        roles = {r: c for name in names for r, c in find_roles(name, frame, columns).items()}
        for role in {"start", "end", "date", *ROLES["patients"][1]} & set(roles):
            dates = frame[roles[role]]
            if dates.dtype.kind in "iuf" and not dates.max() > 1e7:  # or they are 20201231
                frame[roles[role]] = from_sas_days(dates)
    for column in (roles["outcome"], roles["outcome_group"]):
        text = adae[column].astype(str).str.strip()
        adae[column] = text.mask(text.isna() | (text == ""), _NOT_CODED)
    return Tables(adsl, adae, adsl), adae.loc[_flag(adae, "TRTEMFL"), roles["outcome"]]


def _decoded(frame: pd.DataFrame) -> pd.DataFrame:
    """Undo what `pandas.read_sas` does to text and to zero."""
    frame = frame.copy()
    for name, column in frame.items():
        if pd.api.types.infer_dtype(column) == "bytes":
            frame[name] = column.str.decode("latin-1")
        elif column.dtype.kind == "f":
            frame[name] = restore_zeros(column)
    return frame


def _flag(frame: pd.DataFrame, name: str) -> pd.Series:
    column = require_column(frame.columns, name, "ADaM data sets have it.")
    return frame[column].astype(str).str.strip().str.upper() == "Y"


def split_joined(
    extract: pd.DataFrame, covariates: Sequence[Hashable], columns: ColumnMap | None
) -> Tables:
    """Undo a join of episodes and events."""
    roles = {name: find_roles(name, extract.columns, columns) for name in ROLES}
    of_episode, of_event, of_patient = (list(roles[name].values()) for name in ROLES)
    of_patient += [require_column(extract.columns, name) for name in covariates]
    extract = extract.assign(**{POSITION: range(len(extract))})

    has_event = extract[of_event[1:]].replace("", None).notna().any(axis="columns")
    if has_event.all() and extract[of_patient[0]].nunique() >= 20:
        warnings.warn(
            "Every row of the extract has an event. If patients without events were left out, "
            "as by an inner join, all rates will be too high.",
            stacklevel=3,
        )
    # Events that recur on one day stay; an event's copies beside other episodes go.
    events = extract[has_event]
    copy = events.groupby(list({*of_episode, *of_event}), dropna=False).cumcount()
    events = events[~events[of_event].assign(**{POSITION: copy}).duplicated()]
    return Tables(
        extract.drop_duplicates(of_episode)[[*of_episode, POSITION]],
        events[[*of_event, POSITION]],
        extract.drop_duplicates(of_patient)[[*dict.fromkeys(of_patient), POSITION]],
    )
