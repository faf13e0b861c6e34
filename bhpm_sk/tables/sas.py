"""SAS's conventions, and what pandas makes of them."""

import pandas as pd


def from_sas_days(column: pd.Series) -> pd.Series:
    """Convert SAS's days since 1960."""
    return pd.Timestamp("1960-01-01") + pd.to_timedelta(column.round(), unit="D")


def restore_zeros(column: pd.Series) -> pd.Series:
    """Undo `pandas.read_sas`, which reads a transport file's zero as 5e-79."""
    return column.mask(column.abs() < 1e-70, 0)
