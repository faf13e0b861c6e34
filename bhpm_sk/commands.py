"""What each subcommand of `bhpm-sk` does."""

import re
import sys
import warnings
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from bhpm_sk import report
from bhpm_sk.datasets import simulate_outcomes
from bhpm_sk.outcomes import BayesianHierarchicalPoisson
from bhpm_sk.records import PatientRecords, PersonTimeAggregator, PropensityStrata
from bhpm_sk.regression import HierarchicalPoissonRegressor
from bhpm_sk.report import files
from bhpm_sk.report.findings import disclosure_of, warnings_of
from bhpm_sk.shrinkage import GammaPoissonShrinkage
from bhpm_sk.tables import read_table
from bhpm_sk.tables.columns import find_column, require_column, standard_name
from bhpm_sk.tables.dates import as_days

_TABLE_FILES = ["table.csv", "accounting.csv", "attrition.csv", "balance.csv"]
_IDENTIFIER = re.compile(r"patient|person|subj|nhs|(^|_)id$")
_AS_OPTIONS = {
    r"columns=\{'(\w+)': <that name>\}": r"--column \1=NAME",
    r"columns=\{'cluster': \[(.*?)\]\}": lambda m: "--column cluster=" + re.sub("[' ]", "", m[1]),
    "day_first=True or day_first=False": "--day-first or --no-day-first",
    r"decimal='\.' or decimal=','": "--decimal . or --decimal ,",
    "repeated='sum'": "--repeated sum",
    "`(baseline|sheet|encoding)`": r"--\1",
    "`columns`": "--column",
    "ask to overwrite": "pass --overwrite",
}


def in_terms_of_options(message: str) -> str:
    """Reword an error's advice for the command line."""
    for pattern, replacement in _AS_OPTIONS.items():
        message = re.sub(pattern, replacement, message)  # type: ignore[call-overload]
    return message


def run(options: Namespace) -> None:
    """Check where the results will go, and carry out a subcommand."""
    if options.out is None:
        folders = (Path("results" if n == 1 else f"results-{n}") for n in count(1))
        options.out = next(folder for folder in folders if not folder.exists())
    names = _TABLE_FILES if options.command == "aggregate" else files.RESULT_FILES
    inputs = [options.table] if "table" in options else getattr(options, "files", [])
    if {path.resolve() for path in inputs} & {(options.out / name).resolve() for name in names}:
        raise ValueError("The results would replace an input file. Choose another --out.")
    files.refuse_overwriting(options.out, () if options.overwrite else names)
    commands = {f.__name__.lstrip("_"): f for f in (_fit, _aggregate, _regress, _shrink, _demo)}
    commands[options.command](options)


def _read(options: Namespace, path: Path) -> pd.DataFrame:
    sheet = getattr(options, "sheet", None)
    return read_table(path, sheet=sheet, decimal=options.decimal, encoding=options.encoding)


def _read_counts(options: Namespace) -> pd.DataFrame:
    table = _read(options, options.table)
    column = require_column(table.columns, options.count, "Name the counts with --count.")
    if options.exposure == "auto" and find_column(table.columns, "exposure") is None:
        problem = "There is no exposure, so all rows count as of one size."
        warnings.warn(f"{problem} Name any with --exposure.", stacklevel=1)
    return table.rename(columns={"count": "count_column", column: "count"})


def _finish(options: Namespace, model: Any, table: pd.DataFrame, **details: Any) -> None:
    is_given = options.seed is not None or options.min_count is not None
    model.set_params(random_state=options.seed if is_given else 0)
    if "verbose" in model.get_params():
        model.set_params(verbose=sys.stderr.isatty())
    details |= {"overwrite": options.overwrite, "min_count": options.min_count}
    results = report.write_results(model.fit(table), table, folder=options.out, **details)
    summary, *sentences = report.findings(results)
    lines = [*warnings_of(results), summary, *(f"- {sentence}" for sentence in sentences)]
    _print([*lines, disclosure_of(results), f"The report is {options.out / 'report.html'}"])


