"""How well a model predicts each row from all the others."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special

from bhpm_sk.checks.fitted import Array, Fitted, join
from bhpm_sk.checks.smoothing import smoothed_loo
from bhpm_sk.parameters import check_integer
from bhpm_sk.threads import map_chunks

RELIABLE_K = 0.7


@dataclass(frozen=True, repr=False)
class LeaveOneOut:
    """The result of `loo`.

    Attributes
    ----------
    pointwise : ndarray of shape (n_rows,)
        Each row's log probability given the others; NaN where its count is missing.
    pareto_k : ndarray of shape (n_rows,)
        Above 0.7, that figure is unreliable. It is 0 where no sampling was needed.
    """

    pointwise: Array
    pareto_k: Array

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the sum of `pointwise`."""
        return float(np.nansum(self.pointwise))

    @property
    def se(self) -> float:
        """Its standard error."""
        return _standard_error(self.pointwise)

    @property
    def n_unreliable(self) -> int:
        """The number of rows whose `pareto_k` is above 0.7."""
        return int((self.pareto_k > RELIABLE_K).sum())

    def __repr__(self) -> str:
        return (
            f"ELPD {self.elpd:,.1f} (SE {self.se:,.1f}); Pareto k is above {RELIABLE_K} in "
            f"{self.n_unreliable:,} of {np.isfinite(self.pointwise).sum():,} rows"
        )


def _standard_error(pointwise: Array) -> float:
    return float(np.sqrt(np.isfinite(pointwise).sum() * np.nanvar(pointwise)))


def loo(model: Any, X: Any, y: ArrayLike | None = None, *, n_draws: int = 2000) -> LeaveOneOut:
    """Estimate how well each row would be predicted by a fit without it.

    A row's own parameters are integrated out, so this is reliable where plain PSIS-LOO is not.

    Parameters
    ----------
    model : fitted estimator or pipeline
        Any of the three estimators.
    X : table or records
        What it was fitted to.
    y : array-like of shape (n_rows,), optional
        The counts, by default from `X`.
    n_draws : int, default=2000
        The most posterior draws to use.

    Returns
    -------
    LeaveOneOut

    Warns
    -----
    UserWarning
        If any row's Pareto k is above 0.7.
    """
    result = _leave_one_out(join(model, X, y), n_draws)
    if result.n_unreliable:
        warnings.warn(f"{result}. Those are unreliable: use cross_validated_check.", stacklevel=2)
    return result


def _leave_one_out(fitted: Fitted, n_draws: int) -> LeaveOneOut:
    check_integer("n_draws", n_draws, 50)
    if not fitted.is_training_data:
        raise ValueError(
            "These are not the rows that the model was fitted to: their total count or exposure "
            "differs. For other rows, use the model's score or log_predictive."
        )
    model, rows, counts = fitted.model, fitted.rows, fitted.counts
    if (exact := rows.exact_leave_one_out(counts)) is not None:
        return LeaveOneOut(exact, np.zeros(len(exact)))
    if rows.n_samples > n_draws:
        rows = fitted.rows_under(np.arange(n_draws) * rows.n_samples // n_draws)

    order = rows.related()
    order = order[~np.isnan(counts[order])]

    def smooth(some: slice) -> Array:
        own = order[some]
        return np.array(smoothed_loo(rows.held_out_log_likelihood(own, counts[own])))

    result = np.full((2, len(rows)), np.nan)
    result[:, order] = np.hstack(map_chunks(smooth, len(order), rows.n_samples, model.n_jobs))
    return LeaveOneOut(*result)


def compare(
    models: Mapping[str, Any], X: Any, y: ArrayLike | None = None, *, n_draws: int = 2000
) -> pd.DataFrame:
    """Rank models of the same rows by `loo`.

    Parameters
    ----------
    models : dict
        From names to fitted estimators or pipelines.
    X, y, n_draws
        As for `loo`.

    Returns
    -------
    pandas.DataFrame
        A row per model, the best first: ``elpd`` and ``se``; ``elpd_diff``, its distance behind
        the best, and ``se_diff``; its stacking ``weight``; and ``n_unreliable`` rows.
    """
    fits = {name: join(model, X, y) for name, model in models.items()}
    if len(fits) < 2:
        raise ValueError("Give at least two models to compare.")
    first = next(iter(fits.values())).counts
    for name, fitted in fits.items():
        if not (fitted.is_training_data and np.array_equal(fitted.counts, first, equal_nan=True)):
            raise ValueError(f"Models compare only on the same rows, but {name!r} has others.")
    results = {name: _leave_one_out(fitted, n_draws) for name, fitted in fits.items()}
    results = dict(sorted(results.items(), key=lambda item: -item[1].elpd))
    pointwise = np.array([result.pointwise[~np.isnan(first)] for result in results.values()])
    return pd.DataFrame(
        {
            "elpd": pointwise.sum(axis=1),
            "se": [result.se for result in results.values()],
            "elpd_diff": (pointwise[0] - pointwise).sum(axis=1),
            "se_diff": [_standard_error(own - pointwise[0]) for own in pointwise],
            "weight": _stacking_weights(pointwise),
            "n_unreliable": [result.n_unreliable for result in results.values()],
        },
        index=pd.Index(list(results), name="model"),
    )


def _stacking_weights(pointwise: Array) -> Array:
    """Find the mixture of the models' predictions that scores best (Yao et al. 2018)."""
    relative = special.softmax(pointwise, axis=0)

    def loss(weights: Array) -> tuple[float, Array]:
        # At the least of this, the weights add up to 1 with no constraint.
        mixture = weights @ relative + 1e-300
        return weights.sum() - np.log(mixture).mean(), 1 - (relative / mixture).mean(axis=1)

    start = np.full(len(relative), 1 / len(relative))
    bounds, options = [(1e-12, 1)] * len(start), {"ftol": 1e-14, "gtol": 1e-9}
    weights = optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x
    return weights / weights.sum()
