"""The identifiers that link the tables."""

import numpy as np
import pandas as pd
import pyarrow as pa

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
    text = column.astype(str)
    if _may_have_spaces(text):
        text = text.str.strip()
    refuse(text == "", column.name, "is missing")
    return text


def _may_have_spaces(text: pd.Series) -> bool:
    """Look at the bytes, which is ten times as fast as stripping millions of values."""
    array = pa.table({"text": text})["text"]
    # As signed numbers, the bytes of letters beyond ASCII are below the space too.
    buffers = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in array.chunks)
    return any(own.min(initial=127) <= ord(" ") for own in buffers)


def plain_spelling(text: pd.Series) -> pd.Series:
    """Drop what files often change: spaces, letter case and leading zeros."""
    return text.str.strip().str.lower().str.lstrip("0")
