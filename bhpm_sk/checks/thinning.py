"""Cross-validation for a table of totals."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bhpm_sk.parameters import Seed, check_integer, seed_sequence
from bhpm_sk.tables import validation
from bhpm_sk.tables.columns import ColumnMap, assign_roles, find_column
from bhpm_sk.tables.frames import THINNED_PART, Table, to_pandas


def thinned_folds(
    table: Table,
    n_splits: int = 5,
    random_state: Seed = None,
    *,
    columns: ColumnMap | None = None,
) -> tuple[pd.DataFrame, list[tuple[NDArray[np.intp], NDArray[np.intp]]]]:
    """Deal each row's events at random, and its exposure evenly, into folds.

    The folds are independent if counts are Poisson given their rate. So they can choose
    between hierarchies and priors, but cannot judge overdispersion or zero inflation.

    Parameters
    ----------
    table : table
        With ``count`` and ``exposure``.
    n_splits : int, default=5
        The number of folds.
    random_state : int, Generator or RandomState, optional
        The seed.
    columns : dict, optional
        Other names for ``count`` and ``exposure``.

    Returns
    -------
    X : pandas.DataFrame
        Each fold's training table and test table, and last the whole table, told apart by the
        column ``thinned_part``. Given all of X, as in a search's refit, an estimator fits
        the whole table alone.
    cv : list of (train, test)
        The positions of each fold's tables, for ``cv=``.
    """
    check_integer("n_splits", n_splits, 2, 100)
    frame, needed = to_pandas(table, "table"), ["count", "exposure"]
    mapping = {role: name for role, name in (columns or {}).items() if role in needed}
    roles = assign_roles(frame.columns, needed, (), mapping)
    (count,), (exposure,) = roles["count"], roles["exposure"]
    counts = validation.as_counts(frame[count], allow_missing=True)
    time = validation.as_exposures(frame[exposure])
    frame = frame.drop(columns=find_column(frame.columns, "patients_with_event") or [])
    rng = np.random.default_rng(seed_sequence(random_state))
    dealt = rng.multinomial(np.nan_to_num(counts).astype(np.int64), np.full(n_splits, 1 / n_splits))
    dealt = np.where(np.isnan(counts)[:, None], np.nan, dealt)

    parts = []
    for fold, held_out in enumerate(dealt.T):
        parts.append((f"train {fold}", counts - held_out, time * (n_splits - 1) / n_splits))
        parts.append((f"test {fold}", held_out, time / n_splits))
    X = pd.concat([frame] * (len(parts) + 1), ignore_index=True)
    names, events, times = zip(*parts, ("whole", counts, time), strict=True)
    X[count], X[exposure] = np.concatenate(events), np.concatenate(times)
    X[THINNED_PART] = np.repeat(names, len(frame))
    rows = np.arange(len(X)).reshape(len(names), -1)
    return X, list(zip(rows[:-1:2], rows[1::2], strict=True))
