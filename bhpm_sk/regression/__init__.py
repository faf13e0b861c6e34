"""Hierarchical count regression."""

from bhpm_sk.regression.estimator import HierarchicalPoissonRegressor
from bhpm_sk.regression.priors import RegressionPriors

__all__ = ["HierarchicalPoissonRegressor", "RegressionPriors"]
