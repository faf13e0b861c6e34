"""Markov chains in general: running them, judging them, and labelling their draws."""

from bhpm_sk.mcmc.driver import Diagnostics
from bhpm_sk.mcmc.instruction_sets import available_instruction_sets

__all__ = ["Diagnostics", "available_instruction_sets"]
