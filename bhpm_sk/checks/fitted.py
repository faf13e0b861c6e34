"""A fitted estimator or pipeline, beside the table that its last step sees."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from bhpm_sk.base import CountEstimator
from bhpm_sk.predictive import Rows
from bhpm_sk.tables.frames import Table

Array = NDArray[np.float64]


class Fitted(NamedTuple):
    """Counts are NaN where they are missing."""

    model: CountEstimator
    table: Table
    rows: Rows
    counts: Array

    @property
    def is_training_data(self) -> bool:
        """Whether the rows' totals are those that the model was fitted to."""
        known = ~np.isnan(self.counts)
        totals = self.counts[known].sum(), self.rows.exposure[known].sum()
        return bool(np.allclose(totals, self.model._fitted_totals, rtol=1e-9))


def join(model: Any, X: Any, y: ArrayLike | None) -> Fitted:
    """Take `X` through any steps before the estimator, and validate it."""
    model = getattr(model, "best_estimator_", model)
    while isinstance(model, Pipeline):
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    if not isinstance(model, CountEstimator):
        raise TypeError(f"Expected an estimator of bhpm_sk, or a pipeline to one; got {model!r}.")
    rows = model._fitted_rows(X)
    return Fitted(model, X, rows, rows.counts(y, allow_missing=True))
