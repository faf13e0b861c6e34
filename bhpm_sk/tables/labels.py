"""Columns of labels, as sorted levels and integer codes."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bhpm_sk.tables.lookup import factorize
from bhpm_sk.tables.validation import refuse


class Labels(NamedTuple):
    """A column whose row i is `levels[codes[i]]`."""

    codes: NDArray[np.intp]
    levels: pd.Index

    def codes_among(self, known: pd.Index) -> NDArray[np.intp]:
        """Return each row's position in `known`; other labels get distinct negative codes."""
        positions = known.get_indexer(self.levels)
        # A file with one text label among numbers turns all of them into text.
        as_text = known.astype(str)
        if as_text.is_unique:
            by_text = as_text.get_indexer(self.levels.astype(str))
            positions = np.where(positions < 0, by_text, positions)
        return np.where(positions < 0, -1 - np.arange(len(positions)), positions)[self.codes]

    def hashes(self) -> NDArray[np.uint64]:
        """Return a number for each row that depends on its label alone."""
        return pd.util.hash_array(self.levels.astype(str).to_numpy(object))[self.codes]


def encode(column: pd.Series, *, missing_label: str | None = None) -> Labels:
    """Code a column, with levels in an order that does not depend on the order of rows.

    Missing and blank values are refused, unless they are to get a last level of their own.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories
        is_level = np.zeros(len(levels) + 1, dtype=bool)
        is_level[codes] = True
    else:
        codes, levels = factorize(column)
        is_level = np.ones(len(levels) + 1, dtype=bool)
    if levels.dtype.kind == "O":
        is_level[:-1] &= ~levels.astype(str).str.strip().isin(["", missing_label])
    kept = np.flatnonzero(is_level[:-1])
    new_code = np.full(len(is_level), len(kept))
    new_code[kept], levels = pd.factorize(levels[kept], sort=not is_ordered(column))
    levels = pd.Index(levels.tolist(), tupleize_cols=False)
    is_unchanged = is_level[:-1].all() and (np.diff(new_code) == 1).all()
    if is_unchanged and codes.min(initial=0) >= 0:
        return Labels(codes.astype(np.intp, copy=False), levels)
    codes = new_code.take(codes)
    if codes.max(initial=-1) == len(levels):
        if missing_label is None:
            refuse(codes == len(levels), column.name, "has no label")
        levels = levels.astype(object).insert(len(levels), missing_label)
    return Labels(codes, levels)


def is_ordered(column: pd.Series) -> bool:
    """Tell whether the user has put a column's labels in order."""
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.cat.ordered)


def refuse_near_duplicates(column: pd.Series, labels: Labels) -> None:
    """Raise if two labels differ only in case, spacing or a full stop, as by a slip."""
    if labels.levels.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return
    plain = pd.Index(
        [normalize("NFKC", str(level)).casefold() for level in labels.levels], dtype=str
    )
    plain = plain.str.replace(r"\s+", " ", regex=True).str.strip().str.removesuffix(".")
    if plain.has_duplicates:
        twins = np.flatnonzero(plain == plain[plain.duplicated()][0])
        rarest = twins[np.bincount(labels.codes)[twins].argmin()]
        refuse(
            labels.codes == rarest,
            column.name,
            f"has labels that differ only in case or spacing, {list(labels.levels[twins])},",
            "Spell them alike or, if they really differ, make the column categorical.",
        )


def combine(parts: Sequence[Labels]) -> Labels:
    """Code the combinations of several columns, with levels such as 'M/0-64'."""
    if len(parts) == 1:
        return parts[0]
    codes = np.zeros_like(parts[0].codes)
    for part in parts:
        codes = pd.factorize(codes * len(part.levels) + part.codes, sort=True)[0]
    example = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    example[codes] = np.arange(len(codes))
    columns = [part.levels[part.codes[example]] for part in parts]
    levels = pd.Index(["/".join(map(str, row)) for row in zip(*columns, strict=True)])
    if levels.has_duplicates:
        raise ValueError(
            f"Different combinations of labels both read {levels[levels.duplicated()][0]!r}. "
            "Remove '/' from the labels."
        )
    return Labels(codes, levels)


def encode_columns(frame: pd.DataFrame, columns: Sequence[Hashable], *, strict: bool) -> Labels:
    """Code the combinations of `columns`; if `strict`, refuse near-duplicate labels."""
    parts = [encode(frame[column]) for column in columns]
    if strict:
        for column, part in zip(columns, parts, strict=True):
            refuse_near_duplicates(frame[column], part)
    return combine(parts)


def refuse_identifiers(column: Hashable, n_labels: int, n_rows: int, role: str) -> None:
    """Raise if a column has so many labels that it may well identify its rows."""
    if n_rows >= 20 and n_labels > 0.7 * n_rows:
        raise ValueError(
            f"Column {column!r} has {n_labels:,} different values in {n_rows:,} rows, like an "
            f"identifier, and cannot be {role}. Leave it out, or group its values."
        )


def group_of_outcome(
    outcomes: Labels, groups: NDArray[np.intp], column: Hashable
) -> NDArray[np.intp]:
    """Return the code of each outcome's group, which must be the same in all its rows."""
    group = np.empty(len(outcomes.levels), dtype=np.intp)
    group[outcomes.codes[::-1]] = groups[::-1]
    refuse_second_groups(
        outcomes, group.take(outcomes.codes) != groups, column, "an earlier row does"
    )
    return group


def refuse_second_groups(
    outcomes: Labels, at_fault: NDArray[np.bool_], column: Hashable, other: str
) -> None:
    """Raise if the marked rows put an outcome in a second group."""
    if at_fault.any():
        outcome = name_some(outcomes.levels[outcomes.codes[at_fault][:1]])
        problem = f"puts the outcome {outcome} in another group than {other},"
        refuse(at_fault, column, problem, "Each outcome belongs to one group.")


def alike(
    columns: Sequence[NDArray[Any]], n_rows: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return each row's combination of values, in sorted order, and one row of each."""
    cell, n_cells = np.zeros(n_rows, dtype=np.intp), min(n_rows, 1)
    for column in columns:
        if n_cells < n_rows:
            codes, distinct = pd.factorize(column, sort=True)
            cell, combinations = pd.factorize(cell * len(distinct) + codes, sort=True)
            n_cells = len(combinations)
    example = np.empty(n_cells, dtype=np.intp)
    example[cell] = np.arange(n_rows)
    return cell, example


def sum_by(codes: ArrayLike, values: ArrayLike, size: int = 0) -> NDArray[np.float64]:
    """Add up the values of each code."""
    return np.asarray(np.bincount(np.asarray(codes), np.asarray(values), size), dtype=np.float64)


def sum_in_order(
    codes: NDArray[np.intp], values: NDArray[np.float64], size: int = 0
) -> NDArray[np.float64]:
    """Add up each code's values from the smallest, so that no order of rows rounds otherwise."""
    order = np.argsort(values) if np.bincount(codes).max(initial=0) > 2 else slice(None)
    return sum_by(codes[order], values[order], size)


def name_some(labels: Sequence[object] | pd.Index, limit: int = 10) -> str:
    """List the first few labels for an error message."""
    shown = ", ".join(map(repr, pd.Index(labels[:limit]).tolist()))
    return shown + (f" and {len(labels) - limit} more" if len(labels) > limit else "")
