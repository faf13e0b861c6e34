"""What the plots share: colours, axes, and labels that stay text."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"

# Of Okabe and Ito's colours for colour-blind readers; marks also differ in shape.
HIGH, LOW, PLAIN = "#D55E00", "#0072B2", "#707070"
MARKS = {1: (HIGH, "^"), -1: (LOW, "v"), 0: (PLAIN, "o")}
MANY_POINTS = 1500
WIDTH = 8.0


def text(label: object, width: int = 42) -> str:
    """Shorten a label, and keep matplotlib from reading it as mathematics."""
    words = " ".join(str(label).split())
    if len(words) > width:
        words = f"{words[: width - 13]}\N{HORIZONTAL ELLIPSIS}{words[-12:]}"
    return words.replace("$", r"\$")


def joined(table: pd.DataFrame, columns: Iterable[Any]) -> list[str]:
    """Name each row by some columns."""
    rows = table[list(columns)].to_numpy(object)
    return [", ".join([text(first, 34), *(text(v, 22) for v in rest)]) for first, *rest in rows]


def height_for(n_rows: int) -> float:
    """Return the inches that a plot with a labelled row for each of so many needs."""
    return 1.5 + 0.2 * n_rows


def prepare(ax: "Axes | None", height: float = 4.2) -> Axes:
    """Return the given axes, or those of a new figure, without their box."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(WIDTH, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_rows(ax: Axes, labels: list[str]) -> None:
    """Name the rows from the top down."""
    ax.set_yticks(range(len(labels)), labels, fontsize=8)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def ratio_axis(ax: Axes, label: str) -> None:
    """Make the horizontal axis logarithmic, with plain numbers and a line at 1."""
    from matplotlib import ticker

    ax.set_xscale("log")
    ax.axvline(1, color=PLAIN, linewidth=0.8, zorder=0)
    low, high = ax.get_xlim()
    ax.set_xlim(min(low, 0.8), max(high, 1.25))
    steps = (1, 1.5, 2, 3, 5, 7) if high / low < 8 else (1, 2, 5) if high / low < 300 else (1,)
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=12))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xlabel(label)


def legend(ax: Axes) -> None:
    """Put the legend in one row above the plot, where it hides nothing."""
    spacing: dict[str, Any] = {"handletextpad": 0.4, "columnspacing": 1.2}
    ax.legend(
        loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize=8, **spacing
    )


def scatter(ax: Axes, x: Any, y: Any, direction: int, size: float, alpha: float = 1) -> None:
    """Draw points in the marks of a direction; many of them as an image, to keep files small."""
    colour, marker = MARKS[direction]
    is_many = len(x) > MANY_POINTS
    ax.scatter(x, y, size, colour, marker=marker, alpha=alpha, linewidths=0, rasterized=is_many)


def note(ax: Axes, words: str) -> None:
    """Say above the plot what it leaves out."""
    ax.set_title(words, fontsize=8, loc="right", color=PLAIN)


def table_of(source: Any, attribute: str) -> pd.DataFrame:
    """Take a table, or the estimator, pipeline or check that has it."""
    if isinstance(source, pd.DataFrame):
        return source
    return getattr(source[-1] if hasattr(source, "steps") else source, attribute)
