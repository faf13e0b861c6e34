"""An export's findings, in plain words."""

import numpy as np
import pandas as pd

from bhpm_sk.outcomes.effects import evidence_of
from bhpm_sk.report.disclosure import Export

_MOST_LISTED = 12


def number(value: float) -> str:
    """Write a figure with about three digits."""
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _ratio(value: float) -> str:
    """Write a ratio with enough digits to tell it from 1."""
    distance = abs(value - 1)
    return f"{value:.{2 - int(np.log10(distance))}f}" if 0 < distance < 0.1 else number(value)


def probability(value: float) -> str:
    """Write a probability without claiming certainty."""
    return "over 99.9%" if value > 0.999 else f"{value:.1%}"


def warnings_of(results: Export) -> list[str]:
    """Return what the reader must know before any finding."""
    if results.convergence.get("converged", True):
        return []
    return ["The chains have not converged, so none of these results can be relied on."]


def disclosure_of(results: Export) -> str:
    """Say whether disclosure control was applied."""
    if results.min_count is None:
        return "No disclosure control was applied."
    return (
        f"Disclosure control was applied: {results.n_withheld:,} results with a count of fewer "
        f"than {results.min_count} {results.counted} are withheld, and may include findings."
    )


def findings(results: Export) -> list[str]:
    """Put an export into words.

    Parameters
    ----------
    results : Export
        From `export`.

    Returns
    -------
    list of str
        A summary, and then a sentence for each of the strongest findings.
    """
    describe = {"effects": _of_effects, "coefficients": _of_coefficients, "rates": _of_rates}
    summary, *sentences = describe[results.kind](results.tables[results.kind], results)
    more = [f"And {len(sentences) - _MOST_LISTED:,} more."] * (len(sentences) > _MOST_LISTED)
    misfits = results.tables["checks"].query("misfit")["statistic"]
    if len(misfits):
        summary += f" The model misfits the data ({', '.join(misfits)}): see the predictive checks."
    return [summary, *sentences[:_MOST_LISTED], *more]


def strongest_first(effects: pd.DataFrame) -> pd.DataFrame:
    """Sort effects by their evidence, and those that are certain by their size."""
    evidence = evidence_of(effects).round(3)
    return effects.iloc[np.lexsort([-effects["theta_mean"].abs(), -evidence])]


def _of_effects(effects: pd.DataFrame, results: Export) -> list[str]:
    settings, signals = results.settings, strongest_first(effects[effects["signal"]])
    rule = f"a probability above {settings.get('threshold', 0):.4g}"
    rule = f"a false discovery rate of {settings['fdr']:g}" if "fdr" in settings else rule
    summary = (
        f"Of {len(effects):,} comparisons with the baseline ({settings['baseline']}), "
        f"{len(signals):,} {'is a signal' if len(signals) == 1 else 'are signals'} at {rule}. "
        "A signal is an association, not proof of a cause; and no signal is no proof of safety."
    )
    if not settings["point_mass"]:
        summary += " Without a point mass, expect signals where there is no effect."
    return [summary] + [
        f"{row.outcome}{'' if row.cluster == 'all' else f' in {row.cluster}'}: the rate on "
        f"treatment {row.treatment} is {number(row.rate_ratio)} times the baseline's (95% interval "
        f"{number(row.rate_ratio_low)} to {number(row.rate_ratio_high)}; probability of "
        f"{'an increase' if row.p_increase > row.p_decrease else 'a decrease'} "
        f"{probability(max(row.p_increase, row.p_decrease))})."
        for row in signals.itertuples()
    ]


def _of_coefficients(table: pd.DataFrame, _: Export) -> list[str]:
    coefficients = table[table["variable"] == "coef"]
    clear = coefficients[coefficients["hdi_low"] * coefficients["hdi_high"] > 0]
    summary = f"Of {len(coefficients)} coefficients, {len(clear)} clearly differ from zero."
    sentences = [summary if len(coefficients) else "No coefficients of predictors are listed."]
    for row in table.itertuples():
        with np.errstate(over="ignore"):
            ratio, low, high = map(_ratio, np.exp([row.median, row.hdi_low, row.hdi_high]))
        if row.Index in clear.index:
            what = (
                f"Each unit of {row.term}"
                if pd.isna(row.level)
                else f"{row.term} = {row.level}, against its first level,"
            )
            sentences.append(
                f"{what} multiplies the rate by {ratio} (95% interval {low} to {high})."
            )
        elif row.variable.startswith("sigma_"):
            sentences.append(
                f"Over {row.term}, a typical departure or step multiplies the rate by "
                f"{ratio} ({low} to {high})."
            )
        elif row.variable == "zero_prob":
            sentences.append(
                f"{row.median:.0%} of rows ({row.hdi_low:.0%} to {row.hdi_high:.0%}) "
                "can have no events at all."
            )
    return sentences


def _of_rates(rates: pd.DataFrame, results: Export) -> list[str]:
    evidence = np.maximum(rates["p_above_average"], 1 - rates["p_above_average"])
    clear = rates.loc[evidence[evidence > 0.975].sort_values(ascending=False).index]
    n_above = (clear["p_above_average"] > 0.5).sum()
    summary = (
        f"Of {len(rates):,} units, {n_above:,} are above the average rate and "
        f"{len(clear) - n_above:,} below it, with a probability over 97.5%. Units may differ in "
        "their patients as well as in their care."
    )
    if results.n_withheld:
        summary += " The average and the ranks are those of the units shown."
    return [summary] + [
        f"Unit {row.unit} is {'above' if row.p_above_average > 0.5 else 'below'} average: its rate "
        f"is {number(row.mean)} (95% interval {number(row.low)} to {number(row.high)})."
        for row in clear.itertuples()
    ]
