"""Deciding which columns of text are numbers, and how those numbers are written."""

import pandas as pd

from bhpm_sk.tables.columns import LABEL_ROLES, NUMBER_ROLES

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "."]
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_THOUSANDS = {".": f"[,{_SPACERS}]", ",": f"[.{_SPACERS}]"}  # by decimal mark


def _number_pattern(decimal: str) -> str:
    thousands = _THOUSANDS[decimal]
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+|[0-9]+)"
    return rf"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


class _Column:
    """A column of text, examined through its distinct values."""

    def __init__(self, text: pd.Series) -> None:
        self.text = text
        self.codes, distinct = pd.factorize(text)
        self.distinct = pd.Series(distinct).str.replace("\N{MINUS SIGN}", "-")
        self.missing = self.distinct.str.lower().isin(_MISSING)
        self.fits = {
            mark: self.missing | self.distinct.str.fullmatch(_number_pattern(mark)) for mark in ".,"
        }
        self.is_numeric = (self.fits["."] | self.fits[","]).all() and not self.missing.all()

    def example(self, among: pd.Series) -> str | None:
        """Describe the first of the distinct values that `among` marks."""
        if not among.any():
            return None
        code = int(among.to_numpy().argmax())
        line = self.text.index[(self.codes == code).argmax()] + 1
        return f"{self.distinct[code]!r} (column {self.text.name!r}, line {line})"

    def numbers(self, decimal: str) -> pd.Series:
        """Return the distinct values as numbers."""
        plain = self.distinct.mask(self.missing).str.replace(_THOUSANDS[decimal], "", regex=True)
        plain = plain.str.replace(",", ".")
        whole = not self.missing.any() and plain.str.fullmatch("[-+]?[0-9]{1,18}").all()
        return plain.astype("int64" if whole else "float64")

    def parse(self, decimal: str) -> pd.Series:
        """Return numbers if that loses nothing, and else the text."""
        if self.is_numeric and self.fits[decimal].all():
            numbers = self.numbers(decimal)
            if self.text.name in NUMBER_ROLES or not self._are_codes(numbers):
                return pd.Series(numbers.to_numpy()[self.codes], index=self.text.index)
        return self.text.mask(self.text == "")

    def _are_codes(self, numbers: pd.Series) -> bool:
        """Tell whether spelling matters, as in 007, in 1.1 beside 1.10, or in a long number."""
        if self.text.name in LABEL_ROLES:
            spelt = [f"{number:.15g}" for number in numbers]
            return bool((self.distinct.str.replace(",", ".") != spelt).any())
        too_long = "|[0-9]{16,}$" if numbers.dtype.kind == "f" else ""
        return bool(
            self.distinct.str.match(f"0[0-9]{too_long}").any()
            or numbers.dropna().duplicated().any()
        )


def parse_columns(table: pd.DataFrame, decimal: str | None, separator: str | None) -> pd.DataFrame:
    """Turn a table of text, indexed by line from 0, into numbers and labels.

    `separator` is None for a spreadsheet, whose numbers arrive with decimal points.
    """
    columns = [_Column(table[name]) for name in table]
    numeric = [c for c in columns if c.is_numeric and c.text.name not in LABEL_ROLES]
    decimal = decimal or _find_decimal_mark(numeric, separator)
    for column in columns:
        if column.text.name in NUMBER_ROLES and (bad := column.example(~column.fits[decimal])):
            raise ValueError(f"{bad} is not a number with the decimal mark {decimal!r}.")
    return pd.DataFrame({column.text.name: column.parse(decimal) for column in columns})


def _find_decimal_mark(columns: list[_Column], separator: str | None) -> str:
    """Go by the numbers that only one mark can explain; counts and exposures come first."""
    for witnesses in ([c for c in columns if c.text.name in NUMBER_ROLES], columns):
        point = _first([c.example(~c.fits[","]) for c in witnesses])
        comma = _first([c.example(~c.fits["."]) for c in witnesses])
        if point and comma:
            raise ValueError(f"{point} has a decimal point but {comma} a decimal comma.")
        if point or comma:
            return "." if point else ","
    # What is left, such as 1,234, could be either. Only semicolons cast doubt on a point.
    marks = "[.,]" if separator == ";" else ","
    if doubtful := _first([c.example(c.distinct.str.contains(f"[0-9]{marks}")) for c in columns]):
        raise ValueError(
            f"{doubtful} could have a decimal mark or a thousands separator. "
            "Pass decimal='.' or decimal=','."
        )
    return "."


def _first(examples: list[str | None]) -> str | None:
    return next(filter(None, examples), None)