def _print(lines: list[str]) -> None:
    """Print labels as text, even if they hold control codes or letters the terminal lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        plain = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line)
        print(plain.encode(encoding, "replace").decode(encoding))


def _fit(options: Namespace) -> None:
    make = (
        BayesianHierarchicalPoisson.published if options.published else BayesianHierarchicalPoisson
    )
    model = make(
        baseline=options.baseline,
        point_mass=not options.no_point_mass,
        hierarchy=options.hierarchy,
        pooling=options.pooling,
        columns=dict(options.column) or None,
        repeated=options.repeated,
    )
    table = _read(options, options.table)
    _finish(options, model, table, threshold=options.threshold, fdr=options.fdr)


def _demo(options: Namespace) -> None:
    study = simulate_outcomes(random_state=0)
    affected = study.truth.query("true_rate_ratio > 1")["outcome"].unique()
    print(f"In this simulated study, treatment 2 multiplies {', '.join(affected)} by 2.5.\n")
    _finish(options, BayesianHierarchicalPoisson(), study.table)


def _regress(options: Namespace) -> None:
    table = _read_counts(options)
    grouping = {standard_name(name) for term in options.random for name in term.split(":")}
    for name in set(map(standard_name, table)) - grouping - {"patients_with_event"}:
        if options.fixed is None and _IDENTIFIER.search(name):
            raise ValueError(
                f"Column {name!r} may identify patients. List the predictors in --fixed."
            )
    for name in options.walk:
        if (column := table[require_column(table.columns, name)]).dtype.kind == "O":
            days = as_days({name: column}, options.day_first, required=True)[name]
            table[column.name] = days.astype("M8[D]")
    model = HierarchicalPoissonRegressor(
        family=options.family,
        zero_inflated=options.zero_inflated or options.zero_inflated is not None,
        fixed_effects=options.fixed,
        random_effects=[tuple(term.split(":")) for term in options.random],
        random_walks=options.walk,
        exposure=options.exposure,
    )
    _finish(options, model, table, show=options.show)


def _shrink(options: Namespace) -> None:
    model = GammaPoissonShrinkage(shape=options.shape, unit=options.unit, exposure=options.exposure)
    _finish(options, model, _read_counts(options), show=options.show)


def _aggregate(options: Namespace) -> None:
    if not 2 <= len(options.files) <= (2 if options.adam else 3):
        raise ValueError(
            "Give episodes, events and perhaps patients; or with --adam, ADSL and ADAE."
        )
    build: Any = PatientRecords.from_adam if options.adam else PatientRecords
    # Paths, where they will do, let identifiers match however each file happened to be read.
    tables = [
        _read(options, path) if options.decimal or options.encoding else path
        for path in options.files
    ]
    records = build(*tables, columns=dict(options.column), day_first=options.day_first)

    def typed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(typed, value))
        return int(value) if isinstance(value, str) and value.isdigit() else value

    aggregator = PersonTimeAggregator(options.strata, covariates=options.propensity)
    rules = set(aggregator.get_params()) & set(vars(options)) - {"strata"}
    aggregator.set_params(**{name: typed(getattr(options, name)) for name in rules})
    aggregator.set_params(stratifier=PropensityStrata() if options.propensity else None)
    results = [aggregator.fit_transform(records)]
    results += [aggregator.accounting_, aggregator.attrition_, aggregator.balance_]
    with files.staged(options.out, _TABLE_FILES, options.overwrite) as staging:
        for name, table in zip(_TABLE_FILES, results, strict=True):
            if table is not None:
                files.write_csv(table, staging / name)
    accounts = aggregator.accounting_.query("rows > 0").to_string(index=False)
    _print([*accounts.splitlines(), f"The table is {options.out / 'table.csv'}"])
