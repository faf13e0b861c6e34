"""Bayesian hierarchical Poisson models for health data."""

from importlib.metadata import version

try:
    from bhpm_sk.mcmc import available_instruction_sets
except ModuleNotFoundError as error:
    if error.name is None or not error.name.startswith("bhpm_sk."):
        raise
    raise ImportError(
        f"Python found bhpm_sk's source folder, {__path__[0]}, which has no compiled samplers. "
        "After `pip install .`, start Python in another folder or as `python -P`."
    ) from error

from bhpm_sk.outcomes import BayesianHierarchicalPoisson, OutcomePriors
from bhpm_sk.records import (
    CountAggregator,
    PartitionedRecords,
    PatientRecords,
    PersonTimeAggregator,
    PropensityStrata,
)
from bhpm_sk.regression import HierarchicalPoissonRegressor, RegressionPriors
from bhpm_sk.shrinkage import GammaPoissonShrinkage
from bhpm_sk.tables import read_table

__version__ = version("bhpm_sk")

__all__ = [
    "BayesianHierarchicalPoisson",
    "CountAggregator",
    "GammaPoissonShrinkage",
    "HierarchicalPoissonRegressor",
    "OutcomePriors",
    "PartitionedRecords",
    "PatientRecords",
    "PersonTimeAggregator",
    "PropensityStrata",
    "RegressionPriors",
    "available_instruction_sets",
    "read_table",
]
