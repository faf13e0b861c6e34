"""Shrunken rates of hospitals and other units."""

from bhpm_sk.shrinkage.estimator import GammaPoissonShrinkage

__all__ = ["GammaPoissonShrinkage"]
