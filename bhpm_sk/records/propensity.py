"""Strata by propensity score, and the balance that strata achieve."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from bhpm_sk.parameters import check_integer
from bhpm_sk.tables.labels import sum_by


class PropensityStrata(BaseEstimator):
    """Group patients who were about equally likely to get each treatment.

    Pass it as an aggregator's `stratifier`. With two treatments the strata are quantiles of
    the propensity score. With more, they are k-means clusters of the vector of scores.

    Parameters
    ----------
    n_strata : int, default=10
        The number of strata; fewer if there are too few patients or distinct scores.
    classifier : scikit-learn classifier, optional
        Predicts the treatment; by default a logistic regression.
    random_state : int, optional
        The seed of the clustering.

    Attributes
    ----------
    classifier_ : classifier
        The fitted model of treatment.
    edges_ : ndarray or None
        With two treatments, the scores that divide the strata.
    clusterer_ : sklearn.cluster.KMeans or None
        With more, the clusters of scores.
    """

    def __init__(
        self, n_strata: int = 10, *, classifier: Any = None, random_state: int | None = None
    ) -> None:
        self.n_strata = n_strata
        self.classifier = classifier
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the scores and their strata.

        Parameters
        ----------
        X : array-like of shape (n_patients, n_covariates)
            Numeric covariates.
        y : array-like of shape (n_patients,)
            Each patient's first treatment.

        Returns
        -------
        self
        """
        from sklearn.cluster import KMeans
        from sklearn.linear_model import LogisticRegression

        check_integer("n_strata", self.n_strata, 1)
        default = self.classifier is None
        classifier = LogisticRegression(max_iter=1000) if default else clone(self.classifier)
        self.classifier_ = classifier.fit(X, y)
        scores = self._scores(X)
        n_strata = max(min(self.n_strata, len(scores) // 10), 1)
        distinct = np.unique(scores[:, 0])
        self.edges_ = self.clusterer_ = None
        if scores.shape[1] == 2:
            # Between two scores, so that no edge is a patient's and ties stay together.
            below = np.quantile(scores[:, 0], np.arange(1, n_strata) / n_strata, method="lower")
            above = np.searchsorted(distinct, np.unique(below), side="right")
            above = above[above < len(distinct)]
            self.edges_ = (distinct[above - 1] + distinct[above]) / 2
        else:
            n_strata = min(n_strata, len(distinct))
            self.clusterer_ = KMeans(n_strata, random_state=self.random_state).fit(scores)
            del self.clusterer_.labels_
        return self

    def predict(self, X: ArrayLike) -> NDArray[np.intp]:
        """Return each patient's stratum, from 0.

        Parameters
        ----------
        X : array-like of shape (n_patients, n_covariates)
            Numeric covariates.

        Returns
        -------
        ndarray of shape (n_patients,)
        """
        check_is_fitted(self)
        scores = self._scores(X)
        if self.edges_ is not None:
            return np.searchsorted(self.edges_, scores[:, 0])
        assert self.clusterer_ is not None
        return self.clusterer_.predict(scores)

    def _scores(self, X: ArrayLike) -> NDArray[np.float64]:
        return np.round(self.classifier_.predict_proba(X).astype(float), 12)


def tabulate_balance(
    covariates: pd.DataFrame, treatment: pd.Series, stratum: NDArray[np.intp]
) -> pd.DataFrame:
    """Compare each treatment's patients with the rest, overall and within strata."""
    rows = []
    arm, arms = pd.factorize(treatment)
    for name, column in pd.get_dummies(covariates, prefix_sep="=", dtype=float).items():
        known = column.notna().to_numpy()
        values, strata = column.to_numpy()[known], stratum[known]
        for code in np.argsort(arms.astype(str)):
            own = arm[known] == code
            if own.all() or not own.any():
                continue
            n_own, n_rest = sum_by(strata, own), sum_by(strata, ~own)
            both = (n_own > 0) & (n_rest > 0)
            within = sum_by(strata, values * own)[both] / n_own[both]
            within -= sum_by(strata, values * ~own)[both] / n_rest[both]
            # The weight that each stratum has in a stratified comparison.
            weights = (n_own * n_rest)[both] / (n_own + n_rest)[both]
            scale = np.sqrt((values[own].var() + values[~own].var()) / 2) or 1
            crude = (values[own].mean() - values[~own].mean()) / scale
            adjusted = within @ weights / weights.sum() / scale if both.any() else np.nan
            rows.append((name, arms[code], crude, adjusted))
    return pd.DataFrame(rows, columns=["covariate", "treatment", "smd", "smd_within_strata"])
