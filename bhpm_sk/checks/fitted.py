"""A fitted estimator or pipeline, beside the table that its last step sees."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.pipeline import Pipeline

from bhpm_sk.base import CountEstimator
from bhpm_sk.predictive import Rows
from bhpm_sk.tables.frames import Table

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Fitted:
    """Counts are NaN where they are missing. `steps` are the transformers before the model."""

    model: CountEstimator
    table: Table
    rows: Rows
    counts: Array
    steps: list[Any]

    @property
    def is_training_data(self) -> bool:
        """Whether the rows' totals are those that the model was fitted to."""
        known = ~np.isnan(self.counts)
        totals = self.counts[known].sum(), self.rows.exposure[known].sum()
        return bool(np.allclose(totals, self.model._fitted_totals, rtol=1e-9))

    def rows_under(self, samples: NDArray[np.intp]) -> Rows:
        """Join the table to only some of the posterior samples."""
        return self.model._with_samples(samples)._rows(self.table)


def join(model: Any, X: Any, y: ArrayLike | None) -> Fitted:
    """Take `X` through any steps before the estimator, and validate it."""
    model, steps = getattr(model, "best_estimator_", model), []
    while isinstance(model, Pipeline):
        steps += [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
    if not isinstance(model, CountEstimator):
        raise TypeError(f"Expected an estimator of bhpm_sk, or a pipeline to one; got {model!r}.")
    rows = model._fitted_rows(X)
    return Fitted(model, X, rows, rows.counts(y, allow_missing=True), steps)
