"""Checks on numeric columns, with errors that name the column and the rows at fault."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import column_or_1d

MAX_COUNT = 1e12
EXPOSURE_RANGE = (1e-30, 1e30)


def name_rows(rows: NDArray[np.intp]) -> str:
    """Describe the first of some positions, as in 'rows 3, 8 (counting from 0)'."""
    more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows[:5]))}{more} (counting from 0)"


@dataclass(eq=False)
class RowError(ValueError):
    """Bad values, told by position: the values themselves could identify a patient."""

    rows: NDArray[np.intp]
    column: Hashable
    problem: str
    advice: str = ""
    table: str = ""

    def __str__(self) -> str:
        where = f"Column {self.column!r}" + (f" of the {self.table} table" if self.table else "")
        return f"{where} {self.problem} in {name_rows(self.rows)}. {self.advice}".strip()


def refuse(at_fault: ArrayLike, column: Hashable, problem: str, advice: str = "") -> None:
    """Raise if any row is at fault."""
    if np.any(at_fault):
        raise RowError(np.flatnonzero(at_fault), column, problem, advice)


def as_numbers(column: pd.Series, *, allow_missing: bool = False) -> NDArray[np.float64]:
    """Return a column as floats, which are finite or, if allowed, NaN."""
    if column.dtype.kind in "mMc":
        raise ValueError(f"Column {column.name!r} must hold real numbers, not {column.dtype}.")
    numbers = column
    if column.dtype.kind not in "biuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        refuse(numbers.isna() & column.notna(), column.name, "is not a number")
    values = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
    if not allow_missing:
        refuse(np.isnan(values), column.name, "is missing (NaN)")
    refuse(np.isinf(values), column.name, "is infinite")
    return values


def as_counts(
    column: pd.Series, *, allow_missing: bool = False, allow_fractions: bool = False
) -> NDArray[np.float64]:
    """Return a column of event counts as floats."""
    counts = as_numbers(column, allow_missing=allow_missing)
    refuse(counts < 0, column.name, "is negative")
    refuse(counts > MAX_COUNT, column.name, f"is above the limit of {MAX_COUNT:g}")
    if not allow_fractions:
        advice = "Give numbers of events, not rates."
        refuse(counts > np.floor(counts), column.name, "is not a whole number", advice)
    return counts


def as_exposures(column: pd.Series) -> NDArray[np.float64]:
    """Return a column of exposures as floats."""
    exposure = as_numbers(column)
    refuse(exposure < 0, column.name, "is negative", "Give exposure itself, not its logarithm.")
    low, high = EXPOSURE_RANGE
    outside = (exposure > high) | ((exposure < low) & (exposure > 0))
    refuse(outside, column.name, f"is outside {low:g} to {high:g}", "Use another unit.")
    return exposure


def counts_of(frame: pd.DataFrame, y: ArrayLike | None, column: Hashable | None) -> pd.Series:
    """Return `y` as a series with a value per row, or without it the frame's counts."""
    if y is None:
        if column is None:
            raise ValueError(
                "There is no column 'count', so this estimator requires y to be passed, "
                "but the target y is None."
            )
        return frame[column]
    values = np.asarray(y)
    if values.shape not in ((len(frame),), (len(frame), 1)):
        raise ValueError(
            f"y must have one count for each of X's {len(frame)} rows; its shape is {values.shape}."
        )
    return pd.Series(column_or_1d(values, warn=True), name="y")


def refuse_events_without_exposure(
    counts: NDArray[np.float64], exposure: NDArray[np.float64], column: Hashable
) -> None:
    """Raise if events happened in no time at all."""
    refuse((counts > 0) & (exposure == 0), column, "is zero although there are events")
