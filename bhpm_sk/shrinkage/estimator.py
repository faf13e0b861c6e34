"""The estimator for the rates of units."""

from collections.abc import Hashable
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from bhpm_sk.base import CountEstimator
from bhpm_sk.mcmc.settings import MIN_DRAWS
from bhpm_sk.parameters import Seed, check_integer, seed_sequence
from bhpm_sk.shrinkage.hyperposterior import integrate
from bhpm_sk.shrinkage.posterior import N_CHAINS, UnitPosterior, collect
from bhpm_sk.shrinkage.prediction import UnitRows
from bhpm_sk.shrinkage.rates import rank_intervals, tabulate_rates
from bhpm_sk.tables import positions, validation
from bhpm_sk.tables.frames import Table, is_table, whole_table
from bhpm_sk.tables.labels import Labels, encode_columns, sum_by, sum_in_order
from bhpm_sk.threads import count_threads

MAX_UNITS = 10_000_000
MAX_DRAWS = 10_000_000


class GammaPoissonShrinkage(CountEstimator):
    """Estimate fair rates for hospitals or other units, by shrinking them to their average.

    A unit's count is ``Poisson(exposure * lambda)``, and ``lambda ~ Gamma(shape, rate)``. The
    posterior is integrated numerically, so its draws are independent and need no diagnosis.

    Parameters
    ----------
    shape : float, optional
        By default it is estimated. 1 is the Poisson-exponential model.
    shape_prior : frozen SciPy distribution, optional
        By default ``z / (shape + z)**2``, where z is the smallest count expected at the
        pooled rate (Christiansen and Morris 1995).
    rate_prior : frozen SciPy distribution, optional
        By default flat on the log scale, which with ``shape=1`` is Haldane's prior on
        ``p = rate / (1 + rate)``. For ``Beta(a, b)`` on p, pass ``scipy.stats.betaprime(a, b)``.
    unit : column, optional
        Rows of one unit add up. By default the column ``unit``; without one, each row is a
        unit, and prediction takes every row for a new one.
    exposure : column or None, default="auto"
        ``"auto"`` is the column ``exposure``, if there is one. With expected counts from a
        case-mix model, the rates are standardised ratios.
    n_draws : int, default=4000
        For intervals of predictions, and for export as four chains.
    random_state : int, Generator or RandomState, optional
        The seed of those draws and of the rank intervals.
    n_jobs : int or None, default=-1
        Threads, counted as in joblib.

    Attributes
    ----------
    rates_ : pandas.DataFrame
        A row per unit: ``unit, count, exposure, crude_rate``; the rate's ``mean, sd`` and 95%
        interval ``low, high``; ``shrinkage``, the weight of the average; ``p_above_average``;
        and the 95% interval ``rank_low, rank_high``, where rank 1 is the lowest rate. A unit
        without exposure has the median of the average as its ``mean``, and no ``sd``.
    average_ : float
        The posterior median of the population's mean rate, ``shape / rate``.
    seed_, crude_rate_, n_features_in_, feature_names_in_
        As for `BayesianHierarchicalPoisson`.

    Examples
    --------
    >>> from bhpm_sk import GammaPoissonShrinkage
    >>> model = GammaPoissonShrinkage(shape=1).fit({"count": [0, 2, 10]})
    >>> model.rates_["mean"].round(2).tolist()
    [0.8, 2.4, 8.8]
    """

    _posterior: UnitPosterior

    def __init__(
        self,
        *,
        shape: float | None = None,
        shape_prior: Any = None,
        rate_prior: Any = None,
        unit: Hashable | None = None,
        exposure: Hashable | None = "auto",
        n_draws: int = 4000,
        random_state: Seed = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.shape = shape
        self.shape_prior = shape_prior
        self.rate_prior = rate_prior
        self.unit = unit
        self.exposure = exposure
        self.n_draws = n_draws
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Table, y: ArrayLike | None = None) -> Self:
        """Integrate the posterior.

        Parameters
        ----------
        X : table or array
            A row per unit, or several. Columns without a role are ignored.
        y : array-like of shape (n_rows,), optional
            The counts, in place of the column ``count``.

        Returns
        -------
        self
        """
        self._check_parameters()
        frame, n_threads = whole_table(positions.as_frame(X), y), count_threads(self.n_jobs)
        unit = positions.find(frame.columns, "unit")
        if self.unit is not None:
            unit = positions.require(frame.columns, self.unit)
        exposure_column = positions.find_exposure(frame.columns, self.exposure)
        units = _add_up_units(frame, y, unit, exposure_column)
        count, exposure = units["count"].astype(float), units["exposure"]
        priors = self.shape_prior, self.rate_prior
        refit = partial(integrate, shape=self.shape, priors=priors, n_threads=n_threads)
        hyperposterior = refit(count, exposure)
        rng = np.random.default_rng(seed := seed_sequence(self.random_state))
        size = -(-self.n_draws // N_CHAINS) * N_CHAINS
        draws = np.array(hyperposterior.place(*rng.random((2, size))))
        average = float(np.median(draws[0] / draws[1]))
        figures = tabulate_rates(count, exposure, hyperposterior, n_threads)
        figures["mean"][exposure == 0], figures["sd"][exposure == 0] = average, np.nan
        ranks = rank_intervals(count, exposure, figures, draws, rng)
        rates = pd.DataFrame(units | figures | {"rank_low": ranks[:, 0], "rank_high": ranks[:, 1]})

        has_mean, own_seed = self._has_mean(count.sum()), int(rng.integers(2**63))
        self._posterior = collect(hyperposterior, refit, draws, rates, has_mean, own_seed)
        self._prediction_seed = self._posterior.seed
        self._unit_column, self._exposure_column = unit, exposure_column
        self._was_fitted_on_array = not is_table(X)
        self.rates_, self.average_, self.seed_ = rates, average, seed.entropy
        self._note_training_data(frame.columns, count.sum(), exposure.sum())
        return self

    def _check_parameters(self) -> None:
        check_integer("n_draws", self.n_draws, N_CHAINS * MIN_DRAWS, MAX_DRAWS)
        if self.shape is not None:
            if not isinstance(self.shape, Real) or not 1e-3 <= float(self.shape) <= 1e12:
                raise ValueError(f"shape must be None or from 0.001 to 1e12; got {self.shape!r}.")
            if self.shape_prior is not None:
                raise ValueError("Give either shape or shape_prior, not both.")
        for name in ("shape_prior", "rate_prior"):
            prior = getattr(self, name)
            is_frozen = hasattr(getattr(prior, "dist", None), "logpdf")
            if prior is not None and not (is_frozen and prior.support()[0] >= 0):
                raise ValueError(
                    f"{name} must be a frozen SciPy distribution of positive numbers, such as "
                    f"scipy.stats.gamma(2); got {prior!r}."
                )

    def _has_mean(self, n_events: float) -> dict[str, bool]:
        """Tell which of the estimated parameters surely have a posterior mean and variance."""
        shape, rate = (
            p is not None and p.var() < np.inf for p in (self.shape_prior, self.rate_prior)
        )
        rate = rate or ((shape or self.shape is not None) and n_events > 2)
        return {"shape": shape, "rate": rate} if self.shape is None else {"rate": rate}

    def _rows(self, X: Table) -> UnitRows:
        frame = self._frame_as_fitted(X)
        return UnitRows(frame, self._unit_column, self._exposure_column, self._posterior)


def _add_up_units(
    frame: pd.DataFrame,
    y: ArrayLike | None,
    unit: Hashable | None,
    exposure_column: Hashable | None,
) -> dict[str, Any]:
    counts = validation.as_counts(
        validation.counts_of(frame, y, positions.find(frame.columns, "count"))
    )
    exposure = positions.read_exposure(frame, exposure_column)
    validation.refuse_events_without_exposure(counts, exposure, exposure_column)
    if not exposure.any():
        raise ValueError("No row has any exposure.")
    labels = Labels(np.arange(len(frame)), pd.RangeIndex(len(frame)))
    if unit is not None:
        labels = encode_columns(frame, [unit], strict=True)
    if len(labels.levels) > MAX_UNITS:
        raise ValueError(f"There are {len(labels.levels):,} units; the limit is {MAX_UNITS:,}.")
    count, exposure = sum_by(labels.codes, counts), sum_in_order(labels.codes, exposure)
    crude_rate = count / np.where(exposure > 0, exposure, np.nan)
    totals = {"count": count.astype(np.int64), "exposure": exposure, "crude_rate": crude_rate}
    return {"unit": labels.levels, **totals}
