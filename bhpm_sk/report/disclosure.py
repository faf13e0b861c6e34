"""The list of what may leave. Everything that is written or drawn comes from it."""

import platform
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from bhpm_sk.checks import predictive_check
from bhpm_sk.checks.fitted import Array, Fitted, join
from bhpm_sk.outcomes import BayesianHierarchicalPoisson
from bhpm_sk.parameters import check_integer
from bhpm_sk.plots.fit import cell_means, residual_quantiles
from bhpm_sk.plots.units import funnel_limits
from bhpm_sk.records.aggregator import Aggregator
from bhpm_sk.regression import HierarchicalPoissonRegressor
from bhpm_sk.regression.terms import Factor, Term
from bhpm_sk.tables import validation
from bhpm_sk.tables.labels import sum_by
from bhpm_sk.tables.positions import find, require

_EFFECT_COLUMNS = [
    *["treatment", "cluster", "outcome_group", "outcome"],
    *["count", "exposure", "baseline_count", "baseline_exposure", "theta_mean", "theta_sd"],
    *["rate_ratio", "rate_ratio_low", "rate_ratio_high", "p_increase", "p_null", "p_decrease"],
    *["p_departs", "mcse", "signal"],
]
_RATE_COLUMNS = [
    *["unit", "count", "exposure", "crude_rate", "mean", "sd", "low", "high", "shrinkage"],
    *["p_above_average", "rank_low", "rank_high"],
]
_TERM_COLUMNS = ["variable", "term", "level", "mean", "sd", "median", "hdi_low", "hdi_high"]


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
    if min_count is not None:
        check_integer("min_count", min_count, 1)
    fitted = join(model, X, y)
    if not fitted.is_training_data:
        raise ValueError("These are not the rows that the model was fitted to.")
    last, rows = fitted.model, fitted.rows
    column, behind = find(rows.frame.columns, "patients_with_event"), np.nan_to_num(fitted.counts)
    if column is not None:
        patients = validation.as_counts(rows.frame[column], allow_missing=True)
        behind = np.minimum(behind, np.nan_to_num(patients))  # a blank may be a masked few

    steps = [step for _, step in getattr(model, "steps", [])[:-1]]
    if min_count and not all(isinstance(step, Aggregator) for step in steps):
        raise ValueError(
            "min_count cannot see through transformers to the counts behind a result. Fit the "
            "estimator to the table itself, or after one of bhpm_sk's aggregators."
        )
    settings = _settings(steps, last, is_controlled=min_count is not None)
    check = predictive_check(last, fitted.table, y, n_draws=400, random_state=0)
    tables = {
        "checks": check.statistics[["misfit", "advice"]].rename_axis("statistic").reset_index()
    }
    kind: Any
    if isinstance(last, BayesianHierarchicalPoisson):
        kind, results = "effects", _effects(fitted, behind, threshold=threshold, fdr=fdr)
        rule = {"fdr": fdr} if fdr else {"threshold": 0.95 if threshold is None else threshold}
        settings |= {"baseline": last.baseline_, **rule}
    elif isinstance(last, HierarchicalPoissonRegressor):
        kind, results = "coefficients", _coefficients(fitted, behind, shown_columns(fitted, show))
    else:
        kind, least = "rates", _least_by(rows.cell, behind, column is not None)
        results = {kind: last.rates_.assign(least=least)}
        if (may_leave := least >= (min_count or 0)).any() and not may_leave.all():
            # These rates are exact functions of all the counts, which could be solved for.
            last = _refit_to(last, may_leave)
            results[kind].loc[may_leave, _RATE_COLUMNS] = last.rates_[_RATE_COLUMNS].set_axis(
                np.flatnonzero(may_leave)
            )
        results[kind] = results[kind][[*_RATE_COLUMNS, "least"]]

    for name, table in results.items():
        tables[name] = (
            table[table["least"] >= (min_count or 0)].drop(columns="least").reset_index(drop=True)
        )
    n_withheld = sum(len(table) - len(tables[name]) for name, table in results.items())
    if kind == "rates" and len(tables[kind]):
        tables["funnel_limits"] = funnel_limits(
            last, tables[kind].query("exposure > 0")["exposure"]
        )
    convergence = asdict(last.diagnostics_) if hasattr(last, "diagnostics_") else {}
    if min_count is None:
        tables["checks"] = check.statistics.rename_axis("statistic").reset_index()
        tables |= {"rootogram": check.rootogram, "residuals": residual_quantiles(check.residuals)}
        tables |= _left_out(model, fitted)
        if kind == "coefficients" and show and np.isnan(fitted.counts).any():
            tables["cells"] = cell_means(last, fitted.table, y, shown_columns(fitted, show))
    # Its name could be that of a withheld result, or of a patient.
    if "worst_parameter" in convergence and (min_count or kind == "coefficients"):
        del convergence["worst_parameter"]
    counted = "events" if column is None else "patients"
    return Export(kind, tables, min_count, counted, n_withheld, convergence, settings)


