"""The report: one HTML page that loads nothing from outside."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import pandas as pd

from bhpm_sk import plots
from bhpm_sk.plots import style
from bhpm_sk.report.disclosure import Export
from bhpm_sk.report.findings import disclosure_of, findings, number, strongest_first, warnings_of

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
    return template.substitute(title=_TITLES[results.kind], body="\n".join(_body(results)))


def _body(results: Export) -> Iterator[str]:
    tables = results.tables
    yield from (_paragraph(warning, "warning") for warning in warnings_of(results))
    summary, *sentences = findings(results)
    yield f"<h2>Findings</h2>{_paragraph(summary)}"
    yield f"<ul>{''.join(f'<li>{escape(sentence)}</li>' for sentence in sentences)}</ul>"
    yield _paragraph(disclosure_of(results), "note")
    if len(tables[results.kind]):
        yield from {"effects": _effects, "coefficients": _coefficients, "rates": _rates}[
            results.kind
        ](results)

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
            yield _figure(
                results,
                partial(plots.rootogram, tables["rootogram"]),
                3.2,
                "How often each count up to 60 occurs.",
            )
        yield _figure(
            results,
            partial(plots.residuals, tables["residuals"]),
            3.2,
            "Under the right model, most residuals lie in the band.",
        )

    yield "<h2>Data left out</h2>"
    if results.min_count is not None:
        yield _paragraph("These figures are totals, and are withheld.")
    for name in ("attrition", "accounting", "not_estimable"):
        if len(tables.get(name, ())):
            yield _paragraph(name.replace("_", " ").capitalize(), "note") + _table(tables[name])
    yield f"<h2>Settings</h2>{_pairs(results.settings)}"


def _effects(results: Export) -> Iterator[str]:
    effects, overall = results.tables["effects"], results.tables.get("overall_effects", ())
    yield "<h2>Plots</h2>"
    if len(overall):
        yield _figure(
            results, partial(plots.forest, overall), None, "Overall effects, across clusters."
        )
    yield _figure(
        results,
        partial(plots.forest, effects),
        None,
        "Rate ratios against the baseline. An interval ends at 1 where no effect is plausible.",
    )
    yield _figure(results, partial(plots.volcano, effects), 3.8, "Every comparison.")
    if effects["cluster"].nunique() > 1:
        yield _figure(
            results,
            partial(plots.heat_map, effects),
            None,
            "The evidence by cluster; hatched cells have no result.",
        )
    shown = ["outcome", "treatment", "cluster", "count", "baseline_count", "rate_ratio"]
    shown += ["rate_ratio_low", "rate_ratio_high", "p_increase", "p_decrease"]
    table = strongest_first(effects)[shown].round({"p_increase": 3, "p_decrease": 3})
    yield f"<h2>Effects with most evidence</h2>{_table(table)}"


def _coefficients(results: Export) -> Iterator[str]:
    table = results.tables["coefficients"]
    is_ratio = table["variable"].str.match("coef|effect_|walk_")
    yield "<h2>Plots</h2>" if is_ratio.any() or "cells" in results.tables else ""
    if is_ratio.any():
        yield _figure(
            results,
            partial(plots.coefficients, table),
            None,
            "Rate ratios of the predictors and levels.",
        )
    if "cells" in results.tables:
        yield _figure(
            results,
            partial(plots.imputed_cells, results.tables["cells"]),
            5.5,
            "Observed and imputed cells.",
        )
    yield f"<h2>Parameters</h2>{_table(table)}"
    yield _paragraph(
        "Coefficients and effects are on the log scale. The levels of a random effect are "
        "listed only on request, since they could be patients.",
        "note",
    )


def _rates(results: Export) -> Iterator[str]:
    rates, limits = results.tables["rates"], results.tables["funnel_limits"]
    yield "<h2>Plots</h2>"
    yield _figure(
        results,
        partial(plots.funnel, rates, limits=limits),
        4.2,
        "Crude rates, and the limits for a unit like the others.",
    )
    yield _figure(
        results,
        partial(plots.caterpillar, rates),
        None,
        "Small units are drawn towards the average.",
    )
    shown = rates.sort_values("mean", ascending=False).round({"p_above_average": 3})
    yield f"<h2>Units by rate</h2>{_table(shown.drop(columns='sd'))}"


def _paragraph(words: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(words)}</p>'


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else "" if value is None else str(value)


def _table(table: pd.DataFrame, most: int = _MOST_ROWS, header: bool = True) -> str:
    shown = (
        table[:most].astype(object).map(_cell).rename(columns=lambda n: str(n).replace("_", " "))
    )
    more = f"The first {most} of {len(table):,} rows."
    return shown.to_html(index=False, header=header, border=0, justify="left") + _paragraph(
        more, "note"
    ) * (len(table) > most)


def _pairs(values: dict[str, Any]) -> str:
    cells = [
        (
            name,
            _cell(value)
            if name.startswith(("min_", "cpu_"))
            else f"{value:.4f}"
            if name.startswith("max_") and isinstance(value, float)
            else str(value),
        )
        for name, value in values.items()
    ]
    return _table(pd.DataFrame(cells), len(cells), header=False)


def _figure(results: Export, draw: Callable[..., Any], height: float | None, caption: str) -> str:
    """Draw a plot, by default as high as its labelled rows need, into an image in the page."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure, image = Figure(layout="constrained"), io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "bhpm_sk"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        ax = draw(ax=figure.subplots())
        n_rows = len(ax.get_yticks()) or 22
        figure.set_size_inches(
            style.WIDTH, height or style.height_for(n_rows) + 0.2 + 0.8 * bool(ax.images)
        )
        figure.supxlabel(
            disclosure_of(results).partition(", and")[0], fontsize=6, color=style.PLAIN
        )
        figure.savefig(image, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator"]))
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    words = escape(caption)
    return f'<figure><img alt="{words}" src="{source}"><figcaption>{words}</figcaption></figure>'
