"""Bayesian hierarchical Poisson models for health data."""

from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

if {path.suffix for path in Path(__path__[0], "mcmc").glob("_cpu.*")} == {".pyx"}:
    raise ImportError(
        f"Python found bhpm_sk's source folder, {__path__[0]}, which has no compiled samplers. "
        "After `pip install .`, start Python in another folder or as `python -P`."
    )

__version__ = version("bhpm_sk")

# Names are imported when first used, so that the command can answer --help at once.
_HOMES = {
    "BayesianHierarchicalPoisson": "outcomes",
    "CountAggregator": "records",
    "GammaPoissonShrinkage": "shrinkage",
    "HierarchicalPoissonRegressor": "regression",
    "OutcomePriors": "outcomes",
    "PartitionedRecords": "records",
    "PatientRecords": "records",
    "PersonTimeAggregator": "records",
    "PropensityStrata": "records",
    "RegressionPriors": "regression",
    "available_instruction_sets": "mcmc",
    "read_table": "tables",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from bhpm_sk.mcmc import available_instruction_sets as available_instruction_sets
    from bhpm_sk.outcomes import *  # noqa: F403
    from bhpm_sk.records import *  # noqa: F403
    from bhpm_sk.regression import *  # noqa: F403
    from bhpm_sk.shrinkage import *  # noqa: F403
    from bhpm_sk.tables import read_table as read_table


def __getattr__(name: str) -> Any:
    if name in ("checks", "datasets", "plots", "report"):
        return import_module(f"bhpm_sk.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bhpm_sk' has no attribute {name!r}")
    return getattr(import_module(f"bhpm_sk.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
