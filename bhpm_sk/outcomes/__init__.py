"""Treatments compared across grouped outcomes and clusters of patients."""

from bhpm_sk.outcomes.estimator import BayesianHierarchicalPoisson
from bhpm_sk.outcomes.priors import OutcomePriors

__all__ = ["BayesianHierarchicalPoisson", "OutcomePriors"]
