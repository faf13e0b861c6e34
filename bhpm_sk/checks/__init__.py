"""Whether to trust a fit: leave-one-out scores, predictive checks, sensitivity and power."""

from bhpm_sk.checks.cross_validation import CrossValidatedCheck, cross_validated_check
from bhpm_sk.checks.leave_one_out import LeaveOneOut, compare, loo
from bhpm_sk.checks.power import Power, power
from bhpm_sk.checks.predictive import PredictiveCheck, predictive_check
from bhpm_sk.checks.sensitivity import prior_sensitivity
from bhpm_sk.checks.thinning import thinned_folds

__all__ = [
    "CrossValidatedCheck",
    "LeaveOneOut",
    "Power",
    "PredictiveCheck",
    "compare",
    "cross_validated_check",
    "loo",
    "power",
    "predictive_check",
    "prior_sensitivity",
    "thinned_folds",
]
