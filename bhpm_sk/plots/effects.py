"""Plots of treatment effects."""

from typing import Any

import numpy as np
import pandas as pd

from bhpm_sk.outcomes.effects import DEFAULT_THRESHOLD, direction_of, evidence_of
from bhpm_sk.plots import style
from bhpm_sk.plots.style import MARKS, Axes


def _with_evidence(source: Any, threshold: float) -> pd.DataFrame:
    effects = style.table_of(source, "effects_")
    evidence = evidence_of(effects)
    effects = effects.assign(evidence=evidence, signal=effects.get("signal", evidence > threshold))
    return effects.assign(direction=direction_of(effects)).reset_index(drop=True)


def _varying(effects: pd.DataFrame, names: list[str]) -> list[str]:
    return [name for name in names if name in effects and effects[name].nunique() > 1]


def _legend(ax: Axes) -> None:
    names = {1: "signal of an increase", -1: "signal of a decrease", 0: "no signal"}
    for direction, (colour, marker) in MARKS.items():
        ax.plot([], [], marker, color=colour, markersize=5, label=names[direction])
    style.legend(ax)


def forest(
    effects: Any,
    *,
    ax: "Axes | None" = None,
    max_rows: int = 30,
    threshold: float = DEFAULT_THRESHOLD,
) -> Axes:
    """Plot rate ratios and their 95% intervals, by outcome group.

    Parameters
    ----------
    effects : fitted BayesianHierarchicalPoisson, or table
        Any rows of ``effects_`` or ``overall_effects_``.
    ax : matplotlib.axes.Axes, optional
        By default those of a new figure.
    max_rows : int, default=30
        Beyond this, only the effects with most evidence are drawn.
    threshold : float, default=0.95
        The evidence that marks a signal, unless the table has a column ``signal``.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = _with_evidence(effects, threshold)
    within = _varying(table, ["treatment", "cluster"])
    shown = table.nlargest(max_rows, "evidence").sort_index()
    labels: list[str] = []
    rows, headings = pd.Series(0, index=shown.index), []
    for group, members in shown.groupby("outcome_group", sort=False):
        if _varying(table, ["outcome_group"]):
            headings.append(len(labels))
            labels.append(style.text(group))
        members = members.iloc[np.argsort(pd.factorize(members["outcome"])[0], kind="stable")]
        rows[members.index] = len(labels) + np.arange(len(members))
        labels += style.joined(members, ["outcome", *within])

    ax = style.prepare(ax, style.height_for(len(labels)))
    for direction, own in shown.groupby("direction"):
        colour, marker = MARKS[direction]
        ax.hlines(rows[own.index], own["rate_ratio_low"], own["rate_ratio_high"], color=colour)
        ax.plot(own["rate_ratio"], rows[own.index], marker, color=colour, markersize=5)
    style.label_rows(ax, labels)
    for row in headings:
        ax.get_yticklabels()[row].set_fontweight("bold")
        ax.axhline(row - 0.5, color="#DDDDDD", linewidth=0.6, zorder=0)
    label = "Rate ratio and 95% interval"
    if len(shown) < len(table):
        label += f"\nthe {len(shown)} of {len(table):,} with most evidence"
    style.ratio_axis(ax, label)
    _legend(ax)
    return ax


def volcano(
    effects: Any, *, ax: "Axes | None" = None, threshold: float = DEFAULT_THRESHOLD
) -> Axes:
    """Plot every effect's evidence against its size.

    Parameters
    ----------
    effects, ax, threshold
        As for `forest`.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table, ax = _with_evidence(effects, threshold), style.prepare(ax)
    for direction, own in table.groupby("direction"):
        size, alpha = (26, 0.9) if direction else (12, 0.45)
        style.scatter(ax, np.exp(own["theta_mean"]), own["evidence"], direction, size, alpha)
    ax.set(ylim=(-0.03, 1.03), ylabel="Probability of the likelier direction")
    style.ratio_axis(ax, "Rate ratio (geometric mean)")
    _legend(ax)
    return ax


def heat_map(effects: Any, *, ax: "Axes | None" = None, max_rows: int = 30) -> Axes:
    """Plot the evidence by cluster and outcome, with a row for each treatment.

    Parameters
    ----------
    effects, ax, max_rows
        As for `forest`. Cells without an estimate are hatched.

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = _with_evidence(effects, 1)
    table["balance"] = table["p_increase"] - table["p_decrease"]
    keys = ["outcome", *_varying(table, ["treatment"])]
    grid = table.pivot_table("balance", keys, "cluster", sort=False, observed=True)
    strength = grid.abs().max(axis="columns").reset_index(drop=True)
    shown = grid.iloc[np.sort(strength.nlargest(max_rows).index)]

    ax = style.prepare(ax, style.height_for(len(shown)) + 0.8)
    ax.patch.set(hatch="////", edgecolor="#CCCCCC")
    image = ax.imshow(shown, cmap="PuOr_r", vmin=-1, vmax=1, aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, label="P(increase) \N{MINUS SIGN} P(decrease)", shrink=0.8)
    style.label_rows(ax, style.joined(shown.index.to_frame(), keys))
    columns = range(0, shown.shape[1], -(-shown.shape[1] // 25))
    names = [style.text(shown.columns[i], 24) for i in columns]
    ax.set_xticks(columns, names, fontsize=8, rotation=90 if len(names) > 4 else 0)
    if len(shown) < len(grid):
        style.note(ax, f"the {len(shown)} of {len(grid):,} rows with most evidence")
    return ax