def _refit_to(model: Any, units: Any) -> Any:
    table = model.rates_.loc[units, ["unit", "count", "exposure"]]
    # As a categorical, the units stay in their order.
    table["unit"] = pd.Categorical(table["unit"], table["unit"], ordered=True)
    return clone(model).set_params(unit="unit", exposure="exposure").fit(table)


def shown_columns(fitted: Fitted, show: Sequence[Hashable]) -> list[Hashable]:
    """Resolve the columns whose levels may be listed."""
    return [
        require(fitted.rows.frame.columns, n) for n in ([show] if isinstance(show, str) else show)
    ]


def hidden_effects(terms: Sequence[Term], shown: Sequence[Hashable]) -> list[str]:
    """Name the random effects whose levels may not be written, since they could be patients."""
    return [t.variable for t in terms if isinstance(t, Factor) and not set(t.columns) <= set(shown)]


def _least_by(codes: Any, behind: Array, are_patients: bool, size: int = 0) -> Array:
    """Return a number that each code's rows surely reach: one patient may be in several rows."""
    if not are_patients:
        return sum_by(codes, behind, size)
    most = np.zeros(max(size, np.max(codes, initial=-1) + 1))
    np.maximum.at(most, codes, behind)
    return most


def _has_patients(fitted: Fitted) -> bool:
    return find(fitted.rows.frame.columns, "patients_with_event") is not None


def _effects(fitted: Fitted, behind: Array, **rule: Any) -> dict[str, pd.DataFrame]:
    model: Any = fitted.model
    labels = fitted.rows.labels()  # type: ignore[attr-defined]
    cell = pd.factorize(fitted.rows.cell)[0]
    least = labels.assign(
        least=_least_by(cell, behind, _has_patients(fitted))[cell]
    ).drop_duplicates()
    least = least.set_index(["treatment", "cluster", "outcome"])["least"]
    effects = model._with_flags(**rule).rename(columns={"flagged": "signal"})
    keys = effects[["treatment", "cluster", "outcome"]]
    arms = [
        least.reindex(pd.MultiIndex.from_frame(own)).to_numpy()
        for own in (keys, keys.assign(treatment=model.baseline_))
    ]
    tables = {"effects": effects.assign(least=np.nan_to_num(np.minimum(*arms)))}
    if hasattr(model, "overall_effects_"):
        # Less the cells that leave, an overall count would give away one that does not.
        by_outcome = tables["effects"].groupby(["treatment", "outcome"])["least"].min()
        overall = model._with_flags(overall=True, **rule).rename(columns={"flagged": "signal"})
        tables["overall_effects"] = overall.join(by_outcome, on=["treatment", "outcome"])
    return {name: table.filter([*_EFFECT_COLUMNS, "least"]) for name, table in tables.items()}


