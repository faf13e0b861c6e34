"""The report: one HTML page that loads nothing from outside."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from importlib.resources import files
from string import Template
from typing import Any, NamedTuple

import pandas as pd

from bhpm_sk import plots
from bhpm_sk.plots import style
from bhpm_sk.plots.fit import RATIO_VARIABLES
from bhpm_sk.report.disclosure import Export
from bhpm_sk.report.findings import disclosure_of, findings, number, strongest_first, warnings_of
from bhpm_sk.report.results import Tables

_TITLES = {
    "effects": "Outcomes compared between treatments",
    "coefficients": "What drives the counts",
    "rates": "Rates compared between units",
}
_MOST_ROWS = 40


def html_report(results: Export) -> str:
    """Lay an export out as a page: findings, plots, tables, checks and settings.

    Parameters
    ----------
    results : Export
        From `export`. The page is drawn from it alone.

    Returns
    -------
    str
    """
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    footer = disclosure_of(results).partition(", and")[0]
    parts = [part if isinstance(part, str) else _draw(part, footer) for part in _body(results)]
    return template.substitute(title=_TITLES[results.kind], body="\n".join(parts))


class _Figure(NamedTuple):
    """A plot to draw, by default as high as its labelled rows need."""

    plot: Callable[..., Any]
    table: pd.DataFrame
    caption: str
    height: float | None = None


def _body(results: Export) -> Iterator[str | _Figure]:
    tables = results.tables
    yield from (_paragraph(warning, "warning") for warning in warnings_of(results))
    summary, *sentences = findings(results)
    yield f"<h2>Findings</h2>{_paragraph(summary)}"
    yield f"<ul>{''.join(f'<li>{escape(sentence)}</li>' for sentence in sentences)}</ul>"
    yield _paragraph(disclosure_of(results), "note")
    if len(tables[results.kind]):
        section = {"effects": _effects, "coefficients": _coefficients, "rates": _rates}
        yield from section[results.kind](tables)

    yield "<h2>Convergence</h2>"
    if results.convergence:
        yield _paragraph(
            "A fit has converged if every parameter has an effective sample size of 400 and an "
            "R-hat of at most 1.01, and every probability a Monte Carlo error of at most 0.01."
        )
        yield _pairs(results.convergence)
    else:
        yield _paragraph("This posterior is integrated numerically, so there are no chains.")

    yield "<h2>Predictive checks</h2>"
    yield _paragraph("Does the model reproduce these features of the data?")
    yield _table(tables["checks"])
    if "rootogram" in tables:
        if tables["rootogram"]["observed"].any():
            caption = "How often each count up to 60 occurs."
            yield _Figure(plots.rootogram, tables["rootogram"], caption, 3.2)
        caption = "Under the right model, most residuals lie in the band."
        yield _Figure(plots.residuals, tables["residuals"], caption, 3.2)

    yield "<h2>Data left out</h2>"
    if results.min_count is not None:
        yield _paragraph("These figures are totals, and are withheld.")
    for name in ("attrition", "accounting", "not_estimable"):
        if len(tables.get(name, ())):
            yield _paragraph(name.replace("_", " ").capitalize(), "note") + _table(tables[name])
    yield f"<h2>Settings</h2>{_pairs(results.settings)}"


def _effects(tables: Tables) -> Iterator[str | _Figure]:
    effects = tables["effects"]
    yield "<h2>Plots</h2>"
    if len(tables.get("overall_effects", ())):
        yield _Figure(plots.forest, tables["overall_effects"], "Overall effects, across clusters.")
    caption = (
        "Rate ratios against the baseline. An interval ends at 1 where no effect is plausible."
    )
    yield _Figure(plots.forest, effects, caption)
    yield _Figure(plots.volcano, effects, "Every comparison.", 3.8)
    if effects["cluster"].nunique() > 1:
        caption = "The evidence by cluster; hatched cells have no result."
        yield _Figure(plots.heat_map, effects, caption)
    shown = ["outcome", "treatment", "cluster", "count", "baseline_count", "rate_ratio"]
    shown += ["rate_ratio_low", "rate_ratio_high", "p_increase", "p_decrease"]
    table = strongest_first(effects)[shown].round({"p_increase": 3, "p_decrease": 3})
    yield f"<h2>Effects with most evidence</h2>{_table(table)}"


def _coefficients(tables: Tables) -> Iterator[str | _Figure]:
    table = tables["coefficients"]
    has_ratios = table["variable"].str.match(RATIO_VARIABLES).any()
    if has_ratios or "cells" in tables:
        yield "<h2>Plots</h2>"
    if has_ratios:
        yield _Figure(plots.coefficients, table, "Rate ratios of the predictors and levels.")
    if "cells" in tables:
        yield _Figure(plots.imputed_cells, tables["cells"], "Observed and imputed cells.", 5.5)
    yield f"<h2>Parameters</h2>{_table(table)}"
    yield _paragraph(
        "Coefficients and effects are on the log scale. The levels of a random effect are "
        "listed only on request, since they could be patients.",
        "note",
    )


def _rates(tables: Tables) -> Iterator[str | _Figure]:
    rates, funnel = tables["rates"], partial(plots.funnel, limits=tables["funnel_limits"])
    yield "<h2>Plots</h2>"
    yield _Figure(funnel, rates, "Crude rates, and the limits for a unit like the others.", 4.2)
    yield _Figure(plots.caterpillar, rates, "Small units are drawn towards the average.")
    shown = rates.sort_values("mean", ascending=False).round({"p_above_average": 3})
    yield f"<h2>Units by rate</h2>{_table(shown.drop(columns='sd'))}"


def _paragraph(words: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(words)}</p>'


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else "" if value is None else str(value)


def _table(table: pd.DataFrame, most: int = _MOST_ROWS, header: bool = True) -> str:
    shown = table[:most].astype(object).map(_cell)
    shown.columns = shown.columns.astype(str).str.replace("_", " ")
    html = shown.to_html(index=False, header=header, border=0, justify="left")
    if len(table) > most:
        html += _paragraph(f"The first {most} of {len(table):,} rows.", "note")
    return html


def _pairs(values: dict[str, Any]) -> str:
    def spelt(name: str, value: Any) -> str:
        if name.startswith("max_") and isinstance(value, float):
            return f"{value:.4f}"
        return _cell(value) if name.startswith(("min_", "cpu_")) else str(value)

    cells = [(name, spelt(name, value)) for name, value in values.items()]
    return _table(pd.DataFrame(cells), len(cells), header=False)


def _draw(wanted: _Figure, footer: str) -> str:
    """Draw a plot into an image that lies in the page."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, image = Figure(layout="constrained"), io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bhpm_sk"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        ax = wanted.plot(wanted.table, ax=figure.subplots())
        needed = style.height_for(len(ax.get_yticks()) or 22) + (1 if ax.images else 0.2)
        figure.set_size_inches(style.WIDTH, wanted.height or needed)
        figure.supxlabel(footer, fontsize=6, color=style.PLAIN)
        figure.savefig(image, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator"]))
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    words = escape(wanted.caption)
    return f'<figure><img alt="{words}" src="{source}"><figcaption>{words}</figcaption></figure>'
