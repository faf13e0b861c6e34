"""Simulated data whose truth is known."""

from bhpm_sk.datasets.cohort import SimulatedCohort, simulate_cohort
from bhpm_sk.datasets.hospitals import simulate_hospitals
from bhpm_sk.datasets.outcomes import SimulatedStudy, simulate_design, simulate_outcomes
from bhpm_sk.datasets.visits import simulate_visits

__all__ = [
    "SimulatedCohort",
    "SimulatedStudy",
    "simulate_cohort",
    "simulate_design",
    "simulate_hospitals",
    "simulate_outcomes",
    "simulate_visits",
]
