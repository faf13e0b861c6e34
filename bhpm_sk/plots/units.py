"""Plots of hospitals or other units."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bhpm_sk.plots import style
from bhpm_sk.plots.style import MARKS, PLAIN, Axes

_MOST_NAMED = 60


def funnel_limits(model: Any, exposure: pd.Series) -> pd.DataFrame:
    """Return the crude rates between which a new unit would fall, over a range of exposure."""
    nodes = model._posterior.hyperposterior.rule(6)
    sizes = np.geomspace(exposure.min() / 1.3, exposure.max() * 1.3, 60)
    tails = {"low_998": 0.001, "low_95": 0.025, "high_95": 0.975, "high_998": 0.999}
    share = nodes.rate / (nodes.rate + sizes[:, None])
    low, high = np.zeros((4, len(sizes))), np.full((4, len(sizes)), 45.0)
    for _ in range(40):  # bisection on the logarithm of a count that is made continuous
        middle = (low + high) / 2
        below = special.betainc(nodes.shape, np.expm1(middle)[:, :, None], share) @ nodes.weight
        is_short = below < np.array(list(tails.values()))[:, None]
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    limits = dict(zip(tails, (np.expm1(high) - 0.5).clip(0) / sizes, strict=True))
    return pd.DataFrame({"exposure": sizes, "average": model.average_, **limits})


def funnel(model: Any, *, ax: "Axes | None" = None, limits: pd.DataFrame | None = None) -> Axes:
    """Plot crude rates against exposure, within the limits predicted for a new unit.

    The limits allow for the real variation between units, as well as for chance.

    Parameters
    ----------
    model : fitted GammaPoissonShrinkage, or table
        A table is rows of ``rates_``, and needs `limits`.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    limits : pandas.DataFrame, optional
        The table ``funnel_limits`` of an export.

    Returns
    -------
    matplotlib.axes.Axes
    """
    rates, ax = style.table_of(model, "rates_").query("exposure > 0"), style.prepare(ax)
    limits = funnel_limits(model, rates["exposure"]) if limits is None else limits
    for name, label, line in (("95", "95% limits", "--"), ("998", "99.8% limits", ":")):
        ends = limits[[f"low_{name}", f"high_{name}"]]
        ax.plot(limits["exposure"], ends, line, color=PLAIN, linewidth=1, label=[label, "_"])
    ax.axhline(limits["average"].iloc[0], color=PLAIN, linewidth=1, label="average")
    low, high = (
        np.interp(rates["exposure"], limits["exposure"], limits[end])
        for end in ("low_95", "high_95")
    )
    outside = 1 * (rates["crude_rate"] > high) - (rates["crude_rate"] < low)
    for direction, own in rates.groupby(outside.to_numpy()):
        size = 24 if len(rates) < 300 else 6
        style.scatter(ax, own["exposure"], own["crude_rate"], direction, size)
    if np.count_nonzero(outside) <= 6:
        for row in rates[outside != 0].itertuples():
            name, point = style.text(row.unit, 20), (row.exposure, row.crude_rate)
            ax.annotate(name, point, (0, 5), textcoords="offset points", fontsize=8, ha="center")
    top = 1.15 * max(rates["crude_rate"].max(), limits["high_95"].iloc[-1])
    ax.set(xscale="log", xlabel="Exposure", ylabel="Crude rate", ylim=(-0.02 * top, top))
    style.legend(ax)
    return ax


def caterpillar(model: Any, *, ax: "Axes | None" = None) -> Axes:
    """Plot the shrunken rates and their 95% intervals in order, beside the crude rates.

    Parameters
    ----------
    model : fitted GammaPoissonShrinkage, or table
        Any rows of ``rates_``. Up to 60 units are named; of over 300, an even selection is drawn.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    rates = style.table_of(model, "rates_").sort_values("mean", ascending=False)
    shown = rates.iloc[np.unique(np.linspace(0, len(rates) - 1, 300).round().astype(int))]
    shown, is_named = shown.reset_index(drop=True), len(shown) <= _MOST_NAMED
    ax = style.prepare(ax, style.height_for(len(shown)) if is_named else 6)
    above = shown["p_above_average"]
    names = {1: "above average", -1: "below average", 0: "not clearly either"}
    width, size = (1.2, 5) if is_named else (0.4, 2)
    for direction, own in shown.groupby(1 * (above > 0.975) - (above < 0.025)):
        (colour, marker), name = MARKS[direction], names[direction]
        ax.hlines(own.index, own["low"], own["high"], color=colour, linewidth=width)
        ax.plot(own["mean"], own.index, marker, color=colour, markersize=size, label=name)
    ax.plot(shown["crude_rate"], shown.index, "kx", ms=0.85 * size, mew=0.6, label="crude rate")
    style.label_rows(ax, [style.text(unit) for unit in shown["unit"]] if is_named else [])
    ax.set(ylim=(len(shown), -1), xlabel="Shrunken rate and 95% interval")
    if not is_named:
        ax.set_ylabel(f"{len(shown):,} of {len(rates):,} units, in order of rate")
    style.legend(ax)
    return ax
