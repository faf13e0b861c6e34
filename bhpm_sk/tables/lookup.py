"""Looking up long columns of integers or text."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bhpm_sk.tables._lookup import KeyIndex, Keys
from bhpm_sk.threads import count_threads

_ROWS_PER_TASK = 250_000


class Lookup:
    """Finds values among `known` ones. Both are 64-bit integers or both text, and none missing."""

    def __init__(self, known: pd.Series) -> None:
        self.known = known
        self._index = KeyIndex(_keys(known))

    def find(self, wanted: pd.Series, dtype: type = np.int32) -> NDArray[Any]:
        """Return each value's first position among the known, or -1."""
        if self.known.empty:
            return np.full(len(wanted), -1, dtype=dtype)
        found: NDArray[Any] = np.empty(len(wanted), dtype=dtype)

        def find_some(start: int) -> None:
            rows = slice(start, start + _ROWS_PER_TASK)
            self._index.find(_keys(wanted.iloc[rows]), found[rows])

        with ThreadPoolExecutor(count_threads(-1)) as threads:
            list(threads.map(find_some, range(0, len(wanted), _ROWS_PER_TASK)))
        return found


def _keys(values: pd.Series) -> Keys:
    if values.dtype.kind == "i" or values.empty:
        return Keys(values.to_numpy(np.int64))
    text = pa.array(values, pa.large_string())
    return Keys(text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text)


def factorize(column: pd.Series) -> tuple[NDArray[np.intp], pd.Index]:
    """Do as `pandas.factorize`, but in any order, and faster for many rows of few labels."""
    if len(column) < _ROWS_PER_TASK or column.dtype != "str" or column.hasnans:
        return pd.factorize(column)
    common = column.iloc[:: len(column) // 10_000].drop_duplicates().sort_values()
    codes = Lookup(common).find(column, np.intp)
    rest = np.flatnonzero(codes < 0)
    more_codes, more = pd.factorize(column.iloc[rest])
    codes[rest] = len(common) + more_codes
    return codes, pd.Index(common).append(more)
