"""Plots of a regression, and of how well any model fits."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bhpm_sk.checks.fitted import Fitted, join
from bhpm_sk.parameters import listed
from bhpm_sk.plots import style
from bhpm_sk.plots.style import HIGH, LOW, PLAIN, Axes
from bhpm_sk.tables.labels import encode_columns, sum_by
from bhpm_sk.tables.positions import require

#: Matches the variables of a regression that are log rate ratios.
RATIO_VARIABLES = "coef|effect_|walk_"


def rootogram(check: Any, *, ax: "Axes | None" = None) -> Axes:
    """Plot how often each count occurs and is expected, on a square-root scale.

    Parameters
    ----------
    check : PredictiveCheck, or its ``rootogram``
        From `bhpm_sk.checks`.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = style.table_of(check, "rootogram"), style.prepare(ax, 3.4)
    ax.bar(table["count"], table["observed"], color="#BBBBBB", label="observed")
    ax.vlines(table["count"], table["low"], table["high"], color=LOW, linewidth=1)
    ax.plot(table["count"], table["expected"], "o", color=LOW, markersize=3, label="expected")
    ax.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    ax.set(xlabel="Count", ylabel="Rows (square-root scale)", ylim=(0, None))
    ax.locator_params(integer=True, nbins=6)
    style.legend(ax)
    return ax


def residual_quantiles(values: ArrayLike) -> pd.DataFrame:
    """Return up to 200 ordered residuals, with the normal's quantiles and their 95% band."""
    ordered = np.sort(pd.Series(values).dropna())
    n = len(ordered)
    ends = special.ndtri(np.array([0.5, n - 0.5]) / n)
    shares = special.ndtr(np.linspace(ends[0], ends[1], 200))
    rank = np.unique((shares * n).astype(int).clip(0, n - 1))
    of_uniform = special.betaincinv(rank + 1, n - rank, [[0.5], [0.025], [0.975]])
    normal, low, high = special.ndtri(of_uniform)
    return pd.DataFrame({"normal": normal, "low": low, "high": high, "residual": ordered[rank]})


def residuals(check: Any, *, ax: "Axes | None" = None) -> Axes:
    """Plot the quantile residuals against the normal's quantiles.

    Parameters
    ----------
    check : PredictiveCheck, or table
        From `bhpm_sk.checks`; or the table ``residuals`` of an export.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = check if isinstance(check, pd.DataFrame) else residual_quantiles(check.residuals)
    ax = style.prepare(ax, 3.4)
    ax.fill_between(table["normal"], table["low"], table["high"], color="#DDDDDD", label="95% band")
    ax.plot(table["normal"], table["residual"], "o", color=LOW, markersize=3, label="residuals")
    ax.set(xlabel="Standard normal quantile", ylabel="Quantile residual")
    style.legend(ax)
    return ax


def coefficients(model: Any, *, ax: "Axes | None" = None, max_rows: int = 40) -> Axes:
    """Plot a regression's coefficients, effects and walks as rate ratios.

    Parameters
    ----------
    model : fitted HierarchicalPoissonRegressor, or table
        Any rows of its ``summary()``.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    max_rows : int, default=40
        Beyond this, only the clearest are drawn.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = model if isinstance(model, pd.DataFrame) else model.summary()
    table = table[table["variable"].str.match(RATIO_VARIABLES)]
    clarity = (table["mean"] / table["sd"]).abs().fillna(0)
    shown = table.loc[clarity.nlargest(max_rows).index.sort_values()]
    ratio, low, high = np.exp(shown[["median", "hdi_low", "hdi_high"]].clip(-50, 50).to_numpy().T)
    ax = style.prepare(ax, style.height_for(len(shown)))
    ax.hlines(range(len(shown)), low, high, color=LOW)
    ax.plot(ratio, range(len(shown)), "o", color=LOW, markersize=4)
    names = shown["term"].astype(str) + (": " + shown["level"].astype(str)).fillna("")
    style.label_rows(ax, [style.text(name) for name in names])
    style.ratio_axis(ax, "Rate ratio and 95% interval")
    if len(shown) < len(table):
        style.note(ax, f"the {len(shown)} clearest of {len(table):,}")
    return ax


def cell_means(fitted: Fitted, by: Sequence[Hashable]) -> pd.DataFrame:
    """Return each cell's mean count, completed by imputation where counts are missing."""
    frame, missing = fitted.rows.frame, np.flatnonzero(np.isnan(fitted.counts))
    cell, names = encode_columns(frame, [require(frame.columns, n) for n in by], strict=False)
    draws = fitted.model._sample(fitted.rows, missing, 400, 0)
    imputed = [sum_by(cell[missing], draw, len(names)) for draw in draws]
    means = (sum_by(cell, np.nan_to_num(fitted.counts)) + imputed) / np.bincount(cell)
    mean, low, high = np.quantile(means, [0.5, 0.025, 0.975], axis=0)
    sizes = {"rows": np.bincount(cell), "missing": np.bincount(cell[missing], minlength=len(names))}
    return pd.DataFrame({"cell": names, **sizes, "mean": mean, "low": low, "high": high})


def imputed_cells(
    model: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    *,
    by: Sequence[Hashable] = (),
    ax: "Axes | None" = None,
) -> Axes:
    """Plot each cell's mean count, with a 95% interval where counts were imputed.

    Parameters
    ----------
    model : fitted HierarchicalPoissonRegressor, or table
        Or the table ``cells`` of an export, which needs no more.
    X, y
        As for its ``impute``.
    by : list of columns
        What makes a cell.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(model, pd.DataFrame):
        cells = model.reset_index(drop=True)
    elif by := listed(by):
        cells = cell_means(join(model, X, y), by)
    else:
        raise ValueError("Say in `by` which columns make a cell.")
    seen, imputed = cells[cells["missing"] == 0], cells[cells["missing"] > 0]
    ax = style.prepare(ax, 5.5)
    is_many = len(seen) > style.MANY_POINTS
    ax.plot(seen.index, seen["mean"], "o", color=PLAIN, ms=3, label="observed", rasterized=is_many)
    ax.vlines(imputed.index, imputed["low"], imputed["high"], color=HIGH)
    ax.plot(imputed.index, imputed["mean"], "D", color=HIGH, markersize=4, label="imputed")
    # Name the imputed cells first, and others where there is room.
    named: list[int] = []
    for row in [*imputed.index[:500], *seen.index[:: len(cells) // 500 + 1]]:
        if all(abs(row - other) >= len(cells) / 45 for other in named):
            named.append(row)
    names = [style.text(cells["cell"][row], 32) for row in named]
    ax.set_xticks(named, names, rotation=90, fontsize=7)
    ax.set(ylabel="Mean count", ylim=(0, None))
    style.legend(ax)
    return ax
