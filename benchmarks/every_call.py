"""Time each public call on small and large inputs, and the grouped-outcome fit as it scales."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import peak_megabytes, show
from matplotlib.figure import Figure
from regression_cases import crossed

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    CountAggregator,
    GammaPoissonShrinkage,
    HierarchicalPoissonRegressor,
    PatientRecords,
    PersonTimeAggregator,
    PropensityStrata,
    checks,
    plots,
    report,
)
from bhpm_sk.datasets import simulate_cohort, simulate_hospitals, simulate_outcomes

Jobs = dict[str, Callable[[], Any]]


def seconds(call: Callable[[], Any]) -> float:
    """Return a call's wall time."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def outcomes(n_cells: int, n_treatments: int = 2, per_group: int = 10, events: float = 10) -> Any:
    """Return a table of five clusters."""
    size = {"n_clusters": 5, "n_groups": n_cells // (5 * n_treatments * per_group)}
    size |= {"n_treatments": n_treatments, "outcomes_per_group": per_group}
    return simulate_outcomes(**size, events_per_cell=events, random_state=0).table


def time_all(title: str, cases: Iterable[tuple[str, Jobs]]) -> None:
    """Print the seconds of each case's calls, in their order."""
    rows: dict[str, dict[str, Any]] = {}
    with warnings.catch_warnings(action="ignore"):
        for name, jobs in cases:
            for call, job in jobs.items():
                rows.setdefault(call, {"call": call})[name] = seconds(job)
    show(title, list(rows.values()))


def draw(plot: Callable[..., Any], model: Any) -> None:
    """Plot, and render the image."""
    figure = Figure(layout="constrained")
    plot(model, ax=figure.subplots())
    figure.savefig(io.BytesIO())


def calls_on(model: Any, table: Any) -> Jobs:
    """Return the calls of one estimator, `fit` first."""
    model.set_params(random_state=0)
    with_table = ["fit", "predict", "predict_interval", "score", "sample_predictive"]
    jobs = {name: partial(getattr(model, name), table) for name in with_table}
    for name in ("summary", "to_arviz", "convergence", "signals", "contrast"):
        if hasattr(model, name):
            jobs[name] = getattr(model, name)
    for check in (checks.loo, checks.predictive_check):
        jobs[check.__name__] = partial(check, model, table)
    jobs["cross_validated_check"] = partial(checks.cross_validated_check, model, table, cv=3)
    plot = {BayesianHierarchicalPoisson: plots.forest, GammaPoissonShrinkage: plots.caterpillar}
    jobs["the main plot"] = partial(draw, plot.get(type(model), plots.coefficients), model)
    return jobs | {"the report": lambda: report.html_report(report.export(model, table))}


def calls() -> None:
    """Print the seconds of every call on an estimator."""
    import_module("arviz")  # which is timed under "commands"
    regressor = partial(HierarchicalPoissonRegressor, random_effects=["a", "b"])
    hospitals = simulate_hospitals(n_hospitals=10_000, n_years=1, random_state=0)
    cases = {
        "500 cells": (BayesianHierarchicalPoisson(), outcomes(500)),
        "10,000 cells": (BayesianHierarchicalPoisson(), outcomes(10_000)),
        "500 rows": (regressor(family="negative_binomial"), crossed(500, 20)),
        "50,000 rows": (regressor(family="negative_binomial"), crossed(50_000, 200)),
        "10,000 units": (GammaPoissonShrinkage(unit="hospital"), hospitals),
    }
    time_all("Seconds by call", ((name, calls_on(*case)) for name, case in cases.items()))


def calls_on_patients(n_patients: int, folder: Path) -> Jobs:
    """Return the calls that take patients to a table."""
    tables = simulate_cohort(n_patients=n_patients, random_state=0)
    files = [folder / f"{name}.csv" for name in tables._fields]
    for table, file in zip(tables, files, strict=True):
        table.to_csv(file, index=False)
    records, learnt = PatientRecords(*tables), {"stratifier": PropensityStrata()}
    banded = PersonTimeAggregator(["sex"], age_bands=[0, 65, 85], calendar_periods=[2015, 2020])
    by_propensity = PersonTimeAggregator(covariates=["age", "sex"], **learnt)
    counts = pd.DataFrame(np.random.default_rng(0).poisson(0.1, (n_patients, 20))).add_prefix("y")
    counter = CountAggregator(list(counts), ["sex"])
    counts = counts.assign(treatment=counts.index % 3, exposure=1, sex=tables.patients["sex"])
    return {
        "PatientRecords from frames": partial(PatientRecords, *tables),
        "PatientRecords from CSV": partial(PatientRecords, *files),
        "PersonTimeAggregator with bands": partial(banded.fit_transform, records),
        "with PropensityStrata": partial(by_propensity.fit_transform, records),
        "CountAggregator, 20 outcomes": partial(counter.fit_transform, counts),
    }


def transformers() -> None:
    """Print the seconds from patients to a table."""
    import_module("sklearn.cluster")
    with tempfile.TemporaryDirectory() as folder:
        sizes = (1000, 300_000)
        cases = ((f"{n:,} patients", calls_on_patients(n, Path(folder))) for n in sizes)
        time_all("Seconds by call", cases)


def commands() -> None:
    """Print the seconds of new processes."""
    with tempfile.TemporaryDirectory() as folder:
        outcomes(10_000).to_csv(Path(folder, "10000-cells.csv"), index=False)
        programs = {
            "import bhpm_sk": "import bhpm_sk",
            "import an estimator": "from bhpm_sk import BayesianHierarchicalPoisson",
            "import pandas and scikit-learn alone": "import pandas, sklearn.base",
            "import arviz alone": "import arviz",
        }
        for line in ("--help", "demo", "fit 10000-cells.csv"):
            programs[f"bhpm-sk {line}"] = f"from bhpm_sk.cli import main; main({line.split()})"
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        jobs = {name: partial(run, [sys.executable, "-c", code]) for name, code in programs.items()}
        time_all("Seconds in a new process", [("first", jobs), ("again", jobs)])


def variants() -> None:
    """Print the seconds of the default fit of 4,000 cells, by shape of table and variant."""
    shapes = {
        "rare": {"events": 0.3},
        "common": {"events": 300},
        "groups of 2": {"per_group": 2},
        "groups of 200": {"per_group": 200},
        "10 treatments": {"n_treatments": 10},
    }
    models = {p: {"pooling": p} for p in ("groups", "outcomes", "weak", "none")}
    models |= {"no point mass": {"point_mass": False}, "two levels": {"hierarchy": 2}}
    rows = []
    for shape, options in shapes.items():
        table = outcomes(4000, **options)
        fits = {
            n: partial(BayesianHierarchicalPoisson(random_state=0, **p).fit, table)
            for n, p in models.items()
        }
        rows.append({"table": shape} | {name: seconds(fit) for name, fit in fits.items()})
    show("Seconds to converge on 4,000 cells", rows)


def one_fit(n_cells: int, n_jobs: int) -> dict[str, Any]:
    """Return the cost of a default fit, which at a million cells is cut short."""
    limit = {"max_sweeps": 256, "n_warmup": 50} if n_cells >= 10**6 else {}
    model = BayesianHierarchicalPoisson(random_state=0, n_jobs=n_jobs, **limit)
    fit, repeats = partial(model.fit, outcomes(n_cells)), 5 if n_cells <= 10**4 else 1
    with warnings.catch_warnings(action="ignore"):
        taken = np.median([seconds(fit) for _ in range(repeats)])
    row = {"cells": n_cells, "threads": n_jobs, "seconds": taken}
    ran = model.diagnostics_
    per_cell = 1e9 * ran.cpu_seconds / (ran.n_chains * (ran.n_warmup + ran.n_sweeps) * n_cells)
    return row | {
        "converged": ran.converged,
        "sweeps": ran.n_sweeps,
        "ns per cell and sweep": per_cell,
        "MB": peak_megabytes(),
    }


def scaling() -> None:
    """Print the cost by size and by threads."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        show("The default fit", list(pool.map(one_fit, [10**4, 10**4, 10**5, 10**6], [1, 2, 2, 2])))


def million_rows() -> None:
    """Print the cost of the checks on a million rows."""
    table = crossed(1_000_000, 10)[["x", "count"]]
    model = HierarchicalPoissonRegressor(random_state=0).fit(table)
    row = {
        f.__name__: seconds(partial(f, model, table)) for f in (checks.loo, checks.predictive_check)
    }
    show("Seconds on a million rows", [row | {"MB": peak_megabytes()}])


if __name__ == "__main__":
    functions = calls, transformers, commands, variants, scaling, million_rows
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parts[parser.parse_args().part]()
