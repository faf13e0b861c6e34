"""Tables whose columns go by name or by position, as in scikit-learn."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from bhpm_sk.parameters import check_size
from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import find_column, require_column
from bhpm_sk.tables.frames import Table, is_table, to_pandas


def as_frame(X: Table) -> pd.DataFrame:
    """Take a table, or an array or sparse matrix whose columns go by position."""
    if is_table(X):
        frame = to_pandas(X)
        if frame.columns.has_duplicates:
            name = frame.columns[frame.columns.duplicated()][0]
            raise ValueError(f"X has several columns called {name!r}. Rename or drop one.")
        return frame.infer_objects()
    array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    if sparse.issparse(array):
        check_size("X as a dense array", array.shape, "Make factors random effects.")
        array = array.toarray()
    return pd.DataFrame(array).infer_objects()


def find(columns: pd.Index, name: Hashable) -> Hashable | None:
    """Find a column in any spelling, also behind the prefix that ColumnTransformer gives it."""
    if (column := find_column(columns, name)) is not None:
        return column
    endings = {str(column).rpartition("__")[2]: column for column in columns}
    return endings.get(str(find_column(endings, name)))


def require(columns: pd.Index, name: Hashable) -> Hashable:
    """Return the column that has this name or position."""
    if isinstance(name, Integral) and name not in columns:
        if not -len(columns) <= int(name) < len(columns):
            raise ValueError(f"There is no column {name}: X has {len(columns)} feature(s).")
        return columns[name]
    column = find(columns, name)
    return require_column(columns, name) if column is None else column


def find_exposure(columns: pd.Index, exposure: Any) -> Hashable | None:
    """Resolve an estimator's parameter `exposure`."""
    if exposure is None:
        return None
    if not np.isscalar(exposure):
        raise ValueError("exposure must be the name or position of a column of X.")
    return find(columns, "exposure") if exposure == "auto" else require(columns, exposure)


def read_exposure(frame: pd.DataFrame, column: Hashable | None) -> NDArray[np.float64]:
    """Return each row's exposure, which is 1 without such a column."""
    return np.ones(len(frame)) if column is None else validation.as_exposures(frame[column])
