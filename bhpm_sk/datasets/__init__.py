"""Simulated data whose truth is known."""

from bhpm_sk.datasets.cohort import SimulatedCohort, simulate_cohort
from bhpm_sk.datasets.outcomes import SimulatedStudy, simulate_outcomes

__all__ = ["SimulatedCohort", "SimulatedStudy", "simulate_cohort", "simulate_outcomes"]
