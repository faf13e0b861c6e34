"""Dates as people spell them, turned into days since 1970."""

from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.tables.validation import RowError, refuse

Days = NDArray[np.int32]

#: Stands for a missing date. It is later than any other, and leaves room for arithmetic.
NO_DATE = 2**29
_EARLIEST, _LATEST = np.array(["1850-01-01", "2200-01-01"], dtype="M8[D]").astype(int)

_MISSING = ["", "na", "n a", "nan", "nat", "null", "none"]
_CLEAR_FORMATS = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d"]
# With \s, pandas would match this in Python, which is slow for millions of distinct times.
_TIME = "[t: \t\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}] *[0-9]{1,2}:[0-9]{2}.*"
_SPELLING_RULES = {
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*": "",
    r"^(\d{4})(\d{2})(\d{2})(\.0)?$": r"\1 \2 \3",
    r"(\d)(st|nd|rd|th)\b": r"\1",
    r"(\d)([a-z]+)(\d)": r"\1 \2 \3",
    r"\bsept\b": "sep",
    r"[^a-z0-9]+": " ",
}


def as_days(
    columns: Mapping[str, pd.Series],
    day_first: bool | None,
    open_ended: Collection[str] = (),
    *,
    required: bool = False,
) -> dict[str, Days]:
    """Convert one table's dates, which together settle whether day or month comes first.

    In the `open_ended` columns, a date far in the future, such as 9999-12-31, means none.
    """
    spelt = {role: _Spelt(column) for role, column in columns.items() if column.dtype.kind != "M"}
    if day_first is None:
        day_first = _find_order(list(spelt.values()))
    dates = {**columns, **{role: column.dates(day_first) for role, column in spelt.items()}}
    days = {role: _to_days(column, role in open_ended) for role, column in dates.items()}
    for role in days if required else ():
        refuse(days[role] == NO_DATE, columns[role].name, "is missing")
    return days


def as_day(name: str, value: object, *, end_of_year: bool = False) -> int:
    """Convert a parameter that is one date, or a year for its first or last day."""
    if isinstance(value, int | np.integer) and 1850 <= value < 2200:
        value = f"{value}-12-31" if end_of_year else f"{value}-01-01"
    try:
        day = int(as_days({name: pd.Series([value], name=name)}, None)[name][0])
    except RowError:
        day = NO_DATE
    if day == NO_DATE:
        raise ValueError(f"{name} needs a year or a date such as '2020-12-31'; got {value!r}.")
    return day


def _to_days(column: pd.Series, open_ended: bool) -> Days:
    if column.dt.tz is not None:
        column = column.dt.tz_localize(None)
    times = column.to_numpy()
    per_day = pd.Timedelta(days=1) // pd.Timedelta(1, unit=np.datetime_data(times.dtype)[0])
    ticks, days = times.view(np.int64), np.empty(len(times), dtype=np.int32)
    np.floor_divide(ticks, per_day, out=days, casting="unsafe")
    if not len(days) or _EARLIEST <= ticks.min() // per_day <= ticks.max() // per_day < _LATEST:
        return days
    days[np.isnat(times) | (open_ended & (days >= _LATEST))] = NO_DATE
    outside = (days < _EARLIEST) | ((days >= _LATEST) & (days != NO_DATE))
    refuse(outside, column.name, "is outside the years 1850 to 2199")
    return days


class _Spelt:
    """A column of written dates, read through its distinct values in both orders."""

    def __init__(self, column: pd.Series) -> None:
        self.name: Hashable = column.name
        codes, distinct = pd.factorize(column.astype(str), use_na_sentinel=False)
        text = pd.Series(distinct).fillna("").str.lower().str.strip()
        same_day, distinct = pd.factorize(text.str.replace(_TIME, "", regex=True))
        self.codes, text = same_day[codes], pd.Series(distinct, dtype=str)
        for pattern, replacement in _SPELLING_RULES.items():
            text = text.str.replace(pattern, replacement, regex=True)
        text = text.str.strip()

        self.day_first = _parse(text, [*_CLEAR_FORMATS, "%d %m %Y"])
        self.month_first = _parse(text, [*_CLEAR_FORMATS, "%m %d %Y"])
        unread = np.isnat(self.day_first) & np.isnat(self.month_first) & ~text.isin(_MISSING)
        self.refuse(
            unread & text.str.fullmatch(r"\w{1,9} \w{1,9} \d\d") & ~text.str.match(r"\d{4}"),
            "has a year of two digits, whose century is unknown,",
            "Save the dates with four.",
        )
        self.refuse(
            unread & text.str.fullmatch(r"\d+( \d+)?"),
            "has a number or part of a date, not a whole date,",
            "Convert numbers of days with pandas.to_datetime(column, unit='D', origin=...).",
        )
        self.refuse(unread, "is not a date", "Write dates as in 2020-12-31.")

    def refuse(self, distinct_at_fault: NDArray[np.bool_], problem: str, advice: str) -> None:
        """Raise if any of the distinct values is at fault."""
        if distinct_at_fault.any():
            refuse(np.asarray(distinct_at_fault)[self.codes], self.name, problem, advice)

    def needs(self, day_first: bool) -> NDArray[np.bool_]:
        """Mark the values that are dates in this order only."""
        this, other = self.day_first, self.month_first
        return np.isnat(other) > np.isnat(this) if day_first else np.isnat(this) > np.isnat(other)

    def dates(self, day_first: bool) -> pd.Series:
        """Read the column in one order."""
        problem = f"does not have the {'day' if day_first else 'month'} first"
        self.refuse(self.needs(not day_first), problem, "Write a table's dates in one order.")
        dates = self.day_first if day_first else self.month_first
        return pd.Series(dates[self.codes], name=self.name)


def _parse(text: pd.Series, formats: list[str]) -> NDArray[np.datetime64]:
    dates = np.full(len(text), np.datetime64("NaT", "s"))
    for spelling in formats:
        if (todo := np.isnat(dates)).any():
            dates[todo] = pd.to_datetime(text[todo], format=spelling, errors="coerce")
    return dates


def _find_order(columns: list[_Spelt]) -> bool:
    for day_first in (True, False):
        if any(column.needs(day_first).any() for column in columns):
            return day_first
    for column in columns:
        column.refuse(
            (column.day_first < column.month_first) | (column.day_first > column.month_first),
            "could have the day or the month first",
            "Pass day_first=True or day_first=False.",
        )
    return True
