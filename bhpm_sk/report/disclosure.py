"""The list of what may leave. Everything that is written or drawn comes from it."""

import platform
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bhpm_sk.checks import predictive_check
from bhpm_sk.checks.fitted import Fitted, join
from bhpm_sk.outcomes import BayesianHierarchicalPoisson
from bhpm_sk.outcomes.effects import DEFAULT_THRESHOLD
from bhpm_sk.parameters import check_integer, listed
from bhpm_sk.plots.fit import cell_means, residual_quantiles
from bhpm_sk.plots.units import funnel_limits
from bhpm_sk.records.aggregator import Aggregator
from bhpm_sk.regression import HierarchicalPoissonRegressor
from bhpm_sk.report.results import Behind, Tables, of_coefficients, of_effects, of_rates
from bhpm_sk.tables.positions import require


@dataclass(frozen=True)
class Export:
    """What may leave. It holds no model, no draws and no rows of the data.

    Attributes
    ----------
    kind : {"effects", "coefficients", "rates"}
        The name of the main table.
    tables : dict of pandas.DataFrame
        That table, and others for the report and its plots.
    min_count : int or None
        The disclosure control that was applied, if any.
    counted : {"patients", "events"}
        What `min_count` was compared with.
    n_withheld : int
        The rows of results that it withheld.
    convergence, settings : dict
        How the chains ran, and what is needed to repeat the fit.
    """

    kind: Literal["effects", "coefficients", "rates"]
    tables: dict[str, pd.DataFrame] = field(repr=False)
    min_count: int | None
    counted: str
    n_withheld: int
    convergence: dict[str, Any] = field(repr=False)
    settings: dict[str, Any] = field(repr=False)


def export(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    min_count: int | None = None,
    show: Sequence[Hashable] = (),
    threshold: float | None = None,
    fdr: float | None = None,
) -> Export:
    """Collect a fit's results, checks and settings, or under `min_count` the part that may leave.

    This claims compliance with no one's rules. Have the output checked.

    Parameters
    ----------
    model : fitted estimator or pipeline
        Any of the three estimators.
    X, y
        What it was fitted to.
    min_count : int, optional
        An effect, coefficient or rate leaves only if each count behind it is of at least so
        many patients, or events if there is no column ``patients_with_event``. Totals, counts
        of what was left out, and the figures of the predictive checks do not leave.
    show : list of columns, default=()
        The random effects whose levels may be listed. By default none are, since the levels
        could be patients.
    threshold, fdr : float, optional
        The rule for signals, as in `BayesianHierarchicalPoisson.signals`.

    Returns
    -------
    Export
    """
    return export_joined(join(model, X, y), min_count, show, threshold=threshold, fdr=fdr)


def export_joined(
    fitted: Fitted,
    min_count: int | None,
    show: Sequence[Hashable],
    *,
    threshold: float | None = None,
    fdr: float | None = None,
) -> Export:
    """Do as `export`, once the data have been through the model's pipeline."""
    _check(fitted, min_count)
    model, behind, floor = fitted.model, Behind.of(fitted), min_count or 0
    settings = _settings(fitted, is_controlled=min_count is not None)
    if isinstance(model, BayesianHierarchicalPoisson):
        results = of_effects(fitted, behind, threshold=threshold, fdr=fdr)
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        settings["baseline"] = model.baseline_
        settings |= {"fdr": fdr} if fdr else {"threshold": threshold}
    elif isinstance(model, HierarchicalPoissonRegressor):
        results = of_coefficients(fitted, behind, shown_columns(fitted, show))
    else:
        results, model = of_rates(fitted, behind, floor)

    kind: Any = next(iter(results))
    tables = {
        name: table[table["least"] >= floor].drop(columns="least").reset_index(drop=True)
        for name, table in results.items()
    }
    n_withheld = sum(len(results[name]) - len(tables[name]) for name in results)
    if kind == "rates" and len(tables[kind]):
        exposure = tables[kind]["exposure"]
        tables["funnel_limits"] = funnel_limits(model, exposure[exposure > 0])
    tables |= _checks(fitted, in_figures=min_count is None)
    if min_count is None:
        tables |= _left_out(fitted)
        if kind == "coefficients" and show and np.isnan(fitted.counts).any():
            tables["cells"] = cell_means(fitted, shown_columns(fitted, show))

    convergence = asdict(model.diagnostics_) if hasattr(model, "diagnostics_") else {}
    if min_count or kind == "coefficients":
        # Its name could be that of a withheld result, or of a patient.
        convergence.pop("worst_parameter", None)
    counted = "patients" if behind.are_patients else "events"
    return Export(kind, tables, min_count, counted, n_withheld, convergence, settings)


def shown_columns(fitted: Fitted, show: Sequence[Hashable]) -> list[Hashable]:
    """Resolve the columns whose levels may be listed."""
    return [require(fitted.rows.frame.columns, name) for name in listed(show)]


def _check(fitted: Fitted, min_count: int | None) -> None:
    if not fitted.is_training_data:
        raise ValueError("These are not the rows that the model was fitted to.")
    if min_count is None:
        return
    check_integer("min_count", min_count, 1)
    if not all(isinstance(step, Aggregator) for step in fitted.steps):
        raise ValueError(
            "min_count cannot see through transformers to the counts behind a result. Fit the "
            "estimator to the table itself, or after one of bhpm_sk's aggregators."
        )


def _checks(fitted: Fitted, in_figures: bool) -> Tables:
    check = predictive_check(fitted.model, fitted.table, fitted.counts, n_draws=400, random_state=0)
    statistics = check.statistics.rename_axis("statistic").reset_index()
    if not in_figures:
        return {"checks": statistics[["statistic", "misfit", "advice"]]}
    residuals = residual_quantiles(check.residuals)
    return {"checks": statistics, "rootogram": check.rootogram, "residuals": residuals}


def _left_out(fitted: Fitted) -> Tables:
    has_count = ~np.isnan(fitted.counts)
    exposed = has_count & (fitted.rows.exposure > 0)
    reasons = {"used": exposed, "no count": ~has_count, "no exposure": has_count & ~exposed}
    own = {"table": "table", "reason": list(reasons), "rows": list(map(np.sum, reasons.values()))}
    accounts = [step.accounting_ for step in fitted.steps if hasattr(step, "accounting_")]
    tables = {"accounting": pd.concat([*accounts, pd.DataFrame(own)]).query("rows > 0")}
    for name, source in product(["attrition", "not_estimable"], [*fitted.steps, fitted.model]):
        if hasattr(source, f"{name}_"):
            tables[name] = getattr(source, f"{name}_")
    return tables


def _settings(fitted: Fitted, is_controlled: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"estimator": type(fitted.model).__name__}
    for step in fitted.steps:
        own = step.get_params(deep=False)
        if is_controlled and "outcomes" in own:
            own["outcomes"] = "withheld"
        settings[type(step).__name__] = ", ".join(f"{name}={own[name]!r}" for name in own)
    for name, value in fitted.model.get_params(deep=False).items():
        if hasattr(value, "dist"):
            value = f"scipy.stats.{value.dist.name}, with {value.args} {value.kwds or ''}"
        settings[name] = "a table" if hasattr(value, "columns") else value
    # With the seed, refitting to each guess at a withheld count would find the right one.
    settings["random_state"] = "withheld" if is_controlled else fitted.model.seed_
    packages = ["bhpm_sk", "numpy", "scipy", "pandas", "scikit-learn"]
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
    return settings | {"versions": ", ".join(versions)}
