"""The hyperparameters of the grouped-outcome model."""

from dataclasses import dataclass

from sklearn.base import BaseEstimator


@dataclass(kw_only=True, repr=False)
class OutcomePriors(BaseEstimator):
    """Hyperparameters of `BayesianHierarchicalPoisson`.

    Normals are given by mean and variance, inverse gammas by shape and scale.

    Parameters
    ----------
    mu_gamma_0_mean : float, optional
        The centre of the baseline log rates; by default the log of the table's crude rate.
        With ``hierarchy=2`` it is the value of ``mu_gamma_0``.
    mu_theta_0_mean : float, default=0
        The centre of the log rate ratios, likewise.
    mu_gamma_0_variance, mu_theta_0_variance : float, default=10
        The prior variances of those two, with ``hierarchy=3``.
    tau2_gamma_0_shape, tau2_gamma_0_scale : float, default=3, 1
        Of the variance of baseline log rates between groups, with ``hierarchy=3``.
    tau2_theta_0_shape, tau2_theta_0_scale : float, default=3, 1
        Of the variance of effects between groups, with ``hierarchy=3``.
    tau2_gamma_0, tau2_theta_0 : float, default=10
        Those two variances themselves, with ``hierarchy=2``.
    sigma2_gamma_shape, sigma2_gamma_scale : float, default=3, 1
        Of the variance of baseline log rates within a group.
    sigma2_theta_shape, sigma2_theta_scale : float, default=3, 1
        Of the variance of non-zero effects within a group: the width of the slab.
    alpha_pi_rate, beta_pi_rate : float, default=1
        Of the exponential priors, restricted to values above 1, on the two shapes of the
        beta prior of ``pi``, with ``hierarchy=3``.
    alpha_pi, beta_pi : float, default=1.1
        Those two shapes themselves, with ``hierarchy=2``.
    s0_variance : float, default=6.25
        Of each cluster's overall departure from the baseline log rates.
    w2_shape, w2_scale : float, default=1, 0.1
        Of the variance of a cluster's departures between groups.
    omega2_shape, omega2_scale : float, default=1, 0.1
        With ``pooling="outcomes"``: of the variance of a baseline log rate about the sum of
        its outcome's and its cluster's.
    kappa2_shape, kappa2_scale : float, optional
        Likewise, of the variance of a cluster's departure from the overall effect. By default
        3 and 1 with a point mass, and 1 and 0.01 without.
    alpha_rho, beta_rho : float, default=9, 1
        Likewise, of the beta prior of the probability that a cluster does not depart.
    """

    mu_gamma_0_mean: float | None = None
    mu_theta_0_mean: float = 0.0
    mu_gamma_0_variance: float = 10.0
    mu_theta_0_variance: float = 10.0
    tau2_gamma_0_shape: float = 3.0
    tau2_gamma_0_scale: float = 1.0
    tau2_theta_0_shape: float = 3.0
    tau2_theta_0_scale: float = 1.0
    tau2_gamma_0: float = 10.0
    tau2_theta_0: float = 10.0
    sigma2_gamma_shape: float = 3.0
    sigma2_gamma_scale: float = 1.0
    sigma2_theta_shape: float = 3.0
    sigma2_theta_scale: float = 1.0
    alpha_pi_rate: float = 1.0
    beta_pi_rate: float = 1.0
    alpha_pi: float = 1.1
    beta_pi: float = 1.1
    s0_variance: float = 6.25
    w2_shape: float = 1.0
    w2_scale: float = 0.1
    omega2_shape: float = 1.0
    omega2_scale: float = 0.1
    kappa2_shape: float | None = None
    kappa2_scale: float | None = None
    alpha_rho: float = 9.0
    beta_rho: float = 1.0
