"""Each model's tables of results, with the ``least`` count that stands behind every row."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from bhpm_sk.checks.fitted import Array, Fitted
from bhpm_sk.regression.predictors import Predictors, Values
from bhpm_sk.regression.terms import Factor, Term
from bhpm_sk.tables import validation
from bhpm_sk.tables.labels import sum_by
from bhpm_sk.tables.positions import find

Tables = dict[str, pd.DataFrame]

# A column leaves only if it is listed here.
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
class Behind:
    """How many patients stand behind each row of the data or, if that is not known, events."""

    counts: Array
    are_patients: bool

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        """Read the column ``patients_with_event``, if there is one."""
        frame, events = fitted.rows.frame, np.nan_to_num(fitted.counts)
        if (column := find(frame.columns, "patients_with_event")) is None:
            return cls(events, are_patients=False)
        patients = validation.as_counts(frame[column], allow_missing=True)
        # A blank may be a masked few.
        return cls(np.minimum(events, np.nan_to_num(patients)), are_patients=True)

    def least_by(self, codes: NDArray[Any], size: int = 0) -> Array:
        """Return a number that each code's rows surely reach. Negative codes are left out."""
        codes, counts = codes[codes >= 0].astype(np.intp), self.counts[codes >= 0]
        if not self.are_patients:
            return sum_by(codes, counts, size)
        # One patient may be in several rows.
        most = np.zeros(max(size, codes.max(initial=-1) + 1))
        np.maximum.at(most, codes, counts)
        return most


def of_effects(fitted: Fitted, behind: Behind, **rule: float | None) -> Tables:
    """Return the effects, each of which rests on the smaller of its two arms."""
    model: Any = fitted.model
    rows: Any = fitted.rows
    keys, cell = ["treatment", "cluster", "outcome"], pd.factorize(rows.cell)[0]
    by_row = rows.labels().assign(least=behind.least_by(cell)[cell])
    by_cell = by_row.drop_duplicates().set_index(keys)["least"]
    effects = model._with_flags(**rule)
    arms = [
        by_cell.reindex(pd.MultiIndex.from_frame(arm)).to_numpy()
        for arm in (effects[keys], effects[keys].assign(treatment=model.baseline_))
    ]
    tables = {"effects": effects.assign(least=np.nan_to_num(np.minimum(*arms)))}
    if hasattr(model, "overall_effects_"):
        # Less the cells that leave, an overall count would give away one that does not.
        by_outcome = tables["effects"].groupby(["treatment", "outcome"])["least"].min()
        overall = model._with_flags(overall=True, **rule)
        tables["overall_effects"] = overall.join(by_outcome, on=["treatment", "outcome"])
    return {name: table.filter([*_EFFECT_COLUMNS, "least"]) for name, table in tables.items()}


def of_coefficients(fitted: Fitted, behind: Behind, shown: Sequence[Hashable]) -> Tables:
    """Return a regression's parameters, less the levels that are not `shown`."""
    rows: Any = fitted.rows
    model, total = rows.model, behind.least_by(np.zeros(len(rows)), 1)[0]
    least: dict[str, Any] = {}
    least["intercept"], least["coef"] = _of_predictors(model.predictors, rows.values, behind)
    if model.zero_predictors:
        of_zeros = _of_predictors(model.zero_predictors, rows.zero_values, behind)
        least["zero_intercept"], least["zero_coef"] = of_zeros
    for own in rows.terms:
        least[own.term.variable] = behind.least_by(own.codes, len(own.term.levels))

    table = fitted.model.summary().filter(_TERM_COLUMNS).assign(least=total)
    for name, counts in least.items():
        table.loc[table["variable"] == name, "least"] = np.minimum(counts, total)
    return {"coefficients": table[~table["variable"].isin(hidden_effects(model.terms, shown))]}


def _of_predictors(predictors: Predictors, columns: Values, behind: Behind) -> tuple[float, Array]:
    """Return the least counts behind the intercept, and behind each coefficient."""
    intercept, coefficients, indicators = np.inf, list[float](), []
    for values, levels in zip(columns, predictors.categories.values(), strict=True):
        if levels is not None:
            first, *others = behind.least_by(values, len(levels))
            intercept = min(intercept, first)
            coefficients += [min(first, other) for other in others]
            continue
        # The rows at a column's commonest value stand against the rest.
        distinct, frequencies = np.unique(values, return_counts=True)
        common, rest = behind.least_by(values != distinct[frequencies.argmax()], 2)
        coefficients.append(min(common, rest) if len(distinct) == 2 else rest)
        if set(distinct[:3]) == {0, 1}:
            indicators.append(values)
    # Indicators that the user made have a first category too: the rows that have none of them.
    reference = np.inf
    if len(indicators) > 1 and (has_none := ~np.any(indicators, axis=0)).any():
        reference = behind.least_by(has_none, 2)[1]
    return min(intercept, reference), np.minimum(coefficients, reference)


def hidden_effects(terms: Sequence[Term], shown: Sequence[Hashable]) -> list[str]:
    """Name the random effects whose levels may not be written, since they could be patients."""
    return [t.variable for t in terms if isinstance(t, Factor) and not set(t.columns) <= set(shown)]


def of_rates(fitted: Fitted, behind: Behind, min_count: int) -> tuple[Tables, Any]:
    """Return the units' rates, and the model that they come from.

    Rates are exact functions of all the counts, which could be solved for. So if some units
    are to be withheld, the others' come from a fit without them.
    """
    model: Any = fitted.model
    table = model.rates_[_RATE_COLUMNS].assign(least=behind.least_by(fitted.rows.cell))
    leaving = np.flatnonzero(table["least"] >= min_count)
    if 0 < len(leaving) < len(table):
        units = table.loc[leaving, ["unit", "count", "exposure"]]
        # As a categorical, the units stay in their order.
        units["unit"] = pd.Categorical(units["unit"], units["unit"], ordered=True)
        model = clone(model).set_params(unit="unit", exposure="exposure").fit(units)
        table.loc[leaving, _RATE_COLUMNS] = model.rates_[_RATE_COLUMNS].set_axis(leaving)
    return {"rates": table}, model
