"""The hyperparameters of the regression model."""

from dataclasses import dataclass

from sklearn.base import BaseEstimator


@dataclass(kw_only=True, repr=False)
class RegressionPriors(BaseEstimator):
    """Hyperparameters of `HierarchicalPoissonRegressor`.

    Parameters
    ----------
    intercept_mean : float, optional
        Of the normal prior of the log rate at the predictors' means; by default the log of
        the crude rate.
    intercept_sd : float, default=2.5
        Its standard deviation.
    rate_mean, rate_sd : float, optional
        Given together, they replace those two by a normal, truncated at zero, on the rate.
    coef_sd, zero_coef_sd : float, default=2.5
        Of the normal priors of the coefficients: per standard deviation of a column, or for
        the whole step of a column of 0 and 1.
    sigma_rate : float, default=1
        Of the exponential prior of each factor's standard deviation.
    walk_sigma_rate : float, default=1
        The same for each walk's step over the median gap between its times.
    dispersion_rate : float, default=1
        Of the exponential prior of ``1 / sqrt(dispersion)``.
    zero_alpha, zero_beta : float, default=1
        Of the beta prior of the share of structural zeros, at the predictors' means.
    """

    intercept_mean: float | None = None
    intercept_sd: float = 2.5
    rate_mean: float | None = None
    rate_sd: float | None = None
    coef_sd: float = 2.5
    zero_coef_sd: float = 2.5
    sigma_rate: float = 1.0
    walk_sigma_rate: float = 1.0
    dispersion_rate: float = 1.0
    zero_alpha: float = 1.0
    zero_beta: float = 1.0
