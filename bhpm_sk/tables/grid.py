"""From text to a grid of cells, and from a grid to the table that lies in it."""

import csv
import io
import re
from collections import Counter

import numpy as np
import pandas as pd

from bhpm_sk.tables.columns import LABEL_ROLES, NUMBER_ROLES, standard_name

#: How text begins that a spreadsheet would run. Files guard it with an apostrophe.
FORMULA = r"\s*[=+@-]"

_SPACES = " "
_SEPARATORS = ("\t", ";", ",", "|", _SPACES)  # in order of preference
_LINES_TO_INSPECT = 200
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def split_text(text: str) -> tuple[pd.DataFrame, str]:
    """Split delimited text into cells, indexed by line from 0, and name the separator."""
    if "\0" in text:
        raise ValueError("it is not text. A spreadsheet or Parquet file needs its usual suffix.")
    lines = text[:200_000].splitlines()
    lines = [line.strip(_SPACES) for line in lines if line.strip()][:_LINES_TO_INSPECT]
    if not lines:
        raise ValueError("it is empty.")
    separator = max(_SEPARATORS, key=lambda separator: _fit(lines, separator))
    width = max(map(len, _split(lines, separator)))
    try:
        cells = pd.read_csv(
            io.StringIO(_unify(text, separator), newline=None),
            sep=separator,
            names=range(width + 1),  # with room for a trailing separator
            index_col=False,
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{str(error).strip()}. Check its quotation marks.") from error
    for column in cells if '"' in text else []:
        spans_lines = cells[column][cells[column].str.contains("\n", regex=False)]
        swallowed = spans_lines.str.count(re.escape(separator)) >= width - 1
        if separator != _SPACES and swallowed.any():
            raise ValueError(f"a quotation mark is left open in line {swallowed.idxmax() + 1}.")
    return cells, separator


def _unify(text: str, separator: str) -> str:
    """R mixes tabs with spaces."""
    return text.replace("\t", _SPACES) if separator == _SPACES else text


def _split(lines: list[str], separator: str) -> list[list[str]]:
    lines = [_unify(line[:100_000], separator) for line in lines]
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]


def _fit(lines: list[str], separator: str) -> tuple[int, bool, float]:
    """Rank a separator by the standard headers it reveals, then by how regular the rows are."""
    rows = _split(lines, separator)
    width, n_regular = Counter(map(len, reversed(rows))).most_common(1)[0]
    has_header = any(len(row) >= width - 1 and _could_be_header(row) for row in rows[:30])
    return max(map(_count_standard_headers, rows[:30])), width > 1 and has_header, n_regular


def _could_be_header(row: list[str]) -> bool:
    names = [cell.strip() for cell in row if cell.strip()]
    return len(names) > 1 and not all(_NUMBER.fullmatch(name) for name in names)


def _count_standard_headers(row: list[str]) -> int:
    return len({standard_name(cell) for cell in row} & {*LABEL_ROLES, *NUMBER_ROLES})


def take_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Find the header in a grid of text, and return the rows below it under its names."""
    cells = pd.DataFrame({i: _unguarded(cells[name].str.strip()) for i, name in enumerate(cells)})
    filled = (cells != "").to_numpy(dtype=bool)
    has_content = filled.any(axis=1)
    cells, filled = cells[has_content], filled[has_content]
    if cells.empty:
        raise ValueError("it is empty.")

    position = _header_position(cells[:_LINES_TO_INSPECT], filled[:_LINES_TO_INSPECT])
    names = cells.iloc[position].tolist()
    body, filled = cells[position + 1 :], filled[position + 1 :]
    last = int(np.flatnonzero(np.array(names) != "")[-1])
    # R leaves the column of row names out of the header.
    if names[0] and filled[:, last + 1 : last + 2].sum() > len(body) / 2:
        if not body[0].is_unique:
            raise _too_many_fields(body.index[filled[:, last + 1]][0])
        names, last = ["", *names[:-1]], last + 1
    beyond = filled[:, last + 1 :].any(axis=1)
    if beyond.any():
        raise _too_many_fields(body.index[beyond][0])

    for i, name in enumerate(names):
        is_row_names = i == 0 and body[0].is_unique
        if not name and filled[:, i].any() and not (is_row_names and body[0].str.isdigit().all()):
            names[i] = f"column_{i + 1}"
    named = [i for i, name in enumerate(names) if name]
    # Files joined end to end repeat their header.
    body = body[(body != cells.iloc[position]).any(axis="columns")]
    return body[named].set_axis([names[i] for i in named], axis="columns")


def _unguarded(text: pd.Series) -> pd.Series:
    if not text.str.startswith("'").any():  # pandas would match the pattern cell by cell
        return text
    return text.str.replace(f"^'({FORMULA})", r"\1", regex=True)


def _header_position(cells: pd.DataFrame, filled: np.ndarray) -> int:
    """Return the row with most standard headers or else the first that is about full."""
    n_standard = [_count_standard_headers(row) for row in cells.to_numpy().tolist()]
    if max(n_standard) > 2:
        return int(np.argmax(n_standard))
    n_filled = filled.sum(axis=1)
    usual = np.median(n_filled[len(n_filled) // 2 :])
    # One short of the usual width may be a header above row names; one cell is a title.
    position = int(np.argmax(n_filled >= max(usual - 1, min(usual, 2))))
    following = cells[position + 1 : position + 2].to_numpy().ravel().tolist()
    is_text = not any(_NUMBER.fullmatch(cell) for cell in following)
    if n_filled[position] < usual and following and is_text and n_filled[position + 1] >= usual:
        return position + 1
    return position


def _too_many_fields(line: int) -> ValueError:
    return ValueError(
        f"line {line + 1} has more fields than the header. "
        "A label or number that contains the separator needs quotation marks."
    )
