"""What the estimators share: prediction, intervals, scores and summaries."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bhpm_sk.mcmc import classical, draw_statistics, export
from bhpm_sk.mcmc.driver import Diagnostics
from bhpm_sk.mcmc.posterior import Posterior
from bhpm_sk.parameters import Seed, check_choice, check_integer, check_size, seed_sequence
from bhpm_sk.predictive import Rows, log_sum_exp, poisson_log_pmf
from bhpm_sk.tables import validation
from bhpm_sk.tables.frames import Table, is_table
from bhpm_sk.tables.labels import alike, sum_by
from bhpm_sk.tables.positions import as_frame
from bhpm_sk.threads import map_chunks


class CountEstimator(RegressorMixin, BaseEstimator, ABC):
    """A Bayesian model of counts. Subclasses fit it and turn tables into `Rows`."""

    _priors_class: ClassVar[type[BaseEstimator] | None] = None
    #: Keys that others determine, as in {"outcome_group": "outcome"}.
    _determined_by: ClassVar[Mapping[str, str]] = {}

    _posterior: Posterior
    _prediction_seed: int
    _was_fitted_on_array: bool
    seed_: Any
    crude_rate_: float

    @abstractmethod
    def _rows(self, X: Table) -> Rows:
        """Validate a table and join it to the posterior."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        tags.target_tags.positive_only = True
        tags.regressor_tags.poor_score = True  # the score is not R-squared
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Those of the form ``priors__name`` work with ``priors=None`` too.

        Parameters
        ----------
        **params
            Parameters of this estimator.

        Returns
        -------
        self
        """
        nested = any(name.startswith("priors__") for name in params)
        if nested and self._priors_class and params.get("priors", self.priors) is None:
            params["priors"] = self._priors_class()
        super().set_params(**params)
        return self

    def predict(self, X: Table) -> NDArray[np.float64]:
        """Return each row's expected count.

        This is the posterior mean. Where no data bound a row's rate that mean is infinite,
        and the posterior median of the population-averaged count stands in for it.

        Parameters
        ----------
        X : table
            With the columns used in `fit`. Counts are not needed.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._fitted_rows(X)
        cell, examples = alike([rows.cell], len(rows))
        rates = np.empty(len(examples))

        def fill(some: slice) -> None:
            rates[some] = rows.typical_rate(examples[some])

        map_chunks(fill, len(examples), rows.n_samples, self.n_jobs)
        return rates[cell] * rows.exposure

    def predict_interval(
        self, X: Table, *, prob: float = 0.95, kind: Literal["count", "mean"] = "count"
    ) -> NDArray[np.float64]:
        """Return an equal-tailed interval for each row.

        Parameters
        ----------
        X : table
            With the columns used in `fit`. Counts are not needed.
        prob : float, default=0.95
            The interval's probability.
        kind : {"count", "mean"}, default="count"
            For a new count, or for the expected count.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Lower and upper limits.
        """
        draw_statistics.check_prob(prob)
        check_choice("kind", kind, ["count", "mean"])
        rows = self._fitted_rows(X)
        copies, examples = alike([rows.cell, rows.exposure], len(rows))
        levels = np.array([1 - prob, 1 + prob]) / 2
        limits = np.empty((len(examples), 2))

        def fill(chunk: slice) -> None:
            law = rows.law(examples[chunk], rows.exposure[examples[chunk]])
            if kind == "mean":
                limits[chunk] = draw_statistics.quantiles(np.sort(law.mean()), levels)
            else:
                counts = law.sample(np.random.default_rng(self._prediction_seed), rows_alike=True)
                counts.sort()
                limits[chunk] = counts[:, np.ceil(levels * rows.n_samples).astype(int) - 1]

        map_chunks(fill, len(examples), rows.n_samples, self.n_jobs)
        return limits[copies]

    def sample_predictive(
        self, X: Table, *, n_draws: int = 1000, random_state: Seed = None
    ) -> NDArray[np.int64]:
        """Draw new counts for all rows jointly.

        Parameters
        ----------
        X : table
            With the columns used in `fit`. Counts are not needed.
        n_draws : int, default=1000
            How many data sets to draw.
        random_state : int, Generator or RandomState, optional
            The seed.

        Returns
        -------
        ndarray of shape (n_draws, n_rows)
        """
        rows = self._fitted_rows(X)
        return self._sample(rows, np.arange(len(rows)), n_draws, random_state)

    def _sample(
        self,
        rows: Rows,
        selected: NDArray[np.intp],
        n_draws: int,
        random_state: Seed,
        factor: NDArray[np.float64] | float = 1,
    ) -> NDArray[np.int64]:
        """Draw counts for the selected rows, with their rates multiplied by `factor`."""
        check_integer("n_draws", n_draws, 1)
        check_size("The draws", (n_draws, len(rows)), "Ask for fewer.")
        rng = np.random.default_rng(seed_sequence(random_state))
        samples, seed = np.resize(rng.permutation(rows.n_samples), n_draws), rng.integers(2**63)
        exposure = rows.exposure[selected] * factor
        counts = np.empty((n_draws, len(selected)), np.int64)

        def fill(some: slice) -> None:
            law = rows.law(selected[some], exposure[some]).take(samples)
            counts[:, some] = law.sample(np.random.default_rng([seed, some.start])).T

        map_chunks(fill, len(selected), max(rows.n_samples, n_draws), self.n_jobs)
        return counts

    def log_predictive(self, X: Table, y: ArrayLike | None = None) -> NDArray[np.float64]:
        """Return the log posterior predictive probability of each row's count.

        Parameters
        ----------
        X : table
            With the columns used in `fit`.
        y : array-like of shape (n_rows,), optional
            The counts, by default from `X`.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._fitted_rows(X)
        return self._log_predictive(rows, np.arange(len(rows)), rows.counts(y), rows.exposure)

    def _log_predictive(
        self,
        rows: Rows,
        selected: NDArray[np.intp],
        counts: NDArray[np.float64],
        exposure: NDArray[np.float64],
    ) -> NDArray[np.float64]:
        copies, first = alike([rows.cell[selected], exposure, counts], len(selected))
        result = np.empty(len(first))

        def fill(some: slice) -> None:
            own = first[some]
            log_pmf = rows.predictive_log_likelihood(selected[own], counts[own], exposure[own])
            result[some] = log_sum_exp(log_pmf.T) - np.log(rows.n_samples)

        map_chunks(fill, len(first), rows.n_samples, self.n_jobs)
        return result[copies]

    def score(
        self, X: Table, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the information gained per event, against one crude rate for all rows.

        Zero is no better than the training data's crude rate, and higher is better. Rows
        of one cell or unit, and of one weight, are added up first. Scores compare only on
        the same events and follow-up, and a better score does not mean less confounding.

        Parameters
        ----------
        X : table
            With the columns used in `fit`.
        y : array-like of shape (n_rows,), optional
            The counts, by default from `X`.
        sample_weight : array-like of shape (n_rows,), optional
            Multiplies each row's log probabilities and its number of events.

        Returns
        -------
        float
            In nats per event.
        """
        rows = self._fitted_rows(X)
        weights = _weights(sample_weight, len(rows))
        cell, examples = alike(
            [rows.cell if rows.add_up else np.arange(len(rows)), weights], len(rows)
        )
        counts = sum_by(cell, rows.counts(y))
        exposure = sum_by(cell, rows.exposure)
        gains = self._log_predictive(rows, examples, counts, exposure)
        gains -= poisson_log_pmf(counts, self.crude_rate_ * exposure)
        return float(weights[examples] @ gains / max(float(weights[examples] @ counts), 1))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarise the posterior, with a row per parameter.

        Parameters
        ----------
        prob : float, default=0.95
            The probability of the highest-density interval.

        Returns
        -------
        pandas.DataFrame
            ``variable``, its labels, and ``mean, sd, median, hdi_low, hdi_high, mcse, ess,
            r_hat``. The quantiles and the rank-normalised ``r_hat`` come from the stored
            draws, the rest from every sweep. Where a parameter has no posterior mean, as
            ``dispersion`` has none, ``mean`` repeats the median and ``sd`` is half the width
            of the central 68% interval.
        """
        check_is_fitted(self)
        return self._posterior.summary(prob, self.n_jobs)

    def to_arviz(self, X: Table | None = None, y: ArrayLike | None = None) -> Any:
        """Return the labelled draws for ArviZ.

        Parameters
        ----------
        X : table, optional
            If given, the result also has the groups ``observed_data``, ``log_likelihood``
            and ``posterior_predictive``, each with the variable ``count``.
        y : array-like of shape (n_rows,), optional
            The counts, by default from `X`.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first under ArviZ 0.x, the second under later versions.
        """
        check_is_fitted(self)
        if X is None and y is not None:
            raise ValueError("to_arviz needs X as well as y.")
        by_row = {} if X is None else self._groups_by_row(self._rows(X), y)
        return export.to_arviz(self._posterior, self._determined_by, by_row)

    def _groups_by_row(self, rows: Rows, y: ArrayLike | None) -> dict[str, NDArray[Any]]:
        counts = rows.counts(y)
        shape = (len(rows), rows.n_samples)
        check_size("The draws by row", (2, *shape), "Pass fewer rows.")
        log_likelihood, replicates = np.empty(shape), np.empty(shape, dtype=np.int64)

        def fill(some: slice) -> None:
            own = np.arange(some.start, some.stop)
            rng = np.random.default_rng([self._prediction_seed, some.start])
            log_likelihood[some] = rows.log_likelihood(own, counts[some], rows.exposure[some])
            replicates[some] = rows.law(own, rows.exposure[some]).sample(rng)

        map_chunks(fill, *shape, self.n_jobs)
        return {
            "observed_data": counts,
            "log_likelihood": log_likelihood,
            "posterior_predictive": replicates,
        }

    def _with_samples(self, samples: NDArray[np.intp]) -> Self:
        """Return a view of this fit that has only some of its posterior samples."""
        view = copy(self)
        view._posterior = self._posterior.take(samples)
        view._prediction_seed += 1 + int(samples[0])
        return view

    def _fitted_rows(self, X: Table) -> Rows:
        check_is_fitted(self)
        return self._rows(X)

    def _frame_as_fitted(self, X: Table) -> pd.DataFrame:
        """Match columns by position if either `X` or the fitted table had no names."""
        frame = as_frame(X)
        if is_table(X) and not self._was_fitted_on_array:
            return frame
        if frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame.set_axis(getattr(self, "feature_names_in_", range(frame.shape[1])), axis=1)

    def _note_training_data(self, columns: pd.Index, events: float, exposure: float) -> None:
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if len(columns) and all(isinstance(column, str) for column in columns):
            self.feature_names_in_ = columns.to_numpy(dtype=object)
        self._fitted_totals = float(events), float(exposure)
        # Without any events, half of one keeps the score finite.
        self.crude_rate_ = float((events or 0.5) / exposure)


class ChainEstimator(CountEstimator):
    """An estimator that runs Markov chains."""

    def _note_run(
        self, posterior: Posterior, diagnostics: Diagnostics, seed: np.random.SeedSequence
    ) -> None:
        self._posterior = posterior
        self.diagnostics_, self.converged_ = diagnostics, diagnostics.converged
        self.seed_, self._prediction_seed = seed.entropy, int(seed.generate_state(1)[0])

    def convergence(self) -> pd.DataFrame:
        """Return the classical diagnostics of the stored draws, as R's coda has them.

        `converged_` does not rest on these, but on the stricter figures of `summary`.

        Returns
        -------
        pandas.DataFrame
            A row per parameter: ``variable``, its labels, ``gelman_rubin`` with its 97.5%
            limit ``gelman_rubin_upper`` (missing for one chain), and ``geweke``, the z score
            of the first tenth against the last half in the chain where it is largest.
        """
        check_is_fitted(self)
        return classical.diagnose(self._posterior)

    def convergence_summary(self) -> pd.DataFrame:
        """Return each variable's best and worst diagnostics, to print.

        Returns
        -------
        pandas.DataFrame
            A row per variable, with the least and the greatest Gelman-Rubin statistic, and
            the same of the size of Geweke's z.
        """
        table = self.convergence().assign(geweke=lambda table: table["geweke"].abs())
        ends = {
            f"{name}_{end}": (name, function)
            for name in ("gelman_rubin", "geweke")
            for end, function in (("best", "min"), ("worst", "max"))
        }
        return table.groupby("variable", sort=False).agg(parameters=("geweke", "size"), **ends)


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> NDArray[np.float64]:
    if sample_weight is None:
        return np.ones(n_rows)
    values = np.asarray(sample_weight)
    if values.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {values.shape}.")
    weights = validation.as_numbers(pd.Series(values, name="sample_weight"))
    validation.refuse(weights < 0, "sample_weight", "is negative")
    return weights
