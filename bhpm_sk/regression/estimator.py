"""The estimator for count regression."""

from collections.abc import Hashable, Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags

from bhpm_sk.base import ChainEstimator
from bhpm_sk.mcmc import driver
from bhpm_sk.mcmc.settings import SamplingSettings
from bhpm_sk.parameters import Seed, check_choice, check_priors, seed_sequence
from bhpm_sk.regression.chains import ChainBuilder
from bhpm_sk.regression.columns import Roles
from bhpm_sk.regression.model import lay_out, specify
from bhpm_sk.regression.prediction import RegressionRows
from bhpm_sk.regression.priors import RegressionPriors
from bhpm_sk.tables.frames import Table, is_table, whole_table
from bhpm_sk.tables.positions import as_frame


class HierarchicalPoissonRegressor(ChainEstimator):
    """Regress counts on predictors, random effects and random walks, with excess zeros.

    A row's count is a structural zero with probability ``zero_prob`` (one minus PyMC's
    ``psi``), and otherwise has the mean
    ``exposure * exp(intercept + predictors @ coef + effects + walks)``.

    Columns go by name or by position. On a plain array it is a Bayesian Poisson regression.

    Parameters
    ----------
    family : {"poisson", "negative_binomial"}, default="poisson"
        The negative binomial's variance is ``mean + mean**2 / dispersion``.
    zero_inflated : bool or list of columns, default=False
        Whether there are structural zeros, or the columns that predict them.
    fixed_effects : list of columns, optional
        By default every column but the exposure, the counts, and those of the effects and
        walks. Text and categoricals are coded against their first level.
    random_effects : list of columns or of tuples of columns, default=()
        Crossed factors. A tuple is the interaction or nesting of its columns.
    random_walks : list of columns, default=()
        Of numbers, dates or ordered categories. Each gets a walk, which also forecasts.
    exposure : column or None, default="auto"
        Raw, not logged. ``"auto"`` is the column ``exposure``, if there is one.
    priors : RegressionPriors, optional
        The hyperparameters.
    n_chains, n_draws, n_warmup, thin, max_sweeps, max_memory, instruction_set
        As for `BayesianHierarchicalPoisson`: by default it samples until converged.
    random_state, n_jobs, verbose
        As for `BayesianHierarchicalPoisson`.

    Attributes
    ----------
    coef_ : ndarray
        Posterior means, on the scale of the user's columns.
    coef_names_ : ndarray of str
        What each belongs to, as in ``"age"`` or ``"sex=M"``.
    intercept_ : float
        The posterior mean of the log rate where every predictor is zero.
    converged_, diagnostics_, seed_, crude_rate_, n_features_in_, feature_names_in_
        As for `BayesianHierarchicalPoisson`.

    Examples
    --------
    >>> from bhpm_sk import HierarchicalPoissonRegressor
    >>> from bhpm_sk.datasets import simulate_visits
    >>> visits = simulate_visits(random_state=0)
    >>> model = HierarchicalPoissonRegressor(
    ...     zero_inflated=True, random_effects=["region", "age_group"], random_state=0
    ... ).fit(visits)
    >>> model.impute(visits, n_draws=200).shape
    (200, 2100)
    """

    _priors_class = RegressionPriors

    def __init__(
        self,
        *,
        family: Literal["poisson", "negative_binomial"] = "poisson",
        zero_inflated: bool | Sequence[Hashable] = False,
        fixed_effects: Sequence[Hashable] | None = None,
        random_effects: Sequence[Hashable] = (),
        random_walks: Sequence[Hashable] = (),
        exposure: Hashable | None = "auto",
        priors: RegressionPriors | None = None,
        n_chains: int = 4,
        n_draws: int | Literal["auto"] = "auto",
        n_warmup: int | Literal["auto"] = "auto",
        thin: int = 1,
        max_sweeps: int = 100_000,
        max_memory: float | str = "2GB",
        instruction_set: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.family = family
        self.zero_inflated = zero_inflated
        self.fixed_effects = fixed_effects
        self.random_effects = random_effects
        self.random_walks = random_walks
        self.exposure = exposure
        self.priors = priors
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.n_warmup = n_warmup
        self.thin = thin
        self.max_sweeps = max_sweeps
        self.max_memory = max_memory
        self.instruction_set = instruction_set
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Table, y: ArrayLike | None = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : table, array or sparse matrix
            The predictors, factors, times and exposure.
        y : array-like of shape (n_rows,), optional
            The counts, in place of the column ``count``. Missing ones are left out.

        Returns
        -------
        self
        """
        check_choice("family", self.family, ["poisson", "negative_binomial"])
        priors, settings = check_priors(self.priors, RegressionPriors), SamplingSettings.of(self)
        frame = whole_table(as_frame(X), y)
        inflated = self.zero_inflated
        model, cells = specify(
            frame,
            y,
            Roles.of(self, frame.columns),
            priors,
            is_overdispersed=self.family == "negative_binomial",
            is_inflated=bool(inflated) if pd.api.types.is_bool(inflated) else inflated is not None,
        )
        layout, seed = lay_out(model), seed_sequence(self.random_state)
        settings.capacity(layout.n_stored)  # to refuse before the pilot runs
        builder = ChainBuilder(model, cells, layout, priors, settings.instruction_set)
        builder.run_pilot(seed.spawn(1)[0])
        posterior, diagnostics = driver.sample(builder, layout, settings, seed)

        self._model, self._was_fitted_on_array = model, not is_table(X)
        means = posterior.estimates.mean
        self.intercept_ = float(means[layout["intercept"].span][0])
        self.coef_ = means[layout["coef"].span].copy() if "coef" in layout else np.empty(0)
        self.coef_names_ = model.predictors.names().to_numpy(object)
        self._note_run(posterior, diagnostics, seed)
        self._note_training_data(frame.columns, cells.events.sum(), cells.exposure.sum())
        return self

    def _rows(self, X: Table) -> RegressionRows:
        frame = self._frame_as_fitted(X)
        return RegressionRows(frame, self._model, self._posterior, self._prediction_seed)

    def impute(
        self,
        X: Table,
        y: ArrayLike | None = None,
        shift: ArrayLike = 0,
        *,
        n_draws: int = 1000,
        random_state: Seed = None,
    ) -> NDArray[np.float64]:
        """Draw completed sets of counts, with all the uncertainty of the posterior.

        This assumes that, given the predictors, missing counts are like observed ones.

        Parameters
        ----------
        X : table, array or sparse matrix
            With the columns used in `fit`.
        y : array-like of shape (n_rows,), optional
            The counts, by default from `X`. Missing ones are drawn, and the others kept.
        shift : float or array-like of shape (n_rows,), default=0
            Added to the missing rows' log rate, to ask what follows if they differ.
        n_draws : int, default=1000
            How many completed sets to draw.
        random_state : int, Generator or RandomState, optional
            The seed.

        Returns
        -------
        ndarray of shape (n_draws, n_rows)
        """
        rows = self._fitted_rows(X)
        counts = rows.counts(y, allow_missing=True)
        shifts = np.asarray(shift, dtype=float)
        if shifts.shape not in ((), counts.shape) or not (np.abs(shifts) < 100).all():
            raise ValueError("shift must be a log rate ratio, or one for each row.")
        missing = np.flatnonzero(np.isnan(counts))
        factor = np.exp(np.broadcast_to(shifts, counts.shape)[missing])
        draws = self._sample(rows, missing, n_draws, random_state, factor)
        completed = np.tile(counts, (n_draws, 1))
        completed[:, missing] = draws
        return completed
