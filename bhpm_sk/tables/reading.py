"""Tables from files, as people really save them."""

import os
import re
from pathlib import Path
from typing import Literal

import charset_normalizer
import numpy as np
import pandas as pd

from bhpm_sk.tables.columns import LABEL_ROLES, NUMBER_ROLES, standard_name
from bhpm_sk.tables.grid import split_text, take_header
from bhpm_sk.tables.sas import from_sas_days, restore_zeros
from bhpm_sk.tables.values import parse_columns

_SPREADSHEETS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTAL = re.compile(r"(grand )?totals?:?|sum|overall|all", re.IGNORECASE)
_SAS_DATE_FORMAT = re.compile("DATE|(YYMMDD|DDMMYY|MMDDYY)[BCDNPS]?|(E|B|IS)8601DA")


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a table from text, Excel, Parquet or SAS transport (version 5).

    Text may be separated by commas, semicolons, tabs, bars or, as R writes it, spaces.
    Blank rows, titles above the header, a last row of totals and R's row names are dropped.
    Labels such as ``NA`` and ``007`` stay as they are. The standard headers and R's names
    for them come back as ``cluster, outcome_group, outcome, treatment, count, exposure``,
    whatever their letter case; other headers are unchanged.

    Parameters
    ----------
    path : str or path-like
        A local file. Its suffix tells the other formats from text.
    sheet : str or int, optional
        The worksheet, needed if several hold data.
    decimal : {".", ","}, optional
        The decimal mark, needed only if the file's numbers do not settle it.
    encoding : str, optional
        Of a text file, needed unless it is UTF-8, UTF-16 or Western Windows.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    ValueError
        If the file holds no table or could be read in two ways. The message says why.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    path = Path(path).expanduser()
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _with_standard_headers(_read_parquet(path))
        if path.suffix.lower() in (".xpt", ".xport"):
            return _with_standard_headers(_read_sas_transport(path, encoding))
        if path.suffix.lower() in _SPREADSHEETS:
            cells, separator = _read_sheet(path, sheet), None
        else:
            cells, separator = split_text(_decode(path.read_bytes(), encoding))
        table = _with_standard_headers(take_header(cells))
        parsed = parse_columns(table, decimal, separator)
        if _ends_in_total(parsed):
            parsed = parse_columns(table[:-1], decimal, separator)
        return parsed.reset_index(drop=True)
    except ValueError as error:
        raise ValueError(f"Cannot read {path.name}: {error}") from error


def _ends_in_total(table: pd.DataFrame) -> bool:
    """Tell whether the last row alone says that it is the total, and some column agrees."""
    labels = [
        name for name in table if len(table) > 2 and _TOTAL.fullmatch(str(table[name].iloc[-1]))
    ]
    if not any((table[name] == table[name].iloc[-1]).sum() == 1 for name in labels):
        return False
    numbers = table.select_dtypes("number")
    last = numbers.iloc[-1]
    return bool((np.isclose(numbers[:-1].sum(), last, rtol=1e-4) & (last != 0)).any())


def _decode(data: bytes, encoding: str | None) -> str:
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
    match = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
    if match is None:
        raise ValueError(f"it is not text in any of {encodings}. Pass its `encoding`.")
    return str(match)


def _read_parquet(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path)
    # A frame saved after `groupby` keeps its labels in the index.
    return table.reset_index(drop=all(name is None for name in table.index.names))


def _read_sas_transport(path: Path, encoding: str | None) -> pd.DataFrame:
    with pd.read_sas(path, format="xport", iterator=True, encoding=None) as reader:
        table, fields = reader.read(), reader.fields
    for name, field in zip(table.columns, fields, strict=True):
        if field["ntype"] == "char":
            text = _decode(b"\n".join(v.replace(b"\n", b" ") for v in table[name]), encoding)
            table[name] = pd.Series(text.split("\n")).replace("", None)
            continue
        table[name] = restore_zeros(table[name])
        if _SAS_DATE_FORMAT.fullmatch(field["nform"].decode().upper()):
            table[name] = from_sas_days(table[name])
    return table


def _read_sheet(path: Path, sheet: str | int | None) -> pd.DataFrame:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path,
            sheet_name=None if sheet is None else [sheet],
            header=None,
            dtype=str,
            na_filter=False,
            engine="calamine",
        )
    except CalamineError as error:
        raise ValueError(f"it is not a readable spreadsheet ({error}).") from error
    filled = [name for name, cells in sheets.items() if not cells.empty]
    if len(filled) > 1:
        raise ValueError(f"the sheets {filled} all hold data. Choose one with `sheet`.")
    return sheets[filled[0]] if filled else pd.DataFrame()


def _with_standard_headers(table: pd.DataFrame) -> pd.DataFrame:
    standard = {*LABEL_ROLES, *NUMBER_ROLES}
    names = pd.Index(
        [standard_name(name) if standard_name(name) in standard else name for name in table]
    )
    if names.has_duplicates:
        twins = table.columns[names == names[names.duplicated()][0]]
        raise ValueError(f"the columns {list(twins)} have the same name. Rename or drop one.")
    return table.set_axis(names, axis="columns")
