"""Whether data that the model replicates look like the real ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bhpm_sk.checks.fitted import Array, join
from bhpm_sk.checks.replicates import LARGEST_TALLIED_COUNT, Comparison, Statistics, replicate
from bhpm_sk.mcmc.draw_statistics import check_prob
from bhpm_sk.parameters import Seed, check_integer, seed_sequence

#: What to try if the observed value is too low, or too high.
_ADVICE = {
    "share of zeros": (
        "Too few zeros: were rows without events left out? Else try an estimated shape.",
        "Too many zeros: try zero inflation or a negative binomial.",
    ),
    "dispersion": (
        "Less spread than expected: try an estimated shape, or narrower priors.",
        "More spread than expected: try a negative binomial, exposure, or more effects.",
    ),
    "maximum": (
        "The model expects larger counts than occur: try an estimated shape, or exposure.",
        "The largest count is too large: look at that row, or allow more spread.",
    ),
    "totals by group": (
        "",
        "Some groups' totals are off (see `totals`): model what they differ in.",
    ),
    "coverage": ("The intervals are too narrow: allow more spread.", "The intervals are too wide."),
}


@dataclass(frozen=True, repr=False)
class PredictiveCheck:
    """The result of `predictive_check`. Printed, it says what misfits and what to try.

    Attributes
    ----------
    statistics : pandas.DataFrame
        A row per statistic: ``observed``; the replicates' ``median, low, high``; ``p_tail``,
        the share of replicates at least as extreme on that side; ``misfit``; and ``advice``.
        ``totals by group`` is the largest of the groups' standardised departures.
    totals : pandas.DataFrame
        The first five of those for each group's total count.
    residuals : ndarray of shape (n_rows,)
        Randomised quantile residuals, which are standard normal under the right model.
    rootogram : pandas.DataFrame
        For each ``count`` up to 60: how many rows have it, and the ``expected, low, high``.
    """

    statistics: pd.DataFrame
    totals: pd.DataFrame
    residuals: Array
    rootogram: pd.DataFrame

    @property
    def misfits(self) -> list[str]:
        """The statistics that raise an alarm."""
        return list(self.statistics.index[self.statistics["misfit"]])

    def __repr__(self) -> str:
        table = self.statistics.drop(columns="advice").to_string(float_format="{:.4g}".format)
        advice = [f"{name}: {self.statistics['advice'][name]}" for name in self.misfits]
        return "\n".join([table, "", *(advice or ["Nothing misfits."])])


def predictive_check(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    by: Any = None,
    statistics: Statistics | None = None,
    prob: float = 0.95,
    n_draws: int = 1000,
    random_state: Seed = None,
) -> PredictiveCheck:
    """Compare the counts with replicates from the fitted model.

    On the fitted rows, parameters that belong to one row or unit are drawn anew from their
    population, since they could fit anything.

    Parameters
    ----------
    model : fitted estimator or pipeline
        Any of the three estimators.
    X : table or records
        Usually what it was fitted to.
    y : array-like of shape (n_rows,), optional
        The counts, by default from `X`.
    by : column, optional
        The groups whose totals are checked; by default four by size of exposure.
    statistics : dict, optional
        From names to further functions of the vector of counts.
    prob : float, default=0.95
        Of the replicated intervals. A right model raises any alarm at most ``1 - prob`` of
        the time.
    n_draws : int, default=1000
        The number of replicates.
    random_state : int, Generator or RandomState, optional
        The seed.

    Returns
    -------
    PredictiveCheck
    """
    check_prob(prob)
    check_integer("n_draws", n_draws, 200, 100_000)
    rng = np.random.default_rng(seed_sequence(random_state))
    options = {"by": by, "statistics": statistics or {}, "n_draws": n_draws}
    comparison, residuals = replicate(join(model, X, y), **options, rng=rng)
    return PredictiveCheck(residuals=residuals, **judge(comparison, prob))


def judge(comparison: Comparison, prob: float) -> dict[str, pd.DataFrame]:
    """Return the tables of a `PredictiveCheck`."""
    if not comparison.n_rows:
        raise ValueError("There is no count to check.")
    sums, frequencies = comparison.sums, comparison.sums["frequencies"]
    totals = np.sqrt(np.array(list(comparison.totals.values())))
    centre, spread = totals[:, 1:].mean(axis=2), totals[:, 1:].std(axis=2).clip(0.25)
    values = {
        "share of zeros": frequencies[:, :, 0] / comparison.n_rows,
        "dispersion": sums["scatter"][:, :, 0] / sums["scatter"][:, :, 1].clip(1),
        "maximum": comparison.maximum,
        "totals by group": (np.abs(totals - centre[:, :, None]) / spread[:, :, None]).max(axis=0),
    }
    if "covered" in sums:
        values["coverage"] = sums["covered"] / comparison.n_rows
    table = _tabulate(values | comparison.own, prob)
    table["misfit"] = table["p_tail"] < (1 - prob) / (2 * len(table))
    is_high = (table["observed"] > table["median"]).to_dict()
    table.loc["totals by group", "misfit"] &= is_high["totals by group"]
    advice = [_ADVICE.get(name, ("Too low.", "Too high."))[high] for name, high in is_high.items()]
    table["advice"] = np.where(table["misfit"], advice, "")

    shown = int(min(comparison.maximum[0, 0], LARGEST_TALLIED_COUNT)) + 1
    low, high = np.quantile(frequencies[1, :, :shown], [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    rootogram = {"count": np.arange(shown), "observed": frequencies[0, 0, :shown].astype(int)}
    rootogram |= {"expected": frequencies[1, :, :shown].mean(axis=0), "low": low, "high": high}
    return {
        "statistics": table,
        "totals": _tabulate(comparison.totals, prob).rename_axis("group"),
        "rootogram": pd.DataFrame(rootogram),
    }


def _tabulate(values: dict[Any, Array], prob: float) -> pd.DataFrame:
    observed, replicated = np.moveaxis(np.array(list(values.values())), 1, 0)
    median, low, high = np.quantile(replicated, [0.5, (1 - prob) / 2, (1 + prob) / 2], axis=1)
    beyond = np.minimum((replicated >= observed).sum(axis=1), (replicated <= observed).sum(axis=1))
    columns = {"observed": np.median(observed, axis=1), "median": median, "low": low, "high": high}
    p_tail = (beyond + 1) / (replicated.shape[1] + 1)
    return pd.DataFrame(columns | {"p_tail": p_tail}, index=list(values))
