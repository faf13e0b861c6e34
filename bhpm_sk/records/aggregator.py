"""What the two aggregators share."""

from abc import ABC, abstractmethod
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bhpm_sk.records.propensity import tabulate_balance
from bhpm_sk.records.strata import Cohort, Strata, code_strata


class Aggregator(TransformerMixin, BaseEstimator, ABC, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer from patients to the table that the estimators take."""

    stratifier: Any

    @abstractmethod
    def _fit(self, X: Any) -> pd.DataFrame:
        """Fit, and return the table."""

    @abstractmethod
    def _apply(self, X: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the table and the accounts."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn the treatments, the outcomes and any strata.

        Parameters
        ----------
        X : records or table
            The patients.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: None = None) -> pd.DataFrame:
        """Fit, and return what `transform` would, in one pass.

        Parameters
        ----------
        X : records or table
            The patients.
        y : None
            Ignored.

        Returns
        -------
        pandas.DataFrame
        """
        return self._fit(X)

    def transform(self, X: Any) -> pd.DataFrame:
        """Count events and exposure, for the treatments and outcomes that `fit` saw.

        Parameters
        ----------
        X : records or table
            The patients.

        Returns
        -------
        pandas.DataFrame
            ``cluster, outcome_group, outcome, treatment, count, exposure``, a column for
            each stratum, and ``patients_with_event``.
        """
        check_is_fitted(self)
        return self._apply(X)[0]

    def account(self, X: Any) -> pd.DataFrame:
        """Say what `transform` does with each input row.

        Parameters
        ----------
        X : records or table
            The patients.

        Returns
        -------
        pandas.DataFrame
            ``table, reason, rows``. Each table's rows add up to its length.
        """
        check_is_fitted(self)
        return self._apply(X)[1]

    def _learn_strata(self, strata: Strata, cohort: Cohort) -> tuple[Strata, pd.DataFrame]:
        """Return the strata with their stratifier fitted, and the covariates' balance."""
        strata = strata.learn(self.stratifier, cohort)
        bands = cohort.at_entry.drop(columns="treatment")
        stratum, _ = code_strata(strata.assign(cohort.covariates).join(bands))
        covariates = strata.covariates_of(cohort.covariates)
        return strata, tabulate_balance(covariates, cohort.at_entry["treatment"], stratum)
