"""Predictive checks on rows that the fit did not see."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from bhpm_sk.checks.fitted import join
from bhpm_sk.checks.predictive import PredictiveCheck, judge
from bhpm_sk.checks.replicates import Comparison, Statistics, replicate
from bhpm_sk.mcmc.draw_statistics import check_prob
from bhpm_sk.parameters import Seed, check_integer, listed, seed_sequence
from bhpm_sk.records import PatientRecords
from bhpm_sk.regression.terms import read_times
from bhpm_sk.tables.frames import is_table, to_pandas
from bhpm_sk.tables.labels import encode_columns
from bhpm_sk.tables.positions import as_frame, require

Rows = NDArray[np.intp]


@dataclass(frozen=True, repr=False)
class CrossValidatedCheck(PredictiveCheck):
    """The result of `cross_validated_check`: a `PredictiveCheck`, and what it rests on.

    Attributes
    ----------
    predictions : pandas.DataFrame
        Every held-out row as the estimator saw it, with its ``fold, observed, predicted, low,
        high`` and ``log_predictive``. `residuals` is in the same order.
    """

    predictions: pd.DataFrame

    @property
    def coverage(self) -> float:
        """The share of held-out counts in their intervals. Small counts are covered more."""
        return float(self.statistics.loc["coverage", "observed"])

    @property
    def elpd(self) -> float:
        """The sum of the held-out log probabilities."""
        return float(self.predictions["log_predictive"].sum())


def cross_validated_check(
    estimator: Any,
    X: Any,
    y: ArrayLike | None = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    time: Any = None,
    by: Any = None,
    statistics: Statistics | None = None,
    prob: float = 0.9,
    n_draws: int = 1000,
    n_jobs: int | None = None,
    random_state: Seed = None,
) -> CrossValidatedCheck:
    """Refit on folds, and compare the held-out counts with their predictions.

    Parameters
    ----------
    estimator : estimator or pipeline
        It is cloned for each fold.
    X : table or records
        Records are split by patient.
    y : array-like of shape (n_rows,), optional
        The counts, by default from `X`.
    cv : int, splitter or iterable of splits, default=5
        A number means so many shuffled folds.
    groups : column, list of columns or array-like, optional
        Hold out whole groups, such as hospitals or cells.
    time : column, optional
        Hold out `cv` later stretches of this column in turn, each predicted from the past.
    by, statistics, n_draws, random_state
        As for `predictive_check`. Your own statistics are averaged over the folds.
    prob : float, default=0.9
        Of the intervals for held-out counts. Alarms are raised at the 5% level regardless.
    n_jobs : int, optional
        How many folds joblib runs at once.

    Returns
    -------
    CrossValidatedCheck
    """
    check_prob(prob)
    check_integer("n_draws", n_draws, 200, 100_000)
    X, seed = to_pandas(X) if is_table(X) else X, seed_sequence(random_state)
    y = None if y is None else np.asarray(y)
    splits = list(_split(X, cv, groups, time, int(seed.generate_state(1)[0])))
    options = {"by": by, "statistics": statistics or {}, "n_draws": n_draws}
    folds = Parallel(n_jobs=n_jobs)(
        delayed(_check_fold)(estimator, X, y, split, prob, np.random.default_rng(own), options)
        for split, own in zip(splits, seed.spawn(len(splits)), strict=True)
    )
    comparisons, residuals, tables = zip(*folds, strict=True)
    return CrossValidatedCheck(
        residuals=np.concatenate(residuals),
        predictions=pd.concat(table.assign(fold=fold) for fold, table in enumerate(tables)),
        **judge(Comparison.pool(comparisons), 0.95),
    )


def _split(X: Any, cv: Any, groups: Any, time: Any, seed: int) -> Iterable[tuple[Rows, Rows]]:
    positions = np.arange(X.shape[0] if hasattr(X, "shape") else len(X))
    if groups is not None and (np.isscalar(groups) or len(groups) != len(positions)):
        frame = X.patients if isinstance(X, PatientRecords) else as_frame(X)
        names = [require(frame.columns, name) for name in listed(groups)]
        groups = encode_columns(frame, names, strict=False).codes
    if time is not None:
        if groups is not None or not isinstance(cv, Integral):
            raise ValueError("With `time`, cv must be a number, and there can be no `groups`.")
        frame = as_frame(X)
        column = frame[require(frame.columns, time)]
        times, step = np.unique(read_times(column)[0], return_inverse=True)
        stretches = [test for _, test in TimeSeriesSplit(cv).split(times)]
        return [(positions[step < own[0]], positions[np.isin(step, own)]) for own in stretches]
    if isinstance(cv, Integral):
        cv = (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=seed)
    return check_cv(cv).split(positions, groups=groups)


def _check_fold(
    estimator: Any,
    X: Any,
    y: NDArray[Any] | None,
    split: tuple[Rows, Rows],
    prob: float,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> tuple[Comparison, NDArray[np.float64], pd.DataFrame]:
    train, test = ((_safe_indexing(X, rows), None if y is None else y[rows]) for rows in split)
    try:
        fitted = join(clone(estimator).fit(*train), *test)
    except ValueError as error:
        error.add_note("That is in one fold. For a small table of totals, try thinned_folds.")
        raise
    model, table, counts = fitted.model, fitted.table, fitted.counts
    interval = model.predict_interval(table, prob=prob)
    comparison, residuals = replicate(fitted, **options, rng=rng, interval=interval)
    log_predictive = model.log_predictive(table, np.nan_to_num(counts))
    predictions = fitted.rows.frame.assign(
        observed=counts,
        predicted=model.predict(table),
        low=interval[:, 0],
        high=interval[:, 1],
        log_predictive=np.where(np.isnan(counts), np.nan, log_predictive),
    )
    return comparison, residuals, predictions
