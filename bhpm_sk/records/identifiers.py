"""The identifiers that link the tables."""

import numpy as np
import pandas as pd

from bhpm_sk.tables.validation import refuse


def as_identifiers(column: pd.Series) -> pd.Series:
    """Return identifiers as 64-bit integers or as text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        refuse(column.isna(), column.name, "is missing")
        column = column.astype(column.cat.categories.dtype)
    column = column.infer_objects()
    refuse(column.isna(), column.name, "is missing")
    if column.dtype.kind == "f":
        problem = "has a fraction, or more digits than a float can hold,"
        inexact = (column % 1 != 0) | (column.abs() >= 2 / np.finfo(column.to_numpy().dtype).eps)
        refuse(inexact, column.name, problem, "Read identifiers as integers or as text.")
    if column.dtype.kind in "iuf":
        return column.astype(np.int64)
    text = column.astype(str).str.strip()
    refuse(text == "", column.name, "is missing")
    return text


def plain_spelling(text: pd.Series) -> pd.Series:
    """Drop what files often change: spaces, letter case and leading zeros."""
    return text.str.strip().str.lower().str.lstrip("0")
