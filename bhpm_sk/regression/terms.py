"""Random effects and random walks: their levels and their priors."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg

from bhpm_sk.tables import validation
from bhpm_sk.tables.dates import as_days
from bhpm_sk.tables.labels import Labels, encode, encode_columns, is_ordered

Array = NDArray[np.float64]
MAX_LEVELS = 2_000_000


@dataclass(frozen=True)
class Factor:
    """Independent normal effects for the combinations of some columns."""

    columns: tuple[Hashable, ...]
    levels: pd.Index

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, columns: tuple[Hashable, ...], used: NDArray[np.intp]
    ) -> tuple[Self, NDArray[np.intp]]:
        """Return the factor with the levels of the `used` rows, and those rows' codes."""
        labels = encode_columns(frame, columns, strict=True)
        codes, present = pd.factorize(labels.codes[used], sort=True)
        if len(present) > MAX_LEVELS:
            raise ValueError(f"{list(columns)} has more than the limit of {MAX_LEVELS:,} levels.")
        return cls(columns, labels.levels[present]), codes

    @property
    def name(self) -> str:
        """The term's name, such as 'region:year'."""
        return ":".join(map(str, self.columns))

    @property
    def variable(self) -> str:
        """The name of its values."""
        return f"effect_{self.name}"

    def read(self, frame: pd.DataFrame) -> Labels:
        """Validate the labels of new rows."""
        return encode_columns(frame, self.columns, strict=False)

    def stiffen(self, values: Array) -> Array:
        """Multiply rows of values by the prior's precision matrix at sigma = 1."""
        return values

    def smooth(self, weight: Array, totals: Array, sigma: float) -> Array:
        """Return posterior means, for rows of weighted totals of normal data."""
        return totals / (weight + sigma**-2)


@dataclass(frozen=True)
class Walk:
    """A first-order random walk over the times in one column."""

    column: Hashable
    levels: pd.Index
    times: Array  # as `read` gives them
    order: pd.Index | None  # of an ordered categorical
    holds_dates: bool

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, name: Hashable, used: NDArray[np.intp]
    ) -> tuple[Self, NDArray[np.intp]]:
        """Return the walk over the times of the `used` rows, and those rows' codes."""
        column = frame[name]
        order = _order_of(column)
        times, holds_dates = read_times(column, order)
        times, first, codes = np.unique(times[used], return_index=True, return_inverse=True)
        if len(times) < 2:
            raise ValueError(f"A random walk over {name!r} needs at least two times with data.")
        levels = pd.Index(column.iloc[used[first]].tolist())
        return cls(name, levels, times, order, holds_dates), codes

    @property
    def name(self) -> str:
        """The term's name."""
        return str(self.column)

    @property
    def variable(self) -> str:
        """The name of its values."""
        return f"walk_{self.name}"

    @property
    def unit(self) -> float:
        """The median gap, over which a step has the standard deviation sigma."""
        return float(np.median(np.diff(self.times)))

    @property
    def stiffness(self) -> Array:
        """The precision of the step after each time, at sigma = 1; zero after the last."""
        return np.append(self.unit / np.diff(self.times), 0)

    def read(self, frame: pd.DataFrame) -> Array:
        """Validate the times of new rows."""
        times, holds_dates = read_times(frame[self.column], self.order)
        if len(times) and holds_dates != self.holds_dates:
            kind = "dates" if self.holds_dates else "numbers"
            raise ValueError(f"Column {self.column!r} must hold {kind}, as it did in fit.")
        return times

    def stiffen(self, values: Array) -> Array:
        """Multiply rows of values by the prior's precision matrix at sigma = 1."""
        return -np.diff(np.diff(values) * self.stiffness[:-1], prepend=0, append=0)

    def smooth(self, weight: Array, totals: Array, sigma: float) -> Array:
        """Return posterior means that sum to zero, for rows of weighted totals of normal data."""
        links = self.stiffness / sigma**2
        bands = [(weight + links + np.roll(links, 1)) * (1 + 1e-12), -links]
        means = linalg.solveh_banded(bands, totals.T, lower=True).T
        return means - means.mean(axis=-1, keepdims=True)


def _order_of(column: pd.Series) -> pd.Index | None:
    has_order = is_ordered(column) and column.cat.categories.dtype.kind not in "iufM"
    return column.cat.categories if has_order else None


def read_times(column: pd.Series, order: pd.Index | None = None) -> tuple[Array, bool]:
    """Return a column's times as numbers, and whether they were dates."""
    order = _order_of(column) if order is None else order
    if order is not None:
        positions = encode(column).codes_among(order)
        problem = "is not among the ordered categories that fit saw"
        validation.refuse(positions < 0, column.name, problem)
        return positions.astype(float), False
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = pd.Series(np.asarray(column), name=column.name)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if column.dtype.kind in "biuf":
        return validation.as_numbers(column), False
    if column.dtype.kind == "M":
        origin = pd.Timestamp(0, tz=column.dt.tz)
        return validation.as_numbers((column - origin) / pd.Timedelta(days=1)), True
    try:
        days = as_days({"time": column}, None, required=True)["time"]
    except validation.RowError as error:
        error.advice = "A random walk needs numbers, unambiguous dates or an ordered categorical."
        raise
    return days.astype(float), True


Term = Factor | Walk