def _coefficients(fitted: Fitted, behind: Array, shown: list[Hashable]) -> dict[str, pd.DataFrame]:
    rows: Any = fitted.rows
    model, are_patients = rows.model, _has_patients(fitted)

    def least(codes: Any, size: int) -> Array:
        return _least_by(codes[codes >= 0], behind[codes >= 0], are_patients, size)

    total = least(np.zeros(len(behind), dtype=np.intp), 1)[0]
    by_variable: dict[str, Any] = {}
    for name, predictors in (("coef", model.predictors), ("zero_coef", model.zero_predictors)):
        columns = (
            zip(predictors.read(rows.named), predictors.categories.values(), strict=True)
            if predictors
            else ()
        )
        for values, levels in columns:
            if levels is None:  # the rows at a column's commonest value stand against the rest
                is_other = values != pd.Series(values).mode()[0]
                is_flag = len(np.unique(values)) == 2
                own = [least(1 * is_other, 2).min() if is_flag else least(1 * is_other, 2)[1]]
            else:
                counts = least(values, len(levels))
                own = list(np.minimum(counts[1:], counts[0]))
                by_variable[name[:-4] + "intercept"] = min(
                    by_variable.get(name[:-4] + "intercept", total), counts[0]
                )
            by_variable[name] = [*by_variable.get(name, []), *own]
    # Indicators that the user made have a first category too: the rows that have none of them.
    numbers = zip(
        model.predictors.read(rows.named), model.predictors.categories.values(), strict=True
    )
    flags = [
        values for values, levels in numbers if levels is None and set(np.unique(values)) == {0, 1}
    ]
    if len(flags) > 1 and (has_none := ~np.any(flags, axis=0)).any():
        reference = least(1 * has_none, 2)[1]
        for name in ("intercept", "coef"):
            by_variable[name] = np.minimum(by_variable.get(name, total), reference)
    for own_rows in rows.terms:
        by_variable[own_rows.term.variable] = least(own_rows.codes, len(own_rows.term.levels))

    table = fitted.model.summary().filter(_TERM_COLUMNS).assign(least=total)
    for name, values in by_variable.items():
        table.loc[table["variable"] == name, "least"] = values
    return {"coefficients": table[~table["variable"].isin(hidden_effects(model.terms, shown))]}


def _left_out(model: Any, fitted: Fitted) -> dict[str, pd.DataFrame]:
    has_count = ~np.isnan(fitted.counts)
    exposed = has_count & (fitted.rows.exposure > 0)
    reasons = {"used": exposed, "no count": ~has_count, "no exposure": has_count & ~exposed}
    accounts = [
        pd.DataFrame(
            [("table", why, own.sum()) for why, own in reasons.items()],
            columns=["table", "reason", "rows"],
        )
    ]
    tables: dict[str, pd.DataFrame] = {}
    for _, step in getattr(model, "steps", []):
        accounts[:0] = [step.accounting_] if hasattr(step, "accounting_") else []
        tables |= {"attrition": step.attrition_} if hasattr(step, "attrition_") else {}
    if hasattr(fitted.model, "not_estimable_"):
        tables["not_estimable"] = fitted.model.not_estimable_
    return tables | {"accounting": pd.concat(accounts).query("rows > 0")}


def _settings(steps: list[Any], last: Any, is_controlled: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"estimator": type(last).__name__}
    for step in steps:
        own = step.get_params(deep=False)
        own |= {"outcomes": "withheld"} if is_controlled and "outcomes" in own else {}
        settings[type(step).__name__] = ", ".join(
            f"{name}={value!r}" for name, value in own.items()
        )
    for name, value in last.get_params(deep=False).items():
        if hasattr(value, "dist"):
            value = f"scipy.stats.{value.dist.name}, with {value.args} {value.kwds or ''}"
        settings[name] = "a table" if hasattr(value, "columns") else value
    # With the seed, refitting to each guess at a withheld count would find the right one.
    settings["random_state"] = "withheld" if is_controlled else last.seed_
    packages = ["bhpm_sk", "numpy", "scipy", "pandas", "scikit-learn"]
    versions = [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
    return settings | {"versions": ", ".join(versions)}
