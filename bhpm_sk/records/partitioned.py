"""Patient records in parts, for more than one machine's memory holds. Needs Dask."""

import math
from collections.abc import Callable, Hashable
from copy import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from bhpm_sk.parameters import check_integer
from bhpm_sk.records.coding import CodedRecords
from bhpm_sk.records.identifiers import plain_spelling
from bhpm_sk.records.records import PatientRecords, Result, positions
from bhpm_sk.records.sources import POSITION, find_roles, is_path
from bhpm_sk.tables.columns import ColumnMap
from bhpm_sk.tables.validation import RowError

_ROWS_PER_PARTITION = 3_000_000
_FEWEST_PARTITIONS = 10
_HASH = "__hash__"
_PIECE = 2**32  # a row's position is its piece's number times this, plus its place in the piece


class PartitionedRecords:
    """Patient records that Dask deals into partitions by patient, and sweeps one at a time.

    `PersonTimeAggregator` takes them in place of `PatientRecords` and gives the same table,
    on the current Dask client if there is one. They are indexed by partition, so splitters
    still keep each patient whole.

    Parameters
    ----------
    episodes, events, patients : path or dask.dataframe.DataFrame
        Parquet files or folders, with the columns of `PatientRecords`. `patients` is optional.
    columns, day_first
        As for `PatientRecords`.
    n_partitions : int, optional
        By default one for every 3 million rows, and at least 10.

    Attributes
    ----------
    start_days, lag_days : int
        The conventions that `PersonTimeAggregator` follows by default: 1 and 0.
    """

    def __init__(
        self,
        episodes: Any,
        events: Any,
        patients: Any = None,
        columns: ColumnMap | None = None,
        *,
        day_first: bool | None = None,
        n_partitions: int | None = None,
    ) -> None:
        try:
            import dask
            import dask.dataframe as dd
        except ImportError as error:
            raise ImportError("PartitionedRecords needs bhpm_sk's extra `dask`.") from error

        given = {"episodes": episodes, "events": events, "patients": patients}
        frames, keys = {}, {}
        for name, table in given.items():
            if table is None:
                continue
            frame = dd.read_parquet(table, index=False) if is_path(table) else table
            if not isinstance(frame, dd.DataFrame):
                raise TypeError(f"{name} must be a Parquet path or a Dask frame.")
            roles = find_roles(name, frame.columns, columns)
            frames[name] = frame if name == "patients" else frame[list(roles.values())]
            keys[name] = roles["patient"]
        kinds = {name: _is_numeric(frames[name][key].dtype) for name, key in keys.items()}
        if len(set(kinds.values())) > 1:
            numeric = next(name for name in kinds if kinds[name])
            raise ValueError(
                f"Column {keys[numeric]!r} of the {numeric} table has numbers, which cannot match "
                "the text in the other tables. Give the identifiers one type."
            )

        if n_partitions is None:
            n_rows = sum(map(len, frames.values()))
            n_partitions = max(math.ceil(n_rows / _ROWS_PER_PARTITION), _FEWEST_PARTITIONS)
        check_integer("n_partitions", n_partitions, 1)
        self._pieces = {name: frame.to_delayed() for name, frame in frames.items()}
        dealt = []
        for name, pieces in self._pieces.items():
            marked = [dask.delayed(_mark)(piece, keys[name], i) for i, piece in enumerate(pieces)]
            meta = _mark(dd.utils.make_meta(frames[name]), keys[name], 0)
            frame = dd.from_delayed(marked, meta, verify_meta=False)
            shuffled = frame.shuffle(_HASH, npartitions=n_partitions, ignore_index=True)
            dealt.append(shuffled.to_delayed())
        build = dask.delayed(_code)
        self._parts = [build(columns, day_first, *parts) for parts in zip(*dealt, strict=True)]
        self.start_days, self.lag_days = 1, 0

    def persist(self) -> Self:
        """Read and deal the records once, and keep them on the workers in compact form.

        Without this, each `fit` and `transform` reads the files again.

        Returns
        -------
        PartitionedRecords
        """
        import dask

        kept = copy(self)
        kept._parts = list(dask.persist(*self._parts))
        return kept

    @property
    def shape(self) -> tuple[int]:
        """The number of partitions."""
        return (len(self),)

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, key: Any) -> Self:
        subset = copy(self)
        subset._parts = [self._parts[i] for i in positions(key, len(self))]
        return subset

    def __repr__(self) -> str:
        return f"<PartitionedRecords: {len(self):,} partitions>"

    def _map(self, function: Callable[[CodedRecords], Result]) -> list[Result]:
        """Apply a function to each partition."""
        import dask

        try:
            return list(dask.compute(*(dask.delayed(function)(part) for part in self._parts)))
        except RowError as error:
            if error.table:
                # Only now is it worth a pass over the files to find where each piece starts.
                lengths = np.array(dask.compute(*map(dask.delayed(len), self._pieces[error.table])))
                piece, row = np.divmod(error.rows, _PIECE)
                error.rows = (np.cumsum(lengths) - lengths)[piece] + row
            raise


def _is_numeric(dtype: Any) -> bool:
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = dtype.categories.dtype
    return bool(dtype.kind in "iuf")


def _mark(piece: pd.DataFrame, key: Hashable, number: int) -> pd.DataFrame:
    """Give each row of a piece of the input its position, and its patient's hash."""
    # Spellings that `PatientRecords` joins or refuses must land in one partition.
    if _is_numeric(piece[key].dtype):
        spelling = piece[key].astype(float)
    else:
        spelling = plain_spelling(piece[key].astype(str))
    hashes = pd.util.hash_pandas_object(spelling, index=False, categorize=False).to_numpy()
    extra = {POSITION: number * _PIECE + np.arange(len(piece)), _HASH: hashes.astype(np.uint32)}
    return piece.assign(**extra)


def _code(columns: ColumnMap | None, day_first: bool | None, *parts: pd.DataFrame) -> CodedRecords:
    episodes, events, *patients = (part.drop(columns=_HASH) for part in parts)
    cohort = patients[0].sort_values(POSITION) if patients else None
    return PatientRecords(episodes, events, cohort, columns, day_first=day_first)._coded
