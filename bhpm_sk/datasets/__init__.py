"""Simulated data whose truth is known."""

from bhpm_sk.datasets.outcomes import SimulatedStudy, simulate_outcomes

__all__ = ["SimulatedStudy", "simulate_outcomes"]
