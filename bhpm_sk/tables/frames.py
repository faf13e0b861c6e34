"""The one place that takes pandas, Polars or Arrow."""

from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import pandas as pd
from scipy.sparse import issparse

#: A pandas or Polars frame, an Arrow table, or a dict of columns.
Table: TypeAlias = Any

THINNED_PART = "thinned_part"


def is_table(value: object) -> bool:
    """Tell a table with named columns from a plain array."""
    frame = nw.from_native(value, pass_through=True)
    return isinstance(frame, dict | nw.DataFrame | nw.LazyFrame) and not issparse(value)


def to_pandas(table: Table, name: str = "X") -> pd.DataFrame:
    """Return `table` as a pandas frame, which the caller must not modify."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, dict):
        return pd.DataFrame(table)
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"{name} must be a table with named columns (pandas, Polars or Arrow), "
            f"not {type(table).__name__}. To read a file, use bhpm_sk.read_table(path)."
        )
    native = frame.to_native() if frame.implementation.is_polars() else frame.to_arrow()
    return native.to_pandas(date_as_object=False, split_blocks=True)


def whole_table(frame: pd.DataFrame, y: object) -> pd.DataFrame:
    """Return what to fit: of all that `thinned_folds` stacks, a search refits the original."""
    if THINNED_PART not in frame:
        return frame
    if y is not None:
        raise ValueError("A table from thinned_folds has its own counts. Pass no y.")
    is_whole = frame[THINNED_PART] == "whole"
    return (frame[is_whole] if is_whole.any() else frame).drop(columns=THINNED_PART)
