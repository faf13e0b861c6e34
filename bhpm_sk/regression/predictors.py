"""Fixed effects: from the user's columns to a standardised design."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.parameters import check_size
from bhpm_sk.tables import validation
from bhpm_sk.tables.labels import Labels, encode, encode_columns, name_some, refuse_identifiers

MAX_COEFFICIENTS = 2000
_LARGEST_VALUE = 1e100

#: Each column as numbers, or as the codes of its categories.
Values = list[NDArray[np.float64] | NDArray[np.intp]]


@dataclass(frozen=True)
class Predictors:
    """Centres and scales that make every coefficient's prior standard normal."""

    categories: dict[Hashable, pd.Index | None]  # None for a column of numbers
    centre: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, columns: Sequence[Hashable], used: NDArray[np.intp], sd: float
    ) -> tuple[Self, Values]:
        """Find the categories in all rows, and the centres and scales in the `used` ones."""
        categories: dict[Hashable, pd.Index | None] = {}
        values: Values = []
        centre, spread = [], []
        for name in columns:
            if _is_categorical(frame[name]):
                codes, levels = _categories(frame, name)
                refuse_identifiers(name, len(levels), len(frame), "a fixed effect")
                categories[name] = levels
                values.append(codes)
                centre += list(np.bincount(codes[used], minlength=len(levels))[1:] / len(used))
                spread += [1.0] * (len(levels) - 1)
            else:
                categories[name] = None
                values.append(_numbers(frame[name]))
                centre.append(float(np.mean(observed := values[-1][used])))
                spread.append(_spread(observed))
        if len(centre) > MAX_COEFFICIENTS:
            raise ValueError(
                f"The predictors need {len(centre):,} coefficients; the limit is "
                f"{MAX_COEFFICIENTS:,}. Move columns with many categories to random_effects."
            )
        return cls(categories, np.array(centre), sd / np.array(spread)), values

    def read(self, frame: pd.DataFrame) -> Values:
        """Validate the predictors of new rows."""
        values: Values = []
        for name, known in self.categories.items():
            if known is None:
                values.append(_numbers(frame[name]))
                continue
            labels = encode(frame[name])
            values.append(labels.codes_among(known))
            if (unseen := values[-1] < 0).any():
                new = name_some(labels.levels[np.unique(labels.codes[unseen])], limit=5)
                problem = f"has categories that fit did not see, {new},"
                validation.refuse(unseen, name, problem, "A random effect can take new levels.")
        return values

    def categorical(self, values: Values) -> list[tuple[NDArray[np.intp], int]]:
        """Return the codes and the number of categories of each column that has them."""
        columns = zip(values, self.categories.values(), strict=True)
        return [
            (np.asarray(v, np.intp), len(levels)) for v, levels in columns if levels is not None
        ]

    def design(self, values: Values, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return some rows' design, indexed [coefficient, row], the intercept first."""
        shape = 1 + len(self.scale), len(rows)
        check_size("The design", shape, "Use fewer predictors, or round them.")
        design, start = np.ones(shape), 1
        for column, levels in zip(values, self.categories.values(), strict=True):
            own = column[rows]
            block = [own] if levels is None else own == np.arange(1, len(levels))[:, None]
            design[start : start + len(block)] = block
            start += len(block)
        design[1:] -= self.centre[:, None]
        design[1:] *= self.scale[:, None]
        return design

    def labels(self) -> pd.DataFrame:
        """Return each coefficient's ``term`` and ``level``."""
        rows = [
            (name, level)
            for name, levels in self.categories.items()
            for level in ([None] if levels is None else levels[1:])
        ]
        return pd.DataFrame(rows, columns=["term", "level"], dtype=object)

    def names(self) -> pd.Index:
        """Name each coefficient, as in 'age' or 'sex=M'."""
        pairs = self.labels().itertuples(index=False)
        return pd.Index(
            [f"{term}" + ("" if level is None else f"={level}") for term, level in pairs]
        )


def _is_categorical(column: pd.Series) -> bool:
    if column.dtype != object:
        return bool(column.dtype.kind == "O")
    kind = pd.api.types.infer_dtype(column)
    if kind.startswith("mixed") and not column.map(pd.api.types.is_scalar).all():
        raise TypeError(f"Column {column.name!r}: each argument must be a string or a number.")
    return kind not in ("decimal", "floating", "integer", "mixed-integer-float", "boolean", "empty")


def _categories(frame: pd.DataFrame, name: Hashable) -> Labels:
    """Code a column, keeping the first category of any categorical as the reference."""
    column = frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return encode(column.cat.as_ordered())
    labels = encode_columns(frame, [name], strict=True)
    is_text = pd.to_numeric(labels.levels, errors="coerce").isna()
    if 0 < is_text.sum() < len(is_text) / 5:
        advice = "Correct those rows or, if the numbers are labels, make the column categorical."
        validation.refuse(is_text[labels.codes], name, "has numbers, but text", advice)
    return labels


def _numbers(column: pd.Series) -> NDArray[np.float64]:
    numbers = validation.as_numbers(column)
    validation.refuse(np.abs(numbers) > _LARGEST_VALUE, column.name, "is above 1e100 in size")
    return numbers


def _spread(values: NDArray[np.float64] | NDArray[np.intp]) -> float:
    """Return what a coefficient's prior is scaled by; a constant column gets no coefficient."""
    low, high = values.min(), values.max()
    if high - low <= max(1e-14 * abs(high), 1 / _LARGEST_VALUE):
        return np.inf
    return 1.0 if ((values == 0) | (values == 1)).all() else float(values.std())
