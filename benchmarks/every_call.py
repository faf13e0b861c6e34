"""Time each public call on small and large inputs, and the grouped-outcome fit as it scales."""

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from common import peak_megabytes, show
from regression_cases import crossed

from bhpm_sk import (
    BayesianHierarchicalPoisson,
    GammaPoissonShrinkage,
    HierarchicalPoissonRegressor,
    checks,
    report,
)
from bhpm_sk.datasets import simulate_hospitals, simulate_outcomes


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


def calls() -> None:
    """Print the seconds of every call."""
    regressor = partial(HierarchicalPoissonRegressor, random_effects=["a", "b"])
    cases = {
        "500 cells": (BayesianHierarchicalPoisson(), outcomes(500)),
        "10,000 cells": (BayesianHierarchicalPoisson(), outcomes(10_000)),
        "500 rows": (regressor(family="negative_binomial"), crossed(500, 20)),
        "50,000 rows": (regressor(family="negative_binomial"), crossed(50_000, 200)),
        "10,000 units": (
            GammaPoissonShrinkage(unit="hospital"),
            simulate_hospitals(n_hospitals=10_000, n_years=1, random_state=0),
        ),
    }
    rows = {}
    for name, (model, table) in cases.items():
        model.set_params(random_state=0)
        jobs = {
            m: partial(getattr(model, m), table)
            for m in ("fit", "predict", "predict_interval", "score", "sample_predictive")
        }
        jobs |= {"summary": model.summary, "to_arviz": model.to_arviz}
        jobs |= {
            f.__name__: partial(f, model, table) for f in (checks.loo, checks.predictive_check)
        }
        jobs["report"] = lambda model=model, table=table: report.html_report(
            report.export(model, table)
        )
        for call, job in jobs.items():
            rows.setdefault(call, {"call": call})[name] = seconds(job)
    show("Seconds by call", list(rows.values()))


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
    with warnings.catch_warnings(action="ignore"):
        row = {
            "cells": n_cells,
            "threads": n_jobs,
            "seconds": seconds(partial(model.fit, outcomes(n_cells))),
        }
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


def alarms() -> None:
    """Print how often the checks raise an alarm on data from the right model."""
    rows = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        units = {
            "exposure": (size := rng.lognormal(2, 1, 80)),
            "count": rng.poisson(size * rng.gamma(4, 0.25, 80)),
        }
        table = crossed(400, 15, seed)
        for name, model, data in (
            ("units", GammaPoissonShrinkage(random_state=0), units),
            (
                "regression",
                HierarchicalPoissonRegressor(random_effects=["a", "b"], random_state=0),
                table,
            ),
        ):
            fitted = checks.predictive_check(model.fit(data), data, random_state=seed)
            held_out = checks.cross_validated_check(
                model, data, cv=3, n_draws=400, random_state=seed
            )
            inside = np.mean(np.abs(held_out.residuals) < 1.645)
            rows.append(
                (name, bool(fitted.misfits), bool(held_out.misfits), held_out.coverage, inside)
            )
    columns = ["alarms", "held-out alarms", "coverage", "randomised coverage"]
    means = {
        name: np.mean([row[1:] for row in rows if row[0] == name], axis=0) for name, *_ in rows[:2]
    }
    show(
        "Shares of 100 data sets",
        [{"model": n} | dict(zip(columns, m, strict=True)) for n, m in means.items()],
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, variants, scaling, million_rows, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parts[parser.parse_args().part]()
