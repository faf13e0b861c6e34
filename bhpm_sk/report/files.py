"""Writing results to a folder: all of them or none, and over nothing unasked."""

import os
import tempfile
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from bhpm_sk.checks.fitted import Fitted, join
from bhpm_sk.mcmc.export import posterior_dataset
from bhpm_sk.regression import HierarchicalPoissonRegressor
from bhpm_sk.report.disclosure import Export, export_joined, shown_columns
from bhpm_sk.report.page import html_report
from bhpm_sk.report.results import hidden_effects
from bhpm_sk.shrinkage import GammaPoissonShrinkage
from bhpm_sk.tables.grid import FORMULA

_TABLES = ["effects", "overall_effects", "coefficients", "cells", "rates"]
RESULT_FILES = [*(f"{name}.csv" for name in _TABLES), "report.html", "posterior.nc"]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table so that a spreadsheet takes its labels for text, and never for formulas."""

    def as_text(values: Any) -> Any:
        return values.astype(str).str.replace(f"^({FORMULA})", r"'\1", regex=True)

    labels = {name: as_text(own) for name, own in table.items() if own.dtype.kind == "O"}
    table = pd.DataFrame({name: labels.get(name, own) for name, own in table.items()})
    table.to_csv(path, header=list(as_text(table.columns)), index=False, encoding="utf-8-sig")


def refuse_overwriting(folder: Path, names: Collection[str]) -> None:
    """Raise if the folder has any of these files."""
    if present := [name for name in names if (folder / name).exists()]:
        raise FileExistsError(
            f"{folder} already has {', '.join(present)}. Write elsewhere, or ask to overwrite."
        )


@contextmanager
def staged(folder: Path, names: Collection[str], overwrite: bool) -> Iterator[Path]:
    """Yield a place to write some of `names`, which on success replace all of them in `folder`."""
    refuse_overwriting(folder, () if overwrite else names)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        yield Path(staging)
        for name in names:
            if Path(staging, name).exists():
                os.replace(Path(staging, name), folder / name)
            else:  # an earlier run's draws must not lie beside results that are fit to leave
                (folder / name).unlink(missing_ok=True)


def write_results(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    folder: str | os.PathLike[str],
    overwrite: bool = False,
    min_count: int | None = None,
    show: Sequence[Hashable] = (),
    **rule: float | None,
) -> Export:
    """Write the results as CSV, ``report.html`` and, without `min_count`, ``posterior.nc``.

    ArviZ reads the last. It has no rows of the data, and draws by level or by unit only for the
    columns in `show`.

    Parameters
    ----------
    model, X, y
        As for `export`.
    folder : str or path-like
        It is made if need be.
    overwrite : bool, default=False
        Whether to replace earlier results there. Those that this call does not write are removed.
    min_count, show, **rule
        As for `export`.

    Returns
    -------
    Export
    """
    refuse_overwriting(Path(folder), () if overwrite else RESULT_FILES)
    fitted = join(model, X, y)
    results = export_joined(fitted, min_count, show, **rule)
    with staged(Path(folder), RESULT_FILES, overwrite) as staging:
        for name in set(_TABLES) & set(results.tables):
            write_csv(results.tables[name], staging / f"{name}.csv")
        (staging / "report.html").write_text(html_report(results), encoding="utf-8")
        if min_count is None:
            _write_draws(fitted, shown_columns(fitted, show), staging / "posterior.nc")
    return results


def _write_draws(fitted: Fitted, shown: Sequence[Hashable], path: Path) -> None:
    model, hidden = fitted.model, []
    if isinstance(model, HierarchicalPoissonRegressor):
        hidden = hidden_effects(model._model.terms, shown)
    elif isinstance(model, GammaPoissonShrinkage) and model._unit_column not in shown:
        hidden = ["lambda"]
    draws = posterior_dataset(model._posterior, model._determined_by, hidden)
    draws.to_netcdf(path, group="posterior", engine="h5netcdf")
